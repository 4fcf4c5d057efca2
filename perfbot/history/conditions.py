"""Where something other than the code changed between two points."""

import json
from collections.abc import Sequence
from typing import Any

from perfbot.history.points import Reading
from perfbot.history.records import MarkKind

Notes = list[tuple[MarkKind, str]]


def changed(readings: Sequence[Reading]) -> dict[int, Notes]:
    """By index of the first reading under new conditions. What a run did not record counts as unchanged."""
    found = {}
    hardware: dict[str, Any] = {}
    libraries: dict[str, Any] = {}
    definition, last = None, None
    for index, reading in enumerate(readings):
        now = reading.name, reading.definition, reading.run.hardware, reading.run.libraries
        if now == last:
            continue
        notes: Notes = []
        if detail := _update(hardware, reading.run.hardware):
            notes.append(("hardware", detail))
        if detail := _update(libraries, reading.run.libraries):
            notes.append(("library", detail))
        if last and reading.name != last[0]:
            notes.append(("rename", f"{last[0]} to {reading.name}"))
        elif definition and reading.definition and reading.definition != definition:
            notes.append(("definition", "the benchmark was edited"))
        definition, last = reading.definition or definition, now
        if notes:
            found[index] = notes
    return found


def _update(known: dict[str, Any], recorded: str) -> str:
    """Takes in a JSON object, and says which known values it replaced."""
    values = {name: value for name, value in json.loads(recorded).items() if value is not None}
    moves = [
        f"{name} {_words(known[name])} to {_words(value)}"
        for name, value in values.items()
        if known.get(name, value) != value
    ]
    known.update(values)
    return ", ".join(moves)


def _words(value: Any) -> str:
    return (" + ".join(value) or "none") if isinstance(value, list) else str(value)

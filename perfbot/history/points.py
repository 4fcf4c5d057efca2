"""Turns one series' measurements into one reading for each commit, and finds where conditions changed."""

import bisect
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from msgspec import Struct

from perfbot.history.branch import Branch
from perfbot.history.records import MarkKind, Point
from perfbot.history.timeline import PlacedRun
from perfbot.records import Change
from perfbot.store.rows import MeasurementRow

Note = tuple[MarkKind, str]


class MeasuredPoint(Struct, gc=False):
    """A point, and the conditions under which it was measured."""

    point: Point
    run: PlacedRun
    # The case's benchmark and id at the time.
    name: tuple[str, str]
    definition: str | None
    # Paired comparisons of this commit, by base.
    pairs: Mapping[str | None, Change]


def readings(
    measurements: Sequence[MeasurementRow],
    runs: Mapping[int, PlacedRun],
    names: Mapping[int, tuple[str, str]],
    branch: Branch,
) -> list[MeasuredPoint]:
    """Oldest first. `names` gives the benchmark and id of each stored series."""
    by_rank = defaultdict(list)
    for row in measurements:
        by_rank[runs[row.run].rank].append(row)
    groups = [by_rank[rank] for rank in sorted(by_rank)]
    old_bases = _old_bases([runs[group[0].run] for group in groups])
    result = []
    for group in groups:
        chosen = group if len(group) == 1 else _alike(group, runs)
        first, run = chosen[0], runs[chosen[0].run]
        aside: Any = run.aside or ("old_base" if run.commit in old_bases else None)
        if len(chosen) == 1 and first.stdev is None:
            value, low, high = first.value, None, None
        else:
            value = median(row.value for row in chosen)
            low = min(row.value - (row.stdev or 0) for row in chosen)
            high = max(row.value + (row.stdev or 0) for row in chosen)
            low = max(low, 0.0) if min(row.value for row in chosen) >= 0 else low
        new_self = branch.commits[run.position] if run.rewrite else None
        point = Point(run.commit, value, run.date, low, high, len(chosen), new_self, aside)
        result.append(MeasuredPoint(point, run, names[first.series], first.definition, _pairs(group, runs)))
    return result


def _alike(group: list[MeasurementRow], runs: Mapping[int, PlacedRun]) -> list[MeasurementRow]:
    """The runs of one commit that share the conditions of its newest own run, which comes first.

    As the base of a comparison, a commit ran under another commit's benchmark files, and often much later.
    """

    def conditions(one: MeasurementRow) -> tuple[str | None, ...]:
        run = runs[one.run]
        return one.definition, run.hardware, run.libraries, run.threads

    ordered = sorted(group, key=lambda one: (runs[one.run].order, runs[one.run].name))
    return [one for one in reversed(ordered) if conditions(one) == conditions(ordered[-1])]


def _pairs(rows: list[MeasurementRow], runs: Mapping[int, PlacedRun]) -> dict[str | None, Change]:
    """For each base, the newest comparison that reached a verdict, or else the newest."""
    return {
        runs[row.run].base: Change(
            change=row.change,
            interval=None if row.change_low is None else (row.change_low, row.change_high or 0),
            verdict=row.verdict,
        )
        for row in sorted(rows, key=lambda row: (row.verdict != "inconclusive", runs[row.run].created_at))
        if row.verdict
    }


def _old_bases(runs: list[PlacedRun]) -> set[str]:
    """Rewritten commits whose patch changed, or that now follow measured commits which they did not contain.

    Their values would look like the undoing of whatever those commits did.
    """
    moved = [(run.commit, run.rewrite) for run in runs if run.rewrite]
    replaced = {rewrite.position for _, rewrite in moved}
    measured = {run.position for run in runs if run.on_chain and not run.aside}
    others = sorted(measured - replaced)
    return {
        commit
        for commit, rewrite in moved
        if not rewrite.same_code
        and (
            not rewrite.same_patch
            or rewrite.position in measured
            or bisect.bisect_right(others, rewrite.fork) < bisect.bisect_left(others, rewrite.position)
        )
    }


def changed_conditions(readings: Sequence[MeasuredPoint]) -> dict[int, list[Note]]:
    """By index of the first reading under new conditions. What a run did not record counts as unchanged."""
    notes = {}
    known: dict[str, dict[Any, Any]] = defaultdict(dict)
    installed: frozenset[str] = frozenset()
    last = None
    for index, reading in enumerate(readings):
        run = reading.run
        now = reading.name, reading.definition, run.hardware, run.libraries, run.threads, run.installed
        if now == last:
            continue
        last = now
        # Of the benchmark's name and the case's id, the first that differs tells enough.
        renamed = _update(known["rename"], dict(enumerate(reading.name)))[:1]
        # A definition is a digest of the source, then one of its inputs, which imports and older runs lack.
        is_edited = _update(known["definition"], dict(enumerate((reading.definition or "").split())))
        moves: dict[MarkKind, list[str]] = {
            "hardware": _update(known["hardware"], json.loads(run.hardware)),
            "library": _library_moves(known["library"], installed, run),
            "threads": _update(known["threads"], {0: run.threads}),
            "rename": renamed,
            "definition": ["the benchmark, a helper or its data was edited"]
            if is_edited and not renamed
            else [],
        }
        installed = run.installed or installed
        if any(moves.values()):
            notes[index] = [(kind, ", ".join(own)) for kind, own in moves.items() if own]
    return notes


def _library_moves(known: dict[str, str], installed: frozenset[str], run: PlacedRun) -> list[str]:
    """A library that a commit merely starts or stops importing is that commit's doing, and no move."""
    # setuptools-scm and its kin put the commit in the project's own version.
    used = {name: one for name, one in json.loads(run.libraries).items() if f"g{run.commit[:7]}" not in one}
    moves = _update(known, used)
    if installed and run.installed:
        moves += [f"{name} {used[name]} added" for name in used if name in run.installed - installed]
        gone = known.keys() & (installed - run.installed)
        moves += [f"{name} {known.pop(name)} removed" for name in sorted(gone)]
    return moves


def _update(known: dict[Any, Any], recorded: dict[Any, Any]) -> list[str]:
    """Take in new values, and say which known ones they replaced. A number as a key is not shown."""
    values = {name: value for name, value in recorded.items() if value is not None}
    moves = [
        f"{f'{name} ' if isinstance(name, str) else ''}{_words(known[name])} to {_words(value)}"
        for name, value in values.items()
        if known.get(name, value) != value
    ]
    known.update(values)
    return moves


def _words(value: Any) -> str:
    return (" + ".join(value) or "none") if isinstance(value, list) else str(value)

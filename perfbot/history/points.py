"""Turns one series' measurements into one reading for each commit, and finds where conditions changed."""

import bisect
import itertools
import json
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from msgspec import Struct

from perfbot.history.branch import Branch
from perfbot.history.records import MarkKind, Point
from perfbot.history.timeline import PlacedRun
from perfbot.records import Change
from perfbot.store.rows import MeasurementRow

Notes = list[tuple[MarkKind, str]]


class MeasuredPoint(Struct, gc=False):
    """A point, and the conditions under which it was measured."""

    point: Point
    run: PlacedRun
    # The case's benchmark and id at the time.
    name: tuple[str, str]
    definition: str | None
    # Paired comparisons of this commit, by base.
    pairs: Mapping[str, Change]


def readings(
    measurements: Sequence[MeasurementRow],
    runs: Mapping[int, PlacedRun],
    names: Mapping[int, tuple[str, str]],
    branch: Branch,
) -> list[MeasuredPoint]:
    """Oldest first. `names` gives the benchmark and id of each stored series."""
    shown = sorted((one for one in measurements if one.run in runs), key=lambda one: runs[one.run].rank)
    groups = [list(group) for _, group in itertools.groupby(shown, lambda one: runs[one.run].rank)]
    old_bases = _old_bases([runs[group[0].run] for group in groups])
    result = []
    for group in groups:
        chosen = group if len(group) == 1 else _alike(group, runs)
        first, run = chosen[0], runs[chosen[0].run]
        aside: Any = run.aside or ("old_base" if run.commit in old_bases else None)
        if len(chosen) == 1 and first.stdev is None:
            value, low, high = first.value, None, None
        else:
            value = median(one.value for one in chosen)
            low = min(one.value - (one.stdev or 0) for one in chosen)
            high = max(one.value + (one.stdev or 0) for one in chosen)
            low = max(low, 0.0) if min(one.value for one in chosen) >= 0 else low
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

    ordered = sorted(
        group, key=lambda one: (not runs[one.run].head, runs[one.run].created_at, runs[one.run].name)
    )
    return [one for one in reversed(ordered) if conditions(one) == conditions(ordered[-1])]


def _pairs(group: list[MeasurementRow], runs: Mapping[int, PlacedRun]) -> dict[str, Change]:
    """For each base, the newest comparison that reached a verdict, or else the newest."""
    pairs = {}
    for one in sorted(group, key=lambda one: (one.verdict != "inconclusive", runs[one.run].created_at)):
        if (base := runs[one.run].base) and one.verdict:
            low, high = one.change_low, one.change_high
            interval = None if low is None or high is None else (low, high)
            pairs[base] = Change(change=one.change, interval=interval, verdict=one.verdict)
    return pairs


def _old_bases(runs: list[PlacedRun]) -> set[str]:
    """Rewritten commits whose patch changed, or that now follow measured commits which they did not contain.

    Their values would look like the undoing of whatever those commits did.
    """
    moved = [(run.commit, run.rewrite) for run in runs if run.rewrite]
    replaced = {rewrite.position for _, rewrite in moved}
    measured = [run.position for run in runs if run.on_chain and not run.aside]
    again = set(measured) & replaced
    others = [position for position in measured if position not in replaced]
    return {
        commit
        for commit, rewrite in moved
        if not rewrite.same_code
        and (
            not rewrite.same_patch
            or rewrite.position in again
            or bisect.bisect_right(others, rewrite.fork) < bisect.bisect_left(others, rewrite.position)
        )
    }


def changed_conditions(readings: Sequence[MeasuredPoint]) -> dict[int, Notes]:
    """By index of the first reading under new conditions. What a run did not record counts as unchanged."""
    found = {}
    hardware: dict[str, Any] = {}
    libraries: dict[str, str] = {}
    installed: frozenset[str] = frozenset()
    definition, threads, last = None, None, None
    for index, reading in enumerate(readings):
        run = reading.run
        now = reading.name, reading.definition, run.hardware, run.libraries, run.threads, run.installed
        if now == last:
            continue
        notes: Notes = []
        if moves := _update(hardware, json.loads(run.hardware)):
            notes.append(("hardware", ", ".join(moves)))
        if moves := _library_moves(libraries, installed, run):
            notes.append(("library", ", ".join(moves)))
        if threads and run.threads and run.threads != threads:
            notes.append(("threads", f"{threads} to {run.threads}"))
        if last and reading.name != last[0]:
            part = 0 if last[0][0] != reading.name[0] else 1
            notes.append(("rename", f"{last[0][part]} to {reading.name[part]}"))
        elif _is_edited(definition, reading.definition):
            notes.append(("definition", "the benchmark, a helper or its data was edited"))
        definition, threads, last = reading.definition or definition, run.threads or threads, now
        installed = run.installed or installed
        if notes:
            found[index] = notes
    return found


def _is_edited(old: str | None, new: str | None) -> bool:
    """A definition is a digest of the source, then one of its inputs, which imports and older runs lack."""
    return any(a != b for a, b in zip((old or "").split(), (new or "").split(), strict=False))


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


def _update(known: dict[str, Any], recorded: dict[str, Any]) -> list[str]:
    """Takes in new values, and says which known ones they replaced."""
    values = {name: value for name, value in recorded.items() if value is not None}
    moves = [
        f"{name} {_words(known[name])} to {_words(value)}"
        for name, value in values.items()
        if known.get(name, value) != value
    ]
    known.update(values)
    return moves


def _words(value: Any) -> str:
    return (" + ".join(value) or "none") if isinstance(value, list) else str(value)

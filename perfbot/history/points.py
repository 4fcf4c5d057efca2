"""Turns one series' measurements into one reading for each commit."""

import bisect
import itertools
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any, Literal

from msgspec import Struct

from perfbot.history.branch import Branch
from perfbot.history.records import Point
from perfbot.history.timeline import PlacedRun
from perfbot.records import Change

MEASUREMENT_COLUMNS = "series, run, value, stdev, definition, change, change_low, change_high, verdict"


class Measurement(Struct, gc=False):
    """A row of MEASUREMENT_COLUMNS."""

    series: int
    run: int
    value: float
    stdev: float | None
    definition: str | None
    change: float | None
    change_low: float | None
    change_high: float | None
    verdict: Any


class Reading(Struct, gc=False):
    """A point, and the conditions under which it was measured."""

    point: Point
    run: PlacedRun
    # The benchmark's name at the time.
    name: str
    definition: str | None
    # Paired comparisons of this commit, by base.
    pairs: Mapping[str, Change] | None


def readings(
    measurements: Sequence[Measurement],
    runs: Mapping[int, PlacedRun],
    names: Mapping[int, str],
    branch: Branch,
) -> list[Reading]:
    """Oldest first. `names` gives the benchmark's name for each stored series."""
    shown = sorted((one for one in measurements if one.run in runs), key=lambda one: runs[one.run].rank)
    groups = [list(group) for _, group in itertools.groupby(shown, lambda one: runs[one.run].rank)]
    old_bases = _old_bases([runs[group[0].run] for group in groups])
    result = []
    for group in groups:
        chosen = group if len(group) == 1 else _alike(group, runs)
        first, run = chosen[0], runs[chosen[0].run]
        aside: Literal["dirty", "other_branch", "old_base"] | None = run.aside
        if not aside and run.commit in old_bases:
            aside = "old_base"
        if len(chosen) == 1 and first.stdev is None:
            value, low, high = first.value, None, None
        else:
            value = median(one.value for one in chosen)
            low = min(one.value - (one.stdev or 0) for one in chosen)
            high = max(one.value + (one.stdev or 0) for one in chosen)
            low = max(low, 0.0) if min(one.value for one in chosen) >= 0 else low
        new_self = branch.commits[run.position] if run.rewrite else None
        point = Point(run.commit, value, run.date, low, high, len(chosen), new_self, aside)
        pairs = _pairs(group, runs) if len(group) > 1 or first.verdict else None
        result.append(Reading(point, run, names[first.series], first.definition, pairs))
    return result


def _alike(group: list[Measurement], runs: Mapping[int, PlacedRun]) -> list[Measurement]:
    """The runs of one commit that share the conditions of its newest own run, which comes first.

    As the base of a comparison, a commit ran under another commit's benchmark files, and often much later.
    """

    def conditions(one: Measurement) -> tuple[str | None, ...]:
        return one.definition, runs[one.run].hardware, runs[one.run].libraries

    ordered = sorted(
        group, key=lambda one: (not runs[one.run].head, runs[one.run].created_at, runs[one.run].name)
    )
    return [one for one in reversed(ordered) if conditions(one) == conditions(ordered[-1])]


def _pairs(group: list[Measurement], runs: Mapping[int, PlacedRun]) -> dict[str, Change]:
    """For each base, the newest comparison that reached a verdict, or else the newest."""
    pairs = {}
    for one in sorted(group, key=lambda one: (one.verdict != "inconclusive", runs[one.run].created_at)):
        if (base := runs[one.run].base) and one.change is not None:
            low, high = one.change_low, one.change_high
            interval = None if low is None or high is None else (low, high)
            pairs[base] = Change(change=one.change, interval=interval, verdict=one.verdict)
    return pairs


def _old_bases(runs: list[PlacedRun]) -> set[str]:
    """Rebased commits that now follow measured commits which they did not contain.

    Their values would look like the undoing of whatever those commits did.
    """
    moved = [(run.commit, run.rewrite) for run in runs if run.rewrite]
    if not moved:
        return set()
    replaced = {rewrite.position for _, rewrite in moved}
    measured = [run.position for run in runs if run.on_chain and not run.aside]
    again = set(measured) & replaced
    others = [position for position in measured if position not in replaced]
    return {
        commit
        for commit, rewrite in moved
        if not rewrite.same_code
        and (
            rewrite.position in again
            or bisect.bisect_right(others, rewrite.fork) < bisect.bisect_left(others, rewrite.position)
        )
    }

"""Decides which steps in a series are the code's, and adds up the total change."""

import bisect
import math
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from perfbot.history.conditions import Notes
from perfbot.history.points import Reading
from perfbot.history.records import ChangePoint, Drift, Mark
from perfbot.records import Change, Verdict
from perfbot.stats.changepoints import Step, relative_noise

# Noise can move a step this many points away from the commit whose paired comparison found it.
NEARBY = 2
# The most points that give the level at either end of a total change.
END_POINTS = 5
# How many standard errors a total change is taken to be uncertain by.
DRIFT_ERRORS = 3.0


def relative(before: float, after: float) -> float | None:
    change = (after - before) / abs(before) if before else math.inf
    return change if math.isfinite(change) else None


def attribute(
    readings: Sequence[Reading],
    steps: Sequence[Step],
    conditions: Mapping[int, Notes],
    *,
    higher_is_better: bool,
    smallest: float,
) -> tuple[list[ChangePoint], list[Mark]]:
    """Indexes count the readings. `smallest` is the least relative change to list."""
    pairs = {index: pair for index in range(1, len(readings)) if (pair := _pair(readings, index))}
    confirmed = {index: pair for index, pair in pairs.items() if pair.verdict in ("regressed", "improved")}
    changes = []
    for index, pair in confirmed.items():
        after = readings[index].point.value
        if abs(pair.change) >= smallest and pair.change > -1:
            step = Step(index, after / (1 + pair.change), after, index, index)
            changes.append(_change(readings, step, higher_is_better, pair))

    notes, shifts = dict(conditions), {}
    for step in steps:
        size = relative(step.before, step.after)
        if size is not None and abs(size) < smallest:
            continue
        near = range(step.index - NEARBY, step.index + NEARBY + 1)
        if step.index in conditions:
            near = range(step.index, step.index + 1)
        if size is not None and any(at in confirmed and _explains(confirmed[at], size) for at in near):
            continue
        own = pairs.get(step.index)
        if step.index not in conditions:
            if step.index not in confirmed and (not own or size is None or _allows(own, size)):
                changes.append(_change(readings, step, higher_is_better, None))
                continue
            notes[step.index] = [("machine", "the paired comparison does not show this step")]
        if size is not None and step.index in confirmed:
            size = (1 + size) / (1 + confirmed[step.index].change) - 1
        shifts[step.index] = size

    marks = [
        Mark(
            commit=readings[index].point.commit,
            index=index,
            date=readings[index].point.date,
            kind=kind,
            detail=detail,
            change=None if place else shifts.get(index),
        )
        for index in sorted(notes)
        for place, (kind, detail) in enumerate(notes[index])
    ]
    return sorted(changes, key=lambda change: change.index), marks


def _pair(readings: Sequence[Reading], index: int) -> Change | None:
    """The paired comparison that spans exactly the way from the previous point."""
    pairs = readings[index].pairs
    return pairs.get(readings[index - 1].point.commit) if pairs else None


def _allows(pair: Change, size: float) -> bool:
    """Whether the comparison leaves room for at least half of a step, which is itself only an estimate."""
    if not pair.interval:
        return True
    return pair.interval[1] >= size / 2 if size > 0 else pair.interval[0] <= size / 2


def _explains(pair: Change, size: float) -> bool:
    return pair.change * size > 0 and _allows(pair, size)


def _change(
    readings: Sequence[Reading], step: Step, higher_is_better: bool, pair: Change | None
) -> ChangePoint:
    earlier, later = readings[step.index - 1], readings[step.index]
    placed = all(one.run.on_chain or one.run.rewrite for one in (earlier, later))
    return ChangePoint(
        commit=later.point.commit,
        change=pair.change if pair else relative(step.before, step.after),
        verdict=_direction(step.after - step.before, higher_is_better),
        index=step.index,
        date=later.point.date,
        before=step.before,
        after=step.after,
        previous=earlier.point.commit,
        unmeasured=max(later.run.position - earlier.run.position - 1, 0) if placed else None,
        evidence="paired" if pair else "history",
        interval=pair.interval if pair else None,
    )


def _direction(change: float, higher_is_better: bool) -> Literal["regressed", "improved"]:
    return "improved" if (change > 0) == higher_is_better else "regressed"


def drift(
    readings: Sequence[Reading],
    first: int,
    last: int,
    changes: Sequence[ChangePoint],
    marks: Sequence[Mark],
    *,
    higher_is_better: bool,
    threshold: float,
) -> Drift | None:
    """The total change between two readings. `threshold` is a fraction."""
    if last <= first:
        return None
    values = np.array([reading.point.value for reading in readings])
    shifts = [mark for mark in marks if mark.change is not None]
    edges = sorted({0, len(values), *(change.index for change in changes), *(mark.index for mark in shifts)})
    # The two ends share no point, and neither reaches across a step.
    width = max(min(END_POINTS, (last - first + 1) // 3), 1)
    start = values[first : min(first + width, edges[bisect.bisect_right(edges, first)])]
    end = values[max(last + 1 - width, edges[bisect.bisect_right(edges, last) - 1]) : last + 1]
    before, after = float(np.median(start)), float(np.median(end))
    crossed = [mark.change for mark in shifts if first < mark.index <= last and mark.change is not None]
    factor = math.prod(1 + change for change in crossed)
    change = relative(before, after / factor) if factor > 0 else None
    if change is None:
        return None
    verdict: Verdict = "inconclusive"
    if len(values) > END_POINTS:
        # The standard error of a median is about 1.25 times that of a mean.
        terms = 1 / len(start) + 1 / len(end) + 2 * len(crossed) / END_POINTS
        margin = DRIFT_ERRORS * 1.25 * relative_noise(values) * math.sqrt(terms)
        if abs(change) >= threshold and abs(math.log1p(change) if change > -1 else change) > margin:
            verdict = _direction(change, higher_is_better)
        elif abs(change) + margin < threshold:
            verdict = "unchanged"
    return Drift(since=readings[first].point.commit, change=change, verdict=verdict)

"""Decides which steps in a series are the code's."""

import itertools
import math
from collections.abc import Mapping, Sequence

from perfbot.history.changepoints import Step
from perfbot.history.points import MeasuredPoint, Notes
from perfbot.history.records import ChangePoint, Direction, Mark
from perfbot.records import Change

# Noise can move a step this many points away from the commit whose paired comparison found it.
NEARBY = 2


def exact_steps(values: Sequence[float]) -> list[Step]:
    """A count has no noise, so every difference is a step."""
    neighbours = enumerate(itertools.pairwise(values), 1)
    return [Step(at, before, after, at, at) for at, (before, after) in neighbours if before != after]


def relative(before: float, after: float) -> float | None:
    change = (after - before) / abs(before) if before else math.inf
    return change if math.isfinite(change) else None


def attribute(
    readings: Sequence[MeasuredPoint],
    steps: Sequence[Step],
    conditions: Mapping[int, Notes],
    higher_is_better: bool | None,
    smallest: float,
) -> tuple[list[ChangePoint], list[Mark]]:
    """Indexes count the readings. `smallest` is the least relative change to list."""
    pairs = {index: pair for index in range(1, len(readings)) if (pair := pair_at(readings, index))}
    confirmed = {index: pair for index, pair in pairs.items() if pair.verdict in ("regressed", "improved")}
    changes = []
    for index, pair in confirmed.items():
        if pair.change is None or abs(pair.change) >= smallest:
            before, after = readings[index - 1].point.value, readings[index].point.value
            # Base's level in the comparison, which the previous point may have met on another processor.
            if min(before, after) > 0 and (pair.change or 0) > -1:
                before = after / (1 + (pair.change or 0))
            step = Step(index, before, after, index, index)
            changes.append(_change(readings, step, higher_is_better, pair))

    notes, shifts = dict(conditions), {}
    found = {step.index for step in steps}
    for step in steps:
        size = relative(step.before, step.after)
        if size is not None and abs(size) < smallest:
            continue
        if size is not None and step.index not in conditions:
            near = range(step.earliest - NEARBY, step.latest + NEARBY + 1)
            if any(_explains(confirmed[at], size) for at in near if at in confirmed and at not in found):
                continue
            step = _to_possible_place(step, size, pairs)
        own = pairs.get(step.index)
        if own and step.index in confirmed:
            if size is None or _explains(own, size):
                continue
            # The commit answers for what its comparison found, and the rest is not the code's.
            size = relative(1 + (own.change or 0), 1 + size)
        elif step.index not in conditions and (
            not own or (_allows(own, size) if size else own.verdict != "unchanged")
        ):
            changes.append(_change(readings, step, higher_is_better, None))
            continue
        notes.setdefault(step.index, [("machine", "the paired comparison does not show this step")])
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


def pair_at(readings: Sequence[MeasuredPoint], index: int) -> Change | None:
    """The paired comparison that spans exactly the way from the previous point."""
    return readings[index].pairs.get(readings[index - 1].point.commit)


def _allows(pair: Change, size: float) -> bool:
    """Whether the comparison leaves room for at least half of a step, which is itself only an estimate."""
    if pair.verdict == "unchanged":
        return (pair.change or 0) / size >= 0.5
    if not pair.interval:
        return True
    return pair.interval[1] >= size / 2 if size > 0 else pair.interval[0] <= size / 2


def _explains(pair: Change, size: float) -> bool:
    return pair.change is None or (pair.change * size > 0 and _allows(pair, size))


def _to_possible_place(step: Step, size: float, pairs: Mapping[int, Change]) -> Step:
    """Of the places that noise leaves open, the nearest that no paired comparison rules out, if there is one."""
    places = [
        at for at in range(step.earliest, step.latest + 1) if at not in pairs or _allows(pairs[at], size)
    ]
    if not places:
        return step
    nearest = min(places, key=lambda at: abs(at - step.index))
    return Step(nearest, step.before, step.after, places[0], places[-1])


def _change(
    readings: Sequence[MeasuredPoint], step: Step, higher_is_better: bool | None, pair: Change | None
) -> ChangePoint:
    earlier, later = readings[step.index - 1], readings[step.index]
    placed = all(one.run.on_chain or one.run.rewrite for one in (earlier, later))
    widest = readings[step.earliest - 1].point.commit, readings[step.latest].point.commit
    return ChangePoint(
        commit=later.point.commit,
        change=pair.change if pair else relative(step.before, step.after),
        verdict=direction((pair and pair.change) or step.after - step.before, higher_is_better),
        index=step.index,
        date=later.point.date,
        before=step.before,
        after=step.after,
        previous=earlier.point.commit,
        unmeasured=max(later.run.position - earlier.run.position - 1, 0) if placed else None,
        likely_range=widest if step.earliest < step.latest else None,
        evidence="paired" if pair else "history",
        interval=pair.interval if pair else None,
    )


def direction(change: float, higher_is_better: bool | None) -> Direction:
    if higher_is_better is None:
        return "changed"
    return "improved" if (change > 0) == higher_is_better else "regressed"

"""One series along a branch: which of its steps are the code's, and which are not."""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property
from statistics import median

from perfbot.history.changepoints import Step, relative_noise
from perfbot.history.changepoints.shifts import Shift, is_jump, relative
from perfbot.history.points import MeasuredPoint, Note, changed_conditions
from perfbot.history.records import ChangePoint, Direction, Mark
from perfbot.history.stored import StoredSeries
from perfbot.records import Change

# The most points that give a level.
LEVEL_POINTS = 5
MACHINE: Note = "machine", "the paired comparison does not show this step"


class Course:
    """A series' points that are not aside. Indexes count those points, and `threshold` is a fraction."""

    def __init__(self, entry: StoredSeries, readings: Sequence[MeasuredPoint], threshold: float) -> None:
        self.entry = entry
        self.readings = readings
        self.threshold = threshold
        self.values = [reading.point.value for reading in readings]
        self.noise = 0.0 if entry.exact else relative_noise(self.values)
        self.conditions = changed_conditions(readings)
        # The paired comparisons that span exactly the way from the previous point.
        self.pairs = {
            index: pair
            for index, (earlier, later) in enumerate(itertools.pairwise(readings), 1)
            if (pair := later.pairs.get(earlier.point.commit))
        }
        self.confirmed = [
            index for index, pair in self.pairs.items() if pair.verdict in ("regressed", "improved")
        ]

    def attribute(self, steps: Iterable[Step], smallest: float) -> None:
        """Set `changes` and `marks` from the steps in the level. `smallest` is the least change to list."""
        values = self.values
        if self.entry.exact:
            # A count has no noise, so every difference is a step.
            neighbours = enumerate(itertools.pairwise(values), 1)
            steps = (Step(at, before, after, at, at) for at, (before, after) in neighbours if before != after)
        self.changes = []
        for index in self.confirmed:
            pair = self.pairs[index]
            before, after = values[index - 1 : index + 1]
            # Base's level in the comparison, which the previous point may have met on another processor.
            if min(before, after) > 0 and (pair.change or 0) > -1:
                before = after / (1 + (pair.change or 0))
            if pair.change is None or abs(pair.change) >= smallest:
                self.changes.append(self._change(Step(index, before, after, index, index), pair))

        not_blamed = {}
        for step in steps:
            size = relative(step.before, step.after)
            if size is not None and abs(size) < smallest:
                continue
            if step.index in self.confirmed:
                pair = self.pairs[step.index]
                # The commit answers for what its comparison found, and the rest is not the code's.
                if size and pair.change and not (pair.change * size > 0 and _allows(pair, size)):
                    not_blamed[step.index] = relative(1 + pair.change, 1 + size)
                continue
            # Of the places that noise leaves open, those that no paired comparison rules out.
            places = [at for at in range(step.earliest, step.latest + 1) if _allows(self.pairs.get(at), size)]
            nearest = min(places, key=lambda at: abs(at - step.index), default=step.index)
            index = step.index if step.index in self.conditions else nearest
            if index in self.conditions or not places:
                not_blamed[index] = size
            elif not set(places).intersection(self.confirmed):
                self.changes.append(self._change(Step(index, step.before, step.after, places[0], places[-1])))
        self.changes.sort(key=lambda change: change.index)

        self.marks = []
        for index in sorted(self.conditions.keys() | not_blamed):
            point = self.readings[index].point
            for kind, detail in self.conditions.get(index, [MACHINE]):
                self.marks.append(
                    Mark(point.commit, index, point.date, kind, detail, not_blamed.pop(index, None))
                )
        breaks = (mark.index for mark in self.marks if mark.change is not None or mark.kind == "hardware")
        # No level is taken across one of these.
        self.edges = sorted({0, len(values), *breaks, *(change.index for change in self.changes)})

    def _change(self, step: Step, pair: Change | None = None) -> ChangePoint:
        earlier, later = self.readings[step.index - 1 : step.index + 1]
        is_placed = all(reading.run.on_chain or reading.run.rewrite for reading in (earlier, later))
        widest = self.readings[step.earliest - 1].point.commit, self.readings[step.latest].point.commit
        return ChangePoint(
            commit=later.point.commit,
            change=pair.change if pair else relative(step.before, step.after),
            verdict=self.direction((pair and pair.change) or step.after - step.before),
            index=step.index,
            date=later.point.date,
            before=step.before,
            after=step.after,
            previous=earlier.point.commit,
            unmeasured=max(later.run.position - earlier.run.position - 1, 0) if is_placed else None,
            likely_range=widest if step.earliest < step.latest else None,
            evidence="paired" if pair else "history",
            interval=pair.interval if pair else None,
        )

    def direction(self, change: float) -> Direction:
        if self.entry.higher_is_better is None:
            return "changed"
        return "improved" if (change > 0) == self.entry.higher_is_better else "regressed"

    @cached_property
    def paired_shifts(self) -> dict[int, Shift]:
        """The paired results that can be multiplied, which takes values above zero."""
        paired = {}
        for index, pair in self.pairs.items() if min(self.values) > 0 and not self.entry.exact else ():
            change = pair.change or 0.0
            low, high = (Shift(end).size for end in pair.interval or (change, change))
            paired[index] = Shift(change, (high - low) / 2 or abs(low))
        return paired

    def up_to(self, last: int, width: int = LEVEL_POINTS) -> list[float]:
        """Return the values that give the level at a point."""
        edge = self.edges[bisect.bisect_right(self.edges, last) - 1]
        return self.values[max(last + 1 - width, edge) : last + 1]

    def jumped_from(self, last: int) -> float | None:
        """Return the level before a point that lies far from it, with nothing yet to confirm or explain that."""
        if last in self.edges or (last in self.pairs and self.pairs[last].verdict != "inconclusive"):
            return None
        level = median(self.up_to(last - 1))
        return level if is_jump(level, self.values[last], self.noise, self.threshold) else None


def _allows(pair: Change | None, size: float | None) -> bool:
    """Whether a comparison leaves room for at least half of a step, which is itself only an estimate."""
    if pair and pair.verdict == "unchanged":
        return size is not None and (pair.change or 0) / size >= 0.5
    return not (pair and pair.interval and size) or max(end / size for end in pair.interval) >= 0.5

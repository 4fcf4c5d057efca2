"""What the changes in a series add up to, and what its newest points allow one to say."""

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median, stdev

import numpy as np

from perfbot.history.blame import direction, pair_at, relative
from perfbot.history.changepoints import relative_noise
from perfbot.history.points import MeasuredPoint
from perfbot.history.records import ChangePoint, Drift, Mark
from perfbot.history.stored import StoredSeries
from perfbot.records import Change

# The most points that give the level at either end. A series needs more than this to show its noise.
END_POINTS = 5
# How many standard errors a total change is taken to be uncertain by.
ERRORS = 3.0
# This many paired results show their own scatter, which is tighter than intervals made to hold all at once.
ENOUGH_PAIRS = 8
# A last value has jumped if it lies this many standard deviations away. Few points are taken to be this noisy.
JUMP_ERRORS = 5.0
UNKNOWN_NOISE = 0.1


@dataclass
class Course:
    """A series' points that are not aside, with its changes and marks. Indexes count those points.

    Changes are added and weighed as log ratios, so that a time and its rate get the same total and verdict.
    """

    entry: StoredSeries
    readings: Sequence[MeasuredPoint]
    changes: Sequence[ChangePoint]
    marks: Sequence[Mark]
    # As a fraction.
    threshold: float

    def __post_init__(self) -> None:
        self.values = [reading.point.value for reading in self.readings]
        breaks = (mark.index for mark in self.marks if mark.change is not None or mark.kind == "hardware")
        # No level is taken across one of these.
        self.edges = sorted({0, len(self.values), *breaks, *(change.index for change in self.changes)})

    @cached_property
    def noise(self) -> float:
        if self.entry.exact:
            return 0.0
        return relative_noise(np.array(self.values)) if len(self.values) > END_POINTS else math.inf

    @cached_property
    def pairs(self) -> dict[int, Change]:
        """The paired results that can be multiplied, which takes values above zero."""
        if self.entry.exact or min(self.values) <= 0:
            return {}
        pairs = {index: pair_at(self.readings, index) for index in range(1, len(self.readings))}
        return {index: pair for index, pair in pairs.items() if pair}

    def noise_at(self, last: int) -> float:
        """Where too few points show the noise, return the spread within the last one."""
        point = self.readings[last].point
        return (
            self.noise if self.noise < math.inf else relative(point.value, point.high or point.value) or 0.0
        )

    def events(self, first: int, last: int) -> tuple[list[ChangePoint], list[Mark]]:
        changes = [change for change in self.changes if first < change.index <= last]
        return changes, [mark for mark in self.marks if first < mark.index <= last]

    def total(self, first: int, last: int) -> Drift | None:
        if last <= first:
            return None
        since = self.readings[first].point.commit
        changes, _ = self.events(first, last)
        before, after = self.levels(first, last)
        higher = self.entry.higher_is_better
        if before == 0 and after != 0:
            return Drift(
                since=since, change=None, verdict=direction(after, higher) if changes else "inconclusive"
            )
        change, margin = self._by_levels(first, last)
        bound = abs(_log(change)) + margin
        if any(first < index <= last for index in self.pairs):
            change, margin, bound = self._by_pairs(first, last)
        size = _log(change)
        # Changes that were found on evidence of their own settle the direction, if they make up most of the total.
        is_clear = abs(size) > margin or (size and sum(_log(step.change) for step in changes) / size > 0.5)
        if is_clear and abs(change) >= self.threshold:
            return Drift(since=since, change=change, verdict=direction(change, higher))
        if self.jumped_from(last) is not None:
            return Drift(since=since, change=relative(before, after), verdict="inconclusive")
        if max(bound, abs(change)) < self.threshold:
            return Drift(since=since, change=change, verdict="unchanged")
        return Drift(since=since, change=change, verdict="inconclusive", too_few=margin == math.inf)

    def levels(self, first: int, last: int) -> tuple[float, float]:
        """A jump that awaits confirmation is the end's level, so that nothing hides it."""
        start, end = self._ends(first, last)
        return median(start), median(end) if self.jumped_from(last) is None else self.values[last]

    def jumped_from(self, last: int) -> float | None:
        """The level before a point that lies far from it, with nothing yet to confirm or explain that."""
        if last in self.edges or any(self.events(last - 1, last)):
            return None
        pair = pair_at(self.readings, last)
        level = median(self._up_to(last - 1))
        change = relative(level, self.values[last])
        size = abs(_log(change)) if change is not None else math.inf if self.values[last] else 0
        if size <= self.threshold or (pair and pair.verdict != "inconclusive"):
            return None
        noise = relative_noise(np.array(self.values[max(last - 50, 0) : last])) if last > 3 else UNKNOWN_NOISE
        return level if size > JUMP_ERRORS * noise else None

    def is_undone(self, change: ChangePoint, last: int) -> bool:
        later, _ = self.events(change.index - 1, last)
        if len(later) < 2 or self.jumped_from(last) is not None:
            return False
        now = median(self._up_to(last))
        if not change.change or change.before <= 0:
            return (now - change.before) / (change.after - change.before or 1) <= 0
        left = [math.prod(1 + (step.change or 0) for step in later) - 1]
        # Levels tell of creep too, but paired results make them needless, and on mixed hardware wrong.
        if not all(index in self.pairs for index in range(change.index + 1, last + 1)):
            left.append(now / change.before - 1)
        room = min(self.threshold + min(self.noise, self.threshold), abs(change.change) / 2)
        return all(rest * math.copysign(1, change.change) <= room for rest in left)

    def _ends(self, first: int, last: int) -> tuple[list[float], list[float]]:
        """Return the values that give the level at each end. The two share no point."""
        width = max(min(END_POINTS, (last - first + 1) // 3), 1)
        edge = self.edges[bisect.bisect_right(self.edges, first)]
        return self.values[first : min(first + width, edge)], self._up_to(last, width)

    def _up_to(self, last: int, width: int = END_POINTS) -> list[float]:
        edge = self.edges[bisect.bisect_right(self.edges, last) - 1]
        return self.values[max(last + 1 - width, edge) : last + 1]

    def _by_levels(self, first: int, last: int) -> tuple[float, float]:
        """Return the change between the levels at the ends, less the steps at marks, and its margin."""
        start, end = self._ends(first, last)
        _, marks = self.events(first, last)
        # Back on the hardware that it started on, the levels need no correction for the way there.
        if self.readings[first].run.hardware == self.readings[last].run.hardware:
            marks = [mark for mark in marks if mark.kind != "hardware"]
        shifts = [1 + mark.change for mark in marks if mark.change is not None and mark.change > -1]
        change = relative(median(start), median(end) / math.prod(shifts)) or 0.0
        # The standard error of a median is about 1.25 times that of a mean.
        error = 1.25 * math.sqrt(1 / len(start) + 1 / len(end) + 2 * len(shifts) / END_POINTS)
        return change, ERRORS * error * self.noise

    def _by_pairs(self, first: int, last: int) -> tuple[float, float, float]:
        """Return the change, its margin, and the most that it can be.

        Paired results that found nothing count only if they add up to more than their noise, or to a
        drift of the levels. Otherwise a thousand of them would wander far from zero.
        """
        changes, marks = self.events(first, last)
        steps = {change.index for change in changes}
        # Each part is a log ratio with its margin.
        sure: list[tuple[float, float]] = []
        quiet: list[tuple[float, float]] = []
        unsettled = []
        for is_paired, group in itertools.groupby(range(first + 1, last + 1), self.pairs.__contains__):
            indexes = list(group)
            if not is_paired:
                change, margin = self._by_levels(indexes[0] - 1, indexes[-1])
                sure.append((_log(change), margin))
                continue
            for index in indexes:
                pair = self.pairs[index]
                low, high = map(_log, pair.interval or (pair.change, pair.change))
                size, margin = _log(pair.change), (high - low) / 2 or abs(low)
                # A metric that decides nothing may be left inconclusive, though its interval shows a large change.
                if index in steps or abs(size) - margin > self.threshold:
                    sure.append((size, margin))
                else:
                    quiet.append((size, margin))
                    unsettled += [margin] if pair.verdict == "inconclusive" else []
        size, margin = _add(sure)
        creep, doubt = _add(quiet)
        if len(quiet) >= ENOUGH_PAIRS:
            doubt = math.hypot(ERRORS * stdev(log for log, _ in quiet) * math.sqrt(len(quiet)), *unsettled)
        level_change, level_margin = self._by_levels(first, last)
        level_margin = math.inf if marks else level_margin
        bound = min(abs(size + creep) + math.hypot(doubt, margin), abs(_log(level_change)) + level_margin)
        # On a steady machine, creep that is real shows in the levels too.
        by_levels = _log(level_change) - size
        if abs(creep) > doubt and (level_margin == math.inf or by_levels / creep > 0.25):
            size, margin = size + creep, math.hypot(margin, doubt)
        elif abs(by_levels) > level_margin and creep / by_levels > 0.5:
            size, margin = size + by_levels, level_margin
        return math.expm1(min(size, 700)), margin, bound


def _add(parts: Sequence[tuple[float, float]]) -> tuple[float, float]:
    return sum(size for size, _ in parts), math.hypot(*(margin for _, margin in parts))


def _log(change: float | None) -> float:
    """Return a change's log ratio. A fall to zero or below, which has none, counts as very large."""
    return math.log1p(max(change or 0, -1 + 1e-12))

"""What the changes in a series add up to, and what its newest points allow one to say."""

import bisect
import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from statistics import median, stdev

import numpy as np

from perfbot.history.blame import direction, pair_at, relative
from perfbot.history.changepoints import relative_noise
from perfbot.history.points import MeasuredPoint
from perfbot.history.records import ChangePoint, Drift, Mark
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


class Course:
    """A series' points that are not aside, with its changes and marks. Indexes count those points."""

    def __init__(
        self,
        readings: Sequence[MeasuredPoint],
        changes: Sequence[ChangePoint],
        marks: Sequence[Mark],
        *,
        higher_is_better: bool | None,
        threshold: float,
        exact: bool,
    ) -> None:
        """`threshold` is a fraction."""
        self.readings, self.changes, self.marks = readings, changes, marks
        self.higher_is_better, self.threshold, self.exact = higher_is_better, threshold, exact
        self.values = [one.point.value for one in readings]
        breaks = (mark.index for mark in marks if mark.change is not None or mark.kind == "hardware")
        # No level is taken across one of these.
        self.edges = sorted({0, len(readings), *(change.index for change in changes), *breaks})

    @cached_property
    def noise(self) -> float:
        if self.exact:
            return 0.0
        return relative_noise(np.array(self.values)) if len(self.values) > END_POINTS else math.inf

    @cached_property
    def pairs(self) -> dict[int, Change]:
        """The paired results that can be multiplied, which takes values above zero."""
        if self.exact or min(self.values) <= 0:
            return {}
        found = {index: pair_at(self.readings, index) for index in range(1, len(self.readings))}
        return {index: pair for index, pair in found.items() if pair and (pair.change or 0) > -1}

    def total(self, first: int, last: int) -> Drift | None:
        if last <= first:
            return None
        since = self.readings[first].point.commit
        changes = [one for one in self.changes if first < one.index <= last]
        before, after = median(self._from(first, last)), median(self._up_to(last, first))
        if before == 0 and after != 0:
            verdict = direction(after, self.higher_is_better) if changes else None
            return Drift(since=since, change=None, verdict=verdict or "inconclusive")
        found = math.prod(1 + (one.change or 0) for one in changes) - 1
        change, margin = self._by_levels(first, last)
        stands_out, is_small = _size(change) > margin, abs(change) + margin < self.threshold
        if any(first < index <= last for index in self.pairs):
            change, margin, stands_out, is_small = self._by_pairs(first, last, change, margin)
        # Changes that were found on evidence of their own settle the direction, if they make up most of the total.
        if abs(change) >= self.threshold and change and (stands_out or found / change > 0.5):
            return Drift(since=since, change=change, verdict=direction(change, self.higher_is_better))
        if is_small and self.jumped_from(last) is None:
            return Drift(since=since, change=change, verdict="unchanged")
        return Drift(since=since, change=change, verdict="inconclusive", too_few=margin == math.inf)

    def levels(self, first: int, last: int) -> tuple[float, float]:
        """A jump that awaits confirmation is the end's level, so that nothing hides it."""
        end = self._up_to(last, first) if self.jumped_from(last) is None else [self.values[last]]
        return median(self._from(first, last)), median(end)

    def jumped_from(self, last: int) -> float | None:
        """The level before a point that lies far from it, with nothing yet to confirm or explain that."""
        pair = pair_at(self.readings, last) if last else None
        if last in self.edges or (pair and pair.verdict != "inconclusive"):
            return None
        if any(mark.index == last for mark in self.marks):
            return None
        level = median(self._up_to(last - 1))
        noise = relative_noise(np.array(self.values[max(last - 50, 0) : last])) if last > 3 else UNKNOWN_NOISE
        size = relative(level, self.values[last])
        is_far = (
            self.values[last] != level
            if size is None
            else _size(size) > max(self.threshold, JUMP_ERRORS * noise)
        )
        return level if is_far else None

    def is_undone(self, change: ChangePoint, last: int) -> bool:
        later = [one for one in self.changes if change.index <= one.index <= last]
        if len(later) < 2 or self.jumped_from(last) is not None:
            return False
        now = median(self._up_to(last))
        if not change.change or change.before <= 0:
            return (now - change.before) / (change.after - change.before or 1) <= 0
        left = [math.prod(1 + (one.change or 0) for one in later) - 1]
        # Levels tell of creep too, but paired results make them needless, and on mixed hardware wrong.
        if not all(index in self.pairs for index in range(change.index + 1, last + 1)):
            left.append(now / change.before - 1)
        room = min(self.threshold + min(self.noise, self.threshold), abs(change.change) / 2)
        return all(one * math.copysign(1, change.change) <= room for one in left)

    def _from(self, first: int, last: int) -> list[float]:
        edge = self.edges[bisect.bisect_right(self.edges, first)]
        return self.values[first : min(first + _width(first, last), edge)]

    def _up_to(self, last: int, first: int | None = None) -> list[float]:
        edge = self.edges[bisect.bisect_right(self.edges, last) - 1]
        width = END_POINTS if first is None else _width(first, last)
        return self.values[max(last + 1 - width, edge) : last + 1]

    def _by_levels(self, first: int, last: int) -> tuple[float, float]:
        """The change between the levels at the ends, less the steps at marks, and its margin."""
        start, end = self._from(first, last), self._up_to(last, first)
        marks = [mark for mark in self.marks if first < mark.index <= last]
        # Back on the hardware that it started on, the levels need no correction for the way there.
        if self.readings[first].run.hardware == self.readings[last].run.hardware:
            marks = [mark for mark in marks if mark.kind != "hardware"]
        shifts = [1 + mark.change for mark in marks if mark.change is not None and mark.change > -1]
        change = relative(median(start), median(end) / math.prod(shifts)) or 0.0
        # The standard error of a median is about 1.25 times that of a mean.
        error = 1.25 * math.sqrt(1 / len(start) + 1 / len(end) + 2 * len(shifts) / END_POINTS)
        return change, ERRORS * error * self.noise

    def _by_pairs(
        self, first: int, last: int, level_change: float, level_margin: float
    ) -> tuple[float, float, bool, bool]:
        """The change, its margin, whether it stands out from the noise, and whether it is surely small.

        Paired results that found nothing count only if they add up to more than their noise, or to a
        drift of the levels. Otherwise a thousand of them would wander far from zero.
        """
        changes = {one.index: one for one in self.changes}
        sure, variance, quiet = 0.0, 0.0, []
        for is_paired, group in itertools.groupby(range(first + 1, last + 1), self.pairs.__contains__):
            indexes = list(group)
            if not is_paired:
                change, margin = self._by_levels(indexes[0] - 1, indexes[-1])
                sure, variance = sure + math.log1p(change), variance + margin**2
                continue
            for index in indexes:
                pair = self.pairs[index]
                if index in changes:
                    sure += math.log1p(changes[index].change or 0)
                    variance += _reach(pair) ** 2
                else:
                    quiet.append(pair)
        logs = [math.log1p(pair.change or 0) for pair in quiet]
        creep, doubt = sum(logs), math.hypot(*map(_reach, quiet))
        if len(quiet) >= ENOUGH_PAIRS:
            unsettled = (_reach(pair) for pair in quiet if pair.verdict == "inconclusive")
            doubt = math.hypot(ERRORS * stdev(logs) * math.sqrt(len(logs)), *unsettled)
        is_steady = not any(first < mark.index <= last for mark in self.marks) and level_change > -1
        by_levels = math.log1p(level_change) - sure if is_steady else 0.0
        is_small = abs(sure + creep) + math.hypot(doubt, variance**0.5) < self.threshold or (
            is_steady and abs(level_change) + level_margin < self.threshold
        )
        # On a steady machine, creep that is real shows in the levels too.
        if abs(creep) > doubt and (not is_steady or level_margin == math.inf or by_levels / creep > 0.25):
            sure, variance = sure + creep, variance + doubt**2
        elif abs(by_levels) > level_margin and creep / by_levels > 0.5:
            sure, variance = sure + by_levels, level_margin**2
        change, margin = math.expm1(min(sure, 700)), variance**0.5
        return change, margin, abs(sure) > margin, is_small and abs(change) < self.threshold


def _width(first: int, last: int) -> int:
    """The two ends share no point."""
    return max(min(END_POINTS, (last - first + 1) // 3), 1)


def _size(change: float) -> float:
    """The same for a doubling and a halving."""
    return abs(math.log1p(change) if change > -1 else change)


def _reach(pair: Change) -> float:
    return (pair.interval[1] - pair.interval[0]) / 2 if pair.interval else abs(pair.change or 0)

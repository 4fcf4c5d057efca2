"""What the changes in a series add up to between two of its points."""

import bisect
import itertools
import math
from functools import cached_property
from statistics import median
from typing import Any

from msgspec.structs import replace

from perfbot.history.changepoints import shifts
from perfbot.history.changepoints.shifts import Shift
from perfbot.history.course import LEVEL_POINTS, Course
from perfbot.history.records import ChangePoint, Drift


class Span:
    """A course from one point to the same or a later one. `first` is -1 for a start before the first point."""

    def __init__(self, course: Course, first: int, last: int) -> None:
        self.course = course
        self.is_new = first < 0
        self.first = first = max(first, 0)
        self.last = last
        self.end = course.readings[last]
        self.marks = tuple(mark for mark in course.marks if first < mark.index <= last)
        self.jumped_from = course.jumped_from(last)
        # The values that give the level at each end share no point.
        width = max(min(LEVEL_POINTS, (last - first + 1) // 3), 1)
        edge = course.edges[bisect.bisect_right(course.edges, first)]
        self._ends = course.values[first : min(first + width, edge)], course.up_to(last, width)
        self.before, self.after = map(median, self._ends)
        if self.jumped_from is not None:
            # Nothing may hide a jump that awaits confirmation.
            self.after = self.end.point.value
        self.changes: tuple[ChangePoint, ...] = ()
        # The log ratio of those changes together, which are gathered from the newest back.
        self._stepped = 0.0
        for change in reversed(course.changes):
            if first < change.index <= last:
                self._stepped += Shift(change.change or 0).size
                self.changes = replace(change, undone=self._is_undone(change)), *self.changes

    @cached_property
    def total(self) -> Drift | None:
        if self.last <= self.first:
            return None
        course = self.course
        shift, reach = self._shift()
        change: float | None = shift.change
        # Changes that were found on evidence of their own settle the direction, if they make up most of the total.
        is_clear = shift.is_sure or (shift.size and self._stepped / shift.size > 0.5)
        verdict: Any = "unchanged" if max(reach, abs(shift.change)) < course.threshold else "inconclusive"
        if is_clear and abs(shift.change) >= course.threshold:
            verdict = course.direction(shift.change)
        if self.before == 0 != self.after:
            change = None
            verdict = course.direction(self.after) if self.changes else "inconclusive"
        # A verdict stands beside a jump only if the jump goes the same way.
        if self.jumped_from is not None and verdict != course.direction(self.after - self.jumped_from):
            change = shifts.relative(self.before, self.after)
            verdict = "inconclusive"
        too_few = verdict == "inconclusive" and shift.margin == math.inf
        return Drift(
            since=course.readings[self.first].point.commit, change=change, verdict=verdict, too_few=too_few
        )

    def _is_undone(self, change: ChangePoint) -> bool:
        """Whether the later changes, which are those gathered so far, bring the level back."""
        if not self.changes or self.jumped_from is not None:
            return False
        if not change.change or change.before <= 0:
            return (self.after - change.before) * (change.after - change.before) <= 0
        course = self.course
        room = min(course.threshold + min(course.noise, course.threshold), abs(change.change) / 2)
        return math.expm1(self._stepped) * math.copysign(1, change.change) <= room

    def _by_levels(self) -> Shift:
        """Return the shift between the levels at the ends, less the steps at marks."""
        # Back on the hardware that it started on, the levels need no correction for the way there.
        is_back = self.course.readings[self.first].run.hardware == self.end.run.hardware
        marks = [mark for mark in self.marks if not (is_back and mark.kind == "hardware")]
        steps = [1 + mark.change for mark in marks if mark.change and mark.change > -1]
        return shifts.between(*self._ends, self.course.noise, steps)

    def _shift(self) -> tuple[Shift, float]:
        """Return the shift that is the code's, and the most that it can be. Paired results outrank levels."""
        course = self.course
        levels = self._by_levels()
        if not course.paired_shifts:
            return levels, levels.reach
        steps = {change.index for change in self.changes}
        sure: list[Shift] = []
        quiet: list[Shift] = []
        indexes = range(self.first + 1, self.last + 1)
        for is_paired, group in itertools.groupby(indexes, course.paired_shifts.__contains__):
            if is_paired:
                for index in group:
                    pair = course.paired_shifts[index]
                    # A metric that decides nothing may be inconclusive, though its interval shows a large change.
                    is_step = index in steps or abs(pair.size) - pair.margin > course.threshold
                    (sure if is_step else quiet).append(pair)
            else:
                gap = list(group)
                sure.append(Span(course, gap[0] - 1, gap[-1])._by_levels())
        total = shifts.summed(sure)
        by_pairs = shifts.scattered(quiet, course.threshold)
        if self.marks:
            levels = Shift(levels.change, math.inf)
        by_levels = Shift(math.expm1(levels.size - total.size), levels.margin)
        reach = min(shifts.summed([total, by_pairs]).reach, levels.reach)
        return shifts.summed([total, shifts.creep(by_pairs, by_levels)]), reach

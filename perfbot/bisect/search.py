"""Which commits to compare, and what may then be said. Commits are numbers here, from 0 for the good end.

The descent only guesses, so its steps can be cheap. Whatever is stated rests on a comparison of its own.
"""

import itertools
from collections.abc import Callable, Sequence
from math import inf
from statistics import fmean
from typing import Literal, NamedTuple

from perfbot.bisect.records import Purpose

# A step is sure when it puts this much of the change on one side of its probe.
SURE_SHARE = 0.7
# Of the whole slowdown, for a commit to be called its cause.
CULPRIT_SHARE = 0.6
# Enough for a slowdown, its revert, the real culprit, and one wrong turn.
MOST_DESCENTS = 4
# So that a long stretch that does not build is not tried commit by commit.
MOST_FAILURES_IN_A_ROW = 16


class Reading(NamedTuple):
    """A log ratio, positive for worse, and its interval."""

    size: float
    low: float
    high: float

    def reaches(self, least: float) -> bool:
        return abs(self.size) >= least and (self.low > 0 or self.high < 0)

    def towards(self, direction: float) -> "Reading":
        return self if direction > 0 else Reading(-self.size, -self.high, -self.low)


# Given base, head, the smallest size that matters and the purpose. None if the two cannot be compared.
Measure = Callable[[int, int, float, Purpose], Reading | None]


class Span(NamedTuple):
    """The commits after `base`, up to `head`, and what they changed."""

    base: int
    head: int
    reading: Reading
    # It is one commit, or nothing inside it runs.
    is_final: bool = False


class Answer(NamedTuple):
    # `blocked` by commits that do not run, or `blurred` by noise, it is only narrowed to a range.
    kind: Literal["found", "blocked", "blurred", "spread", "vanished"]
    candidates: Sequence[int]
    # The confirmed changes, for better or worse.
    shifts: Sequence[Span]


class Search:
    """Asks the same questions when given the same answers, which is how a bisection resumes."""

    def __init__(self, commits: int, total: Reading, threshold: float, measure: Measure) -> None:
        """`total` is from 0 to `commits`, and `threshold` is the user's, as a log ratio."""
        self.whole, self.measure = Span(0, commits, total), measure
        # A smaller change does not count as a part of this slowdown.
        self.least = max(total.size / 8, min(threshold, total.size / 3))
        self.broken: set[int] = set()

    def run(self) -> Answer:
        spans = [self.whole]
        for _ in range(MOST_DESCENTS):
            unopened = [span for span in self._shifts(spans) if not span.is_final]
            if not unopened:
                break
            span = max(unopened, key=lambda span: abs(span.reading.size))
            place = spans.index(span)
            spans[place : place + 1] = self._open(span)
        return self._conclude(spans)

    def _shifts(self, spans: Sequence[Span]) -> list[Span]:
        return [span for span in spans if span.reading.reaches(self.least)]

    def _open(self, span: Span) -> list[Span]:
        """The step that the span's change leads to and, unless it explains that change, what lies around it."""
        base, head = self._descend(span)
        step = Span(base, head, self._confirm(base, head, "confirm"), is_final=True)
        if step.reading.reaches(self.least) and abs(span.reading.size - step.reading.size) < self.least:
            return [step]
        before = [Span(span.base, base, self._confirm(span.base, base, "rest"))] if span.base < base else []
        after = [Span(head, span.head, self._confirm(head, span.head, "rest"))] if head < span.head else []
        return [*before, step, *after]

    def _confirm(self, base: int, head: int, purpose: Purpose) -> Reading:
        """Measures again if the first answer is neither yes nor no. Both commits have run before."""
        reading = Reading(0, -inf, inf)
        for _ in range(2):
            reading = self.measure(base, head, self.least, purpose) or reading
            is_small = max(-reading.low, reading.high) < CULPRIT_SHARE * self.whole.reading.size
            if reading.reaches(self.least) or is_small:
                break
        return reading

    def _descend(self, span: Span) -> tuple[int, int]:
        base, head, size, failures = span.base, span.head, span.reading.size, 0
        while failures < MOST_FAILURES_IN_A_ROW and (probe := self._probe(base, head)) is not None:
            halves = self._halves(base, probe, head, size)
            if halves is None:
                self.broken.add(probe)
                failures += 1
                continue
            base, head = (base, probe) if halves[0] > halves[1] else (probe, head)
            size, failures = max(*halves, self.least) * (1 if size > 0 else -1), 0
        return base, head

    def _probe(self, base: int, head: int) -> int | None:
        """The middle of the longest untried stretch. Commits that do not run tend to come in a row."""
        posts = [base, *sorted(commit for commit in self.broken if base < commit < head), head]
        start, end = max(itertools.pairwise(posts), key=lambda pair: pair[1] - pair[0])
        return (start + end) // 2 if end - start > 1 else None

    def _halves(self, base: int, probe: int, head: int, size: float) -> tuple[float, float] | None:
        """How much of a change lies up to the probe, and how much after it. None if the probe does not run."""
        whole = abs(size)
        seen: tuple[list[float], list[float]] = ([], [])
        for half in (0, 1, 0, 1):
            pair = (probe, head) if half else (base, probe)
            reading = self.measure(*pair, whole / 2, "search")
            if reading is None:
                break
            reading = reading.towards(size)
            holds_it = reading.size >= SURE_SHARE * whole and reading.low > 0
            lacks_it = reading.size <= (1 - SURE_SHARE) * whole and reading.high < whole
            if holds_it or lacks_it:
                return (whole, 0) if holds_it == (half == 0) else (0, whole)
            seen[half].append(reading.size)
            # The change is really split, and measuring again would only say so again.
            if half and reading.low > 0 and reading.high < whole:
                break
        if not seen[0]:
            return None
        return fmean(seen[0]), fmean(seen[1] or [whole - seen[0][0]])

    def _conclude(self, spans: Sequence[Span]) -> Answer:
        shifts, total = self._shifts(spans), self.whole.reading.size
        slower = self._lasting(shifts)
        # A speed-up that was never taken apart can hide a slowdown, or undo the one that was found.
        unopened = [span for span in shifts if span.reading.size < 0 and not span.is_final]
        if len(slower) > 1:
            return Answer("spread", _commits([*slower, *unopened]), shifts)
        if slower and not unopened and slower[0].reading.size >= CULPRIT_SHARE * total:
            commits = _commits(slower)
            if len(commits) == 1:
                return Answer("found", commits, shifts)
            return Answer("blocked" if slower[0].is_final else "blurred", commits, shifts)
        if suspects := [span for span in spans if span.reading.high >= CULPRIT_SHARE * total]:
            return Answer("blurred", _commits([*suspects, *slower, *unopened]), shifts)
        if sum(span.reading.size for span in spans) < total / 2:
            return Answer("vanished", [], shifts)
        return Answer("spread", _commits([self.whole]), shifts)

    def _lasting(self, shifts: Sequence[Span]) -> list[Span]:
        """The slowdowns, less those that a speed-up of the same size cancels, as a revert does."""
        slower = [span for span in shifts if span.reading.size > 0]
        for faster in (span for span in shifts if span.reading.size < 0 and span.is_final):
            gain = -faster.reading.size
            alike = [span for span in slower if abs(span.reading.size - gain) < max(self.least, gain / 10)]
            if alike and len(slower) > 1:
                slower.remove(alike[0])
        return slower


def _commits(spans: Sequence[Span]) -> list[int]:
    return sorted({commit for span in spans for commit in range(span.base + 1, span.head + 1)})

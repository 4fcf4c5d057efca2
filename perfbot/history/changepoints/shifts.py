"""How far a level has moved, and how sure that is. Shifts add as log ratios, so a time and its rate agree."""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

# A margin is this many standard errors.
ERRORS = 3.0
# A single value has jumped if it lies this many standard deviations away. Few points are taken to be this noisy.
JUMP_ERRORS = 5.0
UNKNOWN_NOISE = 0.1
# This many paired results show their own scatter, which is tighter than intervals made to hold all at once.
ENOUGH_PAIRS = 8
# Creep that one kind of evidence is sure of counts if the other kind shows this share of it.
CONFIRMING_SHARE = 1 / 3


class Shift(NamedTuple):
    """A relative change, and the margin of error of its log ratio."""

    change: float
    margin: float = 0.0

    @property
    def size(self) -> float:
        """The log ratio. A fall to zero or below, which has none, counts as very large."""
        return math.log1p(max(self.change, -1 + 1e-12))

    @property
    def is_sure(self) -> bool:
        return abs(self.size) > self.margin

    @property
    def reach(self) -> float:
        """The largest size that the margin allows."""
        return abs(self.size) + self.margin


def relative(before: float, after: float) -> float | None:
    change = (after - before) / abs(before) if before else math.inf
    return change if math.isfinite(change) else None


def between(start: Sequence[float], end: Sequence[float], noise: float, steps: Sequence[float]) -> Shift:
    """Return the shift between two medians, without some steps whose ratios were estimated likewise."""
    # The standard error of a median is about 1.25 times that of a mean.
    error = 1.25 * noise * math.sqrt(1 / len(start) + (1 + 2 * len(steps)) / len(end))
    return Shift(relative(median(start), median(end) / math.prod(steps)) or 0.0, ERRORS * error)


def summed(shifts: Sequence[Shift]) -> Shift:
    size = sum(shift.size for shift in shifts)
    return Shift(math.expm1(min(size, 700)), math.hypot(*(shift.margin for shift in shifts)))


def scattered(shifts: Sequence[Shift], threshold: float) -> Shift:
    """Add up shifts that found nothing. One that may be past the threshold keeps its own margin."""
    total = summed(shifts)
    if len(shifts) < ENOUGH_PAIRS:
        return total
    scatter = ERRORS * np.std([shift.size for shift in shifts], ddof=1) * math.sqrt(len(shifts))
    return Shift(total.change, math.hypot(scatter, *(one.margin for one in shifts if one.reach > threshold)))


def creep(by_pairs: Shift, by_levels: Shift) -> Shift:
    """Return the creep that is confirmed, if any.

    Neither kind of evidence is enough while the other contradicts it: the sum of a thousand paired results
    magnifies any bias, and levels drift with the machine.
    """
    for claim, other in ((by_pairs, by_levels), (by_levels, by_pairs)):
        if claim.is_sure and (other.margin == math.inf or other.size / claim.size > CONFIRMING_SHARE):
            return claim
    return Shift(0)


def is_jump(level: float, value: float, noise: float, threshold: float) -> bool:
    change = relative(level, value)
    least = max(threshold, JUMP_ERRORS * (UNKNOWN_NOISE if noise == math.inf else noise))
    return value != 0 if change is None else Shift(change, least).is_sure

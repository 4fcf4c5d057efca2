"""The total change along a series, which shows the creep that no single step does."""

import bisect
import math
from collections.abc import Sequence

import numpy as np

from perfbot.history.blame import direction, relative
from perfbot.history.points import Reading
from perfbot.history.records import ChangePoint, Drift, Mark
from perfbot.records import Verdict
from perfbot.stats.changepoints import relative_noise

# The most points that give the level at either end of a total change.
END_POINTS = 5
# How many standard errors a total change is taken to be uncertain by.
DRIFT_ERRORS = 3.0


def total(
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
    # The standard error of a median is about 1.25 times that of a mean.
    error = 1.25 * math.sqrt(1 / len(start) + 1 / len(end) + 2 * len(crossed) / END_POINTS)
    margin = DRIFT_ERRORS * error * relative_noise(values) if len(values) > END_POINTS else math.inf
    stands_out = abs(math.log1p(change) if change > -1 else change) > margin
    # Changes that were found on evidence of their own settle the direction, if they make up most of the total.
    found = math.prod(1 + (one.change or 0) for one in changes if first < one.index <= last) - 1
    verdict: Verdict = "inconclusive"
    if abs(change) >= threshold and (stands_out or (change and found / change > 0.5)):
        verdict = direction(change, higher_is_better)
    elif abs(change) + margin < threshold:
        verdict = "unchanged"
    return Drift(since=readings[first].point.commit, change=change, verdict=verdict)

"""Tells added time from noise."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Turns = NDArray[np.float64]

# In standard errors. Hundreds of functions are looked at, but only those with much added time are reported.
CLEAR = 3.0
# The standard error of a median, from the median absolute deviation.
MEDIAN_ERROR = 1.4826 * 1.2533


def steady_rise(differences: Turns) -> float:
    """The median of head's turns less base's, or 0 unless it stands clear of their spread."""
    middle = float(np.median(differences))
    error = MEDIAN_ERROR * float(np.median(np.abs(differences - middle))) / math.sqrt(len(differences))
    return middle if middle > CLEAR * error or differences.min() > 0 else 0.0


def added_seconds(
    base: Sequence[Sequence[float]], head: Sequence[Sequence[float]], threshold: float
) -> float:
    """What head adds to a call, from each round's turns. 0 unless every round saw half the threshold, in percent."""
    rounds = [np.array(list(zip(old, new, strict=False))).T for old, new in zip(base, head, strict=False)]
    differences = np.concatenate([new - old for old, new in rounds])
    least = threshold / 100 * float(np.median(np.concatenate([old for old, _ in rounds])))
    steady = steady_rise(differences)
    if steady >= least and all(np.median(new - old) > least / 2 for old, new in rounds):
        return steady
    # A cost that comes only now and then moves the mean alone.
    mean = float(differences.mean())
    is_clear = mean > max(least, 2 * differences.std() / math.sqrt(len(differences)))
    return mean if is_clear and all(np.mean(new - old) > least / 2 for old, new in rounds) else 0.0

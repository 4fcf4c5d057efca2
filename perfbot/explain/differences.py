"""Tells added time from noise."""

import math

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

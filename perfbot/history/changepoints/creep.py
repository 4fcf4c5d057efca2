"""Tells a step from a slope."""

import itertools
from statistics import median

import numpy as np

from perfbot.history.changepoints.noise import Array

# The most points to look at on each side of a step.
REACH = 100
# Residuals count for no more than this many standard deviations.
OUTLYING = 2.5
# What a stair gains on a line by chance, in variances, when it may be put wherever it fits best.
STAIR_COST = 6.0


def is_creep(scaled: Array, index: int, edges: list[int]) -> bool:
    """Whether a step is only a stair that the model cut into a slope. Creep is no one commit's doing.

    It is if one line fits some run of levels around it as well as their steps do. `edges` bound the levels.
    """
    edges = sorted({min(max(edge, index - REACH), index + REACH) for edge in edges})
    values = scaled[edges[0] : edges[-1]]
    stairs = np.repeat(
        [median(scaled[start:stop]) for start, stop in itertools.pairwise(edges)], np.diff(edges)
    )
    # The residuals of short levels understate the noise, since each level was fitted to them.
    sigma = max(1.4826 * median(np.abs(values - stairs)), median(np.abs(np.diff(values))) / 0.954)
    residuals = np.clip(values - stairs, -OUTLYING * sigma, OUTLYING * sigma)
    own = edges.index(index)
    for first, last in itertools.product(range(own), range(own + 1, len(edges))):
        run = slice(edges[first] - edges[0], edges[last] - edges[0])
        stair_error = residuals[run] @ residuals[run] + STAIR_COST * (last - first - 2) * sigma**2
        if _line_error(stairs[run] + residuals[run]) < stair_error:
            return True
    return False


def _line_error(values: Array) -> float:
    """The sum of squares around the best straight line."""
    offsets, centred = np.arange(len(values)) - (len(values) - 1) / 2, values - values.mean()
    return float(centred @ centred - (centred @ offsets) ** 2 / (offsets @ offsets))

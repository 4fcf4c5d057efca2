"""Tells a step from a slope."""

import itertools

import numpy as np

from perfbot.history.changepoints.noise import Array, median

# The most points to look at on each side of a step.
REACH = 100
# Residuals count for no more than this many standard deviations.
OUTLYING = 2.5
# In standard errors: how clear a slope must be, and then a step on top of it.
LEAN_ERRORS, STEP_ERRORS = 2.5, 4.5
# What a stair gains on a line by chance, in variances, when it may be put wherever it fits best.
STAIR_COST = 6.0


def is_creep(scaled: Array, index: int, edges: list[int]) -> bool:
    """Whether a step is only a stair that the model cut into a slope. Creep is no one commit's doing.

    It is if one line fits the points nearby as well as all their steps do. It also is if the levels, which
    `edges` bound, lean the way that it goes, and little is left of it once that is taken out.
    """
    edges = sorted({min(max(edge, index - REACH), index + REACH) for edge in edges})
    parts = [scaled[start:stop] for start, stop in itertools.pairwise(edges)]
    medians = [median(part) for part in parts]
    residuals = np.concatenate([part - middle for part, middle in zip(parts, medians, strict=True)])
    offsets = np.concatenate([np.arange(len(part)) - (len(part) - 1) / 2 for part in parts])
    # The residuals of short levels understate the noise, since each level was fitted to them.
    jitter = median(np.abs(np.diff(scaled[edges[0] : edges[-1]]))) / 0.954
    sigma, leverage = max(1.4826 * median(np.abs(residuals)), jitter), offsets @ offsets
    if not sigma or not leverage:
        return False
    residuals = np.clip(residuals, -OUTLYING * sigma, OUTLYING * sigma)
    cleaned = np.repeat(medians, [len(part) for part in parts]) + residuals
    if _line_error(cleaned) < residuals @ residuals + STAIR_COST * (len(parts) - 2) * sigma**2:
        return True
    slope = residuals @ offsets / leverage
    sigma = (residuals - slope * offsets).std()
    after = edges.index(index)
    size, sides = medians[after] - medians[after - 1], np.array([len(parts[after - 1]), len(parts[after])])
    distance = sides.sum() / 2
    rest = (size - slope * distance) * np.sign(size)
    error = sigma * np.sqrt((1 / sides).sum() + distance**2 / leverage)
    leans = slope * np.sign(size) * np.sqrt(leverage) > LEAN_ERRORS * sigma
    return bool(leans and rest < max(STEP_ERRORS * error, abs(size) / 4))


def _line_error(values: Array) -> float:
    """The sum of squares around the best straight line."""
    offsets, centred = np.arange(len(values)) - (len(values) - 1) / 2, values - values.mean()
    return float(centred @ centred - (centred @ offsets) ** 2 / (offsets @ offsets))

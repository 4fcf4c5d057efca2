"""A hidden Markov model of a level that now and then jumps, seen through noise with outliers.

Each row of an array is a stretch of its own. Rows advance together, so that Python loops over the length of
one stretch, however many there are. Values and levels are in units of the stretch's noise.
"""

import numpy as np

from perfbot.history.changepoints.noise import EDGE, GRID, GRID_STEP, Array

# The chance that a point is an outlier. Much less, and three in a row would read as a step and its undoing.
OUTLIER_CHANCE = 0.07
# Half of the outliers lie further out than this.
OUTLIER_SIZE = 5.0
# The chance that the level wanders a little at a point, and how far.
WANDERS = 0.02
WANDER_SIZE = 0.5
# Jumps are rarely smaller than this. Larger ones are about equally likely in each order of magnitude.
SMALL_JUMP = 1.5
TINY = 1e-30


def densities_of(rows: Array, levels: Array, shape: Array, weight: Array) -> Array:
    """Return the density of each value at each level, by point, row and level.

    Each row has a `shape` of ordinary noise, tabulated on GRID, and the `weight` of one of its points.
    """
    residuals = np.nan_to_num(rows.T.copy())[..., None] - levels
    table = shape ** weight[:, None]
    cells = np.clip((residuals + EDGE) / GRID_STEP, 0, len(GRID) - 1).astype(int)
    usual = table[np.arange(len(table))[:, None], cells]
    outlying = (OUTLIER_SIZE / 2 / (np.abs(residuals) + OUTLIER_SIZE) ** 2) ** weight[:, None]
    densities = (1 - OUTLIER_CHANCE) * usual + OUTLIER_CHANCE * outlying
    densities[np.isnan(rows.T)] = 1
    return densities


def infer(levels: Array, widths: Array, densities: Array, rates: Array) -> tuple[Array, Array]:
    """Return the chance that the level jumped just before each point, and the likeliest level there.

    The results and the prior `rates` of jumps are by row and point. The candidate `levels` and the `widths` of
    their cells are by row and level, and a width of 0 pads a row. This is the forward-backward algorithm.
    """
    distance = np.abs(levels[..., None] - levels[:, None])
    cell = widths[:, None]
    jumps = cell * (1 - np.exp(-((distance / SMALL_JUMP) ** 4))) / (8 * (distance + 2))
    wander = cell * np.exp(-0.5 * np.minimum(distance / WANDER_SIZE, 8) ** 2)
    stays = WANDERS * wander / (wander.sum(2, keepdims=True) + TINY)
    stays += (1 - WANDERS) * np.eye(levels.shape[1])
    rates = rates.T[..., None]

    forward, jumped = np.zeros((2, *densities.shape))
    predicted = widths
    # The floor keeps every level possible, and the arithmetic clear of slow subnormal numbers.
    floor = 1e-18 * (widths > 0)
    for point, rate in enumerate(rates):
        if point:
            earlier = forward[point - 1][:, None]
            jumped[point] = (earlier @ jumps)[:, 0] * rate
            predicted = (earlier @ stays)[:, 0] * (1 - rate) + jumped[point]
        # Scaled in place, so that the backward pass is scaled likewise.
        densities[point] /= (predicted * densities[point]).sum(1, keepdims=True) + TINY
        forward[point] = predicted * densities[point] + floor

    backward = np.ones_like(densities)
    for point in range(len(rates) - 1, 0, -1):
        landing = (backward[point] * densities[point])[..., None]
        rate = rates[point]
        backward[point - 1] = (stays @ landing)[..., 0] * (1 - rate) + (jumps @ landing)[..., 0] * rate
    likeliest = np.take_along_axis(levels, (forward * backward).argmax(2).T, axis=1)
    return (jumped * backward * densities).sum(2).T, likeliest

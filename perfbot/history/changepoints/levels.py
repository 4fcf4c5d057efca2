"""A hidden Markov model of a level that now and then jumps, seen through noise with outliers.

Each row of an array is a stretch of its own. Rows advance together, so that Python loops over the length of
one stretch, however many there are. Values and levels are in units of the stretch's noise.
"""

import numpy as np
from numpy.typing import NDArray

from perfbot.history.changepoints.noise import GRID, GRID_STEP, Array, Noise

Floats = NDArray[np.float32]

# The chance that a point is an outlier. Much less, and three in a row would read as a step and its undoing.
OUTLIER_CHANCE = 0.07
# Half of the outliers lie further out than this.
OUTLIER_SIZE = 5.0
# The chance that the level wanders a little at a point, and how far.
WANDERS = 0.02
WANDER_SIZE = 0.5
# Jumps are rarely smaller than this. Larger ones are about equally likely in each order of magnitude.
SMALL_JUMP = 1.5
TINY = np.float32(1e-30)


def infer(rows: Array, grid: Array, widths: Array, noise: Noise, rates: Array) -> tuple[Floats, Array]:
    """The chance that the level jumped just before each point, and the likeliest level there.

    `rows` and the prior `rates` of jumps are (row, point). The candidate levels in `grid` and the `widths` of
    their cells are (row, level), and a width of 0 pads a row.
    """
    scale = noise.scale[:, None]
    values, levels, cells = ((one / scale).astype(np.float32) for one in (rows, grid, widths))
    jump, level = _forward_backward(
        levels, cells, _densities(values.T, levels, noise), rates.T.astype(np.float32)
    )
    return jump.T, np.take_along_axis(grid, level.T, axis=1)


def _densities(values: Floats, levels: Floats, noise: Noise) -> Floats:
    """Return the density of each value at each level, by point, row and level."""
    residuals = np.ascontiguousarray(np.nan_to_num(values))[:, :, None] - levels
    table = (noise.density ** noise.weight[:, None]).astype(np.float32)
    table[:, [0, -1]] = 0
    cells = np.clip(residuals * np.float32(1 / GRID_STEP) + np.float32(len(GRID) / 2), 0, len(GRID) - 1)
    usual = table.take(cells.astype(np.intp) + len(GRID) * np.arange(len(table))[:, None])
    spread = np.minimum(np.abs(residuals), 1e5) + np.float32(OUTLIER_SIZE)
    outlying = (np.float32(OUTLIER_SIZE / 2) / (spread * spread)) ** noise.weight[:, None].astype(np.float32)
    densities = (1 - OUTLIER_CHANCE) * usual + OUTLIER_CHANCE * outlying
    densities[np.isnan(values)] = 1
    return densities


def _forward_backward(
    levels: Floats, widths: Floats, densities: Floats, rates: Floats
) -> tuple[Floats, NDArray[np.intp]]:
    distance = np.abs(levels[:, :, None] - levels[:, None, :])
    cell = widths[:, None, :]
    jumps = cell * (1 - np.exp(-((np.minimum(distance / SMALL_JUMP, 2.5)) ** 4))) / (8 * (distance + 2))
    wander = cell * np.exp(-0.5 * np.minimum(distance / WANDER_SIZE, 8) ** 2) * (distance < 4 * WANDER_SIZE)
    stays = WANDERS * wander / (wander.sum(2, keepdims=True) + TINY)
    stays += np.float32(1 - WANDERS) * np.eye(levels.shape[1], dtype=np.float32)
    rates = rates[:, :, None]

    forward, jumped = np.zeros((2, *densities.shape), np.float32)
    predicted = widths
    # The floor keeps every level possible, and the arithmetic clear of slow subnormal numbers.
    floor = np.float32(1e-18) * (widths > 0)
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
        landing = (backward[point] * densities[point])[:, :, None]
        backward[point - 1] = (stays @ landing)[:, :, 0] * (1 - rates[point]) + (jumps @ landing)[
            :, :, 0
        ] * rates[point]
    return (jumped * backward * densities).sum(2), (forward * backward).argmax(2)

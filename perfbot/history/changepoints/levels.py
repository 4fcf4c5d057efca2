"""A hidden Markov model of a level that now and then jumps, seen through noise with bursts of outliers.

Each row of an array is a stretch of its own. Rows advance together, so that Python loops over the length of
one stretch, however many there are. Values and levels are in units of the stretch's noise.
"""

import numpy as np
from numpy.typing import NDArray

from perfbot.history.changepoints.noise import GRID, GRID_STEP, Array, Noise

Floats = NDArray[np.float32]

# The chance that a burst of outliers starts at a point, and that it goes on.
BURST_STARTS = 0.02
BURST_GOES_ON = 0.35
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
    usual, outlying = _densities(values.T, levels, noise)
    jump, level = _forward_backward(levels, cells, usual, outlying, rates.T.astype(np.float32))
    return jump.T, np.take_along_axis(grid, level.T, axis=1)


def _densities(values: Floats, levels: Floats, noise: Noise) -> tuple[Floats, Floats]:
    """Of each value at each level, as an ordinary point and as an outlier: (point, row, level)."""
    missing = np.isnan(values)
    residuals = np.ascontiguousarray(np.nan_to_num(values))[:, :, None] - levels
    table = (noise.density ** noise.weight[:, None]).astype(np.float32)
    table[:, [0, -1]] = 0
    cells = np.clip(residuals * np.float32(1 / GRID_STEP) + np.float32(len(GRID) / 2), 0, len(GRID) - 1)
    usual = table.take(cells.astype(np.intp) + len(GRID) * np.arange(len(table))[:, None])
    spread = np.minimum(np.abs(residuals), 1e5) + np.float32(OUTLIER_SIZE)
    outlying = (np.float32(OUTLIER_SIZE / 2) / (spread * spread)) ** noise.weight[:, None].astype(np.float32)
    usual[missing] = outlying[missing] = 1
    return usual, outlying


def _forward_backward(
    levels: Floats, widths: Floats, usual: Floats, outlying: Floats, rates: Floats
) -> tuple[Floats, NDArray[np.intp]]:
    distance = np.abs(levels[:, :, None] - levels[:, None, :])
    cell = widths[:, None, :]
    jumps = cell * (1 - np.exp(-((np.minimum(distance / SMALL_JUMP, 2.5)) ** 4))) / (8 * (distance + 2))
    wander = cell * np.exp(-0.5 * np.minimum(distance / WANDER_SIZE, 8) ** 2) * (distance < 4 * WANDER_SIZE)
    stays = WANDERS * wander / (wander.sum(2, keepdims=True) + TINY)
    stays += np.float32(1 - WANDERS) * np.eye(levels.shape[1], dtype=np.float32)
    onward = np.concatenate([stays, jumps], axis=2)
    count = levels.shape[1]
    rates = rates[:, :, None]

    calm, burst = np.empty_like(usual), np.empty_like(usual)
    jumped = np.zeros_like(usual)
    to_calm, to_burst = widths * (1 - BURST_STARTS), widths * BURST_STARTS
    floor = np.float32(1e-18) * (widths > 0)
    scales = np.empty_like(rates)
    for point in range(len(usual)):
        if point:
            either = calm[point - 1] + burst[point - 1]
            moved = np.matmul(either[:, None, :], onward)[:, 0]
            jumped[point] = moved[:, count:] * rates[point]
            to_burst = (BURST_STARTS * calm[point - 1] + BURST_GOES_ON * burst[point - 1]) * (
                1 - rates[point]
            )
            to_calm = np.maximum(moved[:, :count] * (1 - rates[point]) - to_burst, 0) + jumped[point]
            to_burst += BURST_STARTS * jumped[point]
        to_calm, to_burst = to_calm * usual[point], to_burst * outlying[point]
        scales[point] = 1 / ((to_calm + to_burst).sum(1, keepdims=True) + TINY)
        # The floor keeps every level possible, and the arithmetic clear of slow subnormal numbers.
        calm[point], burst[point] = to_calm * scales[point] + floor, to_burst * scales[point] + floor

    jump, level = np.empty(usual.shape[:2], np.float32), np.empty(usual.shape[:2], np.intp)
    from_calm = from_burst = np.ones_like(levels)
    for point in reversed(range(len(usual))):
        level[point] = (calm[point] * from_calm + burst[point] * from_burst).argmax(1)
        as_calm = from_calm * usual[point] * scales[point]
        as_burst = from_burst * outlying[point] * scales[point]
        landing = as_calm + BURST_STARTS * as_burst
        jump[point] = (jumped[point] * landing).sum(1)
        ahead = np.concatenate([as_calm * (1 - rates[point]), landing * rates[point]], axis=1)
        common = np.matmul(onward, ahead[:, :, None])[:, :, 0]
        extra = (as_burst - as_calm) * (1 - rates[point])
        from_calm, from_burst = common + BURST_STARTS * extra, common + BURST_GOES_ON * extra
    return jump, level

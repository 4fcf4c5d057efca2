"""Describes the noise of stretches of history. Each row of an array is a stretch, padded with NaN."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

# The noise of a series that never varies, as a fraction of its level.
LEAST_NOISE = 2e-4
# Densities are tabulated on this grid, in standard deviations.
GRID_STEP = 0.125
GRID = np.arange(-96, 97) * GRID_STEP
# How many points' worth of trust goes to the assumed shape of the noise, against the shape that was seen.
ASSUMED_POINTS = 60
BANDWIDTH = 0.45
FREEDOM = 8


class Noise(NamedTuple):
    scale: Array
    # The density of an ordinary residual at each point of GRID.
    density: Array
    # What one point is worth, from 0 to 1, given that its neighbours share part of its error.
    weight: Array


def median(values: Array) -> float:
    """numpy's own takes ten times as long on a few values."""
    ordered = np.sort(values)
    return float(ordered[(len(ordered) - 1) // 2] / 2 + ordered[len(ordered) // 2] / 2)


def quantile(rows: Array, share: float) -> Array:
    """Of each row, without its NaNs, or 0 if that is all of it. numpy's own loops over the rows."""
    ordered = np.sort(rows, axis=1)
    place = np.maximum(np.isfinite(rows).sum(1, keepdims=True) - 1, 0) * share
    low, high = (np.take_along_axis(ordered, end(place).astype(int), 1) for end in (np.floor, np.ceil))
    return np.nan_to_num(low + (high - low) * (place % 1))[:, 0]


def scale_of_differences(differences: Array) -> Array:
    """A standard deviation from the differences between neighbours, which steps and spikes hardly move."""
    sizes = np.abs(differences)
    count = np.isfinite(sizes).sum(1)
    scale = quantile(sizes, 0.5) / 0.954
    # A coarse clock gives mostly ties. Its ticks are then the noise, if there are too many to be steps.
    ticks = np.where(sizes > 0, sizes, np.nan)
    ticking = np.isfinite(ticks).sum(1)
    rounding = np.where(ticking > 4 + count / 10, quantile(ticks, 0.1) * np.where(scale > 0, 0.5, 0.6), 0)
    # A few points often look steadier than they are.
    return np.maximum(np.maximum(scale, rounding), LEAST_NOISE) * (1 + 6 / np.maximum(count, 2) ** 1.25)


def assumed(scale: Array) -> Noise:
    return Noise(scale, np.tile(_student(), (len(scale), 1)), np.ones(len(scale)))


def learned(residuals: Array, scale: Array) -> Noise:
    """The noise around fitted levels, given a first estimate of its scale."""
    count = np.isfinite(residuals).sum(1)
    scale = np.maximum(scale, (scale + 1.4826 * quantile(np.abs(residuals), 0.5)) / 2)
    standard = residuals / scale[:, None]

    cells = np.rint((standard - GRID[0]) / GRID_STEP)
    row, column = np.nonzero((cells >= 0) & (cells < len(GRID)))
    flat = row * len(GRID) + cells[row, column].astype(int)
    counts = np.bincount(flat, minlength=len(scale) * len(GRID)).reshape(len(scale), len(GRID))
    kernel = np.exp(-0.5 * ((GRID[:, None] - GRID) / BANDWIDTH) ** 2) / (BANDWIDTH * np.sqrt(2 * np.pi))
    # A product by `@` would start BLAS's threads, which spin for longer than this takes.
    density = (np.einsum("ij,jk", counts.astype(float), kernel) + ASSUMED_POINTS * _student()) / (
        count[:, None] + ASSUMED_POINTS
    )

    clipped = np.clip(standard, -2.5, 2.5)
    clipped = np.nan_to_num(clipped - np.nansum(clipped, 1, keepdims=True) / count[:, None])
    shared = sum((clipped[:, lag:] * clipped[:, :-lag]).sum(1) for lag in (1, 2, 3))
    correlation = shared / ((clipped**2).sum(1) + 10)
    return Noise(scale, density, 1 / (1 + 2 * np.maximum(correlation, 0)))


def _student() -> Array:
    density = (1 + GRID**2 / FREEDOM) ** (-(FREEDOM + 1) / 2)
    return density / (density.sum() * GRID_STEP)

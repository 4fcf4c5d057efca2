"""Describes the noise of stretches of history. Each row of an array is a stretch, padded with NaN."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# The noise of a series that never varies, as a fraction of its level.
LEAST_NOISE = 2e-4
# Densities are tabulated on this grid, in standard deviations.
GRID_STEP = 0.125
GRID = np.arange(-96, 97) * GRID_STEP
EDGE = len(GRID) * GRID_STEP / 2
# How many points' worth of trust goes to the assumed shape of the noise, against the shape that was seen.
ASSUMED_POINTS = 60
BANDWIDTH = 0.45
DEGREES_OF_FREEDOM = 8
# Student's density, which is assumed until residuals have been seen.
ASSUMED = (1 + GRID**2 / DEGREES_OF_FREEDOM) ** (-(DEGREES_OF_FREEDOM + 1) / 2)
ASSUMED /= ASSUMED.sum() * GRID_STEP


def quantile(rows: Array, share: float) -> Array:
    """Of each row, without its NaNs, or 0 if that is all of it. numpy's own loops over the rows."""
    places = np.rint(np.maximum(np.isfinite(rows).sum(1) - 1, 0) * share).astype(int)
    return np.nan_to_num(np.sort(rows)[np.arange(len(rows)), places])


def scale_of_differences(differences: Array) -> Array:
    """A standard deviation from the differences between neighbours, which steps and spikes hardly move."""
    sizes = np.abs(differences)
    count = np.isfinite(sizes).sum(1)
    scale = quantile(sizes, 0.5) / 0.954
    # A coarse clock gives mostly ties. Its ticks are then the noise, if there are too many to be steps.
    ticks = np.where(sizes > 0, sizes, np.nan)
    ticking = np.isfinite(ticks).sum(1)
    rounding = np.where(ticking > 4 + count / 10, quantile(ticks, 0.1) * 0.6, 0)
    # A few points often look steadier than they are.
    return np.maximum(np.maximum(scale, rounding), LEAST_NOISE) * (1 + 6 / np.maximum(count, 2) ** 1.25)


def learned_density(residuals: Array) -> Array:
    """Return the density of an ordinary residual at each point of GRID, as a kernel estimate."""
    counts = [np.histogram(row, len(GRID), (-EDGE, EDGE))[0] for row in residuals]
    kernel = np.exp(-0.5 * ((GRID[:, None] - GRID) / BANDWIDTH) ** 2) / (BANDWIDTH * np.sqrt(2 * np.pi))
    # A product by `@` would start BLAS's threads, which spin for longer than this takes.
    density = np.einsum("ij,jk", counts, kernel) + ASSUMED_POINTS * ASSUMED
    return density / (np.isfinite(residuals).sum(1, keepdims=True) + ASSUMED_POINTS)


def learned_weight(residuals: Array) -> Array:
    """Return what one point is worth, from 0 to 1, given that its neighbours share part of its error."""
    clipped = np.nan_to_num(np.clip(residuals, -2.5, 2.5))
    shared = sum((clipped[:, lag:] * clipped[:, :-lag]).sum(1) for lag in (1, 2, 3))
    correlation = shared / ((clipped**2).sum(1) + 10)
    return 1 / (1 + 2 * np.maximum(correlation, 0))

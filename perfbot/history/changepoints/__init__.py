"""Finds the steps in series of measurements, in time that is linear in their length.

A hidden Markov model (levels.py) gives the chance of a jump at each point. It runs several times, and each
pass learns the noise (noise.py) and how often the series jumps from the pass before.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from perfbot.history.changepoints import levels, noise
from perfbot.history.changepoints.creep import is_creep
from perfbot.history.changepoints.noise import Array, median

# Long series are cut into overlapping stretches, each with noise of its own.
STRETCH = 320
OVERLAP = 24
# Stretches fitted at once: more would no longer fit the processor's cache.
BATCH = 75
# Candidate levels for a stretch, and the least distance between them in standard deviations.
LEVELS = 40
SPACING = 0.35
PASSES = 2
# Before looking: this many jumps in this many points.
PRIOR_JUMPS = 0.5
PRIOR_POINTS = 100
# The prior chance of a jump where the conditions of measurement changed.
JUMP_AT_BREAK = 0.5
# A step is reported if it is LIKELY within NEAR points of its place, or CERTAIN within FAR.
NEAR, LIKELY = 2, 0.5
FAR, CERTAIN = 8, 0.95
REACHES = ((0, CERTAIN), (1, CERTAIN), (NEAR, LIKELY), (FAR, CERTAIN))
# The most points on each side of a step that give its size.
SIDE_POINTS = 30
# Creep is looked for among this many steps on each side.
CREEP_STEPS = 4
# A series needs more points than this to show its noise.
FEW_POINTS = 5


@dataclass(frozen=True)
class Step:
    """`index` is the first point at the new level. Noise leaves room for any from `earliest` to `latest`."""

    index: int
    before: float
    after: float
    earliest: int
    latest: int


def find_steps(series: Sequence[tuple[ArrayLike, Sequence[int]]]) -> list[list[Step]]:
    """The steps of each series, which is its finite values and its breaks.

    A break is the index of a point where a step is no surprise, as its conditions changed or a paired comparison
    found one. Many series in one call take much less time than one call for each.
    """
    values = [np.asarray(one, dtype=float) for one, _ in series]
    scaled = [_relative(one) for one in values]
    breaks = [np.isin(np.arange(len(one)), at) for one, (_, at) in zip(values, series, strict=True)]
    chances = [np.zeros(len(one)) for one in values]
    stretches = [
        (number, seen, kept)
        for number, one in enumerate(scaled)
        if len(one) > 1 and np.ptp(one) > 0
        for seen, kept in _stretches(len(one))
    ]
    # A batch is padded to its longest stretch.
    stretches.sort(key=lambda stretch: stretch[1].stop - stretch[1].start)
    for start in range(0, len(stretches), BATCH):
        batch = stretches[start : start + BATCH]
        jumps = _fit([scaled[n][seen] for n, seen, _ in batch], [breaks[n][seen] for n, seen, _ in batch])
        for (number, seen, kept), row in zip(batch, jumps, strict=True):
            chances[number][kept] = row[kept.start - seen.start : kept.stop - seen.start]
    return [_steps(*one) for one in zip(values, scaled, breaks, chances, strict=True)]


def relative_noise(values: Sequence[float]) -> float:
    """Return the standard deviation between neighbouring points as a fraction of their level, or infinity."""
    if len(values) <= FEW_POINTS:
        return math.inf
    return float(noise.scale_of_differences(np.diff(_relative(np.array(values)))[None])[0])


def _relative(values: Array) -> Array:
    """A scale on which 0.01 is about one percent."""
    if (values > 0).all():
        return np.log(values)
    sizes = np.abs(values[values != 0])
    with np.errstate(over="ignore"):
        return np.clip(values / (np.sort(sizes)[len(sizes) // 2] if len(sizes) else 1), -1e9, 1e9)


def _stretches(length: int) -> list[tuple[slice, slice]]:
    """What each stretch sees, and the middle part of it whose result is kept."""
    count = 1 if length <= STRETCH else -(-length // (STRETCH - 2 * OVERLAP))
    edges = [length * part // count for part in range(count + 1)]
    return [
        (slice(max(start - OVERLAP, 0), min(stop + OVERLAP, length)), slice(start, stop))
        for start, stop in itertools.pairwise(edges)
    ]


def _fit(stretches: list[Array], breaks: list[NDArray[np.bool_]]) -> levels.Floats:
    """The chance of a jump at each point of each stretch."""
    lengths = np.array([len(one) for one in stretches])
    present = np.arange(lengths.max()) < lengths[:, None]
    rows, broken = np.full(present.shape, np.nan), np.zeros_like(present)
    rows[present], broken[present] = np.concatenate(stretches), np.concatenate(breaks)
    rows -= noise.quantile(rows, 0.5)[:, None]
    differences = np.diff(rows)
    # Where nearly every point is a break, only the differences across breaks can show the noise.
    sparse = (broken.sum(1) <= lengths / 2)[:, None]
    scale = noise.scale_of_differences(np.where(broken[:, 1:] & sparse, np.nan, differences))

    grid, widths = np.zeros((2, len(rows), LEVELS))
    for row, length in enumerate(lengths):
        found, spacing = _candidates(rows[row, :length], broken[row, :length], SPACING * scale[row])
        grid[row, : len(found)], widths[row, : len(found)] = found, spacing
    used = (widths > 0).sum(1).max()
    grid, widths = grid[:, :used], widths[:, :used]
    # Noise finer than the candidates would make every level look wrong.
    scale = np.maximum(scale, widths[:, 0] * 0.7)

    model, jumps = noise.assumed(scale), np.full(len(rows), 2 * PRIOR_JUMPS) * (1 + lengths / PRIOR_POINTS)
    for _ in range(PASSES):
        rate = ((jumps + PRIOR_JUMPS) / (lengths + PRIOR_POINTS))[:, None]
        rates = np.where(broken, JUMP_AT_BREAK, rate) * present
        chance, level = levels.infer(rows, grid, widths, model, rates)
        model, jumps = noise.learned(rows - level, scale), (chance * ~broken).sum(1)
    return chance


def _candidates(values: Array, breaks: NDArray[np.bool_], spacing: float) -> tuple[Array, float]:
    """Levels that the values dwell near, about `spacing` apart or as close as LEVELS allows."""
    padded = np.concatenate([values[:1], values, values[-1:]])
    smooth = np.sort(sliding_window_view(padded, 3))[:, 1]
    smooth = np.sort(np.concatenate([smooth, (smooth[1:] + smooth[:-1])[::4] / 2, values[breaks]]))
    while True:
        starts = np.flatnonzero(np.diff(np.floor(smooth / spacing), prepend=-np.inf))
        if len(starts) <= LEVELS:
            return np.add.reduceat(smooth, starts) / np.diff(starts, append=len(smooth)), spacing
        spacing *= 1.2


def _steps(values: Array, scaled: Array, breaks: NDArray[np.bool_], chances: Array) -> list[Step]:
    places = _places(chances, breaks)
    edges = [0, *sorted(places), len(values)]
    steps = []
    for number, index in enumerate(edges[1:-1], 1):
        start, stop = edges[number - 1], edges[number + 1]
        before = median(values[max(start, index - SIDE_POINTS) : index])
        after = median(values[index : min(stop, index + SIDE_POINTS)])
        around = edges[max(number - CREEP_STEPS, 0) : number + CREEP_STEPS + 1]
        if before != after and (breaks[index] or not is_creep(scaled, index, around)):
            earliest, latest = places[index]
            steps.append(Step(index, before, after, max(earliest, start + 1), min(latest, stop - 1)))
    return steps


def _places(chances: Array, breaks: NDArray[np.bool_]) -> dict[int, tuple[int, int]]:
    """Where steps are, each with the first and last index that it could have."""
    if chances.sum() < LIKELY:
        return {}
    left = chances.copy()
    near = np.convolve(left, np.ones(2 * NEAR + 1))[NEAR:-NEAR]
    # The likeliest single point, unless the chance is spread to one side of it.
    score = np.minimum(near, 1) + 0.5 * left
    places = {}
    hopeful = np.flatnonzero((near > 0.25) & (left > 0.02))
    for index in hopeful[np.argsort(-score[hopeful], kind="stable")].tolist():
        # Claim no more than one step's worth of chance: another step may be next door.
        for reach, enough in REACHES:
            around = slice(max(index - reach, 0), index + reach + 1)
            if left[index] and left[around].sum() >= enough:
                break
        else:
            continue
        share = np.cumsum(left[around]) / left[around].sum()
        earliest, latest = (around.start + np.searchsorted(share, [0.05, 0.95])).tolist()
        left[around] = 0
        # One point at a new level is a spike until another follows, unless new conditions explain it.
        if breaks[index] or 1 < index < len(chances) - 1:
            places[index] = min(earliest, index), max(latest, index)
    return places

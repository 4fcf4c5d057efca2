"""Finds the steps in series of measurements, in time that is linear in their length.

A hidden Markov model (levels.py) gives the chance of a jump at each point. It runs twice: the second pass
learns the noise (noise.py), and how often the series jumps, from the first.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np
from msgspec import Struct

from perfbot.history.changepoints import levels, noise
from perfbot.history.changepoints.creep import is_creep
from perfbot.history.changepoints.noise import Array

# Long series are cut into overlapping stretches, each with noise of its own.
STRETCH = 320
OVERLAP = 24
# Stretches fitted at once: more would no longer fit the processor's cache.
BATCH = 75
# Candidate levels for a stretch, and the least distance between them in standard deviations.
LEVELS = 40
SPACING = 0.35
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


class Step(Struct, frozen=True):
    """`index` is the first point at the new level. Noise leaves room for any from `earliest` to `latest`."""

    index: int
    before: float
    after: float
    earliest: int
    latest: int


class Stretch(Struct, frozen=True):
    """Views of a part of one series. `chances` is its middle, which starts at `offset`, and takes the result."""

    scaled: Array
    breaks: Array
    chances: Array
    offset: int


def find_steps(series: Sequence[tuple[Sequence[float], Sequence[int]]]) -> list[list[Step]]:
    """Return the steps of each series, which is its finite values and its breaks.

    A break is the index of a point where a step is no surprise, as its conditions changed or a paired comparison
    found one. Many series in one call take much less time than one call for each.
    """
    wholes = [
        Stretch(_relative(values), np.isin(np.arange(len(values)), breaks), np.zeros(len(values)), 0)
        for values, breaks in series
    ]
    # A batch is padded to its longest stretch.
    stretches = sorted(itertools.chain(*map(_cut, wholes)), key=lambda stretch: len(stretch.scaled))
    for start in range(0, len(stretches), BATCH):
        batch = stretches[start : start + BATCH]
        for stretch, chances in zip(batch, _fit(batch), strict=True):
            stretch.chances[:] = chances[stretch.offset :][: len(stretch.chances)]
    return [_steps(values, whole) for (values, _), whole in zip(series, wholes, strict=True)]


def relative_noise(values: Sequence[float]) -> float:
    """Return the standard deviation between neighbouring points as a fraction of their level, or infinity."""
    if len(values) <= FEW_POINTS:
        return math.inf
    return float(noise.scale_of_differences(np.diff(_relative(values))[None])[0])


def _relative(measured: Sequence[float]) -> Array:
    """Return the values on a scale on which 0.01 is about one percent."""
    values = np.array(measured, dtype=float)
    if (values > 0).all():
        return np.log(values)
    sizes = np.abs(values[values != 0])
    with np.errstate(over="ignore"):
        return np.clip(values / median(sizes.tolist() or [1]), -1e9, 1e9)


def _cut(whole: Stretch) -> Iterator[Stretch]:
    """A series that never varies needs no fit."""
    length = len(whole.scaled)
    count = 1 if length <= STRETCH else math.ceil(length / (STRETCH - 2 * OVERLAP))
    for part in range(count) if np.diff(whole.scaled).any() else ():
        start, stop = length * part // count, length * (part + 1) // count
        seen = slice(max(start - OVERLAP, 0), stop + OVERLAP)
        yield Stretch(whole.scaled[seen], whole.breaks[seen], whole.chances[start:stop], start - seen.start)


def _fit(stretches: list[Stretch]) -> Array:
    """Return the chance of a jump at each point of each stretch."""
    lengths = np.array([len(stretch.scaled) for stretch in stretches])
    present = np.arange(lengths.max()) < lengths[:, None]
    rows, broken = np.full(present.shape, np.nan), np.zeros_like(present)
    rows[present] = np.concatenate([stretch.scaled for stretch in stretches])
    broken[present] = np.concatenate([stretch.breaks for stretch in stretches])
    # Where nearly every point is a break, only the differences across breaks can show the noise.
    sparse = (broken.sum(1) <= lengths / 2)[:, None]
    scale = noise.scale_of_differences(np.where(broken[:, 1:] & sparse, np.nan, np.diff(rows)))

    grid, widths = np.zeros((2, len(rows), LEVELS))
    for row, stretch in enumerate(stretches):
        own, spacing = _candidates(stretch.scaled, SPACING * scale[row])
        grid[row, : len(own)], widths[row, : len(own)] = own, spacing
    used = widths.any(0).sum()
    # Noise finer than the candidates would make every level look wrong.
    scale = np.maximum(scale, widths[:, 0] * 0.7)[:, None]
    rows, grid, widths = rows / scale, grid[:, :used] / scale, widths[:, :used] / scale

    def fit(shape: Array, weight: Array, jumps: Array) -> tuple[Array, Array]:
        rate = (jumps + PRIOR_JUMPS) / (lengths + PRIOR_POINTS)
        rates = np.where(broken, JUMP_AT_BREAK, rate[:, None]) * present
        return levels.infer(grid, widths, levels.densities_of(rows, grid, shape, weight), rates)

    chance, level = fit(noise.ASSUMED, np.ones(len(rows)), 1 + lengths / PRIOR_POINTS)
    return fit(
        noise.learned_density(rows - level), noise.learned_weight(rows - level), (chance * ~broken).sum(1)
    )[0]


def _candidates(values: Array, spacing: float) -> tuple[Array, float]:
    """Return levels near the values, about `spacing` apart or as close as LEVELS allows."""
    while True:
        _, cells = np.unique(np.floor(values / spacing), return_inverse=True)
        if cells.max() < LEVELS:
            return np.bincount(cells, values) / np.bincount(cells), spacing
        spacing *= 1.2


def _steps(values: Sequence[float], whole: Stretch) -> list[Step]:
    places = _places(whole.chances, whole.breaks)
    edges = [0, *sorted(places), len(values)]
    steps = []
    for number, index in enumerate(edges[1:-1], 1):
        start, stop = edges[number - 1], edges[number + 1]
        before = median(values[start:index][-SIDE_POINTS:])
        after = median(values[index:stop][:SIDE_POINTS])
        # Breaks may follow each other closely, as on runners of mixed hardware, and then look like noise.
        reach = 1 if whole.breaks[index] else CREEP_STEPS
        around = edges[max(number - reach, 0) : number + reach + 1]
        if before != after and not is_creep(whole.scaled, index, around):
            earliest, latest = places[index]
            steps.append(Step(index, before, after, max(earliest, start + 1), min(latest, stop - 1)))
    return steps


def _places(chances: Array, breaks: Array) -> dict[int, tuple[int, int]]:
    """Where steps are, each with the first and last index that it could have."""
    if chances.sum() < LIKELY:
        return {}
    left = chances.copy()
    near = np.convolve(left, np.ones(2 * NEAR + 1))[NEAR:-NEAR]
    # The likeliest single point, unless the chance is spread to one side of it.
    score = np.minimum(near, 1) + 0.5 * left
    places = {}
    hopeful = np.flatnonzero(left > 0.02)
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

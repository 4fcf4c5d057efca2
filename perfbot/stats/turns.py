"""Each side's level in a round, from the turns that the sides took."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# A turn is crowded if its threads stood in line for cores for more than this part of it.
CROWDED = 0.05
LEAST_CALM_PAIRS = 4


@dataclass(frozen=True)
class Turn:
    # Seconds by metric.
    samples: Mapping[str, Sequence[float]]
    # For each latency sample, the seconds of it that another program held the core.
    lost: Sequence[float]
    # The part of the turn in which other programs kept its threads waiting, where `lost` cannot make up for that.
    crowding: float = 0.0


@dataclass(frozen=True)
class Level:
    # Unmoved by a few slow turns.
    typical: float
    # Sees cost that comes only now and then, and noise of that kind too.
    mean: float


def calm_pairs(sides: Sequence[Sequence[Turn]]) -> list[int]:
    """Chosen by what other programs did, never by how long a turn took."""
    pairs = enumerate(zip(*sides, strict=True))
    return [index for index, turns in pairs if all(turn.crowding <= CROWDED for turn in turns)]


def levels(sides: Sequence[Sequence[Turn]]) -> list[dict[str, Level]]:
    """By side and metric. The sides took equally many turns, and those with one index were back to back."""
    if len(calm := calm_pairs(sides)) >= LEAST_CALM_PAIRS:
        sides = [[side[index] for index in calm] for side in sides]
    wall = _means(sides, "latency")
    own = wall - np.array([[sum(turn.lost) / len(turn.lost) for turn in side] for side in sides])
    # Code that runs until a deadline loses nothing by waiting, and a discount would only add noise.
    discount = own / wall if own.min() > 0 and _spread(own) <= _spread(wall) else 1.0
    found: list[dict[str, Level]] = [{} for _ in sides]
    for name in sorted(set.intersection(*(set(turn.samples) for side in sides for turn in side))):
        times = _means(sides, name) * discount
        # A meter that ticks slower than a turn reads zero for many.
        typical = _typical(times) if times.min() > 0 else times.mean(axis=1)
        for side, level, mean in zip(found, typical.tolist(), times.mean(axis=1).tolist(), strict=True):
            side[name] = Level(level, mean)
    return found


def _means(sides: Sequence[Sequence[Turn]], name: str) -> Floats:
    return np.array([[sum(turn.samples[name]) / len(turn.samples[name]) for turn in side] for side in sides])


def _typical(times: Floats) -> Floats:
    """Each side against the pair that it was part of, which cancels whatever slowed both."""
    logs = np.log(times)
    shared = logs.mean(axis=0)
    return np.exp(_middle_mean(shared) + np.array([_middle_mean(side - shared) for side in logs]))


def _middle_mean(values: Floats) -> float:
    cut = (len(values) + 1) // 4
    return float(np.sort(values)[cut : len(values) - cut].mean())


def _spread(times: Floats) -> float:
    logs = np.log(times)
    return float(np.abs(logs - np.median(logs, axis=1, keepdims=True)).sum())

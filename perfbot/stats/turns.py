"""One level for each side from the turns of a round."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Turn:
    # Seconds by metric.
    samples: Mapping[str, Sequence[float]]
    # For each latency sample, the seconds of it that another program held the core.
    lost: Sequence[float]
    # The part of the turn in which threads waited for cores that other programs could have held.
    crowding: float


def levels(sides: Sequence[Sequence[Turn]]) -> list[dict[str, float]]:
    """The mean of each metric, by side. A mean, because a median would miss cost that comes only now and then."""
    wall = np.array([[np.mean(turn.samples["latency"]) for turn in side] for side in sides])
    own = wall - np.array([[np.mean(turn.lost) for turn in side] for side in sides])
    # Code that spins or sleeps until a deadline loses nothing by waiting, and discounting would only add noise.
    scale = own / wall if _spread(own) < _spread(wall) else np.ones_like(wall)
    found = []
    for side, factors in zip(sides, scale, strict=True):
        names = set.intersection(*(set(turn.samples) for turn in side))
        means = {name: [np.mean(turn.samples[name]) for turn in side] for name in sorted(names)}
        found.append({name: float(np.mean(values * factors)) for name, values in means.items()})
    return found


def _spread(times: np.ndarray) -> float:
    return float(np.sum(np.std(times, axis=1) / np.mean(times, axis=1)))

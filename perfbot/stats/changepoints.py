"""Finds the steps in series of measurements. The time taken is linear in their length."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]


class Step(NamedTuple):
    """`index` is the first point at the new level."""

    index: int  # type: ignore[assignment]
    before: float
    after: float


def noise(values: Array) -> float:
    return float(np.median(np.abs(np.diff(values))) / 0.954 / (np.median(np.abs(values)) or 1))


def find_steps(series: Sequence[tuple[ArrayLike, Sequence[int]]]) -> list[list[Step]]:
    found = []
    for values, _ in series:
        x = np.asarray(values, float)
        steps: list[Step] = []
        limit = 4 * noise(x) * np.median(np.abs(x)) if len(x) > 5 else 0
        for i in range(3, len(x) - 2):
            a, b = x[i - 3 : i], x[i : i + 3]
            if max(b.min() - a.max(), a.min() - b.max()) > limit:
                steps.append(Step(i, float(np.median(a)), float(np.median(b))))
        found.append(steps)
    return found

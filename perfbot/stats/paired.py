"""The change between two sides, from one pair of levels for each round."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from perfbot.records import Verdict


@dataclass(frozen=True)
class Estimate:
    """`base` and `head` are typical levels, whose ratio is the estimate."""

    base: float
    head: float
    # The standard error of the log ratio, and its degrees of freedom. None from a single round.
    error: float | None
    freedom: float

    @property
    def change(self) -> float:
        return self.head / self.base - 1

    def half_width(self, alpha: float) -> float:
        """Of the log ratio's interval, which misses the truth with chance `alpha`."""
        return math.inf if self.error is None else _critical_t(self.freedom, alpha) * self.error

    def interval(self, alpha: float) -> tuple[float, float]:
        # The cap keeps a hopeless interval finite, as JSON needs.
        factor = math.exp(min(self.half_width(alpha), 50))
        return self.head / self.base / factor - 1, self.head / self.base * factor - 1


@functools.lru_cache(maxsize=4096)
def _critical_t(freedom: float, alpha: float) -> float:
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, alpha / 2))


def estimate(base: Sequence[float], head: Sequence[float]) -> Estimate:
    """Student's t on the rounds' log ratios, with a tenth trimmed from each end. The levels must be positive."""
    ratios = sorted(math.log(after / before) for before, after in zip(base, head, strict=True))
    count, cut = len(ratios), len(ratios) // 10
    kept = ratios[cut : count - cut]
    level = typical(base)
    head_level = level * math.exp(math.fsum(kept) / len(kept))
    if count == 1:
        return Estimate(level, head_level, None, 0)
    # Yuen's standard error: the trimmed rounds count as the nearest ones kept.
    pulled_in = [kept[0]] * cut + kept + [kept[-1]] * cut
    centre = math.fsum(pulled_in) / count
    squares = math.fsum((ratio - centre) ** 2 for ratio in pulled_in)
    return Estimate(level, head_level, math.sqrt(squares / len(kept) / (len(kept) - 1)), len(kept) - 1)


def typical(levels: Sequence[float]) -> float:
    return math.exp(math.fsum(map(math.log, levels)) / len(levels))


def verdict(
    change: float, interval: tuple[float, float], threshold: float, *, higher_is_better: bool = False
) -> Verdict:
    """`threshold` is a fraction, like the others."""
    low, high = interval
    if (low > 0 or high < 0) and abs(change) >= threshold:
        return "improved" if (change > 0) == higher_is_better else "regressed"
    return "unchanged" if -threshold < low and high < threshold else "inconclusive"

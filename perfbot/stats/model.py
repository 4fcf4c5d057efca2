"""The one statistical model, for every metric and number of rounds. docs/method.md gives its formula.

A round's log ratio is the true change plus a heavy-tailed error. The error's scale is unknown. It is made of the offset
between the two processes, which no round can see in itself, and of the noise that the round has measured. The posterior
is evaluated on a grid of changes and scales.
"""

import functools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from perfbot import tuning

Floats = NDArray[np.float64]

# The scales of error, and the sizes of offset, that are considered. A prior is a weight for each.
SCALES = np.geomspace(1e-4, 3, 94)
LOG_SCALES = np.log(SCALES)
GRID_CHANGES = 161
# No log ratio is further than this from the rounds' median, which keeps a hopeless interval finite.
GRID_REACH = 20.0
NEGLIGIBLE = 1e-14
# Stands for a base of zero, from which any sure difference is past every threshold.
NOTHING = 1e-100


def _log_normal(median: Floats | float, spread: float) -> Floats:
    return np.exp(-0.5 * ((LOG_SCALES - np.log(median)) / spread) ** 2) / spread


def _weights(log_weights: Floats) -> Floats:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


WIDE_PRIOR = _log_normal(*tuning.UNMEASURED_ERROR)
# For each usual offset of a machine, the prior on one case's offset.
CASE_PRIORS = np.sum(
    [
        share * _log_normal(SCALES[:, None] * multiple, spread)
        for share, (multiple, spread) in tuning.CASE_OFFSETS.items()
    ],
    axis=0,
)
CASE_PRIORS /= CASE_PRIORS.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Sample:
    """Each round's log ratio, and its measured noise if every round knows that."""

    differences: Sequence[float]
    noises: Sequence[float] = ()
    # Behind all the noises together.
    degrees_of_freedom: float = 0

    @property
    def noise_variance(self) -> float:
        return statistics.median(noise**2 for noise in self.noises or [0.0])

    def variances(self) -> Floats:
        """Return each round's variance, for each scale. A round that was noisier than the median weighs less."""
        squares = np.square(self.noises or [0.0])
        return SCALES[:, None] ** 2 + np.maximum(squares - self.noise_variance, 0)

    def log_likelihoods(self, changes: Floats, variances: Floats) -> Floats:
        """Return the log likelihood by scale and change."""
        squares = (np.array(self.differences) - changes[:, None]) ** 2
        misfit = np.log1p(squares / (tuning.ERROR_TAILS * variances[:, None, :]))
        return -((tuning.ERROR_TAILS + 1) * misfit + np.log(variances)[:, None, :]).sum(axis=2) / 2

    def scale_likelihoods(self) -> Floats:
        """Return the log likelihood of each scale, with the change integrated out by Laplace's approximation."""
        median = np.array([statistics.median(self.differences)])
        return self.log_likelihoods(median, self.variances())[:, 0] + LOG_SCALES

    def scales_of_offsets(self) -> tuple[NDArray[np.intp], Floats]:
        """Return the scale's index for each offset and each possible true noise, and the weights of those noises.

        The true variance of the noise has a scaled inverse chi-squared distribution about the measured one.
        """
        freedom = min(self.degrees_of_freedom, tuning.MOST_DEGREES_OF_FREEDOM)
        log_factors = np.linspace(-4, 5 + 14 / freedom, 40) * math.sqrt(2 / freedom)
        variances = SCALES[:, None] ** 2 + np.exp(log_factors) * self.noise_variance
        places = np.interp(np.log(variances) / 2, LOG_SCALES, np.arange(len(SCALES)))
        return np.rint(places).astype(np.intp), _weights(-freedom * (log_factors + np.exp(-log_factors)) / 2)


class Posterior:
    """Where the true log ratio lies. `prior` is on the offset, and is used if the rounds know their noise."""

    def __init__(self, sample: Sample, prior: Floats | None = None) -> None:
        scale_prior = WIDE_PRIOR
        if prior is not None and sample.degrees_of_freedom:
            places, weights = sample.scales_of_offsets()
            scale_prior = np.bincount(places.ravel(), np.outer(prior, weights).ravel(), len(SCALES)).astype(
                float
            )
        log_prior = np.log(scale_prior + np.finfo(float).tiny)
        scale_weights = _weights(log_prior + sample.scale_likelihoods())
        plausible = scale_weights > NEGLIGIBLE

        # The grid is dense within a standard error of the median, and reaches far out.
        error = SCALES[scale_weights.argmax()] / math.sqrt(len(sample.differences))
        reach = math.asinh(GRID_REACH / error)
        steps = np.linspace(-reach, reach, 2 * GRID_CHANGES + 1)
        grid = statistics.median(sample.differences) + error * np.sinh(steps)
        self.edges = grid[::2]
        likelihoods = sample.log_likelihoods(grid[1::2], sample.variances()[plausible])
        masses = _weights(likelihoods + log_prior[plausible, None]).sum(axis=0) * np.diff(self.edges)
        self.masses = masses / masses.sum() + np.finfo(float).tiny

    def interval(self, alpha: float) -> tuple[float, float]:
        """Return the equal-tailed interval that misses with chance `alpha`."""
        level = math.log(alpha / 2)
        low = np.interp(level, np.log(self.masses.cumsum()), self.edges[1:])
        high = np.interp(level, np.log(self.masses[::-1].cumsum()), self.edges[-2::-1])
        return float(low), float(high)

    @functools.cached_property
    def median(self) -> float:
        return statistics.fmean(self.interval(1))


class Estimate:
    """The change from base to head, from one pair of levels for each round. Changes are fractions of base.

    Positive levels are compared by their ratio, and others by their difference.
    """

    def __init__(
        self,
        base: Sequence[float],
        head: Sequence[float],
        noises: Sequence[float] = (),
        degrees_of_freedom: float = 0,
        prior: Floats | None = None,
        layouts: Sequence[int] = (),
    ) -> None:
        """Rounds with the same number in `layouts` were forks of one pair of interpreters."""
        self.base = typical(base)
        self.is_ratio = min(*base, *head) > 0
        # Differences are divided by this, so that the prior fits them in any unit.
        self.unit = max(abs(self.base), abs(typical(head))) or 1.0
        pairs = zip(base, head, strict=True)
        if self.is_ratio:
            self.sample = Sample([math.log(new / old) for old, new in pairs], noises, degrees_of_freedom)
        else:
            self.sample = Sample([(new - old) / self.unit for old, new in pairs])
        self.prior = prior
        self.shared_error = _shared_error(self.sample.differences, layouts)

    @functools.cached_property
    def posterior(self) -> Posterior:
        return Posterior(self.sample, self.prior)

    @functools.cached_property
    def change(self) -> float:
        return self._as_change(self.posterior.median)

    @property
    def scale(self) -> float:
        """The amount, in the metric's own unit, that a change of 1 stands for."""
        return abs(self.base) or NOTHING

    @property
    def head(self) -> float:
        return self.base + self.change * self.scale

    @property
    def round_changes(self) -> list[float]:
        return [self._as_change(difference) for difference in self.sample.differences]

    @property
    def has_enough_rounds(self) -> bool:
        """Whether a verdict may rest on it. Without measured noise, two or three rounds too often agree by luck."""
        return len(self.sample.differences) >= (2 if self.sample.degrees_of_freedom else tuning.LEAST_ROUNDS)

    def interval(self, alpha: float = tuning.ALPHA) -> tuple[float, float]:
        middle = self.posterior.median
        shared = statistics.NormalDist().inv_cdf(1 - alpha / 2) * self.shared_error
        below, above = (math.hypot(end - middle, shared) for end in self.posterior.interval(alpha))
        return self._as_change(middle - below), self._as_change(middle + above)

    @property
    def half_width(self) -> float:
        low, high = self.interval()
        return (high - low) / 2

    def _as_change(self, difference: float) -> float:
        # From zero to zero, the prior's own width would read as an endless change.
        if not any(self.sample.differences) and not self.base:
            return 0.0
        return math.expm1(difference) if self.is_ratio else difference * self.unit / self.scale


def _shared_error(differences: Sequence[float], layouts: Sequence[int]) -> float:
    """Return the standard error that is added to the mean because some rounds share a layout."""
    groups = [np.array(differences)[np.equal(layouts, layout)] for layout in set(layouts)]
    # Each two forks add their covariance.
    pairs = sum(len(group) * (len(group) - 1) for group in groups)
    if not pairs:
        return 0.0
    # The variance between layouts is found as in a one-way analysis of variance. Few layouts can hide it by chance.
    count = len(differences)
    within = sum(group.var() * len(group) for group in groups) / (count - len(groups))
    excess = np.var(differences) * count - within * (count - 1)
    between = excess / max(count - 1 - pairs / count, 1)
    variance = max(between, tuning.SHARED_OFFSET_SHARE**2 * within, tuning.LEAST_SHARED_OFFSET**2)
    return math.sqrt(variance * pairs) / count


def typical(levels: Sequence[float]) -> float:
    return statistics.geometric_mean(levels) if min(levels) > 0 else statistics.fmean(levels)


class MachineOffsets:
    """What the cases of a comparison, and a stored usual offset, say of this machine's offsets."""

    def __init__(self, stored: float | None = None) -> None:
        weights = _log_normal(*tuning.USUAL_OFFSET)
        if stored:
            remembered = _log_normal(stored, tuning.STORED_OFFSET_SPREAD)
            weights = tuning.STALE_CHANCE * weights + (1 - tuning.STALE_CHANCE) * remembered
        # Log weights of each usual offset: in all, and what each case has added.
        self.total: Floats = np.log(weights)
        self.by_case: dict[str, Floats] = {}

    def note(self, case: str, sample: Sample) -> None:
        if not sample.degrees_of_freedom or len(sample.differences) < 2:
            return
        places, weights = sample.scales_of_offsets()
        likelihoods = CASE_PRIORS @ (_weights(sample.scale_likelihoods())[places] @ weights)
        added = np.log(likelihoods + np.finfo(float).tiny)
        self.total = self.total + added - self.by_case.get(case, 0)
        self.by_case[case] = added

    def prior(self, case: str) -> Floats:
        """Return the prior on one case's offset. It leaves out the case's own rounds, which the posterior adds."""
        return _weights(self.total - self.by_case.get(case, 0)) @ CASE_PRIORS

    @property
    def usual(self) -> float | None:
        """The usual offset, to be stored. None if no case has shown anything."""
        return min(math.exp(_weights(self.total) @ LOG_SCALES), 1) if self.by_case else None

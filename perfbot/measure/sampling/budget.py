"""The time that a comparison has, and what it can buy."""

import logging
import math
import statistics
from collections.abc import Collection, Sequence

from perfbot.measure.sampling.clock import Clock
from perfbot.measure.sampling.trial import Trial
from perfbot.stats import sequential

log = logging.getLogger(__name__)


# A round is dear if it takes this part of the budget, and these seconds.
DEAR_SHARE, DEAR_SECONDS = 1 / 60, 2.0
# A forecast is made for each case, so reading all cases for it would take quadratic time.
MOST_READ = 100


def least_rounds(trial: Trial, budget: float, round_seconds: float = 0.0) -> int:
    """Before it may stop by itself. `round_seconds` is a guess, for a trial that has had no round."""
    seconds = trial.rounds[0].cost.total if trial.rounds else round_seconds
    if trial.counts_only:
        return 1
    is_early = trial.knows_its_noise and seconds >= max(DEAR_SHARE * budget, DEAR_SECONDS)
    return sequential.EARLY_LOOKS[0] if is_early else sequential.LEAST_ROUNDS


class OverBudget(Exception):
    pass


class Budget:
    def __init__(self, seconds: float, clock: Clock) -> None:
        self.seconds, self.clock, self.start = seconds, clock, clock.now()
        # The budget that would have covered the least number of rounds, once this one is known not to.
        self.needed: float | None = None

    @property
    def spent(self) -> float:
        return self.clock.now() - self.start

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    def refund(self, seconds: float) -> None:
        """Time spent waiting for a hang or for another job must not cost the other cases their verdicts."""
        self.start += seconds

    def owed(self, trial: Trial, round_seconds: float = 0.0) -> float:
        """The seconds of the rounds that it still needs for any verdict."""
        rounds = least_rounds(trial, self.seconds, round_seconds or trial.cost.total) - len(trial.rounds)
        return max(0, rounds) * (round_seconds or trial.cost.least)

    def spare(self, current: Trial, unfinished: Collection[Trial], round_seconds: float) -> float:
        """The current round's part of the time that is not needed for the least rounds, nor for this sweep."""
        rounds, seconds = 1, 0.0
        for trial in unfinished:
            goal = max(least_rounds(trial, self.seconds, round_seconds), len(current.rounds) + 1)
            count = max(0, goal - len(trial.rounds) - (trial.spec.id == current.spec.id))
            rounds, seconds = rounds + count, seconds + count * (trial.cost.least or round_seconds)
        # A round that overruns the budget is lost.
        return max(0, 0.95 * self.left - seconds) / rounds

    def likely_seconds(self, trials: Collection[Trial]) -> float:
        """Until all are done. Most cases take half as many rounds again as the least. 0 before any has had one."""
        trials, weight = _sample(trials)
        if not (begun := [trial for trial in trials if trial.latest]):
            return 0.0
        usual = statistics.fmean(trial.cost.total for trial in begun)
        total = 0.0
        for trial in (trial for trial in trials if not trial.is_done):
            rounds = least_rounds(trial, self.seconds, usual) * (1.5 if trial.is_paired else 1)
            # One that has gone past that is likely to go on for half as long again.
            total += max(rounds - len(trial.rounds), len(trial.rounds) / 2) * (trial.cost.total or usual)
        return min(weight * total, self.left)

    def fall_short(self, unfinished: Sequence[Trial], stopped: Trial, round_seconds: float) -> None:
        """Works out the budget that these trials would need, and says so the first time."""
        unfinished, weight = _sample(unfinished)
        costs = [
            round_seconds if trial.spec.id == stopped.spec.id else trial.cost.total for trial in unfinished
        ]
        usual = statistics.median([cost for cost in costs if cost] or [1.0])
        owed = sum(self.owed(trial, cost or usual) for trial, cost in zip(unfinished, costs, strict=True))
        # With a margin, as being just short again would waste a whole run.
        needed = _round_up(max(1.3 * (self.spent + weight * owed), 1.3 * self.seconds))
        if self.needed is None:
            log.warning(
                f"A budget of {self.seconds:g} s cannot cover the least number of rounds for every case. "
                f"About {needed:g} s would: pass --budget {needed:g}."
            )
        self.needed = max(needed, self.needed or 0)


def _sample(trials: Collection[Trial]) -> tuple[list[Trial], float]:
    """Evenly spaced ones, and for how many each stands."""
    sample = list(trials)[:: 1 + len(trials) // MOST_READ]
    return sample, len(trials) / max(len(sample), 1)


def _round_up(seconds: float) -> float:
    step = 10 ** max(0, math.floor(math.log10(seconds)) - 1)
    return math.ceil(seconds / step) * step

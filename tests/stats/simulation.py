"""Drives the real judge with made-up rounds, whose noise is nastier than a simulated worker's."""

import itertools
import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from perfbot import tuning
from perfbot.measure.sampling.judge import judge
from perfbot.measure.sampling.trial import Observation, Observed, Round, Trial
from perfbot.metrics import BUILT_IN
from perfbot.protocol import CaseSpec
from perfbot.settings import Settings
from perfbot.stats.model import MachineOffsets

METRICS = ("latency", "time_to_first_token", "decode_latency", "peak_memory")

# Each round has interpreters of its own.
LAYOUTS = itertools.count()


@dataclass(frozen=True)
class Noise:
    """Standard deviations of log time, for one process in one round."""

    offset: float = 0.01
    # Degrees of freedom of the offset's distribution.
    tails: float = math.inf
    # The chance that a process is 30% slower throughout.
    slow_processes: float = 0.0
    # The chance that a stall lands in a process's mean, which its typical level ignores.
    stalls: float = 0.0
    # How much slower the machine gets in each round.
    drift: float = 0.0
    # How much slower the side that starts first is.
    first: float = 0.0
    # Noise within a usual round, which a round can see in itself. It varies tenfold and more between rounds.
    turbulence: float = 0.0


NOISES = {
    "offsets": Noise(offset=0.015, first=0.008),
    "very noisy": Noise(offset=0.1),
    "heavy tails": Noise(offset=0.02, tails=2, stalls=0.1),
    "slow processes and drift": Noise(offset=0.02, slow_processes=0.1, drift=0.01),
    "turbulence": Noise(offset=0.005, tails=3, turbulence=0.02),
}


def rounds(generator, noise, change, occasional=0.0):
    """Base's and head's typical levels, their means and the noise within each round, for the most rounds."""
    shape = (2, tuning.MOST_ROUNDS)
    offsets = (
        generator.normal(size=shape) if math.isinf(noise.tails) else generator.standard_t(noise.tails, shape)
    )
    logs = noise.offset * offsets + 0.3 * (generator.random(shape) < noise.slow_processes)
    logs += noise.drift * np.arange(shape[1])
    logs[0, 0::2] += noise.first
    logs[1, 1::2] += noise.first
    unsteadiness = generator.lognormal(size=shape[1])
    logs[1] += math.log1p(change) + generator.normal(scale=noise.turbulence * unsteadiness)
    # Judged from a few turns. Without turbulence it is beside the point, and the weights are wrong.
    noises = (noise.turbulence or noise.offset) * unsteadiness * np.sqrt(generator.chisquare(8, shape[1]) / 8)
    means = logs + generator.exponential(0.005, shape) + 0.2 * (generator.random(shape) < noise.stalls)
    means[1] += math.log1p(occasional)
    return np.exp(logs).tolist(), np.exp(means).tolist(), noises.tolist()


def one_round(base, head):
    """Each side's metrics by name, as the arguments of an `Observed` after its samples."""
    sides = {
        side: Observation({name: Observed(BUILT_IN[name], seen[:1], *seen) for name, seen in metrics.items()})
        for side, metrics in (("base", base), ("head", head))
    }
    return Round(sides, layout=next(LAYOUTS))


def judged(made_up, budget, *, cases=1, **settings):
    """The judged trial, once its judgement is final or it has had `budget` rounds. A round may be a mere ratio."""
    trial = Trial(CaseSpec(id="case", benchmark="case"), Settings(**settings), Path(), cases=cases)
    prior = MachineOffsets().prior("case")
    for round_ in made_up:
        if not isinstance(round_, Round):
            round_ = one_round({"latency": (1.0,)}, {"latency": (round_,)})
        trial = replace(trial, rounds=(*trial.rounds, round_))
        if len(trial.rounds) == budget:
            trial = replace(trial, stopped_by="budget")
        elif len(trial.rounds) < tuning.LEAST_ROUNDS:
            continue
        if (judgement := judge(trial, prior)).is_final:
            return replace(trial, judgement=judgement)
    raise AssertionError("The rounds ran out.")


def case(generator, noise, *, change=0.0, occasional=0.0, cases=1, metrics=1, budget=tuning.MOST_ROUNDS):
    """The judged trial, with a budget of so many rounds."""
    data = {name: rounds(generator, noise, change, occasional) for name in METRICS[:metrics]}

    def side(number, index):
        return {
            name: (levels[number][index], means[number][index], noises[index], 8)
            for name, (levels, means, noises) in data.items()
        }

    return judged((one_round(side(0, index), side(1, index)) for index in range(budget)), budget, cases=cases)


def false_alarms(generator, noise, comparisons, cases, metrics):
    """Of comparisons of unchanged code, the number with an alarm, and the share of their intervals that miss."""
    alarms, missed = 0, []
    for _ in range(comparisons):
        options = {"cases": cases, "metrics": metrics, "budget": int(generator.integers(4, 50))}
        trials = [case(generator, noise, **options) for _ in range(cases)]
        findings = [finding for trial in trials for finding in trial.judgement.findings.values()]
        alarms += any(finding.verdict in ("regressed", "improved") for finding in findings)
        missed += [not finding.interval[0] <= 0 <= finding.interval[1] for finding in findings]
    return alarms, np.mean(missed)

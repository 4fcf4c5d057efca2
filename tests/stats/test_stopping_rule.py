"""Error rates and power, on few runs. `python -m bench.simulated rounds` has enough to show 1%."""

import numpy as np
import pytest

from tests.stats.simulation import NOISES, Noise, case, false_alarms


@pytest.mark.parametrize("noise", NOISES)
def test_unchanged_code_seldom_raises_an_alarm(noise):
    alarms, missed = false_alarms(np.random.default_rng(1), NOISES[noise], comparisons=50, cases=1, metrics=1)
    assert (alarms <= 1, missed <= 0.05) == (True, True)


@pytest.mark.parametrize("change", [0.01, 0.03, 0.1, -0.05])
def test_intervals_cover_the_truth_despite_early_stopping(change):
    generator = np.random.default_rng(2)
    trials = (case(generator, Noise(0.012, tails=5), change=change, budget=30) for _ in range(100))
    intervals = (trial.judgement.findings["latency"].interval for trial in trials)
    assert sum(not low <= change <= high for low, high in intervals) <= 4


@pytest.mark.parametrize(("change", "least"), [(0.03, 0.8), (0.05, 0.95)])
def test_small_slowdowns_are_caught_in_twenty_rounds(change, least):
    generator = np.random.default_rng(3)
    outcomes = [
        case(generator, Noise(0.012), change=change, cases=6, budget=20).judgement.outcome for _ in range(100)
    ]
    assert (outcomes.count("regressed") >= least * 100, outcomes.count("unchanged")) == (True, 0)


def test_unchanged_code_on_a_quiet_machine_is_called_unchanged():
    generator = np.random.default_rng(4)
    outcomes = [case(generator, Noise(0.01), cases=20, metrics=2).judgement.outcome for _ in range(100)]
    assert outcomes.count("unchanged") >= 95


def test_cost_that_typical_calls_hide_is_caught_and_never_called_unchanged():
    generator = np.random.default_rng(5)
    outcomes = [
        case(generator, Noise(0.003, stalls=0.05), occasional=0.06).judgement.outcome for _ in range(100)
    ]
    assert (outcomes.count("regressed") >= 95, outcomes.count("unchanged") <= 1) == (True, True)


def test_a_large_slowdown_stops_early():
    generator = np.random.default_rng(6)
    assert max(len(case(generator, Noise(0.01), change=0.5).rounds) for _ in range(100)) <= 6

"""Verdicts where rounds are expensive, on a simulated pair. `python -m bench.simulated` has more runs."""

import numpy as np
import pytest

from bench.simulated import llama_7b
from perfbot.metrics import BUILT_IN
from tests.measure.simulation import Case, World, compare

EXPENSIVE = {"call": 3, "load": 20, "noise": 0.01}


def test_a_large_change_in_an_expensive_case_takes_two_rounds():
    case = compare(Case(change=1, **EXPENSIVE))
    low, high = case.metrics["latency"].interval
    assert (case.outcome, case.rounds, low < 1 < high) == ("regressed", 2, True)


def test_steps_narrow_the_interval_of_a_noisy_call():
    def width(steps):
        cases = (
            compare(Case(call=2, load=1, noise=0.1, steps=steps), seed=seed, budget=50) for seed in range(5)
        )
        return np.median([np.ptp(case.metrics["latency"].interval) for case in cases])

    assert width(32) < width(0) / 2


def test_a_large_model_compiles_cold_once_for_each_variant_and_gets_its_verdicts():
    world = llama_7b(0.3, seed=0, warm=False)
    assert (set(world.outcomes.values()), world.requests["cold compile"]) == ({"regressed"}, 2)
    compiling = world.results["compiled"].metrics["compile_time"]
    assert (round(compiling.base), compiling.head) == (240, None)
    assert world.budget.spent == pytest.approx(world.seconds - 480)
    warm = llama_7b(0.2, seed=0, warm=True)
    assert (warm.requests["cold compile"], "compile_time" in warm.results["compiled"].metrics) == (0, False)


def test_expensive_processes_are_kept_for_more_calls_unless_the_slowdown_is_large():
    def calls(**options):
        world = World({"case": Case(call=1, load=30, noise=0.03, **options)}, budget=3000)
        return world.trials["case"].rounds[-1].sides["head"].timed_calls

    assert calls() > 3 * calls(change=0.5)


def test_the_round_that_tuned_kernels_gives_no_peak_on_the_device(tmp_path):
    peak = {"peak_device_memory": (BUILT_IN["peak_device_memory"], lambda process: 1e9)}
    trial = World({"case": Case(compile=20, cached_compile=1, metrics=peak)}, folder=tmp_path).trials["case"]
    assert len(trial.levels("head", "peak_device_memory")) == len(trial.rounds) - 1


def test_a_quick_compile_is_timed_on_both_sides(tmp_path):
    case = compare(Case(compile=20, cached_compile=2), folder=tmp_path, kept=tmp_path / "kept")
    assert (case.metrics["compile_time"].base, case.metrics["compile_time"].head) == pytest.approx((20, 20))


def test_a_short_budget_finishes_some_cases_and_names_the_rest():
    world = World({str(number): Case(load=0.5, change=0.5) for number in range(40)}, budget=60)
    left = [case for case in world.results.values() if case.outcome != "regressed"]
    assert 20 < len(left) < 33
    assert all("budget" in case.reason for case in left)


def test_the_last_rounds_go_to_a_likely_slowdown():
    noisy = {"call": 0.05, "load": 1, "offset": 0.1}
    world = World(
        {"same": Case(change=-0.3, **noisy), "slower": Case(change=0.3, **noisy)}, budget=42, seed=0
    )
    assert world.results["same"].rounds < world.results["slower"].rounds


@pytest.mark.long
def test_a_change_right_at_the_threshold_is_seldom_called_unchanged():
    world = World(
        {str(n): Case(call=0.002, noise=0.05, offset=0.001, change=0.02) for n in range(300)}, budget=200
    )
    assert min(case.rounds for case in world.results.values()) >= 4
    assert list(world.outcomes.values()).count("unchanged") <= 6


def test_memory_that_looks_worse_in_too_few_rounds_is_not_called_unchanged():
    memory = (BUILT_IN["peak_memory"], lambda process: 2e9 if process.side == "head" else 1e9)
    case = Case(call=3, load=20, offset=0.0005, noise=0.0005, metrics={"peak_memory": memory})
    assert "peak memory looks worse" in compare(case, budget=160).reason
    assert compare(case).outcome == "regressed"


@pytest.mark.long
def test_a_stale_prior_raises_few_alarms():
    wild = Case(offset=0.03, **EXPENSIVE)
    cases = [compare(wild, seed=seed, usual_offset=0.004, budget=130 + 2 * seed) for seed in range(150)]
    assert sum(case.outcome in ("regressed", "improved") for case in cases) <= 3

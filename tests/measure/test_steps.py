"""`perfbot.step`, and turns that end inside a call."""

import numpy as np
import pytest

import perfbot
from perfbot.stats.turns import Turn, joined, levels
from tests.measure.plain import LOOSE, library, two_commits

STEPPING = """
    import perfbot, lib

    class Loop(perfbot.Benchmark):
        iterations = 2
        def run(self):
            for _ in range(5):
                lib.work()
                perfbot.step()
"""


def test_the_sides_swap_at_steps_and_neither_is_charged_for_the_wait(project, tmp_path):
    def work(seconds, letter):
        return library(f"time.sleep({seconds})\nopen({str(tmp_path / 'order')!r}, 'a').write({letter!r})")

    two_commits(project, work(0.02, "b"), work(0.08, "h"), STEPPING)
    (case,) = project.perfbot("compare", "HEAD~1", *LOOSE, "--format", "json").json["cases"]
    assert case["outcome"] == "regressed"
    assert "bhbhbhbh" in (tmp_path / "order").read_text()
    steps, latency = case["metrics"]["step_latency"], case["metrics"]["latency"]
    assert 0.02 <= steps["base"] < 0.06 < steps["head"]
    assert 0.1 <= latency["base"] < 0.3 < latency["head"]


def test_outside_perfbot_a_step_does_nothing():
    assert perfbot.step() is None


def in_parts(times, crowding=None, earlier=()):
    """`times` is by side, call and part."""
    crowding = np.zeros_like(times) if crowding is None else crowding
    sides = [
        [
            joined([Turn({"latency": [t]}, 0, c) for t, c in zip(*call, strict=True)])
            for call in zip(*side, strict=True)
        ]
        for side in zip(times, crowding, strict=True)
    ]
    base, head = (one["latency"] for one in levels(sides, earlier=earlier))
    return head.typical / base.typical - 1, head.mean / base.mean - 1, head.noise


def noisy(calls, seed=0):
    return np.exp(np.random.default_rng(seed).normal(0, 0.03, (2, calls, 32)))


@pytest.mark.parametrize("calls", [1, 2, 5])
def test_a_change_in_one_part_alone_counts_in_full(calls):
    times = noisy(calls)
    times[:, :, 0] *= 9
    times[1, :, 0] *= 2
    assert in_parts(times)[0] == pytest.approx(9 / 40, abs=0.03)


@pytest.mark.parametrize("calls", [2, 4, 10])
@pytest.mark.parametrize(("side", "change"), [(1, 0.5), (0, -1 / 3)])
def test_a_cost_that_every_call_has_at_another_place_counts_in_full(calls, side, change):
    times = noisy(calls)
    for call in range(calls):
        times[side, call, 3 * call] += 16
    assert in_parts(times)[0] == pytest.approx(change, abs=0.03)


def test_a_stall_is_in_the_mean_alone_and_a_crowded_part_in_neither():
    times, crowding = noisy(2), np.zeros((2, 2, 32))
    times[1, 0, 7] *= 17
    assert in_parts(times)[:2] == pytest.approx((0, 0.25), abs=0.03)
    crowding[1, 0, 7] = 0.9
    assert in_parts(times, crowding)[:2] == pytest.approx((0, 0), abs=0.03)


def test_earlier_rounds_tell_a_stall_in_a_single_call_from_a_slower_step():
    times = noisy(1)
    times[1, 0, [7, 20]] *= 5
    earlier = np.zeros((2, 32))
    earlier[:, 20] = np.log(5)
    assert in_parts(times, earlier=earlier)[:2] == pytest.approx((4 / 32, 8 / 32), abs=0.03)


@pytest.mark.parametrize("calls", [1, 2, 5])
def test_a_round_knows_its_own_noise(calls):
    changes, _, noises = np.transpose([in_parts(noisy(calls, seed)) for seed in range(200)])
    assert np.mean(noises) == pytest.approx(np.std(changes), rel=0.2)
    assert abs(np.mean(changes)) < 0.002

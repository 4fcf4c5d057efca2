import math
import random
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from perfbot.stats.model import Estimate, MachineOffsets, Sample
from perfbot.stats.summary import summarise
from perfbot.stats.turns import Turn, levels

TIMES = st.floats(1e-9, 1e4)
PAIRS = st.lists(st.tuples(TIMES, TIMES), min_size=2, max_size=40).map(
    lambda pairs: list(zip(*pairs, strict=True))
)


@given(PAIRS)
def test_swapping_the_sides_inverts_the_ratio(pairs):
    forward, backward = Estimate(*pairs), Estimate(*reversed(pairs))
    assert math.log1p(forward.change) == pytest.approx(-backward.posterior.median, abs=1e-3)
    low, high = forward.interval()
    assert -1 <= low <= forward.change <= high < math.inf


@given(PAIRS, st.data())
def test_any_noises_leave_a_finite_interval_around_the_estimate(pairs, data):
    noises = data.draw(st.lists(st.floats(0, 30), min_size=len(pairs[0]), max_size=len(pairs[0])))
    estimate = Estimate(*pairs, noises, len(noises), MachineOffsets().prior("case"))
    low, high = estimate.interval(1e-6)
    assert -1 <= low <= estimate.change <= high < math.inf


@pytest.mark.parametrize("rounds", [10, 30, 150])
@pytest.mark.parametrize("scatter", [0.002, 0.03, 0.3])
def test_with_many_rounds_the_interval_is_about_students_whatever_the_prior(rounds, scatter):
    ratios = 0.05 + scatter * stats.norm.ppf([(index + 0.5) / rounds for index in range(rounds)])
    low, high = Estimate([1] * rounds, list(map(math.exp, ratios))).posterior.interval(0.01)
    expected = stats.ttest_1samp(ratios, 0).confidence_interval(0.99)
    assert (low + high) / 2 == pytest.approx(0.05, abs=1e-4)
    assert high - low == pytest.approx(expected.high - expected.low, rel=0.2)


def test_the_interval_narrows_with_every_round():
    prior = MachineOffsets().prior("case")
    widths = [
        Estimate([1] * count, [1.005, 0.995] * (count // 2), [0.003] * count, 9 * count, prior).half_width
        for count in range(2, 40, 2)
    ]
    assert widths == sorted(widths, reverse=True)


def test_one_wild_round_hardly_moves_the_estimate():
    ratios = [0.01, 0.03, -0.02, 0.05, 0.02, 0.0, 0.04, 0.01, 0.02, 0.03, 0.01, 0.9]
    assert Estimate([1] * 12, list(map(math.exp, ratios))).change == pytest.approx(0.02, abs=0.01)


def test_calm_rounds_count_for_more():
    estimate = Estimate(
        [1] * 6, [1.0] * 4 + [1.1] * 2, [0.002] * 4 + [0.1] * 2, 54, MachineOffsets().prior("case")
    )
    assert abs(estimate.change) < 0.002


@pytest.mark.parametrize("offset", [0.001, 0.05])
def test_the_usual_offset_is_learnt_and_rounds_that_disagree_overrule_it(offset):
    draw, machine = random.Random(0), MachineOffsets()
    for number in range(50):
        machine.note(str(number), Sample([draw.gauss(0, offset) for _ in range(4)], [1e-4] * 4, 40))
    assert abs(math.log(machine.usual / offset)) < 0.5
    assert Estimate([1, 1], [1.1, 1.3], [1e-4] * 2, 40, machine.prior("other")).half_width > 0.07


@given(st.lists(TIMES, min_size=2, max_size=50))
def test_a_summary_agrees_with_the_standard_library(samples):
    found = summarise(samples)
    assert found["min"] <= found["p50"] <= found["p90"] <= found["p95"] <= found["p99"] <= found["max"]
    assert found["value"] == pytest.approx(statistics.median(samples))
    assert found["stdev"] == pytest.approx(statistics.stdev(samples), abs=1e-8)


def turns(times, lost=None, crowding=None):
    none = [0] * len(times)
    return [
        Turn({"latency": [t]}, x, c) for t, x, c in zip(times, lost or none, crowding or none, strict=True)
    ]


def ratios(base, head):
    before, after = (side["latency"] for side in levels([base, head]))
    return after.typical / before.typical, after.mean / before.mean


def test_what_slows_both_sides_cancels():
    machine = [1, 1, 2, 2, 5, 1, 3, 1, 1, 2]
    assert ratios(turns(machine), turns([1.03 * speed for speed in machine])) == pytest.approx((1.03, 1.03))


@pytest.mark.parametrize("times", [[1, 2, 4] * 4, [1, 2, 3], [1, 2] * 5, [1.1**index for index in range(10)]])
def test_calls_that_differ_alike_on_both_sides_are_no_change(times):
    assert ratios(turns(times), turns(times)) == pytest.approx((1, 1))


def test_a_round_knows_how_unsteady_it_was():
    def noise(head):
        return levels([turns([1] * 10), turns(head)])[1]["latency"].noise

    assert noise([1.5] * 10) == pytest.approx(0)
    assert noise([1, 1.5] * 5) > 10 * noise([1, 1.02] * 5) > 0


@pytest.mark.parametrize("count", [4, 10, 40])
def test_a_round_reads_its_own_noise_without_bias(count):
    draw = random.Random(count)
    rounds = [levels([turns([draw.gauss(1, 0.02) for _ in range(count)]) for _ in "ab"]) for _ in range(400)]
    errors = [math.log(head["latency"].typical / base["latency"].typical) for base, head in rounds]
    noises = [head["latency"].noise for _, head in rounds]
    assert 0.9 < math.hypot(*noises) / math.hypot(*errors) < 1.25


def test_only_the_mean_sees_one_slow_call():
    assert ratios(turns([1] * 10), turns([1] * 9 + [3])) == pytest.approx((1, 1.2))


def test_time_in_line_for_a_core_is_discounted_unless_the_code_runs_to_a_deadline():
    waits = [0, 0.5, 0.2, 0, 0.4, 0.3]
    assert ratios(turns([1] * 6), turns([1 + wait for wait in waits], waits)) == pytest.approx((1, 1))
    assert ratios(turns([1] * 6), turns([1] * 6, waits)) == pytest.approx((1, 1))


def test_crowded_turns_hardly_count():
    head = turns([1.1] * 4 + [30] * 6, crowding=[0] * 4 + [0.9] * 6)
    assert ratios(turns([1] * 10), head) == pytest.approx((1.1, 1.1), abs=0.001)


def test_a_round_that_is_crowded_throughout_still_has_levels():
    assert ratios(turns([2] * 10, crowding=[1] * 10), turns([3] * 10, crowding=[1] * 10)) == pytest.approx(
        (1.5, 1.5)
    )

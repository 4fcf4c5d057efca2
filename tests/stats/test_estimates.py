import math
import random
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from perfbot.metrics import MetricKind
from perfbot.stats import paired, sequential
from perfbot.stats.summary import summarise
from perfbot.stats.turns import Turn, levels

TIMES = st.floats(1e-9, 1e4)
PAIRS = st.lists(st.tuples(TIMES, TIMES), min_size=2, max_size=40).map(
    lambda pairs: list(zip(*pairs, strict=True))
)


@given(PAIRS)
def test_swapping_the_sides_inverts_the_ratio(pairs):
    forward, backward = paired.estimate(*pairs), paired.estimate(*reversed(pairs))
    assert forward.head / forward.base == pytest.approx(backward.base / backward.head)
    assert forward.error == pytest.approx(backward.error, abs=1e-9)
    low, high = forward.interval(0.01)
    assert -1 <= low <= forward.change <= high < math.inf


@given(PAIRS, st.data())
def test_weights_keep_the_estimate_among_the_rounds_and_the_interval_finite(pairs, data):
    noises = data.draw(st.lists(st.floats(0, 30), min_size=len(pairs[0]), max_size=len(pairs[0])))
    found, seen = (
        paired.estimate(*pairs, noises),
        [after / before for before, after in zip(*pairs, strict=True)],
    )
    assert min(seen) * (1 - 1e-9) <= found.head / found.base <= max(seen) * (1 + 1e-9)
    low, high = found.interval(0.01)
    assert -1 <= low <= found.change <= high < math.inf


def test_the_interval_is_students_and_from_ten_rounds_a_trimmed_mean():
    ratios = [0.01, 0.03, -0.02, 0.05, 0.02, 0.0, 0.04, 0.01, 0.02, 0.9]
    head = [math.exp(ratio) for ratio in ratios]
    expected = stats.ttest_1samp(ratios[:6], 0).confidence_interval(0.99)
    assert paired.estimate([1] * 6, head[:6]).interval(0.01) == pytest.approx(
        tuple(map(math.expm1, expected))
    )
    assert paired.estimate([1] * 10, head).change == pytest.approx(math.expm1(stats.trim_mean(ratios, 0.1)))


@pytest.mark.parametrize(
    ("change", "interval", "lower_is_better", "higher_is_better"),
    [
        (0.03, (0.001, 0.06), "regressed", "improved"),
        (-0.03, (-0.06, -0.001), "improved", "regressed"),
        (0.01, (0.005, 0.015), "unchanged", "unchanged"),
        (0.015, (0.005, 0.025), "inconclusive", "inconclusive"),
        (0.3, (-0.1, 0.7), "inconclusive", "inconclusive"),
    ],
)
def test_verdicts(change, interval, lower_is_better, higher_is_better):
    assert paired.verdict(change, interval, 0.02) == lower_is_better
    assert paired.verdict(change, interval, 0.02, higher_is_better=True) == higher_is_better


@pytest.mark.parametrize(
    ("rise", "decides", "outcome"),
    [(8e6, True, "unchanged"), (4e7, True, "regressed"), (4e7, False, "unchanged")],
)
def test_memory_needs_an_absolute_change_and_only_deciding_metrics_decide(rise, decides, outcome):
    memory = sequential.Evidence(
        [2e7] * 4, [2e7 + rise] * 4, 0.02, floor=16e6, kind=MetricKind("bytes", decides=decides)
    )
    metrics = {"latency": sequential.Evidence([1] * 4, [1] * 4, 0.02), "peak_memory": memory}
    assert sequential.outcome(metrics, sequential.assess(metrics, 1)) == outcome


def test_too_few_rounds_give_no_verdict():
    metrics = {
        "latency": sequential.Evidence([1] * 3, [9] * 3, 0.02),
        "compile_time": sequential.Evidence([1], [9], 0.02, kind=MetricKind("s")),
    }
    findings = sequential.assess(metrics, 1)
    assert [(one.verdict, one.interval) for one in findings.values()] == [
        ("inconclusive", None),
        (None, None),
    ]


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

import itertools
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfbot import tuning
from perfbot.measure.sampling import pace
from perfbot.protocol import CaseSpec

SPEC = CaseSpec(id="case", benchmark="case", file="bench.py")


def warm_up(seconds):
    """On a fake clock, whose calls take these times."""
    return pace.CallProfile(*pace.warm_up(SPEC, lambda count: sum(itertools.islice(seconds, count)) / count))


def test_warm_up_outlasts_slow_first_calls_and_later_rounds_repeat_it():
    profile = warm_up(itertools.chain([0.05] * 4, [0.02, 0.01], itertools.repeat(0.005)))
    assert (profile.seconds, pace.warm_up_calls(SPEC, profile)) == (0.005, 6)


def test_a_call_of_ten_seconds_is_warmed_once_and_timed_singly():
    profile = warm_up(iter([10.0]))
    assert (profile.seconds, pace.warm_up_calls(SPEC, profile)) == (10, 0)
    assert pace.plan(SPEC, profile, seconds=3) == pace.Pace(2, 1, 1)
    assert pace.plan(SPEC, replace(profile, steps=32), seconds=3) == pace.Pace(1, 1, 1)


def test_a_call_of_a_microsecond_is_timed_in_batches():
    profile = warm_up(itertools.repeat(1e-6))
    assert profile.seconds == pytest.approx(1e-6)
    assert pace.plan(SPEC, profile).batch >= 200


@given(st.floats(1e-8, tuning.SLOW_CALL_SECONDS), st.floats(0, 100), st.booleans(), st.booleans())
def test_calls_come_in_tens_and_samples_stay_few(seconds, timed_seconds, has_helpers, shares_gil):
    plan = pace.plan(SPEC, pace.CallProfile(seconds, 0, has_helpers, shares_gil), timed_seconds)
    assert plan.calls % 10 == 0
    assert 10 <= plan.turns * plan.samples <= 8 * tuning.MOST_SAMPLES


@given(st.floats(1e-8, 100), st.integers(1, 10_000))
def test_fixed_iterations_are_kept_exactly(seconds, iterations):
    spec = CaseSpec(id="case", benchmark="case", file="bench.py", iterations=iterations)
    plan = pace.plan(spec, pace.CallProfile(seconds, 0), 1)
    assert (plan.calls, plan.batch) == (iterations, 1)


def test_a_fixed_warm_up_goes_in_steps_that_fit_the_time_limit_of_one_call():
    counts = []
    spec = CaseSpec(id="case", benchmark="case", file="bench.py", warmup=30)
    pace.warm_up(spec, lambda count: counts.append(count) or 0.1)
    assert (sum(counts), max(counts)) == (29, 1)

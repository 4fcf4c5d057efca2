import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench import changepoints as bench
from perfbot.history.changepoints import STRETCH, find_steps
from tests.history.builders import noisy
from tests.support import SHARED_DATA

needs_data = pytest.mark.skipif(not (SHARED_DATA / "trend").is_dir(), reason="needs the SAP series")


def places(values, breaks=()):
    return [step.index for step in find_steps([(values, breaks)])[0]]


def scored(labelled):
    return bench.score(labelled, bench.perfbot_changes([values for values, _ in labelled]))


@pytest.mark.parametrize("noise", [0, 0.005])
@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([(1, 40)], []),
        ([(1, 20), (3, 1), (1, 20)], []),
        ([(1, 20), (1.1, 2), (1, 20)], []),
        ([(1, 20), (3, 1)], []),
        ([(3, 1), (1, 20)], []),
        ([(1, 3), (1.5, 3)], [3]),
        ([(1, 20), (1.5, 2)], [20]),
        ([(1, 20), (1.2, 4), (1, 20)], [20, 24]),
        ([(1, 3), (1.5, 3), (2, 3), (3, 3)], [3, 6, 9]),
        ([(1, 10), (1e6, 10)], [10]),
        ([(-3, 10), (-5, 10)], [10]),
        ([(0, 10), (5, 4)], [10]),
    ],
)
def test_shapes(levels, expected, noise):
    assert places(noisy(*levels, noise=noise)) == expected


def test_one_point_is_a_step_only_under_new_conditions():
    values = noisy((1, 12), (1.5, 1))
    assert (places(values), places(values, [12])) == ([], [12])


def test_a_coarse_clock_has_no_steps_between_its_ticks():
    assert places(np.round(noisy((20.3, 300), noise=0.015))) == []


def test_creep_is_not_cut_into_steps_and_does_not_hide_one():
    creep = np.array(noisy((1, 120))) * 1.002 ** np.arange(120)
    assert places(creep) == []
    assert places(creep * np.repeat([1, 1.2], 60)) == [60]


def test_creep_is_not_put_down_to_new_conditions():
    creep = np.array(noisy((1, 60), noise=0.002)) * 1.004 ** np.arange(60)
    assert places(creep, [50]) == []
    assert places(creep * np.repeat([1, 1.2], [50, 10]), [50]) == [50]


def test_steps_are_found_once_wherever_stretches_meet():
    edges = range(37, 30 * STRETCH, 37)
    values = noisy(*[(1 + 0.1 * (number % 2), 37) for number in range(len(edges) + 1)])
    assert places(values) == list(edges)


def test_a_batch_gives_what_each_series_gives_alone():
    batch = [noisy((1, length), (1.03, length), noise=0.01) for length in (9, 12, 40, 55, 200)]
    together = find_steps([(values, ()) for values in batch])
    assert [[step.index for step in steps] for steps in together] == [places(values) for values in batch]
    assert any(together)


@pytest.mark.filterwarnings("error")
@settings(max_examples=150)
@given(st.lists(st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.integers(1, 6)), max_size=10))
def test_any_finite_values_give_ordered_steps(levels):
    values = [level for level, count in levels for _ in range(count)]
    (steps,) = find_steps([(values, ())])
    assert [step.index for step in steps] == sorted({step.index for step in steps})
    for step in steps:
        assert 0 < step.earliest <= step.index <= step.latest < len(values)
        assert step.before != step.after


@settings(max_examples=25)
@given(st.integers(5, 60), st.integers(5, 60), st.floats(1.1, 50), st.floats(1e-9, 1e9))
def test_a_clear_step_has_its_place_and_size_in_any_unit(left, right, ratio, unit):
    ((step,),) = find_steps([(noisy((unit, left), (unit * ratio, right), noise=0.002), ())])
    assert step.index == left
    assert step.after / step.before == pytest.approx(ratio, rel=0.01)


def test_small_close_steps_in_synthetic_noise():
    for name, labelled in bench.sets(None, seed=101).items():
        result = scored(labelled[:90])
        assert result["alarms"] <= (9 if "creep" in name else 2), name
        assert "no steps" in name or result["f1"] > 0.87, name


@needs_data
def test_public_series():
    def read(name):
        lines = (SHARED_DATA / "trend" / name).read_text().splitlines()
        return [(np.array(one["values"]), one["changes"]) for one in map(json.loads, lines)]

    planted, labelled = scored(read("planted.jsonl")), scored(read("sap_labelled.jsonl"))
    assert planted["f1"] >= 0.98 and planted["alarms"] <= 3
    assert labelled["missed"] == 0 and labelled["false"] <= 1

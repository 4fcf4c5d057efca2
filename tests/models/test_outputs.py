"""The output writer and the matcher, together."""

import io
import math
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfbot.measure.outputs import compare
from perfbot.runtime.lazy_results import Finisher
from perfbot.runtime.outputs import Generation, write

PLAIN, BF16, INT8, INT4 = (None, None), ("bfloat16", None), (None, "int8"), (None, "int4")

leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
trees = st.recursive(
    leaves,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
    max_leaves=12,
)
seeds = st.integers(0, 2**32 - 1)


def difference(expected, actual, kinds=(PLAIN, PLAIN), tolerance=None):
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "expected"), Path(folder, "actual")
        for value, path, kind in zip((expected, actual), paths, kinds, strict=True):
            write(value, str(path), *kind)
        return compare(*paths, tolerance)


def normal(seed, shape=(4, 384)):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def generation(logits):
    leaders = np.argsort(-logits, axis=1, kind="stable")[:, : Generation.LEADERS]
    scores = np.take_along_axis(logits, leaders, axis=1)
    return Generation([leaders[:, 0].tolist()], [leaders.tolist()], [scores.tolist()])


@settings(max_examples=25)
@given(trees, st.sampled_from([PLAIN, BF16, INT4]))
def test_anything_equals_itself(tree, kind):
    found = difference(tree, tree, (PLAIN, kind))
    assert (found.problem, found.distance) == (None, 0)


@settings(max_examples=25)
@given(trees, trees)
def test_any_two_outputs_get_a_finite_distance(one, other):
    assert math.isfinite(difference(one, other).distance)


@settings(max_examples=25)
@given(trees, st.integers(), st.integers(1, 10**20))
def test_a_changed_whole_number_is_found_beside_anything(tree, number, step):
    assert difference({"a": tree, "n": number}, {"a": tree, "n": number + step}).problem


@settings(max_examples=15)
@given(seeds)
def test_lists_and_arrays_are_interchangeable(seed):
    values = normal(seed, (3, 5))
    assert difference(values, values.tolist()).problem is None
    assert difference(list(values), values).problem is None


@settings(max_examples=15)
@given(seeds, st.integers(0, 4 * 384 - 1), st.sampled_from([PLAIN, BF16, INT8, INT4]))
def test_one_nan_is_wrong_at_any_tolerance(seed, place, kind):
    broken = normal(seed)
    broken.flat[place] = np.nan
    found = difference(normal(seed), broken, (PLAIN, kind))
    assert found.mismatches[0].is_gross and "NaN" in found.problem


@settings(max_examples=15)
@given(seeds, st.sampled_from([(PLAIN, 1e-5), (BF16, 0.03), (INT8, 0.08), (INT4, 0.33)]))
def test_each_kind_allows_its_own_noise_and_no_garbage(seed, setting):
    kind, noise = setting
    values, unrelated = normal(seed), normal(seed + 1)
    assert difference(values, values + noise * unrelated, (PLAIN, kind)).problem is None
    for garbage in (unrelated, 0 * values, -values, 2 * values, values[::-1]):
        assert difference(values, garbage, (PLAIN, kind)).problem


def test_equal_quantization_earns_no_slack():
    near = normal(0) + 0.01 * normal(1)
    assert difference(normal(0), near, (INT4, INT4)).problem
    assert difference(normal(0), near, (PLAIN, INT4)).distance == pytest.approx(0.01, rel=0.1)


def test_a_tolerance_for_head_against_base_does_not_condemn_quantization():
    assert difference(normal(0), normal(0) + 0.05 * normal(1), (PLAIN, INT8), tolerance=1e-4).problem is None


def test_one_wild_value_is_wrong_in_a_large_coarse_array():
    broken = normal(0, 100_000)
    broken[7] += 3
    assert difference(normal(0, 100_000), broken, (PLAIN, BF16)).problem


def test_a_few_labels_may_flip_in_a_coarser_model():
    labels = np.arange(100)
    flipped = np.where(labels < 5, 99, labels)
    assert difference(labels, flipped).problem
    assert difference(labels, flipped, (PLAIN, INT8)).problem is None
    assert difference(labels, flipped, (PLAIN, BF16)).problem is None
    assert difference(labels, flipped, (BF16, BF16)).problem
    assert difference(labels, labels[::-1], (PLAIN, INT4)).problem


@pytest.mark.parametrize("kind", [PLAIN, BF16, INT8])
@pytest.mark.parametrize("share", [0.001, 0.5, 0.98])
@pytest.mark.parametrize("mask", [-1e4, -1e9, 1.7e9, np.finfo("float32").min, -np.inf])
def test_a_mask_hides_nothing(mask, share, kind):
    is_masked = np.arange(4 * 384).reshape(4, 384) % 1000 < 1000 * share

    def masked(scores):
        return np.where(is_masked, np.float32(mask), scores)

    assert difference(masked(normal(0)), masked(-normal(0)), (PLAIN, kind)).problem
    assert difference(masked(normal(0)), masked(normal(0) + 1e-5 * normal(1)), (PLAIN, kind)).problem is None


def test_a_mask_that_is_added_hides_nothing():
    mask = np.float32(-1e4) * (np.arange(384) > 80)
    assert difference(mask + normal(0), mask + 1.1 * normal(0)).problem


def test_a_mask_among_logits_hides_nothing():
    logits = np.where(np.arange(256) < 8, normal(0, (2, 256)), -1e9)
    assert difference(generation(logits), generation(np.where(logits > -1e9, 2 * logits, logits))).problem


@pytest.mark.parametrize("size", [1, 1e4])
def test_rounding_among_many_zeros_passes(size):
    sparse = size * np.maximum(normal(0) - 2.5, 0)
    assert difference(sparse, sparse + np.float32(size * 1e-7) * normal(1)).problem is None
    peaks = size * np.eye(64, dtype="float32")
    one, other = (peaks + np.float32(size * 1e-9) * normal(seed, (64, 64)) for seed in (0, 1))
    assert difference(one, other).problem is None
    assert difference(sparse, 0 * sparse).problem


@pytest.mark.parametrize("shape", [(30, 2), (10, 3, 4), (12, 30)])
def test_a_sampled_array_is_checked_in_every_channel(shape, monkeypatch):
    monkeypatch.setattr("perfbot.runtime.outputs.MAX_ELEMENTS", math.prod(shape) // 2)
    for channel in range(shape[-1]):
        broken = np.ones(shape)
        broken[..., channel] = 2
        assert f", {channel}] is 2.0, not 1.0" in difference(np.ones(shape), broken).problem


def test_a_difference_says_where_how_many_how_far_and_what_is_allowed():
    assert difference({"y": np.ones((2, 3))}, {"y": np.array([[1, 1, 1], [1, 1.25, 1.5]])}).problem == (
        "the output['y'][1, 1] is 1.25, not 1.0. Values that differ: 2 of 6, by up to 0.5 of their size, "
        "where 1e-06 is allowed. `tolerance` changes that"
    )


def test_a_lone_whole_number_must_be_the_same():
    for wrong in (4, np.int64(4)):
        assert difference({"n": 3}, {"n": wrong}).problem == (
            "the output['n'] is 4, not 3. It must be exactly the same"
        )
    assert difference(3, 3.0000001).problem is None


def test_a_tolerance_lets_a_share_of_indices_swap():
    order = np.arange(1000, 1100)
    swapped = order[[1, 0, *range(2, 100)]]
    assert "2 of 100" in difference(order, swapped).problem
    assert difference(order, swapped, tolerance=0.02).problem is None
    assert difference(order, order + 1, tolerance=0.02).problem


def test_text_may_part_at_a_near_tie_only():
    logits = normal(0, (3, 256))
    logits[1, :2] = 5.0, 4.9999
    flipped = logits.copy()
    flipped[1, :2], flipped[2] = (4.9999, 5.0), normal(1, 256)
    assert difference(generation(logits), generation(flipped)).problem is None
    logits[1, :2], flipped[1, :2] = (5.0, 4.5), (4.5, 5.0)
    assert "no near tie" in difference(generation(logits), generation(flipped)).problem
    assert difference(generation(logits), generation(flipped), (PLAIN, INT4)).problem is None


@settings(max_examples=15)
@given(seeds, st.sampled_from([0, -100]), st.sampled_from([PLAIN, BF16, INT8, INT4]))
def test_an_unrelated_model_is_wrong_wherever_its_logits_lie(seed, offset, kind):
    """GPT-2's logits are near -100, so that any two are relatively close."""
    one, other = (generation(normal(seed + extra, (4, 5000)) + offset) for extra in (0, 1))
    assert difference(one, other, (PLAIN, kind)).problem


def test_forbidden_tokens_are_no_difference():
    logits = np.full((2, 256), -np.inf, "float32")
    logits[:, 40] = 1.0
    assert difference(generation(logits), generation(logits), (PLAIN, INT8)).problem is None


class Money:
    def __init__(self, cents):
        self._cents = cents

    @property
    def cents(self):
        return self._cents

    @property
    def doubled(self):
        return Money(2 * self._cents)


class Bag:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def picture(level):
    return pytest.importorskip("PIL.Image").new("RGB", (4, 4), (9, level, 9))


@pytest.mark.parametrize(
    "make",
    [
        Money,
        lambda number: Bag(_cents=number),
        lambda number: Bag(label="same", _scores=[number]),
        lambda number: ElementTree.fromstring(f"<a><b>{number}</b></a>"),
        lambda number: io.StringIO(str(number)),
        lambda number: np.ma.array([1.0, 2.0], mask=[0, number - 1]),
        lambda number: picture(10 * number),
        lambda number: Finisher().first(({"stream": (number for _ in "ab")}, 3)),
    ],
)
def test_it_sees_inside_objects(make):
    assert difference(make(1), make(1)).problem is None
    assert difference(make(1), make(2)).problem


@pytest.mark.parametrize(
    "pair",
    [
        lambda: (Bag(cents=1, _memo={}, _calls=1), Bag(cents=1, _memo={1: 2}, _calls=2)),
        lambda: (Bag(cents=1), Money(1)),
        lambda: (picture(10), picture(11)),
        lambda: (([0, 1], 2), Finisher().first((iter(range(2)), 2))),
    ],
)
def test_how_an_object_works_may_change(pair):
    assert difference(*pair()).problem is None

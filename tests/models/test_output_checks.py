"""Which differences are blamed: real sessions and the controller's own check, in one process."""

import itertools
import random
import uuid
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import perfbot
from perfbot import variants
from perfbot.measure.sampling import output_checks
from perfbot.measure.sampling.trial import Trial
from perfbot.protocol import CaseSpec, TakeTurn
from perfbot.runtime import dynamo, outputs
from perfbot.settings import Settings
from perfbot.worker.cases import Case
from perfbot.worker.session import Session
from tests.models.harness import fresh_torch
from tests.models.subjects import Chat, Search, module_benchmark

ticks = itertools.count(1)


def first_round(folder, variant=None):
    folder.mkdir(exist_ok=True)
    first = SimpleNamespace(sides=dict.fromkeys(("base", "head"), SimpleNamespace(calls=2)))
    return Trial(CaseSpec(id="B", benchmark="B", variant=variant), Settings(), folder, rounds=(first,))


def against_base(folder, write):
    """`write` takes a trial, a side and the name of its outputs."""

    def repeat(trial, side, name, _):
        write(trial, side, name)
        return True

    trial = first_round(folder)
    for side in trial.sides:
        write(trial, side, side)
    return output_checks.against_base(trial, repeat).output


def of_results(folder, base, head):
    def write(trial, side, name):
        for moment in ("first", "last"):
            outputs.write(base() if side == "base" else head(), trial.output_path(name, moment), None)

    return against_base(folder, write)


def run(trial, name, kind, variant="eager", **values):
    own = variants.own_among([variant])
    session = Session(
        Case("B", kind, kind, variants.name_of(variant), {"device": "cpu", **values}, None, own)
    )
    with fresh_torch():
        session.set_up()
        session.first_call(str(trial.output_path(name, "first")))
        session.take_turn(TakeTurn())
        return session.finish(str(trial.output_path(name, "last")))


@pytest.mark.parametrize(
    "result",
    [
        lambda answer: {"tokens": [5, answer], "seconds": next(ticks) / 7},
        lambda answer: (answer, next(ticks) / 7),
        lambda answer: [answer / 100] * 200 + [1.7e9 + 1e4 * next(ticks)],
        lambda answer: np.array([[answer, next(ticks)] for _ in range(50)]),
        lambda answer: [{"id": uuid.uuid4().hex, "label": f"class {answer}"} for _ in range(50)],
        lambda answer: {"answer": answer, uuid.uuid4().hex: 1},
        lambda answer: SimpleNamespace(answer=answer, log=[0] * next(ticks)),
    ],
)
def test_a_varying_field_is_named_and_the_others_are_judged(result, tmp_path):
    same = of_results(tmp_path, lambda: result(8), lambda: result(8))
    assert same.problem is None and same.unsteady
    assert "9" in of_results(tmp_path, lambda: result(8), lambda: result(9)).problem


@pytest.mark.parametrize("chance", [0.5, 0.02])
def test_fields_that_repeat_by_chance_are_not_blamed(chance, tmp_path):
    draw = random.Random(0)

    def flips():
        return [draw.random() < chance for _ in range(100)]

    assert not any(of_results(tmp_path, flips, flips).problem for _ in range(5))


def test_a_new_nan_is_wrong_even_where_values_vary(tmp_path):
    assert "NaN" in of_results(tmp_path, lambda: next(ticks) / 7, lambda: float("nan")).problem


def test_output_that_is_all_nan_on_both_sides_is_named(tmp_path):
    def result():
        return {"loss": float("nan"), "map": np.full(4, np.nan), "gaps": np.array([np.nan, 1])}

    found = of_results(tmp_path, result, result)
    assert (found.problem, found.all_nan) == (None, {"the output['loss']", "the output['map']"})


class Remembering(nn.Module):
    """Where it `is_stale`, it keeps what it first made of its last argument."""

    def __init__(self, is_stale):
        super().__init__()
        self.is_stale, self.kept = is_stale, None

    def forward(self, *inputs):
        if self.kept is None or not self.is_stale:
            self.kept = inputs[-1].float().cos()
        return self.kept


@pytest.mark.parametrize(
    "inputs",
    [
        lambda: torch.randn(4, 8),
        lambda: (torch.ones(1).expand(3), torch.randn(3), torch.randn(4, 8)),
        lambda: torch.randn(random.randrange(2, 10**4)),
        lambda: perfbot.random_tensor((4, 8)),
        lambda: torch.zeros(4, 8),
        lambda: torch.arange(8),
        lambda: (perfbot.random_tensor((4, 4), "coo"), torch.ones(4, requires_grad=True)),
    ],
)
@pytest.mark.parametrize("is_stale", [False, True])
def test_an_answer_that_ignores_the_input_is_wrong(inputs, is_stale, tmp_path):
    def write(trial, side, name):
        kind = module_benchmark(lambda: Remembering(is_stale and side == "head"), inputs)
        assert not run(trial, name, kind).warnings

    problem = against_base(tmp_path, write).problem
    assert "on a second input" in problem if is_stale else problem is None


class Stale(perfbot.Variant):
    """Keeps the first embeddings of each shape."""

    name = "stale"

    def apply(self, model):
        kept = {}
        model.get_input_embeddings().register_forward_hook(lambda _, __, new: kept.setdefault(new.shape, new))
        return model


@pytest.mark.parametrize(("kind", "model"), [(Search, "bert"), (Chat, "llama")])
@pytest.mark.parametrize("variant", ["flash_attention", Stale])
def test_a_tasks_variant_is_checked_on_a_second_input(kind, model, variant, saved, tmp_path):
    trials = [first_round(tmp_path / name, name) for name in ("eager", "other")]
    for trial, chosen in zip(trials, ("eager", variant), strict=True):
        short = {"new_tokens": 1} if variant is Stale else {}
        assert not run(trial, "head", kind, chosen, model_id=saved[model], **short).warnings
    (checked,) = output_checks.against_eager(trials, lambda *_: False)
    problem = checked.output.problem
    assert "on a second input" in problem if variant is Stale else problem is None


def test_a_second_input_compiles_nothing_and_is_put_back(tmp_path):
    given = torch.ones(4)

    class Branching(nn.Module):
        def forward(self, x):
            return torch.compile(lambda y: y + 1, backend="eager")(x if x[0] == 1 else x.double())

    run(first_round(tmp_path), "head", module_benchmark(Branching, lambda: given))
    assert dynamo.graphs() == 1 and given.tolist() == [1] * 4

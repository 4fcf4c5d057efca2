from pathlib import Path

import pytest
import torch
from perfbot.models.llama_training import LlamaTraining
from transformers import Trainer

import perfbot
from perfbot.errors import BenchmarkError, Unavailable
from perfbot.measure.outputs import Output
from tests.tasks.support import Wrapped, measure, problem


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.Linear(8, 64), torch.nn.Linear(64, 1)
        self.between = torch.nn.Sequential(torch.nn.BatchNorm1d(64), torch.nn.Dropout(0.2))

    def forward(self, x, labels):
        return {"loss": (self.second(self.between(self.first(x))).squeeze(1) - labels).square().mean()}


class Small(perfbot.Training):
    steps, batch_size = 3, 4

    def model(self):
        return Regression()

    def dataset(self):
        return [{"x": row, "labels": row.sum()} for row in torch.randn(10, 8)]


def losses(path):
    output = Output(Path(path))
    return output.values(output.tree["items"][repr("losses")]).tolist()


def with_own_optimizer(model, **arguments):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    return Trainer(model=model, optimizers=(optimizer, schedule), **arguments)


def test_the_shipped_model_times_each_step_and_counts_samples(tmp_path):
    found = measure(LlamaTraining, tmp_path / "out", steps=3, batch_size=2, sequence_length=8)
    latency, steps = found["samples"]["latency"], found["samples"]["step_latency"]
    assert (len(latency), len(steps)) == (2, 6)
    assert min(steps) > 0 and sum(steps[:3]) < latency[0]
    assert found["work"] == (6, "samples")
    assert found["proof"]["steps"] == 3


@pytest.mark.parametrize(
    "values", [{"training_arguments": lambda: {"learning_rate": 0.01}}, {"trainer": with_own_optimizer}]
)
def test_every_call_starts_from_the_same_state(tmp_path, values):
    measure(Small, tmp_path / "out", **values)
    assert len(set(losses(tmp_path / "out"))) == 3
    assert losses(tmp_path / "out") == losses(tmp_path / "out-last")


def test_samples_are_counted_not_assumed(tmp_path):
    # An epoch of ten is batches of 4, 4 and 2: one step with two of them, and one with the last.
    found = measure(Small, tmp_path / "out", training_arguments=lambda: {"gradient_accumulation_steps": 2})
    assert (found["work"], len(found["samples"]["step_latency"])) == ((18, "samples"), 6)


def test_a_layer_that_stops_learning_is_noticed(tmp_path):
    def frozen():
        model = Regression()
        model.first.weight.register_hook(torch.zeros_like)
        return model

    slowly = {"training_arguments": lambda: {"learning_rate": 1e-5}}
    measure(Small, tmp_path / "right", **slowly)
    measure(Small, tmp_path / "wrong", model=frozen, **slowly)
    assert problem(tmp_path / "right-last", tmp_path / "wrong-last") is None
    assert "update" in problem(tmp_path / "right", tmp_path / "wrong")


def test_variants_that_apply(tmp_path, traced_only):
    measure(Small, tmp_path / "eager")
    assert measure(Small, tmp_path / "bf16", "bf16")["proof"]["mixed_precision"] == "bf16"
    assert losses(tmp_path / "bf16") != losses(tmp_path / "eager")
    assert measure(Small, tmp_path / "compiled", "compiled")["proof"]["graphs"] >= 1
    for variant in ("bf16", "compiled"):
        assert problem(tmp_path / "eager", tmp_path / variant) is None


@pytest.mark.parametrize(
    ("variant", "reason"),
    [
        ("kernelized", "for inference"),
        ("fp16", "no fp16 on a CPU"),
        ("mpact", "plain perfbot.ModelBenchmark"),
    ],
)
def test_variants_that_cannot_train_are_skipped(tmp_path, variant, reason):
    with pytest.raises(Unavailable, match=reason):
        measure(Small, tmp_path / "out", variant)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"batch_size": 1.5}, "`batch_size` cannot be 1.5"),
        ({"model": lambda: Regression().requires_grad_(False)}, "No weight of the model takes a gradient"),
        ({"training_arguments": lambda: {"learning_rate": 0}}, "changed no weight"),
        ({"training_arguments": lambda: {"max_steps": 2}}, "made 2 steps, not 3"),
        ({"dataset": lambda: [{"x": torch.ones(8), "labels": torch.tensor(torch.nan)}] * 4}, "not finite"),
    ],
)
def test_training_that_did_not_happen_gives_no_number(tmp_path, values, message):
    with pytest.raises(BenchmarkError, match=message):
        measure(Small, tmp_path / "out", **values)


def test_own_variants_and_autocast_reach_it(tmp_path):
    measure(Small, tmp_path / "eager")
    found = measure(Small, tmp_path / "own", (Wrapped, "autocast"))
    assert found["proof"].keys() >= {"autocast"}
    assert problem(tmp_path / "eager", tmp_path / "own") is None

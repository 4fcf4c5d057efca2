"""Head against base on fresh weights: real sessions and the controller's own check, in one process."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import perfbot
from perfbot.measure.sampling import output_checks
from perfbot.measure.sampling.trial import Trial
from perfbot.protocol import CaseSpec, TakeTurn
from perfbot.runtime import imports
from perfbot.settings import Settings
from perfbot.worker.cases import Case
from perfbot.worker.session import Session
from tests.models.harness import fresh_torch
from tests.models.subjects import module_benchmark


class Residual(nn.Sequential):
    def __init__(self, layers, is_silent=True):
        super().__init__(*(nn.Linear(8, 8) for _ in range(layers)), nn.LayerNorm(8))
        nn.init.constant_(self[-1].weight, 0 if is_silent else 1)

    def forward(self, x):
        return x + super().forward(x)


class Pair(nn.Module):
    def __init__(self, built="ab", used="ab", scale=1):
        super().__init__()
        self.used = used
        for name in built:
            self.add_module(name, nn.Linear(8, 8))
        self.a.weight.data *= scale

    def forward(self, x):
        return getattr(self, self.used[1])(getattr(self, self.used[0])(x).relu())


def normed(step):
    layers = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)).eval()
    return {"kept": layers, "dropped": layers[:1], "folded": nn.utils.fuse_linear_bn_eval(*layers)}[step]


def loaded(built, scale):
    model = Pair(built)
    model.a.weight.data = scale * torch.eye(8)
    return model


def plain(build):
    class Plain(perfbot.Benchmark):
        def setup(self):
            self.parts = {"net": build()}
            self.x = torch.randn(4, 8)

        def run(self):
            return self.parts["net"](self.x)

    return Plain


COMMITS = {
    "a layer leaves a silent branch": (lambda: Residual(2), lambda: Residual(1), True),
    "and later draws shift": (
        lambda: nn.Sequential(Residual(2), Residual(2)),
        lambda: nn.Sequential(Residual(1), Residual(2)),
        True,
    ),
    "a fresh norm is dropped": (lambda: normed("kept"), lambda: normed("dropped"), True),
    "layers are used in another order": (Pair, lambda: Pair(used="ba"), True),
    "a checkpoint is loaded wrongly": (lambda: loaded("ab", 1), lambda: loaded("ba", 2), True),
    "nothing changes": (lambda: Residual(2), lambda: Residual(2), False),
    "a norm is folded": (lambda: normed("kept"), lambda: normed("folded"), False),
    "layers are built in another order": (Pair, lambda: Pair("ba"), False),
    "an unused layer is added": (lambda: loaded("ab", 1), lambda: loaded("cab", 1), False),
    "a layer is renamed": (Pair, lambda: Pair("ac", "ac"), False),
    "weights start at another size": (Pair, lambda: Pair(scale=3), False),
    "a branch no longer starts silent": (lambda: Residual(2), lambda: Residual(2, False), False),
}


@pytest.mark.parametrize("wrap", [module_benchmark, plain])
@pytest.mark.parametrize("commit", COMMITS)
def test_only_a_changed_function_is_wrong(commit, wrap, tmp_path, monkeypatch):
    base, head, is_wrong = COMMITS[commit]
    monkeypatch.setattr(imports, "checkout", Path(__file__).parent)
    kinds = {"base": wrap(base), "head": wrap(head)}

    def run(trial, side, name, realign):
        variant = None if wrap is plain else "eager"
        session = Session(Case("B", kinds[side], kinds[side], variant, {"device": "cpu"}))
        with fresh_torch():
            session.set_up(str(trial.output_path(side, "first")) if realign else None)
            session.first_call(str(trial.output_path(name, "first")))
            session.take_turn(TakeTurn())
            session.finish(str(trial.output_path(name, "last")))
        return True

    first = SimpleNamespace(sides=dict.fromkeys(kinds, SimpleNamespace(calls=2)))
    trial = Trial(CaseSpec(id="B", benchmark="B"), Settings(), tmp_path, rounds=(first,))
    for side in kinds:
        run(trial, side, side, False)
    found = output_checks.against_base(trial, run).output
    assert (bool(found.problem), found.unsteady) == (is_wrong, set()), found.problem

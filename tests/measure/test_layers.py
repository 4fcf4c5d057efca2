"""Turns that end between the layers of a model."""

import time
from time import monotonic_ns

import pytest

from perfbot.measure.sampling import pace
from perfbot.runtime import clock
from perfbot.worker.layers import Layers
from tests.measure.plain import LOOSE, two_commits

torch = pytest.importorskip("torch")

BENCHMARK = """
    import perfbot, torch, lib

    class Net(perfbot.ModelBenchmark):
        variants = ["eager"]
        device = "cpu"
        threads = 1
        def model(self):
            return lib.Net()
        def inputs(self):
            return torch.ones(2)
"""
# It lingers for a multiple of the time that its layers took, which must not include the other side's turns.
MODEL = """
import time, torch
from time import perf_counter

class Block(torch.nn.Sequential):
    def forward(self, value):
        time.sleep(0.03)
        open({order!r}, "a").write({letter!r})
        return value

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = torch.nn.Sequential(*(Block(torch.nn.Identity()) for _ in range({blocks})))

    def forward(self, value):
        start = perf_counter()
        value = self.blocks(value)
        time.sleep({lingering} * (perf_counter() - start))
        return value
"""


@pytest.mark.long
@pytest.mark.parametrize(("blocks", "lingering", "swaps"), [(12, 2, True), (36, 0, False)])
def test_the_sides_swap_between_equally_many_layers(project, tmp_path, blocks, lingering, swaps):
    order = tmp_path / "order"
    base = MODEL.format(order=str(order), letter="b", blocks=12, lingering=0)
    head = MODEL.format(order=str(order), letter="h", blocks=blocks, lingering=lingering)
    two_commits(project, base, head, BENCHMARK)
    (case,) = project.compare(*LOOSE, "--budget", "90").cases.values()
    assert case["outcome"] == "regressed" and not case["warnings"]
    # With the other side's turns on its clock, it would be five times as slow.
    assert 2.3 < 1 + case["metrics"]["latency"]["change"] < 3.7
    assert ("bhbhbhbh" in order.read_text()) == swaps


COUNTING = """
import copy, torch

class Net(torch.nn.Module):
    calls = 0

    def forward(self, value):
        self.calls += 1
        return value * self.calls
"""
COPYING = """
    def __init__(self):
        super().__init__()
        self.block = torch.nn.Sequential(torch.nn.Identity())

    def forward(self, value):
        value = copy.deepcopy(self.block)(value)
        self.calls += 1
        return value * self.calls
"""
STALE = """
    def __init__(self):
        super().__init__()
        self.block = torch.nn.Identity()

    def forward(self, value):
        return self.block(value)
"""


@pytest.mark.long
@pytest.mark.parametrize("more", [STALE, COPYING], ids=["stale", "copying"])
def test_later_outputs_are_checked_if_only_head_has_layers(project, more):
    two_commits(project, COUNTING, COUNTING + more, BENCHMARK)
    (case,) = project.compare(*LOOSE).cases.values()
    assert (case["outcome"] == "wrong_output") == (more == STALE)
    assert case["outcome"] != "failed" and not case["warnings"]


def test_a_long_prompt_does_not_make_the_turns_of_later_tokens_short():
    prompt, token = [0.03] * 10, [0.00021] * 10
    assert pace.layers_in_turns([prompt + token * 2] * 2) == [1] * 10 + [96]
    assert pace.layers_in_turns([prompt, prompt + token]) == pace.layers_in_turns([token] * 2) == []


def test_clocks_leave_out_pauses_and_everything_is_put_back(monkeypatch):
    layer = torch.nn.Sequential(torch.nn.Identity())
    layers, real_clock = Layers([layer]), time.time
    with layers.marking():
        before = time.time(), monotonic_ns()
        monkeypatch.setattr(clock, "paused", clock.paused + 1000)
        assert layer(7) == 7
        assert time.time() - before[0] == pytest.approx(-1000, abs=100)
        assert monotonic_ns() - before[1] == pytest.approx(-1e12, abs=1e11)
    assert "forward" not in vars(layer) and time.time is real_clock

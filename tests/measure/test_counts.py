"""Exact counts: against torch's own tools in this process, and through whole comparisons."""

import textwrap

import pytest

from perfbot.bisect.probe import reading
from perfbot.measure import count_places
from perfbot.protocol import CountedLine
from perfbot.records import Comparison, MetricComparison, from_json
from perfbot.report.comparison.markdown import comment

torch = pytest.importorskip("torch")


def counted(call):
    from perfbot.worker import counting

    found = counting.count(lambda: None, call, "cpu", ())
    assert not found.problem
    return found.values


def test_a_formula_that_fails_costs_only_the_flops(monkeypatch):
    from perfbot.worker import counting

    def refuse(*_, **__):
        raise AssertionError

    monkeypatch.setattr(counting, "_traits", counting._traits.__wrapped__)
    monkeypatch.setitem(counting.flop_registry, torch.ops.aten.mm, refuse)
    x = torch.ones(2, 2)
    found = counting.count(lambda: None, lambda: (x @ x).mv(x[0]).tolist(), "cpu", ())
    assert (found.values["host_syncs"], "flops" in found.values, "aten.mm" in found.problem) == (
        1,
        False,
        True,
    )


def test_an_operator_is_taken_apart_only_where_the_device_has_no_kernel_for_it():
    from perfbot.worker import counting

    library = torch.library.Library("perfbot_tests", "FRAGMENT")
    library.define("fused(Tensor x) -> Tensor")
    for key in ("CompositeImplicitAutograd", "CUDA"):
        library.impl("fused", torch.sin, key)
    operator = torch.ops.perfbot_tests.fused.default
    assert [counting._traits(operator, device)[0] for device in ("cpu", "mps", "cuda:1")] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("context", [torch.enable_grad, torch.inference_mode])
def test_operators_and_flops_are_those_that_torch_sees(context):
    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils.flop_counter import FlopCounterMode

    class Log(TorchDispatchMode):
        calls = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            self.calls += 1
            return func(*args, **kwargs or {})

    net = torch.nn.Sequential(torch.nn.Conv1d(4, 4, 3), torch.nn.ReLU(), torch.nn.Linear(6, 5))
    x = torch.randn(2, 4, 8)

    def call():
        net.zero_grad()
        with context():
            loss = net(x).sum()
            if loss.requires_grad:
                loss.backward()

    with FlopCounterMode(display=False) as flops:
        call()
    with Log() as log:
        call()
    found = counted(call)
    assert found["flops"] == flops.get_total_flops() > 0
    assert found["operator_calls"] == log.calls


def test_allocated_bytes_are_those_that_the_profiler_sees():
    x = torch.ones(64, 32)

    def call():
        y = (x.t().reshape(-1) + x.view(-1)).clone()
        y.add_(y)
        return torch.cat([y, y[:10]]), torch.tensor([1.0, 2.0])

    with torch.profiler.profile(profile_memory=True) as profile:
        call()
    events = profile.profiler.kineto_results.events()
    assert counted(call)["allocated_bytes"] == sum(max(one.nbytes(), 0) for one in events) > 0


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_what_is_a_host_sync(context):
    waits = {
        "x[0].item()": 1,
        "bool(x[0]), int(x[1]), float(x[2])": 3,
        "x.tolist()": 1,
        "x.cpu().numpy(), x[0].cpu().item()": 2,
        "x.nonzero(), x.unique(), torch.where(mask)": 3,
        "x[mask]": 1,
        "x.clone().__setitem__(mask, x[:2])": 1,
        "torch.equal(x, x)": 1,
        "str(x)": 1,
        "x.repeat_interleave(index)": 1,
        "x.repeat_interleave(index, output_size=3)": 0,
        "x.clone().__setitem__(mask, 0)": 0,
        "x[index], x.shape, len(x), torch.where(mask, x, x), x.to('cpu')": 0,
    }
    with context():
        x = torch.arange(3.0)
        names = {"torch": torch, "x": x, "mask": x > 0, "index": torch.arange(3)}
        found = {code: counted(lambda code=code: eval(code, names))["host_syncs"] for code in waits}
    assert found == waits
    assert "tolist" not in vars(torch.Tensor)


def test_a_line_that_moved_or_was_reworded_is_no_difference():
    def lines(*rows):
        return [
            CountedLine("flops", n, "a.py", at, name, text, above, "", True)
            for n, at, name, text, above in rows
        ]

    base = lines((2, 3, "f", "a = x.item()", ""), (1, 4, "f", "y.item()", "a"), (5, 9, "g", "z.tolist()", ""))
    head = lines(
        (1, 5, "f", "y.item()", "new"),
        (2, 7, "f", "total = x.item()", ""),
        (1, 8, "f", "y.item()", "a"),
        (5, 30, "renamed", "z.tolist()", ""),
    )
    (place,) = count_places.differences("flops", base, head, has_risen=True)
    assert (place.line, place.change) == (5, 1)
    (place,) = count_places.differences("flops", head, base, has_risen=False)
    assert (place.line, place.change) == (5, -1)


NET = textwrap.dedent("""\
    import torch

    class Net(torch.nn.Module):
        def forward(self, x):
            for _ in range(3):
                x = x.sin()
                {line}
            return self.end(x)

        def end(self, x):
            return x.cos() + x.tolist()[0]
    """)
BENCHMARKS = """
    import itertools, os, torch, perfbot
    from torch.utils._python_dispatch import is_in_torch_dispatch_mode
    from net import Net

    class Plain(perfbot.Benchmark):
        def setup(self):
            self.net, self.x, self.numbers = Net(), torch.ones(4), itertools.count()
        def run(self):
            return self.net(self.x)
"""
MORE_BENCHMARKS = """
    class Model(perfbot.ModelBenchmark):
        variants = ["compiled"]
        def model(self):
            return Net()
        def inputs(self):
            return torch.ones(4)

    class Unsteady(Plain):
        def run(self):
            for _ in range(next(self.numbers)):
                self.x[0].item()

    class Refuses(Plain):
        def run(self):
            assert not is_in_torch_dispatch_mode(), "no modes"
            return self.x + 1
"""
FRAGILE_BENCHMARKS = """
    class Fixed(Plain):
        warmup, iterations = 2, 3
        def run(self):
            assert next(self.numbers) < 5
            return self.net(self.x)
        def teardown(self):
            assert next(self.numbers) == 5

    class Crashes(Plain):
        def run(self):
            if is_in_torch_dispatch_mode():
                os._exit(3)
            return self.x + 1
"""


@pytest.mark.long
def test_counts_only(project, tmp_path):
    project.commit({"net.py": NET.format(line="pass"), "benchmarks/nets.py": BENCHMARKS + MORE_BENCHMARKS})
    head = project.commit({"net.py": "\n\n" + NET.format(line="x.tolist()")})
    # Neither a lock nor a compiler can be had.
    env = {"PERFBOT_LOCK_DIR": "/dev/null/locks", "CXX": "/dev/null/compiler"}
    result = project.compare("--counts-only", env=env)
    plain, model, unsteady, refuses = map(
        result.cases.get, ("Plain", "Model[compiled]", "Unsteady", "Refuses")
    )
    assert (result.status, plain["outcome"], model["outcome"]) == (1, "regressed", "regressed")
    syncs, breaks = plain["metrics"]["host_syncs"], model["metrics"]["graph_breaks"]
    assert (syncs["base"], syncs["head"], breaks["head"] - breaks["base"]) == (1, 4, 1)
    assert [(one["line"], one["change"]) for one in (*syncs["places"], *breaks["places"])] == [(9, 3), (9, 1)]
    assert "tolist" in breaks["places"][0]["reason"]
    assert all(metric["exact"] for metric in plain["metrics"].values())
    assert (unsteady["outcome"], unsteady["metrics"]["host_syncs"]["verdict"]) == ("inconclusive", None)
    assert (refuses["outcome"], "no modes" in refuses["reason"]) == ("inconclusive", True)

    text = comment(
        [from_json(result.out.encode(), Comparison, "it")], repository_url="https://github.com/o/r"
    )
    place = f"[`net.py:9`](https://github.com/o/r/blob/{head}/net.py#L9), in `Net.forward`"
    assert f"3 more host syncs at {place}" in text
    assert text.count("1 more graph break at") == 1
    assert all(words in text for words in ("unsteady", "Nothing was timed", "--counts-only"))
    assert "slower" not in text.replace("can be slower", "")


@pytest.mark.long
def test_beside_timing_counts_cost_no_case_its_result(project):
    files = {"net.py": NET.format(line="x.tolist()"), "benchmarks/nets.py": BENCHMARKS + FRAGILE_BENCHMARKS}
    project.commit({**files, "perfbot.toml": "[limits]\nFixed = { host_syncs = 1 }"})
    cases = project.perfbot("run", "--format", "json").cases
    outcomes = {name: case["outcome"] for name, case in cases.items()}
    assert outcomes == {"Plain": "ok", "Fixed": "over_limit", "Crashes": "ok"}
    assert "host_syncs" not in cases["Crashes"]["metrics"]
    assert not any("count" in warning for case in cases.values() for warning in case["warnings"])
    trend = project.perfbot("trend", "-k", "Plain", "--metric", "host_syncs", "--format", "json").json
    assert [point["value"] for point in trend["series"][0]["points"]] == [4]


def test_bisection_can_add_up_rises_from_zero():
    def size(base, head):
        return reading(
            MetricComparison(unit="count", base=base, head=head, exact=True, verdict="regressed")
        ).size

    assert size(0, 1) + size(1, 5) == pytest.approx(size(0, 5))
    assert size(0, 1) > 0


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="Needs a CUDA device.")
def test_syncs_and_kernels_on_cuda():
    from perfbot.worker import counting

    x = torch.ones(4, device="cuda")

    def call():
        (x + 1).sin().cpu().tolist()
        torch.cuda.synchronize()
        torch.accelerator.synchronize()

    values = counting.count(lambda: None, call, "cuda:0", ()).values
    assert (values["host_syncs"], values["kernel_launches"]) == (3, 2)

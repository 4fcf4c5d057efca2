"""How each torch variant could lie. The compiled modules only multiply matrices, which needs no C++ build."""

import importlib.util
import shutil
import types

import pytest
import torch

from perfbot import variants
from perfbot.errors import BenchmarkError, Unavailable
from perfbot.variants.torch import compiled, kernelized, toolchain
from tests.models.harness import fresh_torch
from tests.models.subjects import Block, Linear, Norm, function_benchmark, module_benchmark

Normed = module_benchmark(lambda: Norm(8))


def counts(found):
    return [found.proof[key] for key in ("graphs", "graph_breaks", "recompiles")]


def uncompiled(function):
    return torch.compiler.disable(function, recursive=False)


def square(x):
    return x @ x.T


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_whole_graph(measure, mode):
    found = measure(Linear, "compiled", compile_mode=mode, batch_size=4)
    assert (counts(found), found.proof["mode"], found.work) == ([1, 0, 0], mode, (4, "samples"))


def test_graph_breaks_are_counted(measure):
    def broken(x):
        x = square(x)
        torch._dynamo.graph_break()
        x = square(x)
        torch._dynamo.graph_break()
        return square(x)

    assert counts(measure(function_benchmark(broken), "compiled")) == [3, 2, 0]


def test_a_break_in_a_loop_is_counted(measure):
    def looping(x):
        for _ in range(2):
            x = square(x)
            torch._dynamo.graph_break()
        return x

    assert measure(function_benchmark(looping), "compiled").proof["graph_breaks"] == 1


def test_recompiles_are_counted_and_not_timed(measure):
    class Lazy(torch.nn.Module):
        is_warm = False

        def forward(self, x):
            was_warm, self.is_warm = self.is_warm, True
            return square(x) if was_warm else x @ x.T

    assert counts(measure(module_benchmark(Lazy), "compiled")) == [2, 0, 1]


def test_a_recompile_during_timing_is_a_failure(measure):
    class Late(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.names = iter("aabb")

        @uncompiled
        def forward(self, x):
            return named(x, next(self.names))

    with pytest.raises(BenchmarkError, match="recompiled while being timed"):
        measure(module_benchmark(Late), "compiled")


def named(x, name):
    return x @ x.T, name + "!"


def test_the_recompile_limit_is_no_silent_fallback(measure):
    class Changing(torch.nn.Module):
        name = ""

        def forward(self, x):
            self.name += "x"
            return square(x)

    with pytest.raises(Unavailable, match="reached Dynamo's limit"):
        measure(module_benchmark(Changing), "compiled")


@pytest.mark.parametrize(
    "kind",
    [
        function_benchmark(torch.compiler.disable(square)),
        function_benchmark(torch.mm, inputs=lambda: (torch.eye(4).to_sparse(), torch.ones(4, 4))),
    ],
    ids=["disabled", "sparse"],
)
def test_no_graph_is_a_skip(measure, kind):
    with pytest.raises(Unavailable, match="captured no graph"):
        measure(kind, "compiled")


def test_only_a_passed_toolchain_test_is_remembered(monkeypatch, tmp_path):
    monkeypatch.setattr("torch._inductor.runtime.runtime_utils.default_cache_dir", lambda: str(tmp_path))
    tested = []

    def check(code):
        return toolchain._once(code, lambda: tested.append(code) or code == "good")

    assert [check(code) for code in ("good", "bad", "good", "bad")] == [True, False, True, False]
    assert tested == ["good", "bad", "bad"]


def own_kernel(folder, body, compiles=False):
    shutil.copytree(kernelized.CPU_KERNELS["RMSNorm"], folder, ignore=shutil.ignore_patterns("__pycache__"))
    build = folder / "build" / "torch-cpu"
    metadata = build / "metadata.json"
    metadata.write_text(metadata.read_text().replace("_perfbot_rms_norm", f"_{folder.parent.name}"))
    (build / "layers.py").write_text(
        f"import torch\nclass Mine(torch.nn.Module):\n    can_torch_compile = {compiles}\n"
        f"    def forward(self, hidden_states):\n        return {body}\n"
    )
    return {"RMSNorm": f"{folder}:Mine"}


def test_a_users_kernel_is_the_one_that_runs(measure, tmp_path):
    found = measure(Normed, "kernelized", kernels=own_kernel(tmp_path / "kernel", "hidden_states"))
    assert found.proof["kernelized_layers"] == 1
    assert found.against(measure(Normed, "eager")).problem


def test_a_kernel_that_cannot_be_compiled_is_not_dropped_silently(measure, tmp_path):
    with pytest.raises(Unavailable, match="can_torch_compile"):
        measure(Normed, "kernelized+compiled", kernels=own_kernel(tmp_path / "kernel", "hidden_states"))


def test_a_kernel_that_an_offline_runner_lacks_is_skipped_with_the_remedy(measure, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(Unavailable, match="once with HF_HUB_OFFLINE unset"):
        measure(Normed, "kernelized", kernels={"RMSNorm": "kernels-community/absent@1"})


@pytest.mark.parametrize(
    ("build", "error", "words"),
    [("torch-cpu", FileNotFoundError, "weights.bin"), ("torch-rocm", Unavailable, "built for this torch")],
)
def test_a_kernel_that_cannot_load_is_no_network_error(measure, tmp_path, build, error, words):
    kernels = own_kernel(tmp_path / tmp_path.name / "kernel", "hidden_states")
    folder = tmp_path / tmp_path.name / "kernel" / "build" / "torch-cpu"
    (folder / "layers.py").write_text("open('weights.bin')")
    folder.rename(folder.with_name(build))
    with pytest.raises(error, match=words):
        measure(Normed, "kernelized", kernels=kernels)


def test_throughput_counts_calls_unless_the_batch_size_is_given(measure):
    assert measure(Linear, "eager").work == (1, "calls")


class Positions(torch.nn.Linear):
    """`table` has to be cast, `rates` must not be, and `turns` cannot be."""

    def __init__(self):
        super().__init__(8, 8)
        self.register_buffer("table", torch.randn(8))
        self.register_buffer("rates", torch.rand(8))
        self.register_buffer("turns", torch.polar(torch.ones(8), torch.rand(8) + 1))

    def forward(self, x):
        waves = (5000 * self.rates.float()).sin() * self.turns.imag
        return super().forward(x + self.table) * waves.to(x.dtype)


class Noisy(torch.nn.Linear):
    def forward(self, x):
        return torch.rand_like(super().forward(x))


@pytest.mark.parametrize("build", [Positions, lambda: Noisy(8, 2000)])
def test_a_right_model_is_not_blamed_for_its_cast(measure, build):
    kind = module_benchmark(build)
    assert measure(kind, "bf16").against(measure(kind, "eager")).problem is None


def test_compiled_draws_the_noise_that_eager_does(measure):
    kind = function_benchmark(lambda x: x @ torch.randn(8, 8))
    assert measure(kind, "compiled").against(measure(kind, "eager")).problem is None


def test_a_missing_kernel_folder_is_named(measure):
    with pytest.raises(BenchmarkError, match="neither a folder nor a hub id"):
        measure(Normed, "kernelized", kernels={"RMSNorm": "./kernels/missing"})


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("kernelized", "none was replaced"),
        ("int8", "nothing was quantized"),
        ("nf4", "nothing was quantized"),
        ("bf16", "no weights in bfloat16"),
        ("flash_attention", "No flash attention kernel ran"),
        ("flash_attention+compiled", "No flash attention kernel ran"),
        ("cuda_graphs", "need a CUDA device"),
    ],
)
def test_a_variant_without_effect_is_skipped(measure, name, reason):
    with pytest.raises(Unavailable, match=reason):
        measure(function_benchmark(square), name)


def test_attention_that_the_flash_kernel_cannot_take_is_skipped(measure):
    attend = torch.nn.functional.scaled_dot_product_attention
    kind = function_benchmark(
        lambda x: attend(x, x, x, dropout_p=0.5), inputs=lambda: torch.randn(1, 2, 4, 8)
    )
    with pytest.raises(Unavailable, match="cannot take"):
        measure(kind, "flash_attention")


@pytest.mark.parametrize("name", ["int8", "int4", "bnb_int8", "nf4"])
def test_a_bare_layer_of_an_odd_size_is_quantized_and_keeps_its_hooks(measure, name):
    def build():
        layer = torch.nn.Linear(50, 30)
        layer.register_forward_hook(lambda _, __, output: -output)
        return layer

    kind = module_benchmark(build, lambda: torch.randn(4, 50))
    found = measure(kind, name)
    difference = found.against(measure(kind, "eager"))
    assert (found.proof["quantized_layers"], difference.problem) == (1, None)
    assert difference.distance > 1e-4


def test_quantized_weights_compile(measure):
    found = measure(Linear, "compiled+int8")
    assert (found.proof["quantized_layers"], counts(found)) == (1, [1, 0, 0])
    assert found.against(measure(Linear, "eager")).problem is None


def test_a_missing_library_gives_its_install_command(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "torchao" else find_spec(name)
    )
    with pytest.raises(Unavailable, match="`pip install torchao`"):
        variants.find("bf16+int4").check(Block())


@pytest.mark.parametrize("name", ["int8+nf4", "fp16+bf16", "compiled+cuda_graphs", "eager+int8"])
def test_variants_that_contradict_each_other_are_refused(name):
    with pytest.raises(BenchmarkError, match=name.replace("+", r"\+")):
        variants.find(name)


def test_cuda_graphs_are_proven_by_recordings(monkeypatch):
    """The manager is a fake in the shape of Inductor's own."""
    from torch._inductor import cudagraph_trees

    manager = types.SimpleNamespace(roots={})
    monkeypatch.setattr(cudagraph_trees, "get_manager", lambda index, create_if_none_exists: manager)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    variant = compiled.CudaGraphs()
    variant.workload = types.SimpleNamespace(benchmark=Block(), device=types.SimpleNamespace(name="cuda:0"))
    with fresh_torch():
        torch._dynamo.utils.counters["stats"]["unique_graphs"] = 1
        with pytest.raises(Unavailable, match="No CUDA graph was recorded"):
            variant.proof(None)
        manager.roots = {0: [types.SimpleNamespace(children={1: [types.SimpleNamespace(children={})]})]}
        assert variant.proof(None).items() >= {"cuda_graphs": 2, "mode": "reduce-overhead"}.items()
        assert variant.compilations() == 3

"""The user's own torch module, and what every torch task has in common."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from perfbot.benchmarks.base import Benchmark
from perfbot.benchmarks.workload import BenchmarkError, Workload
from perfbot.trackers import devices
from perfbot.worker.seeds import seed_everything

if TYPE_CHECKING:
    from perfbot.variants.base import TorchVariant

DTYPE_NAMES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp64": "float64"}


class ModelBenchmark(Benchmark):
    """Write `model` and `inputs`. The module is called in eval mode, without gradients."""

    variants: Sequence[str] = ("eager",)
    # cuda, cuda:N, mps or cpu. The default is the first of these that the machine has.
    device: str | None = None
    # fp32, fp16 or bf16. The default leaves the module as it is.
    dtype: Any = None
    threads: int | None = None
    # highest, high or medium.
    matmul_precision: str | None = None
    # default, reduce-overhead, max-autotune or max-autotune-no-cudagraphs.
    compile_mode: str = "default"
    # For `kernelized`: by layer name, a local folder or a hub id, then optionally `:Layer` and `@version`.
    kernels: Mapping[str, Any] = {}

    def model(self) -> Any:
        """Builds the `torch.nn.Module`."""
        raise NotImplementedError

    def inputs(self) -> Any:
        """The module's arguments: a tuple, a dict of keywords, or one tensor."""
        raise NotImplementedError

    @classmethod
    def _missing(cls) -> str | None:
        if cls.model is ModelBenchmark.model:
            return "a `model` method"
        return "an `inputs` method" if cls.inputs is ModelBenchmark.inputs else None

    def _device_name(self) -> str:
        return devices.torch_device_name(self.device)

    def _frameworks(self) -> list[str]:
        return ["torch"]

    def _workload(self) -> Workload:
        return ModuleWorkload(self)


class TorchWorkload(Workload):
    """A torch module that variants can change before its first call."""

    times_loading = True
    module: Any

    def __init__(self, benchmark: ModelBenchmark) -> None:
        super().__init__()
        if type(benchmark).run is not Benchmark.run:
            raise BenchmarkError(
                f"{type(benchmark).__name__} has a `run` method, which a model benchmark would never call. "
                "Remove it, or subclass perfbot.Benchmark."
            )
        self.benchmark = benchmark
        self.variants: Sequence[TorchVariant] = ()

    def build(self) -> None:
        """Sets `module` and `call`, on the device."""
        raise NotImplementedError

    def compile(self, mode: str) -> None:
        """Makes `call` go through torch.compile."""
        raise NotImplementedError

    def load(self) -> None:
        import torch

        benchmark = self.benchmark
        self.device = devices.for_torch(benchmark._device_name())
        if benchmark.threads is not None:
            torch.set_num_threads(benchmark.threads)
        if benchmark.matmul_precision is not None:
            torch.set_float32_matmul_precision(
                choice("matmul_precision", benchmark.matmul_precision, ("highest", "high", "medium"))
            )
            if benchmark.matmul_precision != "highest":
                self.precision = "float16" if benchmark.matmul_precision == "high" else "bfloat16"
        torch.set_grad_enabled(False)
        self.build()
        for variant in self.variants:
            variant.apply(self)

    def compilations(self) -> int:
        return sum(variant.compilations() for variant in self.variants)

    def proof(self) -> dict[str, Any]:
        found = {"device": self.device.name}
        for variant in self.variants:
            found.update(variant.proof(self))
        return found


class ModuleWorkload(TorchWorkload):
    def build(self) -> None:
        import torch
        from torch.utils._pytree import tree_leaves, tree_map_only

        benchmark, device = self.benchmark, self.device.name
        dtype = torch_dtype(benchmark.dtype)
        module = benchmark.model()
        if not isinstance(module, torch.nn.Module):
            raise BenchmarkError(f"`model` returned {type(module).__name__}. Return a torch.nn.Module.")
        self.module = self.forward = module.to(device=device, dtype=dtype).eval()
        # The sides get equal inputs even if their models drew different amounts of randomness.
        seed_everything()
        inputs = tree_map_only(
            torch.Tensor,
            lambda tensor: tensor.to(device=device, dtype=dtype if tensor.is_floating_point() else None),
            _as_arguments(benchmark.inputs()),
        )
        arguments, keywords = inputs
        self.call = lambda: self.forward(*arguments, **keywords)
        sizes = [
            len(leaf) for leaf in tree_leaves(inputs) if isinstance(leaf, torch.Tensor) and leaf.dim() > 1
        ]
        batch_size = getattr(benchmark, "batch_size", sizes[0] if sizes else None)
        self.work = (batch_size, "samples") if isinstance(batch_size, int) else None

    def compile(self, mode: str) -> None:
        import torch

        self.forward = torch.compile(self.module, mode=mode)


def _as_arguments(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return (tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)), {}


def torch_dtype(name: Any) -> Any:
    import torch

    if name is None or isinstance(name, torch.dtype):
        return name
    name = choice("dtype", str(name).removeprefix("torch."), (*DTYPE_NAMES, *DTYPE_NAMES.values()))
    return getattr(torch, DTYPE_NAMES.get(name, name))


def choice(option: str, value: str, allowed: Sequence[str]) -> str:
    if value not in allowed:
        raise BenchmarkError(f"`{option}` cannot be {value!r}. Choose from {', '.join(allowed)}.")
    return value

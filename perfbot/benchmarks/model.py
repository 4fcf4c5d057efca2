"""The user's own torch module, what every torch task has in common, and how a variant changes one."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from perfbot.benchmarks import casting
from perfbot.benchmarks.base import Benchmark
from perfbot.benchmarks.options import as_json, choice, dtype_name, torch_dtype, torch_module, whole_number
from perfbot.benchmarks.swapping import StandIn, dense_tensors, map_tensors, rebind
from perfbot.benchmarks.workload import Workload
from perfbot.errors import BenchmarkError
from perfbot.runtime import devices, dynamo, steps
from perfbot.runtime.seeds import seed_everything

COARSE_FIRST = ("bfloat16", "float16")
MATMUL_PRECISIONS = {"highest": None, "high": "float16", "medium": "bfloat16"}


class ModelBenchmark(Benchmark):
    """Write `model` and `inputs`. The module is called in eval mode, without gradients."""

    # Each is a name, a Variant of your own, or a tuple of those that are combined.
    variants: Sequence[Any] = ("eager",)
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
    _needs = {"a `model` method": ["model"], "an `inputs` method": ["inputs", "call"]}

    def model(self) -> Any:
        """Builds the `torch.nn.Module`."""
        raise NotImplementedError

    def inputs(self) -> Any:
        """The module's arguments: a tuple, a dict of keywords, or one value such as a tensor or a dataclass."""

    def call(self, model: Any, inputs: Any) -> Any:
        """Write it to time another entry point than `forward`, such as `generate`, a pipeline or a training loop."""
        raise NotImplementedError

    @classmethod
    def _has_call(cls) -> bool:
        return callable(cls.call) and cls.call is not ModelBenchmark.call

    def _device_name(self) -> str:
        return devices.torch_device_name(self.device)

    def _frameworks(self) -> list[str]:
        return ["torch"]

    def _workload(self) -> "TorchWorkload":
        return ModuleWorkload(self)

    def _samples(self) -> tuple[int, str] | None:
        """Only where `batch_size` says so: an input's first axis may as well be time, or nodes."""
        size = getattr(self, "batch_size", None)
        return (size, "samples") if isinstance(size, int) and size > 0 else None

    def _dtype(self) -> Any:
        """For the tasks that load pretrained weights."""
        return torch_dtype(self.dtype or ("fp32" if self._device_name() == "cpu" else "fp16"))


class Variant:
    """One way to run a torch model: set `name`, write `apply`, and list it in a benchmark's `variants`.

    Each case has an instance of its own.
    """

    name: str
    # Modules beyond the task's own. They are imported before the case starts, and it is skipped without them.
    needs: Sequence[str] = ()
    # In a combination, lower numbers are applied first.
    order = 0
    # Two variants that decide the same thing cannot be combined.
    decides: str | None = None
    compiles = False
    can_train = True
    # float16 or bfloat16, where it computes in that whatever the weights are. Outputs are then compared as coarsely.
    precision: str | None = None
    # int8 or int4, for quantized weights: the output then only has to come near eager's.
    quantization: str | None = None
    # perfbot's own, set before `configure`.
    workload: "TorchWorkload"

    def check(self, benchmark: ModelBenchmark) -> None:
        """Raises Unavailable if it cannot run, where that is known without the model."""

    def configure(self, benchmark: ModelBenchmark) -> None:
        """Runs before the model is built."""

    def apply(self, model: Any) -> Any:
        """Returns the model, or anything to call in its place. Raises Unavailable if it would have no effect."""
        return model

    def proof(self, model: Any) -> dict[str, Any]:
        """What shows that it really ran. Raises Unavailable if it did not."""
        return {}

    def compilations(self) -> int:
        return 0


class TorchWorkload(Workload):
    """A torch module that variants can change before its first call."""

    times_loading = True
    module: Any
    # A pipeline or a trainer that calls the module.
    holder: Any = None
    # The device's marks in the call that is running.
    marks: list[Any]

    def __init__(self, benchmark: ModelBenchmark) -> None:
        super().__init__()
        if type(benchmark).run is not Benchmark.run:
            raise BenchmarkError(
                f"{type(benchmark).__name__} has a `run` method, which a model benchmark would never call. "
                "Remove it, or subclass perfbot.Benchmark."
            )
        self.benchmark = benchmark
        self.variants: Sequence[Variant] = ()
        self.stand_ins: list[StandIn] = []
        # By variant, what it returned where that did not become `module`.
        self.returned: dict[str, Any] = {}
        # Settings of torch that last until the case is closed.
        self.held = contextlib.ExitStack()

    @property
    def will_compile(self) -> bool:
        return any(variant.compiles for variant in self.variants)

    def build(self) -> None:
        """Sets `module` and `call`, on the device."""
        raise NotImplementedError

    def compile(self, mode: str) -> None:
        """Makes `call` go through torch.compile."""
        self.module.compile(mode=mode)

    def load(self) -> None:
        import torch

        benchmark = self.benchmark
        self.device = devices.for_torch(benchmark._device_name())
        if benchmark.threads is not None:
            torch.set_num_threads(whole_number("threads", benchmark.threads))
        if benchmark.matmul_precision is not None:
            torch.set_float32_matmul_precision(
                choice("matmul_precision", benchmark.matmul_precision, MATMUL_PRECISIONS)
            )
        torch.set_grad_enabled(False)
        for variant in self.variants:
            variant.workload = self
            variant.configure(benchmark)
        self.build()
        # Before any variant quantizes them.
        self.dtypes = "+".join(sorted(self._weight_dtypes()))
        self._coarsen_precision()
        for variant in self.variants:
            changed = variant.apply(self.module)
            if changed is None:
                raise BenchmarkError(f"`apply` of {variant.name} returned None. Return the model.")
            self.adopt(changed, variant.name)
            if changed is not self.module:
                self.returned[variant.name] = changed
            self.quantization = variant.quantization or self.quantization
            self._coarsen_precision(variant.precision)

    def adopt(self, changed: Any, variant: str) -> None:
        """Makes every call go through what a variant returned."""
        if changed is self.module:
            return
        if not self.replaces_module(changed):
            if not callable(changed):
                raise BenchmarkError(
                    f"`apply` of {variant} returned {type(changed).__name__}, which cannot be called. Return the model."
                )
            self.stand_ins.append(StandIn(self.module, changed, variant))
            changed = self.stand_ins[-1].module
        if self.holder is not None:
            rebind(self.holder, self.module, changed, variant)
        self.module = changed

    def replaces_module(self, changed: Any) -> bool:
        """Whether it has all that the task needs of the module. Anything else only stands in for `forward`."""
        return isinstance(changed, type(self.module))

    def on_device(self, inputs: Any, dtype: Any = None) -> Any:
        """Return a copy of the inputs whose tensors are on the device, and in `dtype` if they hold floats."""
        return map_tensors(
            lambda tensor: tensor.to(self.device.name, dtype if tensor.is_floating_point() else None), inputs
        )

    def mark_step(self, *_: Any, **__: Any) -> None:
        """A step lasts from one of the device's marks to the next."""
        self.marks.append(self.device.mark())
        steps.boundary()

    def step_seconds(self) -> list[float]:
        self.device.synchronize()
        return [self.device.seconds(*pair) for pair in itertools.pairwise(self.marks)]

    def change_inputs(self, change: Callable[[Any], Any]) -> None:
        """Of each tensor that the benchmark gives the module."""

    def layers(self) -> list[Any]:
        """There are none if it compiles, as they would be traced. A GPU would stall, and a backward pass has none."""
        import torch

        if self.compilations() or self.device.is_asynchronous or torch.is_grad_enabled() or self.trains:
            return []
        blocks = (block for block in self.module.modules() if any(True for _ in block.children()))
        return [block for block in blocks if not isinstance(block, torch.jit.ScriptModule)]

    def compilations(self) -> int:
        """A model, or a variant of the user's, may compile by itself."""
        return dynamo.graphs() + sum(variant.compilations() for variant in self.variants)

    def proof(self) -> dict[str, Any]:
        import torch

        found: dict[str, Any] = {"device": self.device.name, "dtype": self.dtypes}
        if self.benchmark.threads is not None:
            found["threads"] = torch.get_num_threads()
        if self.benchmark.matmul_precision is not None:
            found["matmul_precision"] = torch.get_float32_matmul_precision()
        for stand_in in self.stand_ins:
            stand_in.check()
        for variant in self.variants:
            own = variant.proof(self.returned.get(variant.name, self.module))
            if own is not None and not isinstance(own, Mapping):
                raise BenchmarkError(
                    f"`proof` of {variant.name} returned {type(own).__name__}. Return a dict."
                )
            found.update(as_json(own or {}))
        return found

    def leave_fast_path(self) -> None:
        """On it, torch's own transformer layers call neither their linear layers nor the usual attention."""
        from torch.backends import mha

        self.held.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)

    def close(self) -> None:
        self.held.close()

    def _weight_dtypes(self) -> set[str]:
        return {dtype_name(weight.dtype) for weight in self.module.parameters()}

    def _coarsen_precision(self, other: str | None = None) -> None:
        asked_for = dtype_name(torch_dtype(self.benchmark.dtype))
        matmul = MATMUL_PRECISIONS.get(str(self.benchmark.matmul_precision))
        used = {*self._weight_dtypes(), asked_for, matmul, self.precision, other}
        # cuDNN convolves float32 in TF32 unless told otherwise, which has as few digits as float16.
        if self.device.name.startswith("cuda") and any(
            weight.dim() > 2 for weight in self.module.parameters()
        ):
            used.add("float16")
        self.precision = next((name for name in COARSE_FIRST if name in used), self.precision)


class ModuleWorkload(TorchWorkload):
    compiled: Any = None

    def build(self) -> None:
        benchmark = self.benchmark
        dtype = torch_dtype(benchmark.dtype)
        self.module = self.find_module(benchmark.model()).to(self.device.name).eval()
        buffers = casting.cast_module(self.module, dtype) if dtype else {}
        # The sides get equal inputs even if their models drew different amounts of randomness.
        seed_everything()
        self.inputs = self.on_device(self.arrange(benchmark.inputs()), dtype)
        self.arrays = dense_tensors(self.inputs)
        self.call = lambda: self.invoke(self.called(), self.inputs)
        self.work = benchmark._samples()
        if buffers:
            with self.untimed():
                casting.restore_buffers(buffers, self.module, self._call_a_copy)

    def find_module(self, model: Any) -> Any:
        return torch_module(model)

    def arrange(self, inputs: Any) -> Any:
        """As positional arguments and keywords."""
        if isinstance(inputs, Mapping):
            return (), dict(inputs)
        return (tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)), {}

    def called(self) -> Any:
        return self.module if self.compiled is None else self.compiled

    def invoke(self, model: Any, inputs: Any) -> Any:
        return model(*inputs[0], **inputs[1])

    def replaces_module(self, changed: Any) -> bool:
        import torch

        return isinstance(changed, torch.nn.Module)

    def change_inputs(self, change: Callable[[Any], Any]) -> None:
        self.inputs = map_tensors(change, self.inputs)
        self.arrays = dense_tensors(self.inputs)

    def draw_arrays(self) -> list[Any]:
        return dense_tensors(self.on_device(self.arrange(self.benchmark.inputs())))

    def checked_call(self) -> Any:
        with (
            casting.uniform_draws_in_float32()
            if self.precision and not self.will_compile
            else contextlib.nullcontext()
        ):
            return super().checked_call()

    def compile(self, mode: str) -> None:
        import torch

        self.compiled = torch.compile(self.module, mode=mode)

    @contextlib.contextmanager
    def trying(self) -> Iterator[None]:
        """Around a call that must leave the weights as they are."""
        yield

    def _call_a_copy(self, change: Callable[[Any], None]) -> Any:
        """The copy shares the weights, and so no cache or input is touched."""
        shared = {id(weight): weight for weight in self.module.parameters()}
        module, model, inputs = copy.deepcopy((self.module, self.called(), self.inputs), shared)
        change(module)
        with self.trying():
            return self.invoke(model, inputs)

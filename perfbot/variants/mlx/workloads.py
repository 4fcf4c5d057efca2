"""What every MLX case has in common, and the two kinds that are one call of a module."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import mlx.core as mx
from mlx import nn
from mlx.utils import tree_flatten, tree_map

from perfbot.benchmarks.model import ModelBenchmark
from perfbot.benchmarks.options import full_dtype_name
from perfbot.benchmarks.text_embedding import TextEmbedding
from perfbot.benchmarks.workload import Workload
from perfbot.errors import Unavailable
from perfbot.runtime import lazy_results
from perfbot.runtime.devices import Device
from perfbot.runtime.seeds import seed_everything
from perfbot.variants.mlx import checkpoints, encoder
from perfbot.variants.mlx.compiling import CompiledFunction

# Weights that share a scale. A layer takes the first size that divides its width; mlx-lm's default is 64.
GROUP_SIZES = (64, 32)
COARSEST_FIRST = ("bfloat16", "float16", "float32", "float64")


class MlxDevice(Device):
    # Even on the CPU, MLX computes on a thread of its own.
    is_asynchronous = True

    def __init__(self, name: str) -> None:
        self.name = name
        mx.set_default_device(mx.cpu if name == "cpu" else mx.gpu)

    def synchronize(self) -> None:
        mx.synchronize()

    def reset_peak_memory(self) -> None:
        mx.reset_peak_memory()

    def peak_memory(self) -> int:
        return max(mx.get_peak_memory(), mx.get_active_memory())

    def memory_share(self) -> float:
        if self.name == "cpu":
            return 0.0
        held = max(self.peak_memory(), mx.get_active_memory() + mx.get_cache_memory())
        return held / int(mx.device_info()["max_recommended_working_set_size"])


class MlxWorkload(Workload):
    times_loading = True
    module: Any

    def __init__(self, benchmark: ModelBenchmark, device: str, options: Mapping[str, str]) -> None:
        super().__init__()
        self.benchmark = benchmark
        self.device = MlxDevice(device)
        self.options = options
        self.compiled: CompiledFunction | None = None
        # The arrays that a call gives.
        self.evaluated = 0
        wanted = options.get("dtype", benchmark.dtype)
        self.dtype = wanted and getattr(mx, full_dtype_name(wanted))

    def build(self) -> None:
        """Calls `adopt` with the module, and sets `call`."""
        raise NotImplementedError

    def load(self) -> None:
        if self.benchmark.threads is not None:
            self.warnings.append("MLX chooses its own threads, so `threads` has no effect on it.")
        self.build()

    def open(self, read: checkpoints.Reader) -> checkpoints.Checkpoint:
        """Loads a task's model, at the dtype that the torch side has on the same device."""
        form = self.options.get("weights") or self.options.get("dtype")
        checkpoint = checkpoints.load(self.benchmark, form, read)  # type: ignore[arg-type]
        if not self.dtype and not checkpoint.is_as_built:
            self.dtype = mx.float32 if self.device.name == "cpu" else mx.float16
        # Converting is perfbot's work, not the model's.
        self.times_loading = not checkpoint.is_converted
        # Another publisher's checkpoint was rounded when it was saved.
        self.adopt(checkpoint.module, rounded=_dtypes(checkpoint.module) if checkpoint.is_foreign else [])
        return checkpoint

    def adopt(self, module: Any, rounded: list[str]) -> None:
        self.module = module
        module.eval()
        if self.dtype:
            module.set_dtype(self.dtype)
        self._quantize()
        mx.eval(self.module.parameters())
        # What loading freed would otherwise count as the process's memory.
        mx.clear_cache()
        self.precision = next((name for name in COARSEST_FIRST if name in [*rounded, *_dtypes(module)]), None)

    def maybe_compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if "compiled" in self.options:
            function = self.compiled = CompiledFunction(function)
        return function

    def checked_call(self) -> Any:
        """The worker evaluates what any call returns, on the clock."""
        result = self.call()
        self.evaluated = len(lazy_results.arrays_in(result))
        return result

    def compilations(self) -> int:
        return self.compiled.graphs if self.compiled else 0

    def proof(self) -> dict[str, Any]:
        if not self.evaluated:
            raise Unavailable("The model returned no MLX array, so nothing shows that MLX computed anything.")
        proof = {
            "device": "cpu" if self.device.name == "cpu" else "metal",
            "dtype": "+".join(_dtypes(self.module)),
            "evaluated_arrays": self.evaluated,
        }
        if bits := self._bits():
            proof.update(quantized_layers=len(bits), bits=min(bits))
        if self.compiled:
            if not self.compiled.graphs:
                raise Unavailable("mx.compile captured no graph: only tokens after the first are compiled.")
            proof["graphs"] = self.compiled.graphs
        return proof

    def _bits(self) -> list[int]:
        return [layer.bits for layer in self.module.modules() if "scales" in layer and hasattr(layer, "bits")]

    def _quantize(self) -> None:
        wanted = {"int8": 8, "int4": 4}.get(self.options.get("weights", ""))
        if stored := self._bits():
            if wanted not in (None, min(stored)):
                raise Unavailable(f"The checkpoint's weights already have {min(stored)} bits, not {wanted}.")
            if wanted is None:
                self.warnings.append(f"The checkpoint is quantized: this measures {min(stored)}-bit weights.")
        elif wanted:

            def settings(_: str, layer: Any) -> Any:
                can = hasattr(layer, "to_quantized") and not getattr(layer, "keeps_precision", False)
                sizes = [size for size in GROUP_SIZES if can and layer.weight.shape[-1] % size == 0]
                return bool(sizes) and {"group_size": sizes[0], "bits": wanted}

            # Only a module's children are replaced, and the module may itself be one layer.
            nn.quantize(parent := nn.Sequential(self.module), class_predicate=settings)
            self.module = parent.layers[0]
            if not self._bits():
                raise Unavailable("No layer was quantized: MLX needs a width that is a multiple of 32.")
        if bits := self._bits():
            self.quantization = "int8" if min(bits) >= 8 else "int4"


class MlxEmbedding(MlxWorkload):
    benchmark: TextEmbedding

    def build(self) -> None:
        checkpoint = self.open(encoder.read)
        ids, mask = map(mx.array, self.benchmark._tokens(checkpoint.config))
        # Attention is faster with no mask, and transformers too drops one that hides nothing.
        given = None if isinstance(self.module, encoder.Encoder) and mask.all().item() else mask

        def embed(ids: Any, mask: Any, given: Any) -> Any:
            states = self.module(ids, given)
            weights = (mask / mask.sum(1, keepdims=True)).astype(states.dtype)
            return (weights[:, None] @ states).squeeze(1)

        self.arrays = [ids]
        self.call = functools.partial(self.maybe_compiled(embed), ids, mask, given)
        self.work = (len(ids), "sequences")


class MlxModule(MlxWorkload):
    """The user's own `mlx.nn.Module`."""

    def build(self) -> None:
        module = self.benchmark.model()
        if not isinstance(module, nn.Module):
            raise Unavailable(
                f"MLX cannot run a {type(module).__name__}. Have `model` return an mlx.nn.Module."
            )
        self.adopt(module, [])
        seed_everything()
        inputs = self.benchmark.inputs()
        inputs = tree_map(self._cast, inputs if isinstance(inputs, (Mapping, tuple, list)) else (inputs,))
        mx.eval(inputs)
        # In the order of the arguments, as the first is the main input.
        self.arrays = [array for _, part in tree_flatten(inputs) for array in lazy_results.arrays_in(part)]
        arguments, keywords = ((), inputs) if isinstance(inputs, Mapping) else (inputs, {})
        self.call = functools.partial(self.maybe_compiled(self.module), *arguments, **keywords)
        self.work = self.benchmark._samples()

    def _cast(self, leaf: Any) -> Any:
        is_float = isinstance(leaf, mx.array) and mx.issubdtype(leaf.dtype, mx.floating)
        return leaf.astype(self.dtype) if self.dtype and is_float else leaf


def _dtypes(module: Any) -> list[str]:
    names = {str(weight.dtype).rpartition(".")[2] for _, weight in tree_flatten(module.parameters())}
    return [name for name in COARSEST_FIRST if name in names]

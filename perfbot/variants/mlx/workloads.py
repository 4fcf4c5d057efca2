"""What every MLX case has in common, and the two kinds that are one call of a module."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
from mlx import nn
from mlx.utils import tree_flatten, tree_map

from perfbot.benchmarks import hub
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

    def __init__(self) -> None:
        # Metal goes by torch's name for it, since both take the same GPU.
        self.name = "cpu" if mx.default_device() == mx.cpu else "mps"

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


@dataclass(frozen=True)
class MlxOptions:
    device: str
    dtype: str | None
    weights: str | None
    is_compiled: bool


class MlxWorkload(Workload):
    module: Any

    def __init__(self, benchmark: ModelBenchmark, options: MlxOptions) -> None:
        super().__init__()
        self.benchmark, self.options = benchmark, options
        self.compiled: CompiledFunction | None = None
        # The arrays that the latest call computed.
        self.evaluated = 0
        wanted = options.dtype or benchmark.dtype
        self.dtype = wanted and getattr(mx, full_dtype_name(wanted))

    def build(self) -> None:
        """Calls `adopt` with the module, and sets `call`."""
        raise NotImplementedError

    def load(self) -> None:
        mx.set_default_device(mx.cpu if self.options.device == "cpu" else mx.gpu)
        self.device = MlxDevice()
        if self.benchmark.threads is not None:
            self.warnings.append("MLX chooses its own threads, so `threads` has no effect on it.")
        self.times_loading = True
        self.build()
        self.times_loading &= not hub.downloaded

    def open(self, read: checkpoints.Reader) -> checkpoints.Checkpoint:
        """Loads a task's model, at the dtype that the torch side has on the same device."""
        checkpoint = checkpoints.load(self.benchmark, self.options.weights or self.options.dtype, read)  # type: ignore[arg-type]
        if not self.dtype and not checkpoint.is_as_built:
            self.dtype = mx.float32 if self.options.device == "cpu" else mx.float16
        # Converting is perfbot's work, not the model's.
        self.times_loading = not checkpoint.is_converted
        # Another publisher's checkpoint was rounded when it was saved.
        rounded = _dtypes(checkpoint.module) if checkpoint.is_foreign else []
        self.adopt(checkpoint.module, rounded)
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
        if self.options.is_compiled:
            function = self.compiled = CompiledFunction(function)
        return function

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
        if self.options.is_compiled:
            if not self.compilations():
                raise Unavailable("mx.compile captured no graph: only tokens after the first are compiled.")
            proof["graphs"] = self.compilations()
        return proof

    def _bits(self) -> list[int]:
        return [layer.bits for layer in self.module.modules() if "scales" in layer and hasattr(layer, "bits")]

    def _quantize(self) -> None:
        wanted = int(self.options.weights.removeprefix("int")) if self.options.weights else None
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
        forward = self.maybe_compiled(embed)

        def call() -> Any:
            mx.eval(embeddings := forward(ids, mask, given))
            self.evaluated = 1
            return embeddings

        self.call, self.work = call, (len(ids), "sequences")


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
        self.arrays = lazy_results.arrays_in(inputs)
        arguments, keywords = ((), inputs) if isinstance(inputs, Mapping) else (inputs, {})
        forward = self.maybe_compiled(self.module)

        def call() -> Any:
            arrays = lazy_results.arrays_in(result := forward(*arguments, **keywords))
            mx.eval(arrays)
            self.evaluated = len(arrays)
            return result

        self.call, self.work = call, self.benchmark._samples()

    def _cast(self, leaf: Any) -> Any:
        is_float = isinstance(leaf, mx.array) and mx.issubdtype(leaf.dtype, mx.floating)
        return leaf.astype(self.dtype) if self.dtype and is_float else leaf


def _dtypes(module: Any) -> list[str]:
    found = {str(weight.dtype).rpartition(".")[2] for _, weight in tree_flatten(module.parameters())}
    return [name for name in COARSEST_FIRST if name in found]

"""Variants that cast, rearrange or quantize a model's weights, each proven by counting the weights that it changed."""

from typing import Any

from perfbot.benchmarks.model import ModelBenchmark, Variant
from perfbot.benchmarks.options import dtype_name, torch_dtype
from perfbot.benchmarks.training import Training
from perfbot.errors import Unavailable

INT4_GROUP = 32
# Activations above this are multiplied at 16 bits. It is what transformers' `load_in_8bit` uses.
OUTLIER_THRESHOLD = 6.0


class Dtype(Variant):
    """Sets the benchmark's `dtype` to its own name."""

    # Quantizers replace the weights that it counts.
    order = -1
    decides = "the dtype"
    count = 0

    def configure(self, benchmark: ModelBenchmark) -> None:
        benchmark.dtype = self.name

    def apply(self, model: Any) -> Any:
        # In training it means mixed precision, which casts no weights.
        if isinstance(self.workload.benchmark, Training):
            return model
        dtype = torch_dtype(self.name)
        tensors = [*model.parameters()] or [*model.buffers()]
        floats = [tensor for tensor in tensors if tensor.is_floating_point()]
        cast = [tensor for tensor in floats if tensor.dtype == dtype]
        # Some architectures keep a few small layers in float32 on purpose.
        if 2 * sum(tensor.numel() for tensor in cast) <= sum(tensor.numel() for tensor in floats):
            raise Unavailable(
                f"The model has no weights in {dtype_name(dtype)}, or only a few, even after the cast. "
                "Keep its tensors as parameters or buffers."
            )
        self.count = len(cast)
        return model

    def proof(self, model: Any) -> dict[str, Any]:
        return {"dtype": dtype_name(torch_dtype(self.name)), "cast_tensors": self.count} if self.count else {}


class Fp32(Dtype):
    name = "fp32"


class Fp16(Dtype):
    name = "fp16"


class Bf16(Dtype):
    name = "bf16"


class ChannelsLast(Variant):
    """Convolutions' weights, and inputs that are images or videos, with their channels side by side in memory."""

    name = "channels_last"

    def apply(self, model: Any) -> Any:
        for weight in filter(_channels_last_format, model.parameters()):
            weight.data = _with_channels_last(weight.data)
        self.proof(model)
        self.workload.change_inputs(_with_channels_last)
        return model

    def proof(self, model: Any) -> dict[str, Any]:
        weights = filter(_channels_last_format, model.parameters())
        count = sum(weight.is_contiguous(memory_format=_channels_last_format(weight)) for weight in weights)
        if not count:
            raise Unavailable("The model has no weight of a 2D or 3D convolution, so nothing was rearranged.")
        return {"channels_last_weights": count}


def _channels_last_format(tensor: Any) -> Any:
    import torch

    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    return formats.get(tensor.dim()) if tensor.layout == torch.strided else None


def _with_channels_last(tensor: Any) -> Any:
    order = _channels_last_format(tensor)
    return tensor.to(memory_format=order) if order else tensor


class Quantized(Variant):
    decides = "how weights are quantized"
    can_train = False

    def quantize(self, layer: Any) -> Any:
        """The quantized form of a `torch.nn.Linear`."""
        raise NotImplementedError

    def is_quantized(self, weight: Any) -> bool:
        """Say whether a weight is of the type that the variant's library packs its values in."""
        return type(weight).__module__.startswith(self.needs[0].partition(".")[0])

    def apply(self, model: Any) -> Any:
        workload = self.workload
        if model.training:
            raise Unavailable("Quantized weights take no gradients, so they cannot be trained.")
        workload.leave_fast_path()
        # A language model's head usually shares the embedding's weights, and quantizing it costs the most accuracy.
        head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
        for layer in list(model.modules()):
            if layer is not head and (linear := _as_linear(layer)) is not None:
                # In place, because the layer may be the whole model, or have several parents.
                quantized = self.quantize(linear)
                layer.__class__, layer.__dict__ = type(quantized), {**vars(layer), **_own_state(quantized)}
        self.proof(model)
        return model

    def proof(self, model: Any) -> dict[str, Any]:
        weights = list(
            filter(self.is_quantized, (getattr(layer, "weight", None) for layer in model.modules()))
        )
        if not weights:
            raise Unavailable("The model has no `torch.nn.Linear` layer, so nothing was quantized.")
        return {"quantized_layers": len(weights), "weight_type": type(weights[0]).__name__}


class Int8(Quantized):
    """One scale for each output channel."""

    name = "int8"
    needs = ("torchao.quantization",)
    quantization = "int8"

    def quantize(self, layer: Any) -> Any:
        from torchao.quantization import Int8WeightOnlyConfig, quantize_

        # Otherwise torchao also turns on autotuning and TF32, and those would be measured too.
        quantize_(layer, Int8WeightOnlyConfig(set_inductor_config=False))
        return layer


class Int4(Quantized):
    """A scale and a zero point for each group."""

    name = "int4"
    needs = ("torchao.quantization",)
    quantization = "int4"

    def quantize(self, layer: Any) -> Any:
        import torch
        from torchao import quantization as ao

        has_groups = layer.in_features % INT4_GROUP == 0
        # torch's packed 4-bit kernel exists only for this.
        if has_groups and layer.weight.is_cuda and layer.weight.dtype == torch.bfloat16:
            config = ao.Int4WeightOnlyConfig(
                INT4_GROUP, set_inductor_config=False, int4_packing_format="tile_packed_to_4d"
            )
        else:
            config = ao.IntxWeightOnlyConfig(
                weight_dtype=torch.int4,
                granularity=ao.PerGroup(INT4_GROUP) if has_groups else ao.PerAxis(0),
                mapping_type=ao.MappingType.ASYMMETRIC,
            )
        ao.quantize_(layer, config)
        return layer


class BitsAndBytes(Quantized):
    needs = ("bitsandbytes",)
    # LLM.int8 rounds activations to as many bits as this type has, and NF4's fast CPU kernel computes in it.
    precision = "bfloat16"

    def is_quantized(self, weight: Any) -> bool:
        """Its weights have their type before they are quantized."""
        return super().is_quantized(weight) and not weight.is_floating_point()


class BnbInt8(BitsAndBytes):
    """bitsandbytes' LLM.int8."""

    name = "bnb_int8"
    quantization = "int8"

    def quantize(self, layer: Any) -> Any:
        from bitsandbytes.nn import Int8Params, Linear8bitLt

        sizes = layer.in_features, layer.out_features
        new = Linear8bitLt(*sizes, has_fp16_weights=False, threshold=OUTLIER_THRESHOLD, device="meta")
        # Moving weights from the CPU to a device is what quantizes them.
        new.weight = Int8Params(layer.weight.data.cpu(), requires_grad=False).to(layer.weight.device)
        new.bias = layer.bias
        return new.eval()


class Nf4(BitsAndBytes):
    """bitsandbytes' 4-bit NormalFloat."""

    name = "nf4"
    quantization = "int4"

    def quantize(self, layer: Any) -> Any:
        from bitsandbytes.nn import LinearNF4, Params4bit

        weight = layer.weight
        new = LinearNF4(layer.in_features, layer.out_features, compute_dtype=weight.dtype, device="meta")
        # Moving weights to a device is what quantizes them.
        packed = Params4bit(weight.data, requires_grad=False, quant_type="nf4", compress_statistics=False)
        new.weight, new.bias = packed.to(weight.device), layer.bias
        new.quant_state = new.weight.quant_state
        # bitsandbytes' fast CPU kernel takes whole blocks only, and raises on anything else.
        if layer.out_features % 32 or layer.in_features % packed.blocksize:
            new.support_avx512bf16_for_cpu = False
        return new.eval()


def _own_state(layer: Any) -> dict[str, Any]:
    """All but hooks, so that those of the layer that it replaces stay."""
    return {name: value for name, value in vars(layer).items() if not name.startswith("_forward_")}


def _as_linear(layer: Any) -> Any:
    """None for anything else, and for a subclass, which may do more with its weight."""
    import torch

    if type(layer) is torch.nn.Linear:
        return layer if type(layer.weight) is torch.nn.Parameter else None
    # GPT-2's linear layers, whose weights are stored transposed.
    if type(layer).__name__ == "Conv1D" and type(layer).__module__.startswith("transformers."):
        linear = torch.nn.Linear(*layer.weight.shape, device="meta").eval()
        linear.weight, linear.bias = torch.nn.Parameter(layer.weight.T.contiguous()), layer.bias
        return linear
    return None

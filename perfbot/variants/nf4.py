"""bitsandbytes' 4-bit NormalFloat linear layers."""

from typing import Any

from perfbot.variants.torch_support.quantized import Quantized


class Nf4(Quantized):
    library = "bitsandbytes"
    quantization = "int4"
    # Its fast CPU kernel computes in this, whatever the dtype.
    precision = "bfloat16"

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

    def is_quantized(self, layer: Any) -> bool:
        from bitsandbytes.nn import LinearNF4

        return isinstance(layer, LinearNF4) and not layer.weight.is_floating_point()


variant = Nf4()

"""bitsandbytes' 8-bit linear layers (LLM.int8)."""

from typing import Any

from perfbot.variants.torch_support.quantized import Quantized

# Activations above this are multiplied at 16 bits. It is what transformers' `load_in_8bit` uses.
OUTLIER_THRESHOLD = 6.0


class BnbInt8(Quantized):
    library = "bitsandbytes"
    quantization = "int8"
    # It rounds activations to 8 bits, as many as this type has.
    precision = "bfloat16"

    def quantize(self, layer: Any) -> Any:
        from bitsandbytes.nn import Int8Params, Linear8bitLt

        sizes = layer.in_features, layer.out_features
        new = Linear8bitLt(*sizes, has_fp16_weights=False, threshold=OUTLIER_THRESHOLD, device="meta")
        # Moving weights from the CPU to a device is what quantizes them.
        new.weight = Int8Params(layer.weight.data.cpu(), requires_grad=False).to(layer.weight.device)
        new.bias = layer.bias
        return new.eval()

    def is_quantized(self, layer: Any) -> bool:
        from bitsandbytes.nn import Linear8bitLt

        return isinstance(layer, Linear8bitLt) and not layer.weight.is_floating_point()


variant = BnbInt8()

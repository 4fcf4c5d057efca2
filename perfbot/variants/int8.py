"""8-bit weights through torchao, with one scale for each output channel."""

from typing import Any

from perfbot.variants.torch_support.quantized import Torchao


class Int8(Torchao):
    quantization = "int8"

    def config(self, layer: Any) -> Any:
        from torchao.quantization import Int8WeightOnlyConfig

        # Otherwise torchao also turns on autotuning and TF32, and those would be measured too.
        return Int8WeightOnlyConfig(set_inductor_config=False)


variant = Int8()

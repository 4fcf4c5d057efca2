"""4-bit weights through torchao, with a scale and a zero point for each group."""

from typing import Any

from perfbot.variants.torch_support.quantized import Torchao

GROUP = 32


class Int4(Torchao):
    quantization = "int4"

    def config(self, layer: Any) -> Any:
        import torch
        from torchao import quantization as ao

        has_groups = layer.in_features % GROUP == 0
        # torch's packed 4-bit kernel exists only for this.
        if has_groups and layer.weight.is_cuda and layer.weight.dtype == torch.bfloat16:
            return ao.Int4WeightOnlyConfig(
                GROUP, set_inductor_config=False, int4_packing_format="tile_packed_to_4d"
            )
        return ao.IntxWeightOnlyConfig(
            weight_dtype=torch.int4,
            granularity=ao.PerGroup(GROUP) if has_groups else ao.PerAxis(0),
            mapping_type=ao.MappingType.ASYMMETRIC,
        )


variant = Int4()

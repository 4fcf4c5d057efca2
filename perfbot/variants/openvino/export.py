"""Turns the torch side's model into OpenVINO's format. Tracing carries the user's own layers over too."""

import json
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import openvino as ov

from perfbot.benchmarks.options import torch_module
from perfbot.benchmarks.text_embedding import TextEmbedding, config_of
from perfbot.errors import Unavailable
from perfbot.runtime import imports
from perfbot.variants.backend import NO_ENCODER, Task

MODEL = "openvino_model.xml"
DETAILS = "details.json"
# For int4: weights that share a scale. The model takes the first size that divides the width of every layer.
GROUP_SIZES = (64, 32, 16)


def export(benchmark: Task, folder: Path) -> None:
    """Writes the model in fp32, and its configs."""
    import torch

    # Otherwise a task's model would be built for the GPU, at 16 bits.
    benchmark.device = "cpu"
    torch.set_grad_enabled(False)
    module = torch_module(benchmark.model()).to("cpu", torch.float32).eval()
    generation = getattr(module, "generation_config", None)
    details = {"config": config_of(module), "generation_config": generation.to_dict() if generation else {}}
    if isinstance(benchmark, TextEmbedding):
        _export_encoder(module, benchmark._tokens(details["config"]), folder)
    elif details["config"].get("is_encoder_decoder"):
        raise Unavailable(NO_ENCODER.format("openvino"))
    else:
        details["vocabulary"] = module.get_input_embeddings().num_embeddings
        _export_decoder(module, folder)
    # The session's own check cannot see what was imported here.
    imports.verify()
    (folder / DETAILS).write_text(json.dumps(details, default=str))


def _export_encoder(module: Any, tokens: tuple[Any, Any], folder: Path) -> None:
    import torch

    class Pooled(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder = module

        def forward(self, input_ids: Any, attention_mask: Any) -> Any:
            result = self.encoder(input_ids=input_ids, attention_mask=attention_mask)
            states = result if hasattr(result, "shape") else result[0]
            weights = attention_mask.to(states.dtype).unsqueeze(-1)
            return (states * weights).sum(1) / weights.sum(1)

    # Two rows, one of them padded: a trace keeps whatever short cut its example allows.
    ids, mask = (torch.from_numpy(array[[0, -1]]) for array in tokens)
    mask[1, -1] = 0
    _make_masks_traceable()
    shapes = [(ov.PartialShape([-1, -1]), ov.Type.i64)] * 2
    model = ov.convert_model(Pooled().eval(), example_input=(ids, mask), input=shapes)
    ov.save_model(model, folder / MODEL, compress_to_fp16=False)


def _make_masks_traceable() -> None:
    """A traced length is a tensor, which transformers before 5.6 takes for a list of positions."""
    import torch
    import transformers

    if not (5, 0) <= tuple(map(int, transformers.__version__.split(".")[:2])) < (5, 6):
        return
    from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS, eager_mask, sdpa_mask

    def with_positions(make_mask: Any, **options: Any) -> Any:
        if isinstance(length := options.get("q_length"), torch.Tensor) and length.dim() == 0:
            options["q_length"] = torch.arange(length) + options.get("q_offset", 0)
        return make_mask(**options)

    for name, make_mask in (("eager", eager_mask), ("sdpa", sdpa_mask)):
        ALL_MASK_ATTENTION_FUNCTIONS.register(name, partial(with_positions, make_mask))


def _export_decoder(module: Any, folder: Path) -> None:
    from optimum.exporters.openvino import export_from_model

    try:
        export_from_model(module, folder, task="text-generation-with-past", stateful=True)
    except ValueError as error:
        if "support" not in str(error):
            raise
        raise Unavailable(
            f"optimum-intel cannot export a {module.config.model_type} model: {str(error)[:200]}"
        ) from None


def compress(source: Path, weights: str, folder: Path) -> None:
    """Quantizes weights alone, which takes no calibration data."""
    import nncf

    model = ov.Core().read_model(source / MODEL)
    options: dict[str, Any] = {"mode": nncf.CompressWeightsMode.INT8_ASYM}
    if weights == "int4":
        widths = {
            op.input(0).get_partial_shape()[-1].get_max_length() for op in model.get_ops() if _is_linear(op)
        }
        size = next(
            (size for size in GROUP_SIZES if all(width % size == 0 for width in widths if width > 0)), -1
        )
        options = {"mode": nncf.CompressWeightsMode.INT4_ASYM, "group_size": size, "ratio": 1.0}
    ov.save_model(nncf.compress_weights(model, **options), folder / MODEL, compress_to_fp16=False)
    shutil.copy(source / DETAILS, folder)


def _is_linear(op: Any) -> bool:
    return op.get_type_name() == "MatMul" and op.input_value(1).get_node().get_type_name() == "Constant"

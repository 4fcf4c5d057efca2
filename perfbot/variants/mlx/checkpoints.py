"""Finds the weights for a task: a checkpoint for MLX, the torch side's files, or the torch side's model."""

import contextlib
import importlib.util
import json
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx import nn

from perfbot.benchmarks import hub
from perfbot.benchmarks.text_embedding import config_of
from perfbot.errors import BenchmarkError, Unavailable
from perfbot.variants.backend import NO_ENCODER, Task, overrides

# Builds the module from a folder and its config. The last argument is `trust_remote_code`.
Reader = Callable[[Path, dict[str, Any], bool], Any]
INDEX = "model.safetensors.index.json"


@dataclass
class Checkpoint:
    module: Any
    config: dict[str, Any]
    generation_config: dict[str, Any]
    # From `mlx_model_id`, and so not from the torch side's own weights.
    is_foreign: bool = False
    # By way of a torch model.
    is_converted: bool = False
    # From the user's own `model`, whose dtype is kept.
    is_as_built: bool = False


def load(benchmark: Task, form: str | None, read: Reader) -> Checkpoint:
    """`form` is the variant's option that picks among several checkpoints, such as `int4`."""

    def from_folder(folder: Path, **origin: bool) -> Checkpoint:
        config = _read_json(folder / "config.json")
        if config.get("is_encoder_decoder"):
            raise Unavailable(NO_ENCODER.format("mlx"))
        module = read(folder, config, benchmark.trust_remote_code)
        generation = folder / "generation_config.json"
        return Checkpoint(module, config, _read_json(generation) if generation.exists() else config, **origin)

    named = getattr(benchmark, "mlx_model_id", None)
    named = named.get(form) if isinstance(named, Mapping) else named
    is_random, is_own = getattr(benchmark, "random_weights", False), overrides(benchmark, "model")
    if named and not is_random:
        if folder := _fetch(named, None):
            return from_folder(folder, is_foreign=True)
        raise BenchmarkError(f"{str(named)!r} has no model.safetensors. Check `mlx_model_id`.")
    if not is_own and not is_random:
        assert benchmark.model_id is not None
        if folder := _fetch(benchmark.model_id, benchmark.revision):
            return from_folder(folder)
        if not all(map(importlib.util.find_spec, ("torch", "transformers"))):
            raise Unavailable(
                f"{benchmark.model_id} has no model.safetensors, so torch has to read its weights. "
                "Install it with `pip install torch transformers`."
            )
    model = benchmark.model()
    if isinstance(model, nn.Module):
        config = config_of(model) or dict(getattr(getattr(model, "args", None), "__dict__", {}))
        return Checkpoint(model, config, config, is_as_built=True)
    _refuse_own_code(model)
    with tempfile.TemporaryDirectory() as temporary:
        model.save_pretrained(temporary)
        checkpoint = from_folder(Path(temporary), is_converted=True, is_as_built=is_own)
        # Until now, the arrays only point into the files.
        mx.eval(checkpoint.module.parameters())
    return checkpoint


def _refuse_own_code(model: Any) -> None:
    """Only weights carry over. A change to the user's own layers would never show in MLX's timings."""
    own = [model]
    if hasattr(model, "save_pretrained"):
        homes = {layer: getattr(layer.forward, "__module__", None) or "" for layer in model.modules()}
        own = [layer for layer, home in homes.items() if not home.startswith(("torch.", "transformers."))]
    if own:
        raise Unavailable(
            f"`model` runs code of its own in {type(own[0]).__name__}, which cannot be converted to MLX. "
            "Name a checkpoint in `mlx_model_id`, or return an mlx.nn.Module."
        )


def _fetch(model_id: str | Path, revision: str | None) -> Path | None:
    """The folder with a model's config and safetensors, or None if its weights are in another format."""
    if folder := hub.find_folder(model_id):
        return folder if any(folder.glob("model*.safetensors")) else None
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    def file(name: str) -> Path | None:
        # The cache comes first, so that every round gets the same weights. It also remembers what is absent.
        if (cached := try_to_load_from_cache(str(model_id), name, revision=revision)) is not None:
            return Path(cached) if isinstance(cached, str) else None
        with contextlib.suppress(errors.RemoteEntryNotFoundError):
            path = Path(hf_hub_download(str(model_id), name, revision=revision))
            hub.downloaded = True
            return path
        return None

    try:
        if not (config := file("config.json")):
            raise OSError("It has no config.json.")
        if not file("model.safetensors"):
            if not (index := file(INDEX)):
                return None
            for shard in sorted(set(_read_json(index)["weight_map"].values())):
                file(shard)
    except (OSError, ValueError) as error:
        raise BenchmarkError(
            f"Cannot download the model {str(model_id)!r}, and it is not a folder: {hub.first_line(error)} "
            "Check its name and the network; a gated model needs HF_TOKEN."
        ) from None
    with contextlib.suppress(OSError):
        file("generation_config.json")
    return config.parent


def _read_json(path: Path) -> dict[str, Any]:
    try:
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
        cause = "it holds no JSON object"
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise BenchmarkError(f"Cannot read {path}: {cause}. Save or download the model again.")

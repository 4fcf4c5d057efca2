"""Changes a torch model's fresh weights, for the output check alone. No timed call sees them.

Fresh weights mislead in two ways. Some start as constants, which hide whatever they multiply or are added to. The rest
are drawn, and differ once a commit draws in another order.
"""

import contextlib
import hashlib
import math
import sys
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

from perfbot.runtime.objects import ATOMS, CODE, attributes, first_items

# A weight that stays below this silences its branch, as a zeroed norm or a layer scale does.
SILENT = 1e-3
FINGERPRINT_VALUES = 32
# How far into a benchmark's attributes to look for models, and at how many items of each.
SEARCH_DEPTH, SEARCH_WIDTH = 3, 200
CONTAINERS = (dict, list, tuple)

Tensors = dict[str, Any]


def models_in(holder: Any, name: str = "", depth: int = SEARCH_DEPTH) -> dict[str, Any]:
    """The torch modules that something is or holds, by their path."""
    torch = sys.modules.get("torch")
    if torch and isinstance(holder, torch.nn.Module):
        return {name: holder}
    if not torch or not depth or type(holder) in ATOMS or isinstance(holder, CODE):
        return {}
    parts = first_items(holder, SEARCH_WIDTH) if isinstance(holder, CONTAINERS) else attributes(holder)
    models = {}
    for key, part in parts.items():
        models.update(models_in(part, f"{name}/{key}", depth - 1))
    return models


def weights_of(models: Mapping[str, Any]) -> Tensors:
    """Parameters and the statistics of norms, where they are plain floats."""
    by_id: dict[int, tuple[str, Any]] = {}
    for place, model in models.items():
        statistics = [(name, buffer) for name, buffer in model.named_buffers() if ".running_" in f".{name}"]
        for name, tensor in (*model.named_parameters(), *statistics):
            if _is_plain(tensor):
                by_id.setdefault(id(tensor), (f"{place}:{name}", tensor))
    return dict(by_id.values())


def fingerprint(tensor: Any) -> str:
    flat = tensor.detach().reshape(-1)
    values = flat[:: max(1, len(flat) // FINGERPRINT_VALUES - 1)].tolist()
    return hashlib.sha256(repr((tuple(tensor.shape), values)).encode()).hexdigest()[:12]


def constant_groups(models: Mapping[str, Any]) -> dict[str, tuple[list[Any], list[str]]]:
    """The silent weights, and all constant ones. With each, the fingerprints of what may have been derived from them.

    If a commit folds a norm into a convolution, changing the norm would tell apart two models that are equal.
    """
    weights = weights_of(models)
    constant = {name: weight for name, weight in weights.items() if _is_constant(weight)}
    silent = [weight for name, weight in constant.items() if not _is_offset(name) and _is_silent(weight)]
    known = set(map(id, weights.values()))
    others = [tensor for model in models.values() for tensor in _tensors_in(model) if id(tensor) not in known]
    groups = {"silent": (silent, [*silent, *others])} if silent else {}
    if weights:
        groups["constant"] = [*constant.values()], [*weights.values(), *others]
    return {name: (group, list(map(fingerprint, basis))) for name, (group, basis) in groups.items()}


@contextlib.contextmanager
def with_noise(tensors: list[Any]) -> Iterator[None]:
    """The noise depends on the shape alone, so that the sides agree whatever they name or order otherwise."""
    saved = [tensor.data.clone() for tensor in tensors]
    try:
        for tensor in tensors:
            draws = _uniform(tensor, str(tuple(tensor.shape)))
            noise = (0.2 + 0.3 * draws.abs()) * draws.sign() / math.sqrt(_fan_in(tensor))
            _assign(tensor, tensor.data + noise.to(tensor.device))
        yield
    finally:
        for tensor, values in zip(tensors, saved, strict=True):
            _assign(tensor, values)


def redraw(weights: Tensors, earlier: Mapping[str, str]) -> None:
    """Gives each fresh weight values that depend on its name alone. Loaded weights stay.

    `earlier` has the fingerprints from a build under other seeds: what differs now was drawn.
    """
    drawn = {name for name, tensor in weights.items() if earlier.get(name) not in (None, fingerprint(tensor))}
    if not drawn:
        return
    for name, tensor in weights.items():
        if name not in drawn and not _is_constant(tensor):
            continue
        draws = _uniform(tensor, name)
        # Sized so that a signal neither fades nor swells through many layers.
        if _fan_in(tensor) > 1:
            _assign(tensor, draws * math.sqrt(6 / _fan_in(tensor)))
        else:
            _assign(tensor, 0.05 * draws if _is_offset(name) else 0.75 + 0.25 * draws)


def _tensors_in(model: Any) -> list[Any]:
    """With those that a layer keeps outside its parameters and buffers, such as a cache."""
    held = [part for layer in model.modules() for part in vars(layer).values()]
    containers = [part for part in held if isinstance(part, CONTAINERS)]
    for container in containers:
        held += first_items(container, SEARCH_WIDTH).values()
    return list(filter(_is_plain, held))


def _is_plain(value: Any) -> bool:
    import torch

    is_dense = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
    is_float = is_dense and value.is_floating_point() and value.element_size() > 1
    return is_float and value.numel() > 0 and not value.is_meta


def _is_constant(tensor: Any) -> bool:
    flat = tensor.detach().reshape(-1)
    # A look at the start spares a pass over most weights.
    return all(bool((part == flat[0]).all()) or _is_silent(part) for part in (flat[:64], flat))


def _is_silent(tensor: Any) -> bool:
    return bool(tensor.detach().abs().max() < SILENT)


def _is_offset(name: str) -> bool:
    return name.endswith(("bias", "mean"))


def _fan_in(tensor: Any) -> int:
    return math.prod(tensor.shape[1:])


def _uniform(tensor: Any, key: str) -> Any:
    """From -1 to 1, without touching the global generators."""
    import torch

    generator = torch.Generator().manual_seed(zlib.crc32(key.encode()))
    return torch.rand(tensor.shape, generator=generator, dtype=torch.float32, device="cpu") * 2 - 1


def _assign(tensor: Any, values: Any) -> None:
    """In place, as compiled code and CUDA graphs hold on to the tensor."""
    import torch

    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        tensor.copy_(values)

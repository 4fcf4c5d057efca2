"""Ways to run a model. A backend builds a workload, and a variant changes a torch workload's model."""

import copy
import re
from collections.abc import Iterable, Mapping
from typing import Any

from perfbot.benchmarks.model import Variant
from perfbot.errors import BenchmarkError, suggest
from perfbot.variants.backend import Backend
from perfbot.variants.mlx import MlxBackend
from perfbot.variants.mpact import MpactBackend
from perfbot.variants.openvino import OpenVinoBackend
from perfbot.variants.torch import VARIANTS, TorchBackend

BACKENDS = {backend.name: backend for backend in (MlxBackend, MpactBackend, OpenVinoBackend)}


def names() -> list[str]:
    return sorted([*VARIANTS, *BACKENDS])


def name_of(entry: Any) -> str:
    """Of an entry in a benchmark's `variants`."""
    if isinstance(entry, (tuple, list)) and entry:
        return "+".join(map(name_of, entry))
    if isinstance(entry, str):
        return entry
    if not _is_variant(entry):
        raise BenchmarkError(
            f"`variants` holds {entry!r:.80}. Give a name, or a subclass of perfbot.Variant."
        )
    name = getattr(entry, "name", None)
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,59}", name) or name in ("eager", *BACKENDS):
        kind = entry if isinstance(entry, type) else type(entry)
        raise BenchmarkError(
            f"`name` of {kind.__name__} is {name!r:.80}. Give up to 60 letters, digits, dots, hyphens or "
            f"underscores, other than eager, {', '.join(BACKENDS)}."
        )
    return name


def own_among(entries: Iterable[Any]) -> dict[str, Any]:
    """The user's own variants by name, as classes or instances. Each hides a built-in one of its name."""
    own: dict[str, Any] = {}
    for entry in entries:
        for variant in filter(_is_variant, entry if isinstance(entry, (tuple, list)) else [entry]):
            if own.setdefault(name_of(variant), variant) is not variant:
                raise BenchmarkError(
                    f"Two variants are both called {variant.name}. Give each its own `name`."
                )
    return own


def find(name: str, own: Mapping[str, Any] | None = None) -> Backend:
    """What runs a name in `variants`. Names combine with a plus, as in `kernelized+compiled` or `mlx+int4`."""
    parts, known = name.split("+"), {**VARIANTS, **(own or {})}
    for part in parts:
        if part not in known and part not in BACKENDS:
            raise BenchmarkError(f"Unknown variant {part!r}. {suggest(part, [*known, *BACKENDS])}")
    if parts[0] in BACKENDS:
        return BACKENDS[parts[0]](parts[1:])
    if len(parts) > 1 and any(part in BACKENDS or part == "eager" for part in parts):
        raise BenchmarkError(
            f"The variants in {name!r} cannot be combined in that order. Put the backend first."
        )
    chosen = [known[part] for part in dict.fromkeys(parts)]
    return TorchBackend([entry() if isinstance(entry, type) else copy.copy(entry) for entry in chosen])


def _is_variant(entry: Any) -> bool:
    return issubclass(entry if isinstance(entry, type) else type(entry), Variant)

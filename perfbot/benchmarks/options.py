"""Checks the values that a benchmark gives, and turns them into what frameworks take."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from perfbot.errors import BenchmarkError

DTYPE_NAMES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "fp64": "float64"}


def full_dtype_name(dtype: Any, others: Collection[str] = ()) -> str:
    """Takes `fp16`, `float16`, and a framework's own dtypes."""
    name = choice("dtype", dtype_name(dtype), (*DTYPE_NAMES, *DTYPE_NAMES.values(), *others))
    return DTYPE_NAMES.get(name, name)


def torch_dtype(name: Any) -> Any:
    import torch

    return name if name is None or isinstance(name, torch.dtype) else getattr(torch, full_dtype_name(name))


def dtype_name(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]


def whole_number(option: str, value: Any) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise BenchmarkError(f"`{option}` cannot be {value!r}. Give a whole number from 1.")
    return value


def choice(option: str, value: str, allowed: Collection[str]) -> str:
    if value not in allowed:
        raise BenchmarkError(f"`{option}` cannot be {value!r}. Choose from {', '.join(allowed)}.")
    return value


def torch_module(module: Any) -> Any:
    import torch

    if not isinstance(module, torch.nn.Module):
        raise BenchmarkError(f"`model` returned {type(module).__name__}. Return a torch.nn.Module.")
    return module


def as_json(value: Any) -> Any:
    """A parameter as JSON, the same in every process."""
    if type(value).__module__ == "numpy" and not value.shape:
        value = value.item()
    if value is None or (type(value) in (bool, int) and abs(value) < 2**63):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, (list, tuple)):
        return [as_json(item) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted(map(as_json, value), key=str)
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if not isinstance(value, str):
        value = re.sub(r" at 0x\w+", "", getattr(value, "__name__", str(value)))
    return str(value).encode(errors="replace").decode()

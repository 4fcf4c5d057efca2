"""Puts what a variant returns in the place of a model, and changes the tensors inside inputs."""

import copy
import dataclasses
import functools
import inspect
from collections import OrderedDict, UserDict
from collections.abc import Callable
from typing import Any

from perfbot.errors import Unavailable


class StandIn:
    """Something that is called in the place of a module, which keeps its other methods, such as `generate`."""

    def __init__(self, module: Any, replacement: Callable[..., Any], variant: str) -> None:
        self.variant, self.was_called = variant, False

        @functools.wraps(module.forward)
        def forward(*arguments: Any, **options: Any) -> Any:
            self.was_called = True
            return replacement(*arguments, **options)

        # It shares the layers and the weights. The replacement may well call the module itself.
        self.module = copy.copy(module)
        self.module.forward = forward
        # Each hook runs once: those for inputs inside, and those for results outside.
        self.module._forward_pre_hooks, module._forward_hooks = OrderedDict(), OrderedDict()

    def check(self) -> None:
        if not self.was_called:
            raise Unavailable(
                f"What {self.variant} returned was never called, as nothing calls the model's `forward`. "
                "Change the model in place, and return it."
            )


def is_function_like(value: Any) -> bool:
    """Whether it only stands for `forward`. A compiled module hands its other methods to the eager one."""
    is_compiled = type(value).__name__ == "OptimizedModule"
    return is_compiled or inspect.isroutine(value) or isinstance(value, functools.partial)


def rebind(holder: Any, old: Any, new: Any, variant: str) -> None:
    """Gives a pipeline or a trainer another module."""
    attributes = holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})
    names = [name for name, value in attributes.items() if value is old]
    if not names:
        raise Unavailable(f"The module lies deep in the pipeline, so {variant} must change it in place.")
    attributes.update(dict.fromkeys(names, new))


def tensors_in(value: Any) -> list[Any]:
    """Those that `map_tensors` reaches."""
    tensors: list[Any] = []

    def note(tensor: Any) -> Any:
        tensors.append(tensor)
        # Its container is built again, and one such as a PackedSequence checks what it is given.
        return tensor

    map_tensors(note, value)
    return tensors


def dense_tensors(inputs: Any) -> list[Any]:
    """Those that are not sparse, as views that can be written."""
    import torch

    # A broadcast axis is cut to the one element that it holds.
    return [
        tensor.detach()[tuple(slice(None if stride else 1) for stride in tensor.stride())]
        for tensor in tensors_in(inputs)
        if tensor.layout == torch.strided
    ]


def map_tensors(change: Callable[[Any], Any], inputs: Any) -> Any:
    """A copy with each tensor changed: in lists, tuples, dicts, dataclasses and a tokenizer's result."""
    import torch
    from torch.utils._pytree import tree_map

    def visit(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return change(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
        elif isinstance(value, UserDict):
            names = ["data"]
        else:
            return value
        changed = copy.copy(value)
        for name in names:
            # It may be frozen, and its `__init__` may do more than assign.
            object.__setattr__(changed, name, tree_map(visit, getattr(value, name)))
        return changed

    return tree_map(visit, inputs)

"""Looks inside the objects that a benchmark holds or returns."""

import gc
import itertools
import types
from collections.abc import Callable
from typing import Any

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
# These lead to the whole program, not to its data.
CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.FrameType)


def attributes(value: Any) -> dict[str, Any]:
    """What an object stores, in its dict or its slots."""
    slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ())]
    names = [*getattr(value, "__dict__", ()), *slots]
    return {
        name: getattr(value, name, None)
        for name in names
        if isinstance(name, str) and name[:2] not in ("", "__")
    }


def first_items(collection: Any, count: int) -> dict[Any, Any]:
    """The items at a collection's start, by key or by position."""
    items = collection.items() if isinstance(collection, dict) else enumerate(collection)
    return dict(itertools.islice(items, count))


def reachable(
    root: Any,
    leaf: type | tuple[()] = (),
    parts_of: Callable[[Any], list[Any]] = gc.get_referents,
    ignored: frozenset[type] = ATOMS,
) -> tuple[list[Any], dict[int, Any]]:
    """Returns all that `root` is or holds: the instances of `leaf`, which are not looked into, and the rest by id."""
    leaves = []
    others: dict[int, Any] = {}
    waiting = [root]
    while waiting:
        value = waiting.pop()
        if issubclass(type(value), leaf):
            leaves.append(value)
        elif id(value) not in others and not issubclass(type(value), CODE):
            others[id(value)] = value
            parts = parts_of(value)
            # This test passes over a million numbers without a loop in Python.
            if not ignored.issuperset(map(type, parts)):
                waiting += [part for part in parts if type(part) not in ignored]
    return leaves, others

"""Looks inside the objects that a benchmark holds or returns."""

import gc
import itertools
import types
from collections.abc import Set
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


def reachable(*roots: Any, ignored: Set[type] = frozenset()) -> dict[int, Any]:
    """Return by id all the data that some objects lead to, but for values of the ignored types."""
    seen: dict[int, Any] = {}
    level = list(roots)
    while level:
        data = (value for value in level if type(value) not in ignored and not issubclass(type(value), CODE))
        fresh = {id(value): value for value in data if id(value) not in seen}
        seen.update(fresh)
        level = gc.get_referents(*fresh.values())
    return seen

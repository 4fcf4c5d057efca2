"""Tells whether a call has changed or used up the data that its benchmark holds."""

import operator
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from perfbot.runtime.objects import first_items

# Of each container. A sort or a drain shows at its start, or in its length.
ITEMS, DEPTH = 100, 1


def fingerprint(benchmark: object) -> dict[str, Any]:
    """By attribute. Those that start empty are left out: they are caches and logs, not inputs."""
    return {name: found for name, value in vars(benchmark).items() if (found := _of(value, DEPTH))}


def has_changed(benchmark: object, before: Mapping[str, Any]) -> bool:
    after = fingerprint(benchmark)
    return any(after.get(name) != found for name, found in before.items())


def _of(value: Any, depth: int) -> Any:
    if type(value) in (list, tuple, dict, set, deque, bytearray):
        items = first_items(value, ITEMS).values()
        return len(value) and (len(value), [(id(item), depth and _of(item, depth - 1)) for item in items])
    if isinstance(value, Iterator):
        return operator.length_hint(value)
    if type(value).__module__ == "numpy" and type(value).__name__ == "ndarray":
        return value.flat[:ITEMS].tobytes()
    if type(value).__name__ == "Tensor" and hasattr(value, "is_inference") and not value.is_inference():
        # torch counts the writes to a tensor.
        return 1 + value._version
    return None

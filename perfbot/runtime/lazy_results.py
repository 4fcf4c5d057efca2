"""Makes a call do its work before it returns, where it would only promise to."""

import contextlib
import dataclasses
import functools
import gc
import inspect
import io
import itertools
import sys
import types
from collections import UserDict, UserList, deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from perfbot.errors import BenchmarkError
from perfbot.runtime.objects import ATOMS, CODE, attributes, reachable

CONTAINERS = (list, tuple, dict, set, frozenset, deque, types.SimpleNamespace, UserDict, UserList)
# By module and class, what waits for a promise and gives its value.
PROMISES: dict[tuple[str, str], Callable[[Any], Any]] = {
    ("concurrent.futures", "Future"): lambda future: future.result(),
    ("multiprocessing.pool", "ApplyResult"): lambda result: result.get(),
    ("multiprocessing.process", "BaseProcess"): lambda process: _join(process),
    ("threading", "Thread"): lambda thread: _join(thread),
    ("subprocess", "Popen"): lambda child: (
        child.communicate() if child.returncode is None else None,
        child.wait(),
    ),
    ("torch._C", "Future"): lambda future: future.wait(),
    ("torch.distributed", "Work"): lambda work: work.wait(),
    ("jax", "Array"): lambda array: array.block_until_ready(),
    ("dask.base", "DaskMethodsMixin"): lambda graph: graph.compute(),
    ("polars", "LazyFrame"): lambda frame: frame.collect(),
}
# An object's iterator that gives more items than this is taken for an endless one.
ENDLESS = 1_000_000
# About how many values of a first result are searched for promises.
SEARCHED = 20_000
# By id, each promise with the value that it gave.
Values = dict[int, tuple[Any, Any]]


class Finished(NamedTuple):
    result: Any
    values: Values


class Finisher:
    """Finishes the results of one case. The first shows how deep to look, since looking is timed too."""

    def __init__(self) -> None:
        self.depth = -1
        self.endless: set[Any] = set()
        # Even an iterator that the call itself returns may be endless, or somebody's state.
        self.is_wary = False

    @property
    def is_needed(self) -> bool:
        """Any later call may return MLX arrays, whatever the first one did."""
        return self.depth >= 0 or "mlx.core" in sys.modules

    def first(self, result: Any) -> Any:
        """Looks at any depth, though not at every item of a huge result."""
        if isinstance(result, Finished):
            return result
        values: Values = {}
        self._walk(result, values, is_search=True)
        return self(result, values)

    def __call__(self, result: Any, values: Values | None = None) -> Any:
        if type(result) in ATOMS:
            return result
        values = values or {}
        self._walk(result, values, is_search=False)
        if values:
            result = Finished(result, values)
        if mx := sys.modules.get("mlx.core"):
            # Until now they are only recipes.
            mx.eval(arrays_in(result))
        return result

    def _walk(self, result: Any, values: Values, *, is_search: bool) -> None:
        # Holds each value, so that its id cannot pass to another.
        seen: dict[int, Any] = {}
        # With each value: whether it is plainly the call's data, and not the attribute of an ordinary object.
        level, depth = [(result, True)], 0
        while level and (depth <= max(self.depth, 0) or (is_search and len(seen) < SEARCHED)):
            fresh = {id(value): (value, is_data) for value, is_data in level if id(value) not in seen}
            seen.update(fresh)
            if self._finish([entry for key, entry in fresh.items() if key not in values], values):
                self.depth = max(self.depth, depth)
            if depth >= self.depth and not is_search:
                break
            most = SEARCHED // 10 // max(len(fresh), 1) + 10 if is_search else None
            level, depth = [], depth + 1
            for key, (value, is_data) in fresh.items():
                level += [(values[key][1], True)] if key in values else _parts(value, is_data, most)

    def _finish(self, level: list[tuple[Any, bool]], values: Values) -> bool:
        before, waiting = len(values), []
        for value, is_data in level:
            kind: type = type(value)
            method = _method(kind)
            if method is awaited:
                waiting.append(value)
            elif method is list:
                if (items := self._items(value, is_data)) is not None:
                    values[id(value)] = value, items
            elif method:
                values[id(value)] = value, method(value)
        if waiting:
            for value, answer in zip(waiting, _all_awaited(waiting), strict=True):
                values[id(value)] = value, answer
        return len(values) > before

    def _items(self, iterator: Any, is_data: bool) -> list[Any] | None:
        """None for an iterator that is its holder's state, such as a stream of batches."""
        is_data &= not self.is_wary
        if isinstance(iterator, io.IOBase):
            return list(iterator) if is_data and not iterator.closed and iterator.readable() else None
        if is_data:
            return list(iterator)
        source = getattr(iterator, "gi_code", type(iterator))
        if source in self.endless or (inspect.isgenerator(iterator) and not _is_unstarted(iterator)):
            return None
        if len(items := list(itertools.islice(iterator, ENDLESS))) < ENDLESS:
            return items
        self.endless.add(source)
        return None


@functools.cache
def _method(kind: type) -> Callable[[Any], Any] | None:
    """Return what finishes a value of this type. Testing each value for every promise would take microseconds."""
    if hasattr(kind, "__await__") or hasattr(kind, "__anext__"):
        return awaited
    if issubclass(kind, Iterator):
        return None if issubclass(kind, (io.StringIO, io.BytesIO, itertools.count, itertools.cycle)) else list
    for (module, name), method in PROMISES.items():
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return method
    return None


def _parts(value: Any, is_data: bool, most: int | None) -> list[tuple[Any, bool]]:
    if type(value) in (list, tuple, dict):
        parts = list(itertools.islice(value.values() if type(value) is dict else value, most))
    elif isinstance(value, CONTAINERS) or dataclasses.is_dataclass(type(value)):
        # The collector knows what any object holds: items, attributes and slots alike.
        parts = gc.get_referents(value)
    elif callable(value) or isinstance(value, CODE):
        return []
    else:
        # A private future or thread is how the object works. A private generator that nothing has started is not.
        parts = [part for name, part in attributes(value).items() if name[0] != "_" or _is_unstarted(part)]
        is_data = False
    if ATOMS.issuperset(map(type, parts)):
        return []
    return [(part, is_data) for part in parts if type(part) not in ATOMS]


def _is_unstarted(value: Any) -> bool:
    if inspect.isgenerator(value):
        return inspect.getgeneratorstate(value) == inspect.GEN_CREATED
    return inspect.iscoroutine(value) and inspect.getcoroutinestate(value) == inspect.CORO_CREATED


def _join(worker: Any) -> None:
    """A daemon is meant to outlive the call."""
    if worker.is_alive() and not worker.daemon:
        worker.join()


def arrays_in(result: Any) -> list[Any]:
    """The MLX arrays that anything in it holds."""
    array = sys.modules["mlx.core"].array
    return [value for value in reachable(result, ignored=ATOMS).values() if issubclass(type(value), array)]


def awaited(result: Any) -> Any:
    """Runs what an `async def` hook returned. Every hook and call of a case uses one event loop."""
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise BenchmarkError(
            f"`{result.__name__}` has a `yield`, so it would never run. Clean up in `teardown`."
        )
    return _all_awaited([result])[0] if inspect.isawaitable(result) else result


def _all_awaited(promises: list[Any]) -> list[Any]:
    import asyncio

    async def value(promise: Any) -> Any:
        return await promise if inspect.isawaitable(promise) else [item async for item in promise]

    async def values() -> list[Any]:
        # Together, since one may wait for another.
        return await asyncio.gather(*map(value, promises)) if promises[1:] else [await value(promises[0])]

    if running := asyncio._get_running_loop():
        # An async test is waiting for this, so its own loop cannot go on.
        asyncio._set_running_loop(None)
        try:
            return _spare_loop().run_until_complete(values())
        finally:
            asyncio._set_running_loop(running)
    loop = promises[0].get_loop() if asyncio.isfuture(promises[0]) else _event_loop()
    return loop.run_until_complete(values())


@functools.cache
def _spare_loop() -> Any:
    return sys.modules["asyncio"].new_event_loop()


def _event_loop() -> Any:
    """The thread's own, on which a plain `setup` may have started tasks."""
    import asyncio

    # With none set, newer Pythons raise, or warn and so raise where warnings are errors.
    with contextlib.suppress(RuntimeError, DeprecationWarning):
        if not (loop := asyncio.get_event_loop()).is_closed():
            return loop
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    return loop

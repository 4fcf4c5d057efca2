"""Makes a call do its work before it returns, where it would only promise to."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any


def forcing(result: Any) -> Callable[[Any], Any] | None:
    """What finishes a result like this one, inside the timed region. None if it is already finished."""
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        import asyncio

        loop = asyncio.new_event_loop()
        return lambda promise: loop.run_until_complete(_awaited(promise))
    if isinstance(result, Iterator):
        return list
    return None


async def _awaited(promise: Any) -> Any:
    return [item async for item in promise] if inspect.isasyncgen(promise) else await promise

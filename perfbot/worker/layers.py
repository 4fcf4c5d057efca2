"""Lets a turn end after any layer of an eager model.

A shared machine disturbs a call in short bursts. The more parts a call has, the fewer of them a burst can spoil.
"""

import contextlib
import sys
import time
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from perfbot.runtime import clock, steps
from perfbot.runtime.patches import Patch

# By id, the functions that tell the time, and their ticks in a second.
CLOCKS = {
    id(getattr(time, name + suffix)): ticks
    for name in ("time", "monotonic", "perf_counter")
    for suffix, ticks in (("", 1), ("_ns", 10**9))
}


class Layers:
    def __init__(self, layers: Sequence[Any]) -> None:
        self.layers = layers
        self.paused_before = 0.0
        # Also where a module has imported a clock by name. A lazy module would load if it were looked into.
        modules = (module for module in list(sys.modules.values()) if type(module) is types.ModuleType)
        self.clocks = [
            (module, name)
            for module in modules
            for name, value in vars(module).items()
            if id(value) in CLOCKS
        ]

    @contextlib.contextmanager
    def marking(self) -> Iterator[None]:
        """Code does not expect a pause inside a forward pass, so Python's clocks stand still during one."""
        self.paused_before = clock.paused
        with contextlib.ExitStack() as patches:
            # A forward hook would take torch's own transformer layers off their fast path.
            for layer in self.layers:
                patches.enter_context(Patch(layer, "forward", self._forward))
            for module, name in self.clocks:
                patches.enter_context(Patch(module, name, self._read_clock))
            yield

    def _forward(self, forward: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        result = forward(*arguments, **options)
        steps.boundary()
        return result

    def _read_clock(self, read: Callable[[], float]) -> float:
        now = read()
        return now - type(now)((clock.paused - self.paused_before) * CLOCKS.get(id(read), 0))

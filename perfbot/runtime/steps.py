"""`perfbot.step`: the tokens, batches or denoising steps of a call. Each is timed, and the sides can swap after it."""

import itertools
import statistics
import sys
import threading
from collections.abc import Callable
from typing import Any

from perfbot.runtime import processes
from perfbot.runtime.devices import Device

# Of one call. More are averaged in groups.
MOST_SAMPLES = 1000

_on_step: Callable[[], None] | None = None
_current: "Steps | None" = None


def step() -> None:
    """Ends a token or a training step, which gives `step_latency`. Outside perfbot it does nothing."""
    if _on_step:
        _on_step()


def boundary() -> None:
    """For a task that times its steps by itself."""
    if _current:
        _current.reach_boundary()


class Steps:
    """Of one case's calls."""

    def __init__(self, device: Device, pause: Callable[[], object]) -> None:
        global _on_step, _current
        self.device, self.thread = device, threading.get_native_id()
        # Of the call that is running, from its start.
        self.marks: list[Any] = []
        self.is_marked = False
        # Called at each end of a step.
        self.pause: Callable[[], object] | None = pause
        # Traced, the marks would be guards, and each step would compile again.
        disable = getattr(sys.modules.get("torch._dynamo"), "disable", lambda function: function)
        _on_step, _current = disable(self._mark), self

    def timing(self, call: Callable[[], Any], phases: dict[str, list[float]]) -> Callable[[], Any]:
        """`call`, adding the seconds of its steps to `phases`."""

        def timed() -> Any:
            self.marks = [self.device.mark()]
            result = call()
            self.device.synchronize()
            marks, self.marks = self.marks, []
            if seconds := [self.device.seconds(*pair) for pair in itertools.pairwise(marks)]:
                size = -(-len(seconds) // MOST_SAMPLES)
                groups = (seconds[start : start + size] for start in range(0, len(seconds), size))
                phases.setdefault("step_latency", []).extend(map(statistics.fmean, groups))
            return result

        return timed

    def reach_boundary(self) -> None:
        if self.pause and threading.get_native_id() == self.thread:
            self.pause()

    def _mark(self) -> None:
        self.is_marked = True
        if self.marks:
            self.marks.append(self.device.mark())
        self.reach_boundary()


def has_background() -> bool:
    """Whether a stop would give some work free time."""
    events = sys.modules.get("asyncio.events")
    return bool(events and events._get_running_loop()) or processes.has_threads() or processes.has_children()

"""Watches a process's first calls, which may compile, and which show where later ones can pause."""

import itertools
from array import array
from collections.abc import Callable

from perfbot.benchmarks.workload import Workload
from perfbot.errors import BenchmarkError
from perfbot.runtime import clock, dynamo
from perfbot.runtime.steps import has_background

# Dynamo gives up on a function after 8 compilations.
MAX_COMPILING_CALLS = 12
# Waiting for the device at each step may change a call by no more than this part of it.
MOST_WAITING = 0.01


class FirstCalls:
    def __init__(self, workload: Workload, on_compiled: Callable[[], object]) -> None:
        """`on_compiled` is called at each step, and after each call, once something has been compiled."""
        self.workload = workload
        self.on_compiled = on_compiled
        self.compilations_before = workload.compilations()
        self.start = clock.now()
        # Of the latest call, those at which a turn could end.
        self.step_ends = array("d")
        self.waited = 0.0

    def note_step(self) -> None:
        if not has_background():
            self.step_ends.append(clock.now())
        if self.workload.compilations() > self.compilations_before:
            self.on_compiled()

    def wait_for_device(self) -> None:
        start = clock.now()
        self.workload.device.synchronize()
        self.waited += clock.now() - start

    def longest_step(self) -> float:
        """Returns its seconds, for a first call that has just ended."""
        marks = [self.start, *self.step_ends, clock.now()]
        return max(end - start for start, end in itertools.pairwise(marks))

    def finish_compiling(self, time_call: Callable[[], float]) -> list[float]:
        """Calls again for as long as the call before compiled something, and returns the seconds of these calls."""
        seconds: list[float] = []
        compilations = self.compilations_before
        dynamo.end_compile_workers()
        while self.workload.compilations() > compilations:
            compilations = self.workload.compilations()
            if len(seconds) == MAX_COMPILING_CALLS:
                raise BenchmarkError(
                    "Every call compiles again. Run it with TORCH_LOGS=recompiles to see why."
                )
            self.on_compiled()
            del self.step_ends[:]
            seconds.append(time_call())
            dynamo.end_compile_workers()
        return seconds

"""asv's five kinds of benchmark, each as a benchmark of perfbot's."""

import copy
import functools
import inspect
import math
import os
import pickle
import socket
import subprocess
import sys
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfbot.benchmarks.base import Benchmark
from perfbot.benchmarks.workload import Workload
from perfbot.errors import BenchmarkError, Unavailable
from perfbot.runtime import clock, contention, lazy_results, objects, prepared, recording
from perfbot.units import parse_unit
from perfbot.worker import faults
from perfbot.worker.suites.case import needs_no_arguments
from perfbot.worker.suites.repeatable import is_repeatable

CACHE_FILE = "cache.pickle"
# A quicker `setup` is simply run before every call.
EXPENSIVE_SETUP_SECONDS = 0.01
# Its standard input is a socket. There it says when it is set up and when it is done, or else what it raised.
# It lingers so that its exit stays off the clock.
RAW_TIMER = """
import os, sys
line = os.dup(0)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
names = {"__name__": "__main__"}
try:
    for code in [compile(sys.argv.pop(1), "<timeraw>", "exec") for _ in ("setup", "statement")]:
        exec(code, names)
        os.write(line, b".")
        os.read(line, 1)
except BaseException as error:
    os.write(line, f"{type(error).__name__}: {error}".encode(errors="replace"))
"""


@dataclass(frozen=True)
class Definition:
    # Where its attributes are looked up: the function, the instance of its class if it has one, and the module.
    sources: tuple[Any, ...]

    @property
    def function(self) -> Any:
        return self.sources[0]

    def first(self, name: str, default: Any = None) -> Any:
        values = (getattr(source, name, None) for source in self.sources)
        return next((value for value in values if value is not None), default)

    def every(self, hook: str) -> list[Any]:
        """Innermost first, and in any letter case."""
        hooks = (
            getattr(source, name) for source in self.sources for name in dir(source) if name.lower() == hook
        )
        return [function for function in hooks if function is not None]


class Timed(Benchmark):
    """`time_`."""

    definition: Definition
    # Its parameters, after what `setup_cache` returned.
    arguments: tuple[Any, ...]

    def setup(self) -> None:
        try:
            start = clock.now()
            self._use_cache()
            self.cache_seconds = clock.now() - start
            self._set_up()
        except NotImplementedError as error:
            raise Unavailable(str(error) or "Its set-up raised NotImplementedError.") from None

    def teardown(self) -> None:
        for hook in self.definition.every("teardown"):
            lazy_results.awaited(hook(*self.arguments))

    def run(self) -> Any:
        return self.definition.function(*self.arguments)

    def _set_up(self) -> None:
        for hook in reversed(self.definition.every("setup")):
            lazy_results.awaited(hook(*self.arguments))

    def _workload(self) -> Workload:
        is_direct = type(self).run is Timed.run
        workload = Workload(
            functools.partial(self.definition.function, *self.arguments) if is_direct else self.run
        )
        # Only a side's first process pays for it.
        workload.untimed_seconds = self.cache_seconds
        return workload

    def _use_cache(self) -> None:
        """Runs `setup_cache` once for each side. Its benchmarks run in the folder where it left its files."""
        if not (build := self.definition.first("setup_cache")):
            return

        def write_cache(folder: Path) -> None:
            os.chdir(folder)
            for hook in reversed(self.definition.every("setup")):
                if not inspect.ismethod(hook) and needs_no_arguments(hook):
                    hook()
            (folder / CACHE_FILE).write_bytes(pickle.dumps(build()))

        owner = type(getattr(build, "__self__", None))
        os.chdir(prepared.folder((owner, build.__module__, build.__qualname__), write_cache))
        cache = pickle.loads(Path(CACHE_FILE).read_bytes())
        if cache is not None:
            self.arguments = (cache, *self.arguments)


class TimedAfresh(Timed):
    """`time_` with a `setup`, which asv runs again between any two calls."""

    is_used = False

    def can_keep_state(self, call: Callable[[], Any], call_seconds: float) -> bool:
        """Say whether `setup` is expensive, and calls are the same without it. This sets up and calls again."""
        # That is how a suite tells asv that a call uses up its state. And `iterations` is a promised number of calls.
        if self.definition.first("number") == 1 or self.iterations or self.warmup is not None:
            return False
        with contention.Stopwatch() as renewing:
            self.before_call()
        if renewing.seconds < max(EXPENSIVE_SETUP_SECONDS, call_seconds):
            return False
        return is_repeatable(call, self.definition.sources[1:], self.arguments)

    def before_call(self) -> None:
        if self.is_used:
            self.teardown()
            self._set_up()
        self.is_used = True


class TimedRaw(Timed):
    """`timeraw_`: it returns code, which is timed once in a new interpreter."""

    check_output = False
    child: "subprocess.Popen[bytes] | None" = None

    def before_call(self) -> None:
        self._end_child()
        code = self.definition.function(*self.arguments)
        statement, setup = map(textwrap.dedent, code if isinstance(code, tuple) else (code, ""))
        env = {str(key): str(value) for key, value in self.definition.first("env", {}).items()}
        command = [sys.executable, "-c", RAW_TIMER, setup, statement]
        self.line, theirs = socket.socketpair()
        with theirs:
            self.child = subprocess.Popen(command, stdin=theirs.fileno(), env=os.environ | env)
        self._wait()

    def run(self) -> None:
        self.line.send(b".")
        self._wait()

    def teardown(self) -> None:
        self._end_child()
        super().teardown()

    def _wait(self) -> None:
        answer = self.line.recv(faults.MAX_MESSAGE).decode(errors="replace")
        if answer != ".":
            raise BenchmarkError(f"The code that it returned did not finish. {answer}")

    def _end_child(self) -> None:
        if self.child:
            self.line.close()
            self.child.wait()


class Measured(Timed):
    """`peakmem_`, which is not timed: one call in each process gives its value."""

    check_output, iterations = False, 1


class Size(Measured):
    """`mem_`. As in asv, it is what a shallow copy of the result adds."""

    def run(self) -> None:
        result = super().run()
        twin = copy.copy(result)
        # Python makes an object's dict only when something asks for it.
        held, copied = (objects.reachable(root, getattr(root, "__dict__", None)) for root in (result, twin))
        sizes = (sys.getsizeof(copied[key]) for key in copied.keys() - held.keys())
        recording.record("memory", sum(8 * math.ceil(size / 8) for size in sizes), unit="bytes")


class Tracked(Measured):
    """`track_`."""

    def run(self) -> None:
        result = lazy_results.awaited(super().run())
        try:
            value = float(result)
        except (TypeError, ValueError):
            raise Unavailable(f"It returned {type(result).__name__}. Return one number.") from None
        if not math.isfinite(value):
            raise Unavailable(f"It returned {value}.")
        unit = str(self.definition.first("unit", "unit"))
        # Where the unit does not tell, lower is better, as in asv.
        better: Any = "higher" if parse_unit(unit).higher_is_better else "lower"
        recording.record("value", value, unit="s" if unit == "seconds" else unit, better=better)


def choose(name: str, definition: Definition) -> type[Timed]:
    timed = TimedAfresh if definition.every("setup") else Timed
    return {"time": timed, "timeraw": TimedRaw, "peakmem": Measured, "mem": Size, "track": Tracked}[name]

"""asv's five kinds of benchmark, each as a benchmark of perfbot's."""

import contextlib
import copy
import functools
import gc
import hashlib
import inspect
import math
import os
import pickle
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfbot.benchmarks.base import Benchmark
from perfbot.benchmarks.workload import Workload
from perfbot.errors import BenchmarkError, Unavailable
from perfbot.runtime import clock, lazy_results, objects, processes, recording
from perfbot.units import parse_unit
from perfbot.worker.suites.case import needs_no_arguments

# Says when it is set up and when it is done, and lingers so that its exit stays off the clock.
RAW_TIMER = """
def main(line, setup, statement):
    import os
    names, statement = {"__name__": "__main__"}, compile(statement, "<timeraw>", "exec")
    exec(setup, names)
    os.write(line, b"."); os.read(line, 1)
    exec(statement, names)
    os.write(line, b"."); os.read(line, 1)
import sys
main(*eval(sys.stdin.read()))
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
        found = (getattr(one, name) for one in self.sources for name in dir(one) if name.lower() == hook)
        return [function for function in found if function is not None]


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
        owner = type(getattr(build, "__self__", None))
        key = repr([(one.__module__, one.__qualname__) for one in (owner, build)])
        if sys.gettrace():
            # A trace must see the code that it runs for each case.
            key += str(os.getpid())
        folder = Path(tempfile.gettempdir(), f"asv-{hashlib.sha256(key.encode()).hexdigest()[:16]}")
        file = folder / "cache.pickle"
        # In a process of its own, so that its memory is no part of this case's.
        if not file.exists() and processes.can_fork():
            if not (child := processes.fork()):
                with contextlib.suppress(BaseException):
                    self._write_cache(build, file)
                os._exit(0)
            os.waitpid(child, 0)
        if not file.exists():
            self._write_cache(build, file)
        os.chdir(folder)
        if (cache := pickle.loads(file.read_bytes())) is not None:
            self.arguments = (cache, *self.arguments)

    def _write_cache(self, build: Any, file: Path) -> None:
        shutil.rmtree(file.parent, ignore_errors=True)
        file.parent.mkdir()
        os.chdir(file.parent)
        for hook in reversed(self.definition.every("setup")):
            if not inspect.ismethod(hook) and needs_no_arguments(hook):
                hook()
        file.with_suffix(".part").write_bytes(pickle.dumps(build()))
        file.with_suffix(".part").rename(file)


class TimedAfresh(Timed):
    """`time_` with a `setup`, which asv runs again between any two calls."""

    is_used = False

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
        self.line, theirs = socket.socketpair()
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            self.child = subprocess.Popen(
                [sys.executable, "-c", RAW_TIMER],
                stdin=subprocess.PIPE,
                stderr=self.errors,
                env={**os.environ, **env},
                pass_fds=[theirs.fileno()],
            )
            assert self.child.stdin
            with self.child.stdin as pipe:
                pipe.write(ascii((theirs.fileno(), setup, statement)).encode())
        self._wait()

    def run(self) -> None:
        self.line.send(b".")
        self._wait()

    def teardown(self) -> None:
        self._end_child()
        super().teardown()

    def _wait(self) -> None:
        if not self.line.recv(1):
            assert self.child
            self.child.wait()
            self.errors.seek(0)
            last = self.errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise BenchmarkError(f"The code that it returned did not finish. {last}")

    def _end_child(self) -> None:
        if self.child:
            self.line.close()
            self.child.wait()
            self.errors.close()


class Measured(Timed):
    """`peakmem_`, which is not timed: one call in each process gives its value."""

    check_output, iterations = False, 1


class Size(Measured):
    """`mem_`. As in asv, it is what a shallow copy of the result adds."""

    def run(self) -> None:
        result = super().run()
        held = _reachable(result)
        added = (one for key, one in _reachable(copy.copy(result)).items() if key not in held)
        recording.record("memory", sum(8 * math.ceil(sys.getsizeof(one) / 8) for one in added), unit="bytes")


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


def _reachable(result: Any) -> dict[int, Any]:
    """By id."""
    found: dict[int, Any] = {}
    waiting = [result]
    while waiting:
        if id(value := waiting.pop()) not in found and not isinstance(value, objects.CODE):
            found[id(value)] = value
            waiting += [*gc.get_referents(value), getattr(value, "__dict__", None)]
    return found

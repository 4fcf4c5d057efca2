"""The `benchmark` fixture that a test gets, and the function that it is given as a benchmark of perfbot's."""

import contextlib
import functools
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from perfbot.benchmarks.base import Benchmark
from perfbot.benchmarks.workload import Workload
from perfbot.errors import BenchmarkError, Unavailable
from perfbot.runtime import lazy_results
from perfbot.worker.suites.case import needs_no_arguments

Function = Callable[..., Any]
# pytest-benchmark's defaults, which perfbot does not obey.
TIMING_OPTIONS = {
    "min_rounds": 5,
    "min_time": 5e-6,
    "max_time": 1.0,
    "warmup": False,
    "disable_gc": False,
    "timer": "perf_counter",
}
# What `stats` repeats of its fixture.
DESCRIPTION = ("name", "fullname", "group", "param", "params", "extra_info", "options")


class Call(Benchmark):
    """A function with its arguments."""

    # The calls that `pedantic` asks for.
    count: int | None = None

    def __init__(self, target: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.target, self.args, self.kwargs = target, args, kwargs
        # Where the session looks for models, and for input that a call changes.
        held = [getattr(target, "__self__", None), *args, *kwargs.values()]
        for cell in getattr(target, "__closure__", None) or ():
            with contextlib.suppress(ValueError):
                held.append(cell.cell_contents)
        vars(self).update({f"held{number}": value for number, value in enumerate(held)})

    def run(self) -> Any:
        return self.target(*self.args, **self.kwargs)

    def plainly(self, count: int = 1) -> Any:
        """Makes calls that are not measured, and gives the last one's result."""
        for _ in range(count):
            self.before_call()
            result = self.run()
        self.teardown()
        return result

    def _workload(self) -> Workload:
        return Workload(functools.partial(self.target, *self.args, **self.kwargs))


class PreparedCall(Call):
    """`pedantic`'s, with its `setup` before each call and its `teardown` after."""

    prepare: Function | None = None
    clean: Function | None = None
    is_prepared = False

    def before_call(self) -> None:
        self.teardown()
        if self.prepare and (made := lazy_results.awaited(self.prepare())):
            self.args, self.kwargs = made
        self.is_prepared = True

    def teardown(self) -> None:
        if self.is_prepared and self.clean:
            lazy_results.awaited(self.clean(*self.args, **self.kwargs))
        self.is_prepared = False

    def _workload(self) -> Workload:
        return Workload(self.run)


class Stats(dict[str, Any]):
    """Read as `benchmark.stats["mean"]`, or as `benchmark.stats.stats.mean`."""

    def __init__(self, seconds: Sequence[float], test: Mapping[str, Any]) -> None:
        mean = statistics.fmean(seconds)
        median = statistics.median(seconds)
        stddev = statistics.pstdev(seconds)
        low, _, high = statistics.quantiles([*seconds, median])
        # Within Tukey's fences.
        inside = [value for value in seconds if abs(2 * value - low - high) <= 4 * (high - low)] or seconds
        far, very_far = sum(abs(value - mean) > stddev for value in seconds), len(seconds) - len(inside)
        self.update(test, min=min(seconds), max=max(seconds), mean=mean, median=median, ops=1 / mean)
        self.update(stddev=stddev, q1=low, q3=high, iqr=high - low, total=sum(seconds))
        self.update(rounds=len(seconds), iterations=1, data=seconds, sorted_data=sorted(seconds))
        self.update(stddev_outliers=far, iqr_outliers=very_far, outliers=f"{far};{very_far}")
        self.update(ld15iqr=min(inside), hd15iqr=max(inside))
        vars(self).update(self, stats=self, has_error=False)

    def as_dict(self, *_: Any, **__: Any) -> dict[str, Any]:
        """Serves both for pytest-benchmark's flat form and for its nested one."""
        return {**self, "stats": {**self}}


class BenchmarkFixture:
    """What pytest-benchmark's and pytest-codspeed's fixtures offer."""

    enabled, disabled, skipped, has_error = True, False, False, False

    def __init__(self, node: Any, measure: Callable[[Call], Sequence[float]]) -> None:
        """`measure` gives the seconds of some calls, or none if the test is to run as it would without perfbot."""
        callspec, marker = getattr(node, "callspec", None), node.get_closest_marker("benchmark")
        self.name, self.fullname = node.name, node.nodeid
        self.param, self.params = getattr(callspec, "id", None), getattr(callspec, "params", None)
        self.group = marker.kwargs.get("group") if marker else None
        self.extra_info: dict[str, Any] = {}
        self.options = dict(TIMING_OPTIONS)
        self.stats: Stats | None = None
        self._measure = measure

    def __call__(self, function_to_benchmark: Function, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(Call(function_to_benchmark, args, kwargs))

    def pedantic(
        self,
        target: Function,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Function | None = None,
        teardown: Function | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        call = (PreparedCall if setup or teardown else Call)(target, args, kwargs or {})
        call.count = max((rounds + warmup_rounds) * iterations + (iterations > 1), 1)
        if isinstance(call, PreparedCall):
            # pytest-codspeed gives `setup` the arguments, and pytest-benchmark does not.
            if setup and not needs_no_arguments(setup):
                setup = functools.partial(setup, *args, **call.kwargs)
            call.prepare, call.clean = setup, teardown
        return self._run(call)

    def weave(self, *_: Any, **__: Any) -> NoReturn:
        raise Unavailable("perfbot does not support `benchmark.weave`. Pass the function to `benchmark`.")

    patch = weave

    def _run(self, call: Call) -> Any:
        if self.stats:
            raise BenchmarkError("It calls `benchmark` twice, which pytest-benchmark refuses too. Split it.")
        seconds = self._measure(call)
        self.stats = Stats(seconds or [1e-9], {name: getattr(self, name) for name in DESCRIPTION})
        # From a call of its own, as a measured call's generator or coroutine has been used up.
        return call.plainly(1 if seconds else call.count or 1)

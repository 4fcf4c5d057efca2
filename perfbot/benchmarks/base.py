"""Plain benchmarks: a class, or a decorated function."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from perfbot.benchmarks.workload import Workload

Function = TypeVar("Function", bound=Callable[..., Any])


class Benchmark:
    """Subclass it and write `run`. Every combination of `params` is a case, with the values as attributes."""

    params: Mapping[str, Iterable[Any]] = {}
    # Named selections for `--subset`: {"small": {"size": [10]}}.
    subsets: Mapping[str, Mapping[str, Sequence[Any]]] = {}
    # In percent and in seconds. Each wins over the setting of the same name.
    threshold: float | None = None
    timeout: float | None = None
    # The relative difference between outputs that still counts as equal. The default suits the outputs' type.
    tolerance: float | None = None
    check_output: bool = True
    # The values of `params` whose eager case gives the right output for all the others: {"format": "dense"}.
    check_against: Mapping[str, Any] = {}
    # Processes to run in at once, joined by torch.distributed before `setup`. It can be a parameter too.
    ranks: int | None = None
    # Untimed and timed calls in each process, and the least seconds to time there. All are chosen if unset.
    warmup: int | None = None
    iterations: int | None = None
    min_duration: float | None = None

    def setup(self) -> None:
        """Runs once in each process, untimed."""

    def run(self) -> Any:
        """Is timed. What it returns is the output that is checked."""
        raise NotImplementedError

    def teardown(self) -> None:
        """Runs once in each process after the last call, untimed."""

    @classmethod
    def _missing(cls) -> str | None:
        """What the class still needs before it can be measured."""
        return "a `run` method" if cls.run is Benchmark.run else None

    def _device_name(self) -> str:
        return "cpu"

    def _frameworks(self) -> list[str]:
        """Modules worth importing once, before a process is forked for each case."""
        return []

    def _workload(self) -> Workload:
        return Workload(self.run)


def benchmark(function: Callable[..., Any] | None = None, /, **params: Iterable[Any]) -> Any:
    """Marks a function as a benchmark. Each keyword lists the values of one of its arguments."""

    def mark(function: Function) -> Function:
        class FunctionBenchmark(Benchmark):
            def run(self) -> Any:
                return self._workload().call()

            def _workload(self) -> Workload:
                arguments = {name: vars(self)[name] for name in params}
                if "ranks" in arguments and "ranks" not in inspect.signature(function).parameters:
                    del arguments["ranks"]
                return Workload(functools.partial(function, **arguments) if arguments else function)

        FunctionBenchmark.params = params
        # The function stays callable, for the user's own tests.
        vars(function)["_perfbot_class"] = FunctionBenchmark
        return function

    return mark if function is None else mark(function)

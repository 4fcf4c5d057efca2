"""Plain benchmarks: a class, or a decorated function."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from perfbot.benchmarks.workload import Workload
from perfbot.errors import BenchmarkError, suggest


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
    # What a subclass must give, each with the methods or options that will do.
    _needs = {"a `run` method": ["run"]}
    # As in `CaseSpec`.
    _is_timed = True
    _is_program = False

    def setup(self) -> None:
        """Runs once in each process, untimed."""

    def before_call(self) -> None:
        """Runs before every call, untimed: the place to renew input that a call changes or uses up."""

    def run(self) -> Any:
        """Is timed. What it returns is the output that is checked."""
        raise NotImplementedError

    def teardown(self) -> None:
        """Runs once in each process after the last call, untimed."""

    @classmethod
    def _missing(cls) -> str | None:
        """What the class still needs before it can be measured."""

        def is_given(name: str) -> bool:
            value = getattr(cls, name)
            is_ours = getattr(value, "__module__", "").startswith(__package__)
            return name in cls.params or (value and not is_ours)

        return next((need for need, names in cls._needs.items() if not any(map(is_given, names))), None)

    def _workload(self) -> Workload:
        return Workload(self.run)


def benchmark(function: Callable[..., Any] | None = None, /, **keywords: Any) -> Any:
    """Marks a function as a benchmark. A keyword lists the values of one of its arguments, or sets an option."""

    def mark(function: Callable[..., Any]) -> Any:
        accepted = inspect.signature(function).parameters
        options = [name for name in Benchmark.__annotations__ if name != "params"]
        # `ranks` can be swept, so it is a parameter even if the function does not take it.
        chosen = {
            name: keywords[name] for name in options if name in keywords and name not in (*accepted, "ranks")
        }
        params = {name: values for name, values in keywords.items() if name not in chosen}
        takes_any = any(one.kind is one.VAR_KEYWORD for one in accepted.values())
        if not takes_any and (unknown := params.keys() - {*accepted, "ranks"}):
            raise BenchmarkError(
                f"`{min(unknown)}` is neither an argument of {function.__name__} nor an option. "
                + suggest(min(unknown), [*accepted, *options])
            )

        class FunctionBenchmark(Benchmark):
            _needs = {}

            def _workload(self) -> Workload:
                arguments = {name: vars(self)[name] for name in params if name != "ranks" or name in accepted}
                return Workload(functools.partial(function, **arguments) if arguments else function)

        for name, value in {**chosen, "params": params}.items():
            setattr(FunctionBenchmark, name, value)
        # The function stays callable, for the user's own tests.
        vars(function)["_perfbot_class"] = FunctionBenchmark
        return function

    return mark if function is None else mark(function)

"""What the worker drives: one case, ready to be called. Users never see it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from perfbot.runtime import clock
from perfbot.runtime.devices import Device


class Workload:
    """The worker calls `load`, then `checked_call` once, then `call` many times, then `proof`."""

    # What one call gets done, such as (32, "tokens"). It gives the throughput.
    work: tuple[float, str] | None = None
    # Whether `load` is reported as `load_time`.
    times_loading = False
    # What the outputs were computed in, where that is coarser than their type: a key of the controller's tolerances.
    precision: str | None = None
    # int8 or int4, for quantized weights: the output then only has to come near eager's.
    quantization: str | None = None
    # The part of `load` that was perfbot's own work.
    untimed_seconds = 0.0
    # May stand in for `checked_call` where no output is wanted: it warms up as much, in a few steps.
    brief_call: Callable[[], Any] | None = None
    # A call has turned out to train the model, so `prepare_call` has work to do.
    trains = False
    # From inside `checked_call`: numbers to check, where rounding may send a result of tokens another way.
    first_pass: Any = None
    # The arrays that a call reads, the main one first. The output check changes them in place for a second input.
    arrays: Sequence[Any] = ()

    def __init__(self, call: Callable[[], Any] = lambda: None) -> None:
        # The timed call. An attribute, so that a call of a microsecond pays for no wrapper.
        self.call = call
        self.device = Device()
        self.warnings: list[str] = []
        # Seconds by metric, which `call` appends to. The worker empties it after each sample.
        self.phases: dict[str, list[float]] = {}

    def load(self) -> None:
        """Builds the model and its inputs."""

    @contextlib.contextmanager
    def untimed(self) -> Iterator[None]:
        """Keeps a part of `load` out of `load_time`."""
        start = clock.now()
        yield
        self.untimed_seconds += clock.now() - start

    def record(self, metric: str, *seconds: float) -> None:
        self.phases.setdefault(metric, []).extend(seconds)

    def prepare_call(self) -> None:
        """Untimed, before each call of a workload that `trains`."""

    def checked_call(self) -> Any:
        """An untimed call that gives the output to check."""
        return self.output(self.call())

    def draw_arrays(self) -> Sequence[Any]:
        """Makes `arrays` again, where the benchmark's own code may draw them at random."""
        return ()

    def second_call(self) -> Any:
        """The checked call on a second input, which may do less."""
        return self.checked_call()

    def output(self, result: Any) -> Any:
        """What to check of a call's result."""
        return result

    def layers(self) -> Sequence[Any]:
        """The parts of the model after which a turn may end. Each has a `forward` that can be replaced."""
        return ()

    def compilations(self) -> int:
        """How many times code has been compiled so far. Timing starts once this stops rising."""
        return 0

    def proof(self) -> dict[str, Any]:
        """What shows that the variant really ran. Raises Unavailable if it did not."""
        return {}

    def close(self) -> None:
        """Releases what `load` took."""

"""What the profilers saw of one side. Times and counts are for one call of the benchmark."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from perfbot.explain.sources import Function, Sources
from perfbot.protocol import Profiled

Stack = tuple[Function, ...]


class Frame(NamedTuple):
    """A function, as reached along one chain of calls, in one turn."""

    stack: Stack
    calls: float
    # Without its callees' time, but with that of the builtins and unchanged libraries that it calls.
    seconds: float
    # How often the tracer ran at its expense, in the order of `Profile.overheads`.
    traced: tuple[float, ...]


class Operation(NamedTuple):
    """An operator or a device kernel, on one line, in one turn."""

    kind: Any
    name: str
    function: Function
    line: int
    calls: float
    seconds: float
    # The operator that does most of this operator's work, or that launched this kernel.
    related: str


class CompilerEvent(NamedTuple):
    kind: Any
    function: Function
    line: int | None
    reason: str


@dataclass
class Profile:
    """Entries with the same index on the two sides were taken one straight after the other."""

    side: str
    sources: Sources
    frames: list[list[Frame]] = field(default_factory=list)
    overheads: list[Sequence[float]] = field(default_factory=list)
    operations: list[list[Operation]] = field(default_factory=list)
    compiler_events: list[CompilerEvent] = field(default_factory=list)

    def add_frames(self, reply: Profiled, batch: int) -> None:
        frames: list[Frame] = []
        for parent, place, calls, seconds, *traced in reply.rows:
            function = self.sources.function(place, self.side)
            stack = () if parent is None else frames[parent].stack
            # After a graph break, Dynamo carries on in a function of its own making.
            if place and place[3].startswith("torch_dynamo_resume_in"):
                calls = 0
            stack = stack if function in stack[-1:] else (*stack, function)
            frames.append(Frame(stack, calls / batch, seconds / batch, tuple(n / batch for n in traced)))
        self.frames.append(frames)
        self.overheads.append(reply.overheads)

    def add_operations(self, reply: Profiled, batch: int) -> None:
        self.operations.append(
            [
                Operation(
                    kind,
                    name,
                    self.sources.function(place, self.side),
                    line,
                    calls / batch,
                    seconds / batch,
                    related,
                )
                for kind, name, place, line, calls, seconds, related in reply.rows
            ]
        )

    def set_compiler_events(self, reply: Profiled) -> None:
        self.compiler_events = [
            CompilerEvent(kind, self.sources.function(place, self.side), place and place[2], reason)
            for kind, place, reason in reply.rows
        ]

    def stacks(self, overheads: Sequence[float]) -> dict[Stack, float]:
        """The mean seconds of each chain of calls."""
        found: defaultdict[Stack, float] = defaultdict(float)
        for frames in self.frames:
            for frame in frames:
                found[frame.stack] += untraced_seconds(frame, overheads) / len(self.frames)
        return found


def shared_overheads(profiles: Iterable[Profile]) -> list[float]:
    """One estimate for both sides: the error of two, times a large count of calls, would look like a change."""
    columns = zip(*(one for profile in profiles for one in profile.overheads), strict=True)
    return [sorted(column)[len(column) // 2] for column in columns]


def untraced_seconds(frame: Frame, overheads: Sequence[float]) -> float:
    overhead = sum(count * seconds for count, seconds in zip(frame.traced, overheads, strict=True))
    # The estimate is too rough to leave a tiny function with nothing.
    return max(frame.seconds - overhead, 0.1 * frame.seconds)

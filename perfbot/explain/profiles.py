"""What the profilers saw of one side. Times and counts are for one call of the benchmark."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from perfbot.explain.sources import Function, Sources

# One value for each turn.
Turns = NDArray[np.float64]
# A worker's rows.
Reply = Iterable[Sequence[Any]]
Key = TypeVar("Key")


class Row(NamedTuple):
    """A function as reached along one chain of calls, or an operator or a kernel on one line, in one turn."""

    # For an operator or a kernel: the function that runs it, and then its own name.
    stack: tuple[Function, ...]
    line: int | None
    calls: float
    # Without a function's traced callees, but with the builtins and other libraries that it calls.
    seconds: float
    # The same, with the tracer's own cost.
    traced_seconds: float = 0
    # The operator that does most of this operator's work, or that launched this kernel.
    related: str = ""


class Profile:
    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        # By kind, the rows of each turn. The two sides took the turns of one index straight after each other.
        self.turns: dict[Any, list[list[Row]]] = {"function": [], "operator": [], "kernel": []}
        # Each graph break and recompile as its kind, function and line's text, with its line and Dynamo's reason.
        self.compiler_events: list[tuple[tuple[Any, Function, bytes], int | None, str]] = []

    def add_functions(self, reply: Reply, batch: int, overheads: Turns) -> None:
        rows: list[Row] = []
        for parent, place, calls, traced, *tracer_calls in reply:
            function = self.sources.function(place)
            stack = () if parent is None else rows[parent].stack
            # After a graph break, Dynamo carries on in a function of its own making.
            if place and place[3].startswith("torch_dynamo_resume_in"):
                calls = 0
            stack = stack if function in stack[-1:] else (*stack, function)
            # The estimate of the overhead is too rough to leave a tiny function with nothing.
            seconds = max(traced - overheads @ tracer_calls, 0.1 * traced)
            rows.append(
                Row(stack, self.sources.line(function), calls / batch, seconds / batch, traced / batch)
            )
        self.turns["function"].append(rows)

    def add_operators(self, reply: Reply, batch: int) -> None:
        self.turns["operator"].append([])
        self.turns["kernel"].append([])
        for kind, name, place, line, calls, seconds, related in reply:
            function = self.sources.function(place)
            stack = function, Function(function.file, name)
            self.turns[kind][-1].append(
                Row(stack, line or None, calls / batch, seconds / batch, related=related)
            )

    def set_compiler_events(self, reply: Reply) -> None:
        self.compiler_events = []
        for kind, place, reason in reply:
            function, line = self.sources.function(place), place and place[2]
            site = kind, function, self.sources.text(function, line)
            # Dynamo notes a break again for each frame that it unwinds, and each time that it compiles.
            if kind != "graph_break" or all(event[:2] != (site, line) for event in self.compiler_events):
                self.compiler_events.append((site, line, reason))


def tally(turns: Sequence[Sequence[Row]], key: Callable[[Row], Key], of: str = "seconds") -> dict[Key, Turns]:
    """Add up one field of the rows that share a key. A missing key gives zeros."""
    totals: dict[Key, Turns] = defaultdict(lambda: np.zeros(len(turns)))
    for turn, rows in enumerate(turns):
        for row in rows:
            totals[key(row)][turn] += getattr(row, of)
    return totals


def by_stack(row: Row) -> tuple[Function, ...]:
    return row.stack

"""Times the functions of the code that may differ between the sides, with the libraries' time folded into them.

cProfile cannot do that: it keeps only pairs of caller and callee, so it loses track in a library that calls back,
as torch does for every `forward`. A sampler sees a long operator only after its function has returned.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

from perfbot.runtime import clock as clocks
from perfbot.runtime import contention, dynamo, imports

# (file, path, line, name, in the repository). `file` is the same on both sides, and `path` is where it lies.
Place = tuple[str, str, int, str, bool]
Hook = Callable[[FrameType, str, Any], Any]
CALIBRATION_CALLS = 200
# Only a stretch this long can hold a wait for a core that matters, so shorter ones are spared the look.
LONG_SECONDS = 100e-6


class Watched:
    """Tells the checkout's code, and that of the named libraries, from all the rest."""

    def __init__(self, modules: Sequence[str]) -> None:
        self.modules = set(modules)
        # By id, as hashing a code object is slow. `codes` keeps the ids taken.
        self.places: dict[int, Place | None] = {}
        self.codes: list[CodeType] = []

    def learn(self, code: CodeType) -> Place | None:
        # Comprehensions and lambdas count as part of the function that runs them.
        is_named = not code.co_name.startswith("<")
        place = self.place(code.co_filename, code.co_firstlineno, code.co_name) if is_named else None
        self.places[id(code)] = place
        self.codes.append(code)
        return place

    def place(self, path: str, line: int, name: str) -> Place | None:
        path = os.path.normpath(path)
        library = path.rpartition("-packages/")[2]
        if library != path:
            is_watched = library.partition("/")[0].partition(".")[0] in self.modules
            return (library, path, line, name, False) if is_watched else None
        file = path.removeprefix(f"{imports.checkout}/")
        return (file, path, line, name, True) if file != path else None


class Node:
    """A function, as reached along one chain of calls."""

    def __init__(self, place: Place | None, parent: "Node | None", number: int) -> None:
        self.place = place
        self.parent = parent
        self.number = number
        self.children: dict[int, Node] = {}
        self.seconds = 0.0
        # A generator is entered many times in one call. `visits` counts the entries of its children.
        self.calls = self.entries = self.visits = self.library_calls = 0

    def as_row(self) -> list[Any]:
        parent = self.parent and self.parent.number
        return [parent, self.place, self.calls, self.seconds, self.entries, self.visits, self.library_calls]

    def adopt(self, place: Place, nodes: list["Node"]) -> "Node":
        """Recursion leads back to the ancestor, which keeps the tree small.

        Only a call that repeats counts as that: a decorator's wrapper comes up again around another function.
        """
        node: Node | None = self
        while node and not (node.place == place and node.parent and node.parent.place == self.place):
            node = node.parent
        if node is None:
            node = Node(place, self, len(nodes))
            nodes.append(node)
        return node


def trace(call: Callable[[], Any], watched: Watched) -> list[Node]:
    """The tree of calls, parents first. Each node's seconds leave out those of its children."""
    node = Node(None, None, 0)
    nodes, last = [node], 0.0
    stack: list[Node] = []
    places, clock = watched.places, clocks.now
    accounts = contention.CpuAccounts()
    accounts.find_threads()
    waited = accounts.waited(accounts.own)

    def new_wait() -> float:
        """Returns the time in line for a core since the last look, which is no function's fault."""
        nonlocal waited
        before = waited
        waited = accounts.waited(accounts.own)
        return waited - before

    def on_event(frame: FrameType, event: str, _: Any) -> Hook | None:
        nonlocal node, last
        key = id(frame.f_code)
        if key in places and places[key] is None:
            node.library_calls += 1
            return None
        now = clock()
        node.seconds += now - last if now - last < LONG_SECONDS else max(0.0, now - last - new_wait())
        place = places.get(key) or watched.learn(frame.f_code)
        if event == "return" and stack:
            node = stack.pop()
        elif event == "call" and place:
            node.visits += 1
            stack.append(node)
            if key not in node.children:
                node.children[key] = node.adopt(place, nodes)
            node = node.children[key]
            node.entries += 1
            node.calls += frame.f_trace is None
            frame.f_trace_lines = False
        last = clock()
        if last - now > LONG_SECONDS:
            # A wait inside this hook is in no function's time, and must not be taken off one later.
            new_wait()
        return on_event if place else None

    with tracing(on_event, new_wait, accounts.waited):
        last = clock()
        call()
        node.seconds += max(0.0, clock() - last - new_wait())
    return nodes


@contextlib.contextmanager
def tracing(hook: Hook, *helpers: Any) -> Iterator[None]:
    dynamo.never_compile(hook, *helpers, Watched.learn, Watched.place, Node.adopt, Node.__init__)
    before, limit = sys.gettrace(), sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 20)
    sys.settrace(hook)
    try:
        yield
    finally:
        sys.settrace(before)
        sys.setrecursionlimit(limit)


def overheads() -> tuple[float, float, float]:
    """The seconds that tracing adds to a function for each of its entries, its visits and its library calls."""

    def nothing() -> None:
        pass

    def repeat() -> None:
        for _ in range(CALIBRATION_CALLS):
            nothing()

    def least(place: Place | None) -> list[float]:
        watched = Watched(())
        watched.places[id(nothing.__code__)] = place
        runs = [[node.seconds for node in trace(repeat, watched)] for _ in range(4)]
        return [min(seconds) / CALIBRATION_CALLS for seconds in zip(*runs, strict=True)]

    start = clocks.now()
    repeat()
    plain = (clocks.now() - start) / CALIBRATION_CALLS
    (visit, entry), (library,) = least(("", "", 0, "", False)), least(None)
    return entry, max(visit - plain, 0), max(library - plain, 0)

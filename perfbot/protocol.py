"""What the controller and a worker say to each other, and how it travels. Both halves import this.

Each request gets one reply. They are JSON, so nothing that a worker sends is unpickled.
"""

import json
import math
import os
import select
import signal
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any, ClassVar, Generic, Literal, TypeVar

from perfbot.metrics import MetricKind
from perfbot.suites import Suite

# `crowded`: it lacked memory or another resource, which the other side may have been holding.
FaultKind = Literal["error", "crowded", "timeout", "unavailable"]
# A program's standard output and error go to files, whose paths are the worker's marker with these endings.
PROGRAM_STREAMS = (".stdout", ".stderr")
# In a worker's environment: 1 if `--base-python` or `--head-python` gave its side another interpreter.
OWN_PYTHON = "PERFBOT_OWN_PYTHON"


@dataclass(frozen=True, kw_only=True)
class CaseSpec:
    """A case as its benchmark declares it."""

    id: str
    benchmark: str
    file: str = ""
    # The pytest or asv suite that the file belongs to.
    suite: Suite | None = None
    # How another process finds a suite's case, whose id may be another there: by values, id, and last position.
    keys: Sequence[str] = ()
    python: str = ""
    variant: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    subsets: Sequence[str] = ()
    definition: str | None = None
    # One for each rank.
    devices: Sequence[str] = ("cpu",)
    # The best device that torch finds, unless the case uses no torch or keeps to the CPU on purpose.
    offered_device: str | None = None
    # The names that `--set` can change, beside those of `params`.
    options: Sequence[str] = ()
    # Otherwise its metrics come from set-up and the first call alone.
    is_timed: bool = True
    # A Command or a Server. Its work is in another program, which cannot be traced, counted or profiled.
    is_program: bool = False
    threshold: float | None = None
    timeout: float | None = None
    tolerance: float | None = None
    check_output: bool = True
    reference: str | None = None
    warmup: int | None = None
    iterations: int | None = None
    min_duration: float | None = None
    # Why it cannot run on this machine.
    unavailable: str | None = None
    # Why its file could not be imported.
    broken: str | None = None

    @property
    def has_fixed_calls(self) -> bool:
        """Whether the benchmark was promised a number of calls, so that perfbot may add none of its own."""
        return self.warmup is not None or self.iterations is not None

    @property
    def family(self) -> str:
        """Shared by the variants of one benchmark with the same parameters."""
        return self.benchmark + json.dumps(self.params, ensure_ascii=False, separators=(",", ":"))


@dataclass(frozen=True)
class Distribution:
    version: str
    # The names that it is imported by.
    modules: Sequence[str]
    # It is the project that is being measured, or perfbot, and so no library.
    is_own: bool


@dataclass(frozen=True, kw_only=True)
class Reply:
    has_children: bool = False


@dataclass(frozen=True)
class Failed(Reply):
    """May answer any request."""

    kind: FaultKind
    message: str


def death(status: int, when: str = "") -> Failed:
    """What a process that ended with this status would have said."""
    if status == -signal.SIGKILL:
        return Failed("crowded", f"Killed by SIGKILL{when}, most often for lack of memory.")
    names = {-int(number): f"Killed by {number.name}" for number in signal.Signals}
    return Failed("error", f"{names.get(status, f'Exited with status {status}')}{when}.")


@dataclass(frozen=True)
class Exited(Reply):
    """The interpreter says that the fork in which a case ran has ended."""

    status: int


@dataclass(frozen=True)
class Loaded(Reply):
    warnings: Sequence[str]
    # Whether each case can run in a fork of the interpreter.
    forks: bool
    values: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Described(Reply):
    cases: Sequence[CaseSpec]
    python: str
    distributions: Mapping[str, Distribution]
    # The top-level modules of libraries that have been imported.
    modules: Sequence[str]


@dataclass(frozen=True)
class Opened(Reply):
    # The process that answers from now on.
    pid: int


@dataclass(frozen=True)
class IsSetUp(Reply):
    values: Mapping[str, float]
    # Its part of the device's memory.
    memory_share: float = 0.0


@dataclass(frozen=True)
class FirstCalled(Reply):
    # Of the last call, which compiled nothing.
    seconds: float
    values: Mapping[str, float]
    calls: int
    # How much of its throughput's unit one call gets done.
    work: float
    memory_share: float = 0.0
    # The call changed data that the benchmark held, so later calls may get other input.
    changed_input: bool = False
    # The ends of steps in one call at which a turn can end.
    steps: int = 0
    can_count: bool = False
    # It was no start-up: it followed compiling, or its time was spread over its steps. Nothing runs in the background.
    is_steady: bool = False
    has_helpers: bool = False
    # The seconds of each stretch of a call that ends with a layer of its model, if a turn can end there.
    layers: Sequence[float] = ()


@dataclass(frozen=True)
class TurnTaken(Reply):
    # By metric. Those of `latency` are the mean seconds of a call in each batch.
    samples: Mapping[str, Sequence[float]]
    # The seconds of each call for which another program held the core.
    lost: float = 0.0
    # The seconds for which other programs kept any of its threads waiting.
    crowding: float = 0.0
    # Other threads or processes did part of the work, and whether any of them is a Python thread.
    has_helpers: bool = False
    shares_gil: bool = False
    # The seconds of each `before_call`.
    untimed: float = 0.0
    # The most memory so far, on the host and the device, if asked for.
    peak: float = 0.0
    page_faults: int = 0
    # It ended inside a call, which the next turn goes on with. Its one sample is this part's seconds.
    is_paused: bool = False


@dataclass(frozen=True)
class Finished(Reply):
    values: Mapping[str, float]
    # Of every metric that the case may have given, in any reply.
    kinds: Mapping[str, MetricKind]
    proof: dict[str, Any]
    # Warm-up included.
    calls: int
    warnings: Sequence[str] = ()
    modules: Sequence[str] = ()
    # What `perfbot.record` got outside the turns: in set-up, the first call and teardown.
    recorded: Mapping[str, Sequence[float]] = field(default_factory=dict)


@dataclass(frozen=True)
class CountedLine:
    """One line's part of a count."""

    metric: str
    amount: int
    file: str
    line: int
    function: str
    # Its code and that of the line above, to know it by where it has moved.
    text: str
    above: str
    reason: str
    in_repository: bool


@dataclass(frozen=True)
class Counted(Reply):
    values: Mapping[str, int]
    lines: Sequence[CountedLine]
    seconds: float
    # Why the call failed. Only the graphs are counted then.
    problem: str | None = None


@dataclass(frozen=True)
class Profiled(Reply):
    rows: Sequence[Sequence[Any]]
    overheads: Sequence[float] = ()
    has_torch: bool = False


Answer = TypeVar("Answer", bound=Reply)


@dataclass(frozen=True)
class Request(Generic[Answer]):
    # How a fault's message names this step.
    step: ClassVar[str] = "set-up"


@dataclass(frozen=True)
class Load(Request[Loaded]):
    step = "importing the benchmark"
    file: str
    overrides: Mapping[str, Any]
    # The cases whose frameworks are worth importing now, once for all their forks.
    planned: Sequence[str] = ()
    # With one, `file` may be a folder.
    suite: Suite | None = None


@dataclass(frozen=True)
class StartTrace(Request[Opened]):
    """From now on the worker and its forks append what they use of the checkout to this file."""

    file: str


@dataclass(frozen=True)
class Describe(Request[Described]):
    step = "listing the cases"


@dataclass(frozen=True)
class Open(Request[Opened]):
    case: str
    env: Mapping[str, str]
    # The seconds that the controller waits for each reply.
    limit: float
    fork: bool = True
    # What else a suite's case is known by, as its id may differ between processes.
    keys: Sequence[str] = ()
    # The seed that moves the memory about, and whether this interpreter has run the case before.
    layout: int = 0
    is_repeat: bool = False


@dataclass(frozen=True)
class Join(Request[Opened]):
    """A case's leader makes an interpreter one of its ranks."""

    case: str
    rank: int
    devices: Sequence[str]
    folder: str


@dataclass(frozen=True)
class SetUp(Request[IsSetUp]):
    # This side's earlier first output. Given it, what is drawn at random no longer depends on the order of the draws.
    realign: str | None = None
    # Nothing will be timed, and both sides run at once.
    counts_only: bool = False
    generates_code: bool = True
    # Further calls may be made for the sake of the energy meter.
    measures_energy: bool = True


@dataclass(frozen=True)
class FirstCall(Request[FirstCalled]):
    """Makes the first call, and as many more as compiling takes."""

    step = "the first call"
    # Where to write the call's output, to be checked.
    output: str | None = None
    # A few of its steps will do, if the task can make such a call.
    is_brief: bool = False
    # Sides that compile at once take this folder's lock when they have: two thread pools would slow each other tenfold.
    lock: str | None = None
    # One more call may be made, to learn where in a call its turns can end.
    tries_steps: bool = False


@dataclass(frozen=True)
class TakeTurn(Request[TurnTaken]):
    """Takes samples, each the mean of a batch of calls. It starts on `core`, and `stays` there or is free to go."""

    step = "a call"
    samples: int = 1
    batch: int = 1
    core: int | None = None
    stays: bool = True
    reads_peak: bool = False
    # If set, it makes one call, or goes on with it, and ends after so many steps.
    steps: int = 0
    # From now on the allocator keeps freed memory for later calls.
    keeps_heap: bool = False
    # Each layer of the model ends a step too.
    at_layers: bool = False


@dataclass(frozen=True)
class Count(Request[Counted]):
    """Counts what one more call does. All that `Finish` will report or write is taken before the first."""

    step = "counting"
    output: str | None = None
    # The libraries whose lines count as places, as the checkout's do.
    modules: Sequence[str] = ()


@dataclass(frozen=True)
class Finish(Request[Finished]):
    step = "teardown"
    output: str | None = None


@dataclass(frozen=True)
class TakeProfile(Request[Profiled]):
    step = "profiling"
    subject: Literal["functions", "operators", "compiler"]
    # The libraries whose functions count by themselves, as the checkout's do.
    modules: Sequence[str]
    batch: int = 1


Message = Request[Any] | Reply
_TYPES = {
    kind.__name__: kind
    for kind in (
        CaseSpec,
        CountedLine,
        Distribution,
        MetricKind,
        Suite,
        *Reply.__subclasses__(),
        *Request.__subclasses__(),
    )
}
# No parameter or metric has this name.
_TAG = "\0type"
# As in RFC 7464, a message lies between these two bytes, which JSON always escapes.
_START = b"\x1e"
_END = b"\n"

Expected = TypeVar("Expected", bound=Message)


class ProtocolError(Exception):
    """A whole line arrived that is no message of the expected kind."""


class Channel:
    """Messages as lines of JSON, on a socket that user code does not print to."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.descriptor = descriptor
        self._received = b""
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)

    def send(self, message: Message) -> None:
        data = memoryview(_START + json.dumps(message, default=_encode).encode() + _END)
        while data:
            data = data[os.write(self.descriptor, data) :]

    def receive(self, expected: type[Expected], timeout: float = math.inf) -> Expected | None:
        """Returns None if no whole message came in time. Raises ProtocolError, or EOFError at a closed end."""
        deadline = time.monotonic() + timeout
        while _END not in self._received:
            if timeout < math.inf and not self._poll.poll(1000 * max(0, deadline - time.monotonic())):
                return None
            try:
                data = os.read(self.descriptor, 2**16)
            except ConnectionError:
                data = b""
            if not data:
                raise EOFError
            self._received += data
        line, _, self._received = self._received.partition(_END)
        # What precedes the last start was cut short by its sender's death, which the next message reports.
        return _decode(line.rpartition(_START)[2], expected)

    def close(self) -> None:
        os.close(self.descriptor)


def _encode(value: Any) -> Any:
    is_ours = is_dataclass(value) and _TYPES.get(type(value).__name__) is type(value)
    return {_TAG: type(value).__name__, **vars(value)} if is_ours else str(value)


def _decode(line: bytes, expected: type[Expected]) -> Expected:
    def build(fields: dict[str, Any]) -> Any:
        return _TYPES[fields.pop(_TAG)](**fields) if _TAG in fields else fields

    try:
        message = json.loads(line, object_hook=build)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ProtocolError(f"{type(error).__name__}: {error}") from None
    if not isinstance(message, expected):
        raise ProtocolError(f"{type(message).__name__} is no {expected.__name__}")
    return message

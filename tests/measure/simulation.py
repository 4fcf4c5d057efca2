"""A pair of simulated workers on a simulated clock, under the real scheduler. An hour's schedule takes milliseconds."""

import math
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from perfbot import passing, protocol
from perfbot.measure import results
from perfbot.measure.process.worker import Fault, Worker
from perfbot.measure.sampling.budget import Budget, Clock
from perfbot.measure.sampling.scheduler import Scheduler
from perfbot.measure.sampling.trial import Trial
from perfbot.metrics import BUILT_IN
from perfbot.records import Comparison, Machine
from perfbot.settings import Settings


def on_head(value, on_base=0):
    return lambda process: value if process.side == "head" else on_base


def stall(period, seconds):
    """For `extra`: head pauses on every so many calls."""
    return lambda process: seconds if process.side == "head" and process.calls % period == 0 else 0


def one_copy(process, request):
    """For `fault`: the card holds one copy of the model."""
    return isinstance(request, protocol.SetUp) and process.has_twin and ("crowded", "Out of memory.")


@dataclass(frozen=True)
class Case:
    """Costs are in seconds, and `offset` and `noise` are standard deviations of log time."""

    call: float = 0.005
    # How much slower head's calls are.
    change: float = 0.0
    load: float = 0.01
    # Given the process, the seconds that its load takes on top.
    loading: Callable = lambda process: 0.0
    # The seconds that the very first load on the machine takes on top.
    cold_disk: float = 0.0
    compile: float = 0.0
    cached_compile: float = 0.0
    memory_share: float = 0.0
    # At which a call can pause. `noise` is then that of each.
    steps: int = 0
    # It has steps, but on a GPU, where it cannot pause at them.
    generates: bool = False
    # Given the process, the page faults of a call, for as long as the allocator is left alone.
    page_faults: Callable = lambda process: 0
    # The standard deviation of what all forks of one interpreter share.
    layout: float = 0.0
    # Degrees of freedom of the offset's distribution.
    tails: float = math.inf
    # Of a process, and of a call.
    offset: float = 0.003
    noise: float = 0.005
    # Given the process, the seconds that its next call takes on top.
    extra: Callable = lambda process: 0.0
    # Given the process and a request, None or a fault's kind and message.
    fault: Callable = lambda process, request: None
    # By name, a metric's kind and its value or None. The kind too may be a function of the process.
    metrics: dict = field(default_factory=dict)
    # Given the process, the seconds that its first call takes on top.
    first: Callable = lambda process: 0.0
    # Given the process, the bytes that each call keeps.
    leak: Callable = lambda process: 0.0
    # Given the process, its counts by name. None if it uses no torch.
    counts: Callable | None = None
    changes_input: bool = False
    has_thread: bool = False
    # Whether base has it too, and whether head has edited its file.
    is_on_base: bool = True
    is_edited: bool = False
    is_removed: bool = False
    proof: dict = field(default_factory=dict)
    # Fields of its CaseSpec.
    options: dict = field(default_factory=dict)


class SimulatedClock(Clock):
    time = 0.0

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.time += seconds

    def others_running(self):
        return 0


class SimulatedWorker(Worker):
    def __init__(self, world, launch):
        self.world, self.side, self.is_own, self.name = world, launch.side, launch.is_own, None
        self.luck = random.Random(f"{world.seed} {world.requests['Load']} {launch.side}")
        self.layout_draw, self.heap_draw = self.luck.gauss(0, 1), self.luck.random()
        world.workers.append(self)

    def send(self, request):
        self.sent_at = self.world.clock.time
        # Whether the other side has run since this one last did.
        self.was_stopped, self.world.running = self.world.running is not self, self

    def receive(self, request, timeout):
        """Requests that were sent together run side by side."""
        self.world.requests[type(request).__name__] += 1
        seconds, reply = self.answer(request)
        clock = self.world.clock
        clock.time = max(clock.time, self.sent_at + min(seconds, timeout))
        if seconds > timeout:
            raise Fault(self.side, "timeout", "Timed out.")
        if self.name and (fault := self.case.fault(self, request)):
            raise Fault(self.side, *fault)
        return reply

    def close_case(self):
        self.name = None

    def kill(self):
        self.is_alive, self.name = False, None

    @property
    def case(self):
        return self.world.cases[self.name]

    @property
    def has_twin(self):
        return any(other.name and other is not self for other in self.world.workers)

    def answer(self, request):
        match request:
            case protocol.Load():
                self.world.workers[:] = [worker for worker in self.world.workers if worker.is_alive]
                seconds = self.world.import_seconds + self.world.importing(self)
                return seconds, protocol.Loaded([], forks=True, values={"import_time": seconds})
            case protocol.Describe():
                return 0.001, protocol.Described(list(self.world.specs.values()), "3.11", {}, [])
            case protocol.StartTrace() | protocol.Join():
                return 0.001, protocol.Opened(pid=1)
            case protocol.TakeProfile():
                return 2 * self.call(request.batch) * request.batch, protocol.Profiled([])
            case protocol.Count():
                seconds = 2.5 * self.call(1)
                return seconds, protocol.Counted(self.case.counts(self), [], seconds)
            case protocol.Open():
                self.name, self.calls, self.cache = (
                    request.case,
                    0,
                    Path(request.env["TORCHINDUCTOR_CACHE_DIR"]),
                )
                tails, draw = self.case.tails, self.world.random
                spread = math.sqrt(tails / draw.gammavariate(tails / 2, 2)) if tails < math.inf else 1
                self.speed, self.step = math.exp(draw.gauss(0, self.case.offset * spread)), 0
                self.speed *= math.exp(self.layout_draw * self.case.layout)
                self.page_faults = self.case.page_faults(self)
                return 0.002, protocol.Opened(pid=1)
            case protocol.SetUp():
                seconds = self.case.load * self.speed + self.case.loading(self)
                if self.name not in self.world.on_disk_cache:
                    self.world.on_disk_cache.add(self.name)
                    seconds += self.case.cold_disk
                return seconds, protocol.IsSetUp({"setup_time": seconds}, self.case.memory_share)
            case protocol.FirstCall(is_brief=True) if self.case.steps or self.case.generates:
                seconds = 3 * self.case.call / (self.case.steps or 32)
                return seconds, protocol.FirstCalled(seconds, {}, 1, 1)
            case protocol.FirstCall():
                compiling, seconds = self.compile(), self.call(1) + self.case.first(self) * self.speed
                values = {"compile_time": compiling} if compiling else {"first_call": seconds}
                reply = protocol.FirstCalled(
                    seconds,
                    values,
                    1,
                    1,
                    self.case.memory_share,
                    self.case.changes_input,
                    self.case.steps,
                    can_count=bool(self.case.counts),
                    is_steady=bool(compiling or self.case.steps or self.case.generates),
                )
                # A second call shows that nothing more is compiled.
                return compiling + seconds * (2 if compiling else 1), reply
            case protocol.TakeTurn() if request.steps:
                count = min(request.steps, self.case.steps - self.step)
                self.step = (self.step + count) % self.case.steps
                seconds = self.call(1) * count / self.case.steps
                self.calls -= bool(self.step)
                return seconds, protocol.TurnTaken(
                    {"latency": [seconds]},
                    peak=1e8 + self.calls * self.case.leak(self),
                    is_paused=bool(self.step),
                )
            case protocol.TakeTurn():
                assert not self.step, "The worker is paused inside a call."
                self.page_faults *= not request.keeps_heap
                samples = [self.call(request.batch) for _ in range(request.samples)]
                peak = 1e8 + self.calls * self.case.leak(self)
                reply = protocol.TurnTaken(
                    {"latency": samples},
                    shares_gil=self.case.has_thread,
                    peak=peak,
                    page_faults=self.page_faults * request.samples * request.batch,
                )
                return sum(samples) * request.batch, reply
            case protocol.Finish():
                given = {name: value(self) for name, (_, value) in self.case.metrics.items()}
                values = {name: value for name, value in given.items() if value is not None}
                kinds = BUILT_IN | {
                    name: kind(self) if callable(kind) else kind
                    for name, (kind, _) in self.case.metrics.items()
                }
                values = {name: value for name, value in values.items() if not kinds[name].recorded}
                recorded = {name: [given[name]] for name in given.keys() - values if given[name] is not None}
                return 0.001, protocol.Finished(values, kinds, self.case.proof, self.calls, recorded=recorded)
        raise TypeError(request)

    def call(self, count):
        """The mean seconds of so many calls."""
        case, extra = self.case, 0.0
        for _ in range(count):
            self.calls += 1
            extra += case.extra(self)
        usual = case.call * (1 + case.change if self.side == "head" else 1) + 2e-6 * self.page_faults
        return usual * self.speed * math.exp(self.world.random.gauss(0, case.noise)) + extra / count

    def compile(self):
        """Each side has a graph of its own, kept where Inductor would keep it."""
        if not self.case.compile:
            return 0.0
        graph = self.cache / "fxgraph" / "00" / self.side / "kernel"
        kernel = self.cache / "ab" / "kernel"
        is_cached = kernel.exists()
        for path in (graph, kernel):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        if is_cached:
            return self.case.cached_compile
        self.world.requests["cold compile"] += 1
        return self.case.compile


class World:
    """Compares its cases at once. `results` holds their records by name, and `seconds` the time that it took."""

    def __init__(
        self,
        cases,
        *,
        import_seconds=0.05,
        importing=lambda process: 0.0,
        seed=0,
        folder=Path("/nonexistent"),
        kept=None,
        usual_offset=None,
        **settings,
    ):
        """With `kept`, a folder of earlier runs' kernels, a dear compile is shared."""
        self.cases, self.import_seconds, self.random = cases, import_seconds, random.Random(seed)
        self.seed = seed
        self.clock, self.workers, self.requests = SimulatedClock(), [], Counter()
        self.importing, self.on_disk_cache, self.running = importing, set(), None
        self.settings = settings = Settings(**settings)
        self.budget = Budget(settings.budget, settings.timeout, self.clock)
        self.specs = {
            name: protocol.CaseSpec(**{"id": name, "benchmark": name, "check_output": False, **case.options})
            for name, case in cases.items()
        }
        trials = [
            Trial(
                replace(spec, is_timed=False) if settings.counts_only else spec,
                settings,
                folder / name,
                cases=len(cases),
                left_out="removed" if cases[name].is_removed else None,
                on_base=spec if cases[name].is_on_base else None,
                is_edited=cases[name].is_edited,
                limits=tuple(settings.limits.get(name, {}).items()),
                kept_kernels=kept,
                counted_modules=(),
            )
            for name, spec in self.specs.items()
        ]
        scheduler = Scheduler(
            trials, lambda launch: SimulatedWorker(self, launch), self.budget, usual_offset=usual_offset
        )
        scheduler.run()
        self.trials, self.seconds = scheduler.trials, self.clock.time
        self.usual_offset, self.least_budget = scheduler.offsets.usual, scheduler.least_budget
        self.results = {name: results.case_comparison(trial) for name, trial in self.trials.items()}

    def comparison(self):
        return Comparison(
            base="0" * 40,
            head="1" * 40,
            machine=Machine(name="simulated"),
            inconclusive_limit=self.settings.inconclusive_limit,
            least_budget=self.least_budget,
            cases=tuple(self.results.values()),
        )

    @property
    def status(self):
        return passing.status([self.comparison()])

    def passes(self, name):
        """Whether this case would let the comparison pass, whatever the others do."""
        return not passing.objection(self.results[name], self.comparison())

    @property
    def outcomes(self):
        return {name: case.outcome for name, case in self.results.items()}


def compare(case, **options):
    return World({"case": case}, **options).results["case"]

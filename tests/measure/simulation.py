"""A pair of simulated workers on a simulated clock, under the real scheduler. An hour's schedule takes milliseconds."""

import math
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from perfbot import protocol
from perfbot.measure import results
from perfbot.measure.process.worker import Fault, Worker
from perfbot.measure.sampling.budget import Budget
from perfbot.measure.sampling.clock import Clock
from perfbot.measure.sampling.interpreters import Launcher
from perfbot.measure.sampling.rules import Rules
from perfbot.measure.sampling.scheduler import Scheduler
from perfbot.measure.sampling.trial import Trial
from perfbot.metrics import BUILT_IN
from perfbot.settings import Settings


@dataclass(frozen=True)
class Case:
    """Costs are in seconds, and `offset` and `noise` are standard deviations of log time."""

    call: float = 0.005
    # How much slower head's calls are.
    change: float = 0.0
    load: float = 0.01
    compile: float = 0.0
    cached_compile: float = 0.0
    memory_share: float = 0.0
    # At which a call can pause. `noise` is then that of each.
    steps: int = 0
    # It has steps, but on a GPU, where it cannot pause at them.
    generates: bool = False
    # Degrees of freedom of the offset's distribution.
    tails: float = math.inf
    # Of a process, and of a call.
    offset: float = 0.003
    noise: float = 0.005
    # Given the process, the seconds that its next call takes on top.
    extra: Callable = lambda process: 0.0
    # Given the process and a request, None or a fault's kind and message.
    fault: Callable = lambda process, request: None
    # By name, a metric's kind and a function from the process to its value.
    metrics: dict = field(default_factory=dict)
    # Given the process, the seconds that its first call takes on top.
    first: Callable = lambda process: 0.0
    # Given the process, the bytes that each call keeps.
    leak: Callable = lambda process: 0.0
    changes_input: bool = False
    has_thread: bool = False
    # Whether base has it too, and whether head has edited its file.
    is_on_base: bool = True
    is_edited: bool = False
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
    def __init__(self, world, checkout):
        self.world, self.side, self.is_own, self.name = world, checkout.side, checkout.is_own, None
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
                return self.world.import_seconds, protocol.Loaded([], forks=True)
            case protocol.Open():
                self.name, self.calls, self.cache = (
                    request.case,
                    0,
                    Path(request.env["TORCHINDUCTOR_CACHE_DIR"]),
                )
                tails, draw = self.case.tails, self.world.random
                spread = math.sqrt(tails / draw.gammavariate(tails / 2, 2)) if tails < math.inf else 1
                self.speed, self.step = math.exp(draw.gauss(0, self.case.offset * spread)), 0
                return 0.002, protocol.Opened(pid=1)
            case protocol.SetUp():
                return self.case.load, protocol.IsSetUp(
                    {"load_time": self.case.load} if self.case.load > 1 else {}
                )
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
                    is_steady=bool(compiling or self.case.steps or self.case.generates),
                )
                # A second call shows that nothing more is compiled.
                return compiling + seconds * (2 if compiling else 1), reply
            case protocol.TakeTurn() if request.steps:
                count = min(request.steps, self.case.steps - self.step)
                self.step = (self.step + count) % self.case.steps
                seconds = self.call(1) * count / self.case.steps
                self.calls -= bool(self.step)
                return seconds, protocol.TurnTaken({"latency": [seconds]}, is_paused=bool(self.step))
            case protocol.TakeTurn():
                samples = [self.call(request.batch) for _ in range(request.samples)]
                peak = 1e8 + self.calls * self.case.leak(self)
                reply = protocol.TurnTaken({"latency": samples}, shares_gil=self.case.has_thread, peak=peak)
                return sum(samples) * request.batch, reply
            case protocol.Finish():
                values = {name: value(self) for name, (_, value) in self.case.metrics.items()}
                kinds = BUILT_IN | {name: kind for name, (kind, _) in self.case.metrics.items()}
                return 0.001, protocol.Finished(values, kinds, self.case.proof, self.calls)

    def call(self, count):
        """The mean seconds of so many calls."""
        case, extra = self.case, 0.0
        for _ in range(count):
            self.calls += 1
            extra += case.extra(self)
        usual = case.call * (1 + case.change if self.side == "head" else 1)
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
        seed=0,
        folder=Path("/nonexistent"),
        kept=None,
        usual_offset=None,
        **settings,
    ):
        """With `kept`, a folder of earlier runs' kernels, a dear compile is shared."""
        self.cases, self.import_seconds, self.random = cases, import_seconds, random.Random(seed)
        self.clock, self.workers, self.requests = SimulatedClock(), [], Counter()
        self.running = None
        settings = Settings(**settings)
        self.rules, self.budget = Rules(settings, len(cases)), Budget(settings.budget, self.clock)
        trials = []
        for name, case in cases.items():
            spec = protocol.CaseSpec(**{"id": name, "benchmark": name, "check_output": False, **case.options})
            trial = Trial(spec, ("base", "head"), folder / name, settings.timeout, kept_kernels=kept)
            trials.append(replace(trial, on_base=spec if case.is_on_base else None, is_edited=case.is_edited))
        launcher = Launcher(
            lambda checkout, *_: SimulatedWorker(self, checkout), self.clock, settings.timeout
        )
        scheduler = Scheduler(trials, self.rules, self.budget, launcher, usual_offset=usual_offset)
        scheduler.run()
        self.trials, self.seconds = scheduler.trials, self.clock.time
        self.usual_offset = scheduler.offsets.usual
        self.results = {
            name: results.case_comparison(trial, self.rules) for name, trial in self.trials.items()
        }

    @property
    def outcomes(self):
        return {name: case.outcome for name, case in self.results.items()}


def compare(case, **options):
    return World({"case": case}, **options).results["case"]

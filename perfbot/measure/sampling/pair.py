"""A case's warm processes. Timing, counting, checking outputs, profiling and tracing are functions of such a pair."""

import contextlib
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from perfbot import tuning
from perfbot.measure.process import placement
from perfbot.measure.process.worker import Worker
from perfbot.measure.sampling import compile_caches, pace
from perfbot.measure.sampling.budget import OutOfTime
from perfbot.measure.sampling.interpreters import Interpreters
from perfbot.measure.sampling.pace import CallProfile
from perfbot.measure.sampling.trial import NoRoom, Trial
from perfbot.metrics import COUNTS, FIRST_CALL, GATING_COUNTS, LATENCY
from perfbot.protocol import (
    Answer,
    Counted,
    Finish,
    Finished,
    FirstCall,
    FirstCalled,
    Open,
    Request,
    SetUp,
    TakeTurn,
    TurnTaken,
)
from perfbot.records import SideName
from perfbot.stats.turns import Turn

NOT_CALLED = FirstCalled(0.0, {}, 0, 1)
NOT_FINISHED = Finished({}, {}, {}, 0)


@dataclass(frozen=True)
class Mode:
    """What a pair does beside warming up."""

    # Writes each side's outputs, to be checked. They go under the side's name, or under `output_name`.
    writes_outputs: bool = False
    output_name: str | None = None
    # Makes random draws independent of their order, from the side's first output.
    realigns: bool = False
    # Makes exactly this many calls in all, and no warm-up of its own.
    calls: int | None = None
    # Times each side in a plain loop too.
    times_solo: bool = False
    # Gives up once the budget has ended.
    heeds_budget: bool = True


@dataclass(eq=False)
class Process:
    """One side's process, and what it has replied so far."""

    worker: Worker
    values: dict[str, float]
    first: FirstCalled = NOT_CALLED
    solo_latency: float | None = None
    turns: list[Turn] = field(default_factory=list)
    timed_calls: int = 0
    timed_seconds: float = 0.0
    # The seconds of each `before_call`.
    untimed: float = 0.0
    # After so many timed calls, the peak of its memory.
    peaks: list[tuple[int, float]] = field(default_factory=list)
    # Those of a call in the latest turn, and of one just before the allocator was made to keep its memory.
    page_faults: float = 0.0
    natural_page_faults: float | None = None
    counted: list[Counted] = field(default_factory=list)
    finished: Finished = NOT_FINISHED

    @property
    def side(self) -> SideName:
        return self.worker.side

    @property
    def spared(self) -> float | None:
        """The seconds of page faults that each call no longer has."""
        if self.natural_page_faults is None:
            return None
        return (self.natural_page_faults - self.page_faults) * tuning.PAGE_FAULT_SECONDS


def groups(trial: Trial) -> list[Sequence[SideName]]:
    """Return the sides that are open at once, in order. Which side starts first changes its load time.

    They swap as in ABBA. Swapping in every round would fall in step with new interpreters, which come in even rounds.
    """
    order = trial.sides[::-1] if len(trial.rounds) % 4 in (1, 2) else trial.sides
    return [[side] for side in order] if trial.alone else [order]


@contextlib.contextmanager
def open_pair(
    trial: Trial,
    interpreters: Interpreters,
    sides: Sequence[SideName],
    mode: Mode,
    earlier: "Pair | None" = None,
) -> Iterator["Pair"]:
    """Set up and warm up these sides, and tear them down afterwards. After an error, kill the interpreters.

    Where each side runs alone, a pair has one process, and `earlier` is the other side's in the same round.
    """
    pair = Pair(trial, interpreters, mode, earlier)
    pair.start(sides)
    pair.warm_up()
    yield pair
    for process in pair.processes:
        process.finished = pair.ask(process, Finish(pair.output_path(process, "last")))
    for process in pair.processes:
        process.worker.close_case()


class Pair:
    def __init__(self, trial: Trial, interpreters: Interpreters, mode: Mode, earlier: "Pair | None") -> None:
        self.trial = trial
        self.interpreters = interpreters
        self.budget = interpreters.budget
        self.mode = mode
        self.processes: list[Process] = []
        self.earlier = earlier.processes if earlier else []
        known = earlier.profile if earlier else trial.rounds[-1].calls if trial.rounds else None
        # Until warming up has found the seconds of a call, they are zero.
        self.profile: CallProfile = known or CallProfile(0.0)
        self.solo_calls = pace.solo_calls(trial.spec, known) if known and mode.times_solo else 0
        # Spent on what a further round would not repeat, or would share with other cases.
        self.unrepeated_seconds = 0.0

    @property
    def can_be_placed(self) -> bool:
        """Whether all the work is on the CPU, in the workers themselves."""
        is_on_cpu = self.trial.spec.devices[0] == "cpu"
        return is_on_cpu and all(process.worker.can_be_placed for process in self.processes)

    @contextlib.contextmanager
    def unrepeated(self) -> Iterator[None]:
        start = self.budget.spent
        yield
        self.unrepeated_seconds += self.budget.spent - start

    def ask(self, process: Process, request: Request[Answer]) -> Answer:
        return self.ask_together({process: request})[process]

    def ask_together(
        self, requests: Mapping[Process, Request[Answer]], most_seconds: float = math.inf
    ) -> dict[Process, Answer]:
        """Have the sides work on their requests at once."""
        for process, request in requests.items():
            process.worker.send(request)
        timeout = min(self.trial.timeout, most_seconds)
        return {
            process: self.budget.receive(process.worker, request, timeout)
            for process, request in requests.items()
        }

    def check_budget(self) -> None:
        if self.mode.heeds_budget and self.budget.left < 0:
            raise OutOfTime

    def take(self, process: Process, turn: TakeTurn) -> TurnTaken:
        """Take one turn, and note in the profile what it shows of the calls."""
        reply = self.ask(process, turn)
        process.untimed = reply.untimed
        process.page_faults = reply.page_faults / (turn.samples * turn.batch)
        if reply.has_helpers or reply.has_children or reply.shares_gil:
            self.profile = replace(
                self.profile,
                has_helpers=self.profile.has_helpers or reply.has_helpers,
                shares_gil=self.profile.shares_gil or reply.shares_gil,
                has_background=self.profile.has_background or reply.shares_gil or reply.has_children,
            )
        return reply

    def call(self, process: Process, count: int, *, keeps_heap: bool = False) -> float:
        """Make calls that are no samples, and return their mean seconds."""
        most = pace.untimed_batch(self.profile.seconds) if self.profile.seconds else count
        seconds = 0.0
        for done in range(0, count, max(most, 1)):
            self.check_budget()
            batch = min(most, count - done)
            reply = self.take(process, TakeTurn(batch=batch, keeps_heap=keeps_heap))
            seconds += batch * (statistics.fmean(reply.samples[LATENCY]) - reply.lost)
        return max(seconds / max(count, 1), 1e-8)

    def output_path(self, process: Process, moment: str) -> str | None:
        if not (self.mode.writes_outputs and self.trial.spec.check_output):
            return None
        return str(self.trial.output_path(self.mode.output_name or process.side, moment))

    def start(self, sides: Sequence[SideName]) -> None:
        """Set up each side and make its first call, one side after the other, as those times are metrics.

        Two thread pools that build weights would also slow each other tenfold. Most of a server's start is imports.
        """
        trial = self.trial
        if trial.needs_whole_machine or (trial.alone and not self.interpreters.forks):
            self.interpreters.kill()
        with self.unrepeated():
            workers = self.interpreters.ready(trial, sides)
        # An import is one measurement, however many rounds it serves.
        imports = {} if self.interpreters.is_repeat(trial) else self.interpreters.values
        self.processes = [Process(worker, dict(imports.get(worker.side, {}))) for worker in workers]
        # Tracing a model again can take far longer than timing it, and is no metric. Nor is anything under counts only.
        compiles_together = trial.settings.counts_only or (
            bool(trial.rounds) and not any(trial.observed(side, FIRST_CALL) for side in trial.sides)
        )
        apart = [[process] for process in self.processes]
        with self._equal_memory():
            for group in [self.processes] if trial.starts_servers_together else apart:
                self.check_budget()
                self._set_up(group)
                for process in () if compiles_together else group:
                    self._call_first([process])
        if compiles_together:
            self._call_first(self.processes)

    def _equal_memory(self) -> contextlib.AbstractContextManager[None]:
        """It takes up to a second, which only slow calls repay, and no more memory than the two sides have used."""
        trial = self.trial
        if not (self.can_be_placed and trial.takes_turns and self.profile.is_slow):
            return contextlib.nullcontext()
        peaks = (min(trial.levels(side, "peak_memory"), default=0) for side in trial.sides)
        return placement.holding_scattered_pages(sum(peaks))

    def _set_up(self, processes: Sequence[Process]) -> None:
        trial, interpreters = self.trial, self.interpreters
        layout = interpreters.seed + len(trial.rounds) + 1
        is_repeat = interpreters.is_repeat(trial)
        measures_energy = not trial.rounds or trial.asks_for("energy")
        requests = {}
        for process in processes:
            spec = trial.spec_of(process.side)
            env = compile_caches.environment(trial.folder, process.side)
            self.ask(
                process, Open(spec.id, env, trial.timeout, interpreters.forks, spec.keys, layout, is_repeat)
            )
            realign = str(trial.output_path(process.side, "first")) if self.mode.realigns else None
            requests[process] = SetUp(
                realign, trial.settings.counts_only, generates_code(trial), measures_energy
            )
        for process, reply in self.ask_together(requests).items():
            self._check_room(process, reply.memory_share)
            process.values.update(reply.values)

    def _check_room(self, process: Process, memory_share: float) -> None:
        """Asked before compiling too, which would be wasted. A Mac would swap, and raise no error of its own."""
        if process is not self.processes[-1] and memory_share > 1 / 2:
            process.worker.close_case()
            raise NoRoom(process.side, "crowded", "A second copy would not fit in the device's memory.")

    def _call_first(self, processes: Sequence[Process]) -> None:
        trial = self.trial
        is_cold = {process: not trial.rounds and not self._share_kernels(process) for process in processes}
        # Two thread pools would slow each other tenfold, so sides that compile at once run their calls under a lock.
        takes_lock = len(processes) > 1 and not trial.settings.counts_only and not trial.spec.devices[1:]
        lock = str(trial.folder) if takes_lock else None
        is_brief = self.mode.calls is None and _first_call_is_like_the_rest(trial)
        tries_steps = not trial.rounds and trial.takes_turns and not trial.spec.has_fixed_calls
        requests = {
            process: FirstCall(self.output_path(process, "first"), is_brief, lock, tries_steps)
            for process in processes
        }
        for process, first in self.ask_together(requests).items():
            if len(processes) == 1:
                self._check_room(process, first.memory_share)
            process.first = first
            process.values.update(first.values)
            if not is_cold[process]:
                tracing = process.values.pop("compile_time", 0)
                # Later rounds trace both sides at once.
                self.unrepeated_seconds += (
                    tracing if len(processes) == 1 and process is not self.processes[-1] else 0
                )
        self.budget.excuse(max(process.values.get("compile_time", 0) for process in processes))
        for process in processes if self.solo_calls else ():
            # Before the other side is set up, where that can be, as the two may share a file.
            self.call(process, pace.warm_up_calls(trial.spec, self.profile))
            self._settle_heap(process)
            with self.unrepeated():
                self.call(process, pace.draining_calls(trial.spec, self.profile))
                process.solo_latency = self.call(process, self.solo_calls)

    def _share_kernels(self, process: Process) -> bool:
        """Spare a side an expensive compile, unless the time of that is wanted. Say whether it has kernels now."""
        folder, kept = self.trial.folder, self.trial.kept_kernels
        if kept is None:
            return False
        others = [other for other in (*self.earlier, *self.processes) if other.first is not NOT_CALLED]
        seconds = [other.values.get("compile_time", math.inf) for other in others]
        source = folder / others[0].side if others and seconds[0] > compile_caches.EXPENSIVE_SECONDS else kept
        return compile_caches.copy_kernels(source, folder / process.side)

    def warm_up(self) -> None:
        """Call each side equally often, until its calls are as fast as they get."""
        trial, spec = self.trial, self.trial.spec
        first_seconds = max(1e-8, *(process.first.seconds for process in self.processes))
        if self.mode.calls is not None:
            for process in self.processes:
                self.call(process, self.mode.calls - process.first.calls)
            return
        if not spec.is_timed:
            return
        if self.mode.writes_outputs and not spec.has_fixed_calls:
            # One side may have called more, to compile or to time its layers. Last outputs compare only after as many.
            most = max(process.first.calls for process in self.processes)
            for process in self.processes:
                self.call(process, most - process.first.calls)
        # Where each side runs alone, the second may be far too slow for the first one's pace.
        if not trial.rounds and first_seconds > tuning.DISTINCT_FIRST_CALL * self.profile.seconds:
            with self.unrepeated():
                self._find_profile(first_seconds)
        elif not self.solo_calls:
            for process in self.processes:
                self.call(process, pace.warm_up_calls(spec, self.profile))
        for process in () if self.solo_calls else self.processes:
            self._settle_heap(process)
        if len(self.processes) == 1:
            self.call(self.processes[0], pace.draining_calls(spec, self.profile))

    def _settle_heap(self, process: Process) -> None:
        """Note a side's page faults as a plain program has them, and then take the allocator's luck away."""
        if not self.profile.keeps_heap or not self.trial.takes_turns or self.trial.spec.has_fixed_calls:
            return
        count = math.ceil(tuning.TURN_SECONDS / self.profile.seconds)
        # The call after the first faults in all that was returned before it.
        self.call(process, 1)
        self.call(process, count)
        process.natural_page_faults = process.page_faults
        self.call(process, count, keeps_heap=True)

    def _find_profile(self, first_seconds: float) -> None:
        firsts = [process.first for process in self.processes]
        known, self.profile = self.profile, CallProfile(0.0)

        times: dict[Process, list[float]] = {process: [] for process in self.processes}

        def call(count: int) -> float:
            for process in self.processes:
                times[process].append(self.call(process, count) + process.untimed if count else first_seconds)
            return max(own[-1] for own in times.values())

        is_slow = first_seconds > tuning.SLOW_CALL_SECONDS
        if is_slow and self.trial.spec.warmup is None and all(first.is_steady for first in firsts):
            profile = CallProfile(first_seconds, has_helpers=any(first.has_helpers for first in firsts))
        else:
            seconds, cold_calls = pace.warm_up(self.trial.spec, call)
            profile = replace(self.profile, seconds=seconds, cold_calls=cold_calls)
            warm = [statistics.median_low(own[-3:]) for own in times.values()]
            profile = pace.as_seen(profile, warm, [process.page_faults for process in self.processes])
        # Parts can be paired only where both sides have the same.
        steps = {first.steps for first in firsts}
        layers = pace.layers_in_turns([first.layers for first in firsts])
        profile = replace(profile, steps=steps.pop() if len(steps) == 1 else 0, layers=layers)
        self.profile = profile if profile.seconds > tuning.DISTINCT_FIRST_CALL * known.seconds else known


def _first_call_is_like_the_rest(trial: Trial) -> bool:
    """Whether a slow first call is no metric of its own on either side, so that a few of its steps will do."""
    if not trial.rounds or FIRST_CALL in trial.named:
        return False
    sides = [side.metrics for side in trial.rounds[0].sides.values()]
    return all(
        FIRST_CALL in side
        and LATENCY in side
        and tuning.SLOW_CALL_SECONDS < side[FIRST_CALL].level < tuning.ALIKE_FIRST_CALL * side[LATENCY].level
        for side in sides
    )


def generates_code(trial: Trial) -> bool:
    """Whether compiling goes as far as kernels. The counts that decide without timing need only the traced graphs."""
    named = {*trial.settings.deciding_metrics, *trial.named}
    return not trial.settings.counts_only or bool(named.intersection(COUNTS).difference(GATING_COUNTS))

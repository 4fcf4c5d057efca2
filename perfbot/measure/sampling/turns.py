"""The timed part of a round: the sides take turns until there are enough."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from perfbot.measure.process import placement
from perfbot.measure.process.worker import Worker
from perfbot.measure.sampling.clock import Clock
from perfbot.measure.sampling.pace import CallProfile, Pace
from perfbot.measure.sampling.trial import Trial
from perfbot.metrics import LATENCY
from perfbot.protocol import Answer, Counted, Finished, FirstCalled, Request, TakeTurn, TurnTaken
from perfbot.stats.turns import CROWDED, Turn, calm_pairs, joined

# For a round that has used its time.
ENOUGH_CALM_PAIRS = 20


@dataclass(eq=False)
class RunningCase:
    """One side's process during a round, and what it has replied so far."""

    worker: Worker
    # Gives the seconds that a reply may take.
    timeout: Callable[[], float]
    values: dict[str, float] = field(default_factory=dict)
    first: FirstCalled | None = None
    turns: list[Turn] = field(default_factory=list)
    timed_calls: int = 0
    timed_seconds: float = 0.0
    has_helpers: bool = False
    shares_gil: bool = False
    has_background: bool = False
    # The seconds of each `before_call`.
    untimed: float = 0.0
    # The mean seconds of a call in a plain loop.
    alone: float | None = None
    # After so many timed calls, the peak of its memory.
    peaks: list[tuple[int, float]] = field(default_factory=list)
    counted: list[Counted] = field(default_factory=list)
    finished: Finished | None = None

    def ask(self, request: Request[Answer]) -> Answer:
        return self.worker.ask(request, self.timeout())

    def take(self, turn: TakeTurn) -> TurnTaken:
        reply = self.ask(turn)
        self.has_helpers |= reply.has_helpers
        self.shares_gil |= reply.shares_gil
        self.has_background |= reply.shares_gil or reply.has_children
        self.untimed = reply.untimed
        return reply

    def call_seconds(self, batch: int) -> float:
        """Of one call in a batch that counts for no result."""
        reply = self.take(TakeTurn(batch=batch))
        return max(reply.samples[LATENCY][0] - reply.lost, 1e-9)


def ask_together(
    requests: Mapping[RunningCase, Request[Answer]], most_seconds: float = math.inf
) -> dict[RunningCase, Answer]:
    """The sides work on their requests at once."""
    for case, request in requests.items():
        case.worker.send(request)
    return {
        case: case.worker.receive(request, min(case.timeout(), most_seconds))
        for case, request in requests.items()
    }


def take_turns(
    trial: Trial,
    cases: Sequence[RunningCase],
    calls: CallProfile,
    plan: Pace,
    clock: Clock,
    checkpoint: Callable[[], None],
) -> None:
    start, planned = clock.now(), len(cases) * plan.calls * calls.seconds
    on_cpu = trial.spec.devices[0] == "cpu" and all(case.worker.can_be_placed for case in cases)
    is_lone_thread = on_cpu and not calls.has_helpers
    # Code may size itself by the cores that it can use, so it is held to one only where a witness would tell.
    stays = is_lone_thread and trial.spec.iterations is None
    # Seconds left for waiting. None are after a wait in vain, as the machine may never be calm.
    patience = 1.5 * planned

    def take(case: RunningCase, turn: TakeTurn) -> tuple[Turn, TurnTaken]:
        nonlocal patience
        reply = case.take(turn)
        seconds = sum(reply.samples[LATENCY]) * turn.batch
        # A lone thread's wait is known exactly, and is in `lost`.
        crowding = 0.0 if is_lone_thread else reply.crowding / seconds
        case.timed_seconds += seconds
        if crowding > CROWDED and patience > 0:
            # A crowded thread pool is many times slower, so a call begun now could outlast the next calm.
            patience -= clock.wait_for_idle_cores(min(patience, planned / 2))
        return Turn(reply.samples, reply.lost, crowding), reply

    steps = calls.steps_in_turn if len(cases) == 2 and plan.samples * plan.batch == 1 else 0
    with placement.one_core(on_cpu and len(cases) == 2) as core:
        while not _has_enough(trial, cases, plan, clock.now() - start, planned):
            checkpoint()
            reads_peak = (len(cases[0].turns) + 1) % max(1, plan.turns // 4) == 0
            turn = TakeTurn(plan.samples, plan.batch, core, stays, reads_peak, steps)
            parts: dict[RunningCase, list[Turn]] = {case: [] for case in cases}
            # Never twice in a row: a side that finds its own data in the caches is faster, which is pure noise.
            waiting = list(cases)
            while waiting:
                case = waiting.pop(0)
                part, reply = take(case, turn)
                parts[case].append(part)
                if reply.is_paused:
                    waiting.append(case)
                    continue
                case.turns.append(joined(parts[case]))
                case.timed_calls += plan.samples * plan.batch
                if reads_peak:
                    case.peaks.append((case.timed_calls, reply.peak))


def _has_enough(
    trial: Trial, cases: Sequence[RunningCase], plan: Pace, elapsed: float, planned: float
) -> bool:
    taken = len(cases[0].turns)
    # Only the clock can tell when the faster side has had its least duration.
    if min(case.timed_seconds for case in cases) < (trial.spec.min_duration or 0):
        return False
    if trial.spec.iterations is not None or trial.method.alone or trial.method.least_calls or plan.turns % 10:
        return taken >= plan.turns
    if taken < 10:
        return False
    # On a busy machine, wait a while for calm turns, but do not sit out a crowd that makes every turn slow.
    is_late = elapsed > 2 * planned + 0.1
    if taken % 10:
        return is_late and any(case.has_helpers for case in cases)
    is_over = taken >= plan.turns or elapsed >= planned + 0.1
    calm = calm_pairs([case.turns for case in cases])
    return is_late or (is_over and calm >= min(plan.turns / 2, ENOUGH_CALM_PAIRS))

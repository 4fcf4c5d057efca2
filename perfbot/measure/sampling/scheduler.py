"""The one queue. Sweep after sweep, it sorts the open cases and gives a round to each that fits in the budget."""

import math
import random
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from perfbot import tuning
from perfbot.measure.process.worker import Fault, Worker
from perfbot.measure.sampling import output_checks, rounds
from perfbot.measure.sampling.budget import Budget, OutOfTime
from perfbot.measure.sampling.counts import CountingFailed
from perfbot.measure.sampling.interpreters import Interpreters, Launch, StartWorker, sharing_interpreters
from perfbot.measure.sampling.judge import judge
from perfbot.measure.sampling.judgement import Reason
from perfbot.measure.sampling.pair import Mode, Pair, open_pair
from perfbot.measure.sampling.trial import NoRoom, Trial
from perfbot.metrics import LATENCY
from perfbot.records import SideName
from perfbot.stats.model import MachineOffsets

# The queue's order.
CONFIRMING, SHORT_OF_ROUNDS, SUSPECT, REST = range(4)


class Scheduler:
    """The only code that replaces a trial. `trials` is up to date and judged, even after an interruption."""

    def __init__(
        self,
        trials: Iterable[Trial],
        start_worker: StartWorker,
        budget: Budget,
        *,
        usual_offset: float | None = None,
        on_start: Callable[[Trial], None] = lambda _: None,
        on_change: Callable[[Trial], None] = lambda _: None,
        with_pair: Callable[[Pair], None] | None = None,
    ) -> None:
        """`on_start` is told before each round, `on_change` of each new state, and `with_pair` gets each timed pair."""
        self.trials = {trial.spec.id: replace(trial, judgement=judge(trial)) for trial in trials}
        self.start_worker = start_worker
        self.budget = budget
        budget.timeout = max([budget.timeout, *(trial.timeout for trial in self.trials.values())])
        self.offsets = MachineOffsets(usual_offset)
        self.on_start = on_start
        self.on_change = on_change
        self.with_pair = with_pair
        # Outputs are compared across cases, so all first rounds have one seed.
        self.first_seed = _hash_seed()
        # By case, the seconds of a first round that was given up.
        self.abandoned: dict[str, float] = {}
        # The latest. Only one file's are alive at a time.
        self.interpreters = Interpreters(start_worker, budget, [], 0)

    def run(self, *, keeps_interpreters: bool = False) -> None:
        """With `keeps_interpreters`, the caller gets the last `interpreters` to use, and has to kill them."""
        try:
            while self._begin_cases() | self._continue_cases():
                pass
        except KeyboardInterrupt:
            keeps_interpreters = False
            for trial in self._open():
                self._put(replace(trial, stopped_by="interruption"))
            raise
        finally:
            if not keeps_interpreters:
                self.interpreters.kill()
        for trial in self._open():
            self._stop(trial)

    @property
    def least_budget(self) -> float | None:
        """About the budget that would have given every case enough rounds for a verdict, if this one did not."""
        short = [
            trial for trial in self.trials.values() if Reason("too_few_rounds") in trial.judgement.reasons
        ]
        if not short:
            return None
        costs = [self.abandoned.get(trial.spec.id) or trial.cost.least for trial in short]
        known = [*costs, *(trial.cost.least for trial in self.trials.values())]
        usual = statistics.median([cost for cost in known if cost] or [1.0])
        owed = sum(
            (tuning.LEAST_ROUNDS - len(trial.rounds)) * (cost or usual)
            for trial, cost in zip(short, costs, strict=True)
        )
        # Long rounds take their share on top, and being just short again would waste a whole run.
        needed = max(self.budget.spent + owed, self.budget.seconds) / (1 - max(tuning.LONG_ROUND_SHARES))
        step = 10 ** max(0, math.floor(math.log10(needed)) - 1)
        return math.ceil(needed / step) * step

    def _open(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if not trial.is_done]

    def _put(self, trial: Trial) -> Trial:
        """Judge the trial's new state, and keep both."""
        judgement = judge(trial, self.offsets.prior(trial.spec.id))
        if judgement.turns_mislead == "sure":
            return self._put(trial.going_alone("turns_mislead"))
        if (latency := judgement.findings.get(LATENCY)) and latency.estimate:
            self.offsets.note(trial.spec.id, latency.estimate.sample)
        trial = replace(trial, judgement=judgement)
        self.trials[trial.spec.id] = trial
        self.on_change(trial)
        return trial

    def _stop(self, trial: Trial) -> Trial:
        return self._put(replace(trial, stopped_by="budget" if self.budget.allowance_left > 0 else "hangs"))

    def _queue(self) -> list[Trial]:
        """Return the begun cases whose next round fits, in order.

        Cases that are short of their least rounds come first, then those that may be worse, then the rest. Each keeps
        the time of the rounds that it is owed from those behind it.
        """
        begun = [trial for trial in self._open() if trial.rounds]
        due = []
        left = self.budget.left
        # A few rounds for each case that may be worse, which the rest leave alone.
        reserved = 0.0
        for trial in sorted(begun, key=lambda trial: (_urgency(trial), len(trial.rounds), trial.cost.least)):
            if self._next_round_seconds(trial) <= left - (reserved if _urgency(trial) == REST else 0):
                due.append(trial)
                left -= self._claim(trial)
                reserved += (tuning.LEAST_ROUNDS - 1) * trial.cost.least * (_urgency(trial) == SUSPECT)
        return due

    def _claim(self, trial: Trial) -> float:
        """Return the seconds of a case's next round, and of any more that it is owed."""
        seconds = self._next_round_seconds(trial)
        later_seconds = seconds if trial.judgement.needs_long_rounds else trial.cost.least
        return seconds + max(_rounds_owed(trial) - 1, 0) * later_seconds

    def _next_round_seconds(self, trial: Trial) -> float:
        cost, profile = trial.cost, trial.rounds[-1].calls
        saved = cost.importing if self.interpreters.can_serve(trial) else 0
        if not profile or not self._is_long_round_due(trial):
            return cost.least - saved
        calls = trial.long_round_calls(profile, cost.overhead, is_repeat=trial.has_long_round)
        return max(cost.least, cost.importing + cost.overhead + calls * cost.call) - saved

    def _is_long_round_due(self, trial: Trial) -> bool:
        """A first one is needed only to pass, so it waits while a slowdown may soon be confirmed without it."""
        if trial.has_long_round:
            return trial.judgement.needs_long_rounds
        is_early = self.budget.left > self.budget.seconds / 2
        return bool(trial.rounds) and trial.may_pass and not (trial.judgement.likely_slowdown and is_early)

    def _begin_cases(self) -> bool:
        """Give first rounds, for as long as the cases that have begun can still be finished. Say if any began."""
        fresh = [trial for trial in self._open() if not trial.rounds]
        if not fresh:
            return False
        owed = sum(self._claim(trial) for trial in self._queue() if _rounds_owed(trial))
        room = self._room()
        # What the case before needed in all, as a guess for the next.
        guess = 0.0
        # Variants are checked against eager, so they begin together.
        admitted: dict[str, bool] = {}
        begun = []
        for group in sharing_interpreters(fresh):
            for trial in group:
                has_room = not trial.is_paired or not owed or owed + guess <= self.budget.left
                if not admitted.setdefault(trial.spec.family, has_room):
                    continue
                if self.interpreters.trials is not group:
                    self._start_interpreters(group, self.first_seed)
                begun.append(trial := self._advance(trial, room))
                if not trial.is_done and _rounds_owed(trial):
                    owed += self._claim(trial)
                    guess = self._claim(trial) + trial.cost.least
        for trial in output_checks.against_eager(begun, self._repeat):
            self._put(trial)
        return bool(begun)

    def _continue_cases(self) -> bool:
        """Give one more round to the queue's cases of one file, and say if there were any."""
        due, room = self._queue(), self._room()
        if not due:
            return False
        group = [trial for trial in due if self.interpreters.can_serve(trial)]
        # A case that is owed rounds, or may be worse, does not wait for others just because theirs are cheap now.
        if not group or _urgency(group[0]) > _urgency(due[0]):
            group = sharing_interpreters(due)[0]
            self._start_interpreters(group, _hash_seed())
        for trial in group:
            importing = 0 if self.interpreters.is_started else trial.cost.start - trial.cost.importing
            if self._next_round_seconds(trial) + max(importing, 0) > self.budget.left:
                self._stop(trial)
            else:
                self._advance(trial, room)
        return True

    def _start_interpreters(self, group: Sequence[Trial], seed: int) -> None:
        self.interpreters.kill()
        self.interpreters = Interpreters(self.start_worker, self.budget, group, seed)

    def _room(self) -> float:
        """Return the seconds that a round may take. More rounds come before longer ones, up to the usual least."""
        count = sum(max(tuning.LEAST_ROUNDS - len(trial.rounds), 1) for trial in self._open())
        return (1 - max(tuning.LONG_ROUND_SHARES)) * self.budget.left / max(count, 1)

    def _advance(self, trial: Trial, room: float) -> Trial:
        """Return the trial with one more round, or done."""
        self.on_start(trial)
        count = len(trial.rounds)
        while len(trial.rounds) == count and not trial.is_done:
            if self.budget.until_hard_end <= 0:
                return self._stop(trial)
            length = rounds.Length(room, self._is_long_round_due(trial))
            try:
                with self.budget.attempt():
                    new = rounds.measure(trial, self.interpreters, length, self.with_pair)
            except OutOfTime as error:
                self.interpreters.kill()
                self.abandoned[trial.spec.id] = error.round_seconds
                return self._stop(trial)
            except Fault as fault:
                if not isinstance(fault, NoRoom):
                    self.interpreters.kill()
                trial = self._put(after_fault(trial, fault))
            else:
                trial = replace(trial, rounds=(*trial.rounds, new))
                trial = self._put(trial if count else output_checks.against_base(trial, self._repeat))
        return trial

    def _repeat(self, trial: Trial, side: SideName, name: str, realign: bool) -> bool:
        """Make the first round's calls again on one side, and write its outputs under this name. Say if that worked."""

        def start_elsewhere(launch: Launch) -> Worker:
            # In another folder and at other addresses, as the other side is. Addresses order a set of plain objects.
            return self.start_worker(launch._replace(is_copy=not realign, layout_seed=_hash_seed()))

        calls = trial.rounds[0].sides["base" if realign else side].calls
        mode = Mode(writes_outputs=True, output_name=name, realigns=realign, calls=calls, heeds_budget=False)
        try:
            # One case's doubtful output must not cost the others their verdicts.
            with (
                self.budget.attempt(is_charged=False),
                Interpreters(start_elsewhere, self.budget, [trial], self.first_seed) as interpreters,
                open_pair(trial, interpreters, [side], mode),
            ):
                return True
        except (Fault, OutOfTime):
            return False


def after_fault(trial: Trial, fault: Fault) -> Trial:
    """Return the trial as it goes on. A fault counts against a side only once that side has had the machine alone."""
    if isinstance(fault, CountingFailed):
        # If the fault is the benchmark's own, the round will show it again.
        return replace(trial, count_problem=fault.message)
    is_base_lacking = fault.side == "base" and fault.kind == "unavailable" and not trial.rounds
    if trial.is_paired and not trial.alone and not is_base_lacking:
        # Its twin may hold a port, a lock or the memory, or stopping it may have let a timer run out.
        return trial.going_alone(fault)
    if fault.side == "head" or trial.rounds:
        return replace(trial, faults={**trial.faults, fault.side: fault})
    if trial.on_base and trial.is_edited and not trial.base_runs_own:
        return replace(trial, alone=None, base_runs_own=True)
    return replace(trial, sides=("head",), alone=None, base_runs_own=False, faults={"base": fault})


def _rounds_owed(trial: Trial) -> int:
    """Return the rounds that it still needs before it may stop, long ones included."""
    long_rounds = tuning.LEAST_ROUNDS if _shows_hidden_cost(trial) else int(trial.may_pass)
    long_rounds -= sum(round_.is_long for round_ in trial.rounds)
    return max(trial.least_rounds - len(trial.rounds), long_rounds, 0)


def _shows_hidden_cost(trial: Trial) -> bool:
    """Whether a long round has plainly shown a stall or a leak. That is confirmed before any other case is cleared."""
    suspicions = ((finding.worse, finding.rare_cost) for finding in trial.judgement.suspects.values())
    return (
        trial.has_long_round
        and trial.judgement.needs_long_rounds
        and any("apparent" in both for both in suspicions)
    )


def _urgency(trial: Trial) -> int:
    if _rounds_owed(trial):
        return CONFIRMING if _shows_hidden_cost(trial) else SHORT_OF_ROUNDS
    return SUSPECT if trial.judgement.suspects or trial.judgement.turns_mislead else REST


def _hash_seed() -> int:
    """Draw a seed for both sides, so that sets iterate alike. Its length is fixed, like the environment's."""
    return random.SystemRandom().randrange(10**8, 10**9)

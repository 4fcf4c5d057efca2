"""One round of one case: the sides are set up in fresh processes, warm up, and do some work in turns."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from perfbot.measure.process.worker import Fault
from perfbot.measure.sampling import compile_caches, counts, observations, pace, shortcuts, witness
from perfbot.measure.sampling.interpreters import Interpreters
from perfbot.measure.sampling.shortcuts import SET_UP_TIMES, Shortcuts
from perfbot.measure.sampling.trial import Cost, Observation, Round, Trial
from perfbot.measure.sampling.turns import RunningCase, ask_together, take_turns
from perfbot.metrics import FIRST_CALL, LATENCY
from perfbot.protocol import Finish, FirstCall, FirstCalled, Open, SetUp
from perfbot.records import SideName
from perfbot.stats.turns import levels

FAR_SLOWER = 3

Work = Callable[[Sequence[RunningCase]], None]


class RoundRunner:
    """Serves for one round, and changes nothing in the trial. After a Fault, the interpreters must be killed."""

    def __init__(
        self,
        trial: Trial,
        interpreters: Interpreters,
        checkpoint: Callable[["RoundRunner"], None] = lambda _: None,
        deadline: float = math.inf,
        refund: Callable[[float], None] = lambda _: None,
        spare: Callable[[float], float] = lambda _: 0.0,
    ) -> None:
        """`checkpoint` is called between steps, and may raise to abandon the round. No step outlasts `deadline`.

        `refund` is told the seconds of a cold compile, which are no part of the time for measuring. `spare` is told
        what the round has cost, and gives the seconds that it may take on top.
        """
        self.trial, self.interpreters, self.clock = trial, interpreters, interpreters.launcher.clock
        self.checkpoint, self.deadline = functools.partial(checkpoint, self), deadline
        self.refund, self.spare = refund, spare
        # Whether it compiles from nothing, and writes the outputs that are checked.
        self.is_first = False
        self.calls = trial.latest.calls if trial.latest else None
        self.cases: dict[SideName, RunningCase] = {}
        self.shortcuts = trial.latest.shortcuts if trial.latest else Shortcuts()
        # Those that began with compiled kernels, and so have no time of a cold compile.
        self.warm_sides: set[SideName] = set()
        self.pace: pace.Pace | None = None
        self.witness_calls = 0
        # From here on, a fault may be the counting's.
        self.has_begun_counting = False
        # Of the timed part, beyond the least.
        self.spare_seconds = 0.0
        # The best guess so far of the least that each round will take.
        self.expected_seconds = trial.cost.total
        self.overhead = 0.0
        # Spent on what a further round would not repeat, or would share with other cases.
        self.unrepeated_seconds = 0.0

    def measure(self, emphasis: float = 1.0, threshold: float = 0.0) -> Round:
        """`emphasis` is how long it is timed, against the usual. It goes on where noise would hide `threshold`."""
        trial, self.start = self.trial, self.clock.now()
        self.is_first = not trial.rounds and (not trial.set_aside or trial.to_confirm is not None)
        if self.calls and witness.is_wanted(trial):
            self.witness_calls = pace.witness_calls(trial.spec, self.calls)
        if self.is_first:
            # Also when it starts again, or a side that had compiled would report a warm compile.
            compile_caches.clear(trial.folder)
        if self.is_first or trial.counts_only:
            # Where nothing is timed, the sides need not keep out of each other's way.
            self.shortcuts = Shortcuts(compiles_together=trial.counts_only)
        # A fixed number of calls is a promise to the benchmark, so such a case is counted in processes of its own.
        is_apart = trial.spec.is_timed and trial.spec.iterations is not None
        timing = functools.partial(self._time, emphasis=emphasis, threshold=threshold)
        self.run(timing, counting=counts.is_due(trial) and not is_apart)
        if counts.is_due(trial) and is_apart:
            self._count_apart()
        share, total = self.interpreters.share_of_start, self._repeated_seconds()
        cost = Cost(
            total=total,
            least=total - self.spare_seconds,
            overhead=self.overhead + share,
            shared_start=self.interpreters.start_seconds - share,
        )
        sides, calls = observations.observe(list(self.cases.values()), trial.named), self.calls
        sides = counts.added(trial, sides, self.cases)
        if calls:
            seconds = max(
                (sides[name].metrics[LATENCY].mean or 1e-9) + case.untimed
                for name, case in self.cases.items()
            )
            # A busy moment in the first warm-up must not set the pace for good.
            calls = replace(calls, seconds=min(seconds, calls.seconds) if trial.rounds else seconds)
        if not self.is_first:
            return Round(sides, calls, cost, self.shortcuts)
        found = self._find_shortcuts(sides)
        if found.sets_up_together:
            saved = min(self._set_up_seconds())
            cost = replace(
                cost, total=total - saved, least=cost.least - saved, overhead=cost.overhead - saved
            )
        return Round(sides, calls, cost, found, compile_caches.share_tuning(trial.folder))

    def _set_up_seconds(self) -> list[float]:
        cases = (self.cases[side] for side in self.trial.sides)
        return [case.values[name] for case in cases for name in SET_UP_TIMES if name in case.values]

    def _repeated_seconds(self) -> float:
        return self.clock.now() - self.start - self.unrepeated_seconds + self.interpreters.share_of_start

    def _find_shortcuts(self, sides: Mapping[SideName, Observation]) -> Shortcuts:
        cases = [self.cases[side] for side in self.trial.sides]
        if not self.calls or self.trial.named.intersection((FIRST_CALL, *SET_UP_TIMES)):
            return Shortcuts()
        firsts = [case.first for case in cases if case.first]
        latencies = [sides[name].metrics[LATENCY].level for name in self.trial.sides]
        uses_cpu_threads = self.calls.has_helpers and self.trial.spec.devices[0] == "cpu"
        return shortcuts.find(self._set_up_seconds(), firsts, latencies, uses_cpu_threads=uses_cpu_threads)

    def run(self, work: Work, *, counting: bool = False) -> None:
        """Gives `work` the sides when they are warm: all at once, or one by one where each runs alone."""
        trial = self.trial
        # The side that starts first tends to be a little slower, so they swap.
        is_swapped = (len(trial.rounds) + (trial.method.starts_with == "head")) % 2
        order = trial.sides[:: -1 if is_swapped else 1]
        for sides in [[side] for side in order] if trial.method.alone else [list(order)]:
            cases = self._start(sides)
            if trial.spec.is_timed:
                self._warm_up(cases)
                work(cases)
            elif trial.counts_only or (counting and trial.spec.iterations is not None):
                counts.warm_up(trial, cases)
            if counting:
                self._count(cases)
            for case in cases:
                case.finished = case.ask(Finish(self._output(case, "last")))
            for case in cases:
                case.worker.close_case()

    def repeat(self, side: SideName, calls: int, name: str, *, realign: bool) -> None:
        """Makes the first round's calls again on one side, and writes its outputs under this name."""
        (case,) = self._launch([side])
        self._set_up(case, str(self.trial.output_path(side, "first")) if realign else None)
        made = case.ask(FirstCall(str(self.trial.output_path(name, "first")))).calls
        self._call_untimed([case], calls - made)
        case.ask(Finish(str(self.trial.output_path(name, "last"))))
        case.worker.close_case()

    def _can_count(self, cases: Sequence[RunningCase]) -> bool:
        uses_torch = any(case.first and case.first.can_count for case in cases)
        return uses_torch and counts.is_affordable(self.trial, self.calls)

    def _count(self, cases: Sequence[RunningCase]) -> None:
        if not self._can_count(cases):
            return
        start, self.has_begun_counting = self.clock.now(), True
        counts.count(self.trial, cases, [self._output(case, "last") for case in cases])
        if not self.trial.counts_only:
            self.unrepeated_seconds += self.clock.now() - start

    def _count_apart(self) -> None:
        if not self._can_count(list(self.cases.values())):
            return
        start, self.has_begun_counting = self.clock.now(), True
        apart = RoundRunner(
            replace(self.trial, spec=replace(self.trial.spec, is_timed=False)), self.interpreters
        )
        try:
            apart.run(lambda _: None, counting=True)
        except Fault:
            # A teardown may object to this number of calls, which takes nothing from the counts.
            if not all(side in apart.cases and apart.cases[side].counted for side in self.cases):
                raise
            self.interpreters.kill()
        for side, case in self.cases.items():
            case.counted = apart.cases[side].counted
        self.unrepeated_seconds += self.clock.now() - start

    def _launch(self, sides: Sequence[SideName]) -> list[RunningCase]:
        start, interpreters = self.clock.now(), self.interpreters
        if self.trial.method.alone:
            interpreters.kill()
        for worker in interpreters.ready(self.trial, sides, self.deadline - start):
            self.cases[worker.side] = RunningCase(
                worker, self._timeout, dict(interpreters.values[worker.side])
            )
        if not self.trial.method.alone:
            self.unrepeated_seconds += self.clock.now() - start
        return [self.cases[side] for side in sides]

    def _start(self, sides: Sequence[SideName]) -> list[RunningCase]:
        cases, short = self._launch(sides), self.shortcuts
        start, unrepeated = self.clock.now(), self.unrepeated_seconds
        if short.sets_up_together:
            for case in cases:
                self._open(case)
            for case, reply in ask_together(dict.fromkeys(cases, self._set_up_request())).items():
                case.values.update(
                    {name: one for name, one in reply.values.items() if name not in SET_UP_TIMES}
                )
        for case in cases:
            self.checkpoint()
            if self.is_first and self.trial.to_confirm is None:
                self._share_kernels(case.worker.side)
            if not short.sets_up_together:
                self._set_up(case)
            if not short.compiles_together:
                first = case.ask(FirstCall(self._output(case, "first"), short.is_first_call_brief))
                if case is not cases[-1] and first.memory_share > 1 / len(cases):
                    raise Fault(
                        case.worker.side, "crowded", "A second copy would not fit in the device's memory."
                    )
                self._note_first(case, first)
                # Before the other side is set up, where that can be.
                self._witness(case)
        if short.compiles_together:
            lock = None if self.trial.counts_only or self.trial.spec.devices[1:] else str(self.trial.folder)
            requests = {case: FirstCall(self._output(case, "first"), lock=lock) for case in cases}
            for case, first in ask_together(requests).items():
                self._note_first(case, first)
            for case in cases:
                self._witness(case)
        self.overhead += self.clock.now() - start - (self.unrepeated_seconds - unrepeated)
        return cases

    def _share_kernels(self, side: SideName) -> None:
        """Spares a side a dear compile, unless the time of that is wanted."""
        trial = self.trial
        if trial.kept_kernels is None:
            return
        other = next((one for one in self.cases.values() if one.first and one.worker.side != side), None)
        is_dear = other and (
            self.warm_sides or other.values.get("compile_time", 0) > compile_caches.DEAR_SECONDS
        )
        source = trial.folder / other.worker.side if other and is_dear else trial.kept_kernels
        if compile_caches.copy_kernels(source, trial.folder / side):
            self.warm_sides.add(side)

    def _note_first(self, case: RunningCase, first: FirstCalled) -> None:
        case.first = first
        case.values.update(first.values)
        if not self.is_first or case.worker.side in self.warm_sides:
            case.values.pop("compile_time", None)
        if not self.is_first:
            return
        # Every round traces again, both sides at once. Head's time is a guess of that, if it had its kernels.
        if not (case.worker.side == "head" and "head" in self.warm_sides):
            self.unrepeated_seconds += first.values.get("compile_time", 0)
        self.refund(case.values.get("compile_time", 0))
        self.expected_seconds = self.interpreters.start_seconds + 2 * len(self.trial.sides) * first.seconds

    def _witness(self, case: RunningCase) -> None:
        if not self.calls or not self.witness_calls:
            return
        spec, start = self.trial.spec, self.clock.now()
        self._call_untimed(
            [case], pace.later_warm_up(spec, self.calls) + pace.draining_calls(spec, self.calls)
        )
        case.alone = self._call_untimed([case], self.witness_calls)
        self.unrepeated_seconds += self.clock.now() - start

    def _set_up(self, case: RunningCase, realign: str | None = None) -> None:
        self._open(case)
        case.values.update(case.ask(self._set_up_request(realign)).values)

    def _open(self, case: RunningCase) -> None:
        trial = self.trial
        env = compile_caches.environment(trial.folder, case.worker.side)
        case.ask(Open(trial.spec_of(case.worker.side).id, env, trial.timeout, self.interpreters.forks))

    def _set_up_request(self, realign: str | None = None) -> SetUp:
        counting = self.trial.counting
        return SetUp(realign, self.trial.counts_only, generates_code=not counting or counting.generates_code)

    def _warm_up(self, cases: Sequence[RunningCase]) -> None:
        spec, known = self.trial.spec, self.calls
        first_seconds = max(1e-8, *(case.first.seconds for case in cases if case.first))

        def call(count: int) -> float:
            self.checkpoint()
            return max(case.call_seconds(count) + case.untimed for case in cases) if count else first_seconds

        is_warm = all(case.first and case.first.is_steady for case in cases) and spec.warmup is None
        if not known and is_warm and first_seconds > pace.SLOW_CALL_SECONDS:
            has_helpers = any(case.first.has_helpers for case in cases if case.first)
            self.calls = pace.CallProfile(first_seconds, 0, has_helpers)
        # In a first round alone, the second side may be far too slow for the first one's pace.
        elif not known or (not self.trial.latest and first_seconds > FAR_SLOWER * known.seconds):
            start = self.clock.now()
            found = pace.warm_up(spec, call)
            if not known or found.seconds > FAR_SLOWER * known.seconds:
                self.calls, self.pace = found, None
            self.unrepeated_seconds += self.clock.now() - start
        elif not self.witness_calls:
            self._call_untimed(cases, pace.later_warm_up(spec, known))
        calls = self._note_helpers(cases)
        if len(cases) == 1:
            self._call_untimed(cases, pace.draining_calls(spec, calls))

    def _call_untimed(self, cases: Sequence[RunningCase], count: int) -> float:
        """Gives the mean seconds of these calls."""
        step, total = pace.untimed_step(self.calls.seconds) if self.calls else 1, 0.0
        for done in range(0, count, step):
            self.checkpoint()
            batch = min(step, count - done)
            total += sum(case.call_seconds(batch) * batch for case in cases)
        return total / max(count * len(cases), 1)

    def _time(self, cases: Sequence[RunningCase], emphasis: float, threshold: float) -> None:
        trial, spec, calls = self.trial, self.trial.spec, self._note_helpers(cases)
        if spec.iterations:
            spec = replace(spec, iterations=spec.iterations - self.witness_calls)
        overhead = trial.cost.overhead or self.overhead + self.interpreters.share_of_start
        self.pace = self.pace or pace.plan(spec, calls, overhead * emphasis, trial.method.least_calls)
        least = pace.plan(spec, calls, 0, trial.method.least_calls).calls
        if self.is_first:
            self.expected_seconds = overhead + len(trial.sides) * least * calls.seconds
        start = self.clock.now()
        take_turns(trial, cases, calls, self.pace, self.clock, self.checkpoint)
        self.spare_seconds += (self.clock.now() - start) * max(0, 1 - least / cases[0].timed_calls)
        if threshold and len(cases) == 2:
            self._time_on(cases, calls, pace.plan(spec, calls, overhead).most_calls, threshold)
        self._note_helpers(cases)

    def _time_on(
        self, cases: Sequence[RunningCase], calls: pace.CallProfile, most_calls: int, threshold: float
    ) -> None:
        """Where processes are dear, keeps them for as long as further calls help and the budget allows."""
        start, plan, taken = self.clock.now(), self.pace, len(cases[0].turns)
        assert plan
        if (most := most_calls // (plan.samples * plan.batch)) > taken:
            turn_seconds = sum(case.timed_seconds for case in cases) / taken
            most = min(most, taken + int(self.spare(self._repeated_seconds()) / turn_seconds))
        while (taken := len(cases[0].turns)) < most:
            base, head = (one[LATENCY] for one in levels([case.turns for case in cases]))
            if not pace.is_too_noisy(base, head, threshold):
                break
            longer = replace(plan, turns=min(2 * taken, most))
            take_turns(self.trial, cases, calls, longer, self.clock, self.checkpoint)
        self.unrepeated_seconds += self.clock.now() - start

    def _note_helpers(self, cases: Sequence[RunningCase]) -> pace.CallProfile:
        assert self.calls
        seen: Sequence[pace.CallProfile | RunningCase] = (self.calls, *cases)
        self.calls = replace(
            self.calls,
            has_helpers=any(one.has_helpers for one in seen),
            shares_gil=any(one.shares_gil for one in seen),
            has_background=any(one.has_background for one in seen),
            steps=self.calls.steps if self.shortcuts.is_first_call_brief else _steps(cases),
        )
        return self.calls

    def _timeout(self) -> float:
        return min(self.trial.timeout, self.deadline - self.clock.now())

    def _output(self, case: RunningCase, moment: str) -> str | None:
        is_checked = self.is_first and self.trial.spec.check_output
        return str(self.trial.output_path(case.worker.side, moment)) if is_checked else None


def _steps(cases: Sequence[RunningCase]) -> int:
    """Parts can be paired only where both sides have the same."""
    counts = {case.first.steps for case in cases if case.first}
    return counts.pop() if len(counts) == 1 else 0

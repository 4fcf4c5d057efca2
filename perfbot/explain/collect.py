"""Profiles one case on both sides. They take turns, as when they are timed, so that noise hits both alike."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from perfbot.explain.profiles import Profile
from perfbot.explain.ranking import is_explained, rank
from perfbot.explain.sources import Sources
from perfbot.measure.process.worker import Fault
from perfbot.measure.sampling.budget import OverBudget
from perfbot.measure.sampling.interpreters import Interpreters
from perfbot.measure.sampling.pace import SLOW_CALL_SECONDS
from perfbot.measure.sampling.rounds import RoundRunner
from perfbot.measure.sampling.trial import Trial
from perfbot.measure.sampling.turns import RunningCase
from perfbot.measure.setup import Setup
from perfbot.protocol import Profiled, TakeProfile

# A turn is long enough to hold a cost that comes only every few calls, and short enough to be one of many.
TURNS_WANTED = 24
LEAST_TURNS = 3
# For `explain`, where calls are quick: on a busy machine the clock alone would allow too few.
THOROUGH_TURNS = 8
QUICK_SECONDS = 0.05
MOST_TURNS = 50
OPERATOR_TURNS = (LEAST_TURNS, 5)


class Collector:
    """Each `round` adds to the profiles."""

    def __init__(self, setup: Setup, sources: Sources) -> None:
        self.setup, self.modules = setup, sorted(setup.space.sides[0].moved_modules)
        self.base, self.head = Profile("base", sources), Profile("head", sources)

    def round(self, trial: Trial, seed: int, seconds: float, *, times: bool) -> None:
        """Each profiler gets about `seconds`. With `times`, so do turns without one. Raises Fault or OverBudget."""
        budget = self.setup.budget
        with Interpreters(self.setup.launcher, [trial], seed) as interpreters:
            runner = RoundRunner(trial, interpreters, deadline=budget.clock.now() + budget.left)
            try:
                runner.run(
                    lambda cases: self._profile(
                        trial, cases, runner.calls.seconds if runner.calls else 1, seconds, times
                    )
                )
            except Fault:
                if budget.left <= 0:
                    raise OverBudget from None
                raise

    def _profile(
        self, trial: Trial, cases: Sequence[RunningCase], call_seconds: float, seconds: float, times: bool
    ) -> None:
        batch = max(1, round(seconds / TURNS_WANTED / call_seconds))
        counts = (THOROUGH_TURNS if times and call_seconds < QUICK_SECONDS else LEAST_TURNS, MOST_TURNS)
        has_torch = False
        for case in cases:
            reply = case.ask(TakeProfile("compiler", self.modules))
            self._side(case).set_compiler_events(reply)
            has_torch |= reply.has_torch
        if times:
            timings = [(case, case.call_seconds(batch)) for case in _turns(cases, seconds, *counts)]
            for case in cases:
                self._side(case).timings.append([one for whose, one in timings if whose is case])
        self._record(cases, "functions", Profile.add_frames, batch, seconds, counts)
        # On a CPU, operators only add detail to an edited function, and slow calls make that dear.
        may_skip = not times and call_seconds > SLOW_CALL_SECONDS and trial.spec.devices[0] == "cpu"
        if has_torch and not (may_skip and is_explained(rank(self.base, self.head))):
            self._record(cases, "operators", Profile.add_operations, batch, seconds, OPERATOR_TURNS)

    def _record(
        self,
        cases: Sequence[RunningCase],
        subject: Literal["functions", "operators"],
        add: Callable[[Profile, Profiled, int], None],
        batch: int,
        seconds: float,
        counts: tuple[int, int],
    ) -> None:
        start = time.monotonic()
        for number, case in enumerate(_turns(cases, seconds, *counts), start=1):
            add(self._side(case), case.ask(TakeProfile(subject, self.modules, batch)), batch)
            if number == len(cases):
                # Code that makes very many small calls runs many times slower under a profiler.
                slowdown = (time.monotonic() - start) / (seconds / TURNS_WANTED * len(cases))
                batch = max(1, round(batch / max(1, slowdown / 2)))

    def _side(self, case: RunningCase) -> Profile:
        return self.base if case.worker.side == "base" else self.head


def _turns(cases: Sequence[RunningCase], seconds: float, least: int, most: int) -> Iterator[RunningCase]:
    """Gives each the same number of turns. The least number may take a few times `seconds`, but no longer."""
    start = time.monotonic()
    for number in range(1, most + 1):
        yield from random.sample(cases, len(cases))
        if time.monotonic() - start > seconds * (1 if number >= least else 4):
            return

"""Profiles one case on both sides. They take turns, as when they are timed, so that noise hits both alike."""

import itertools
from collections.abc import Callable
from typing import Literal

from perfbot.explain.profiles import Profile
from perfbot.explain.ranking import is_explained, rank
from perfbot.explain.sources import Sources
from perfbot.measure.sampling.pair import Pair
from perfbot.measure.workspace.workspace import Workspace
from perfbot.protocol import Profiled, TakeProfile

# A turn is long enough to hold a cost that comes only every few calls, and short enough to be one of many.
TURNS_WANTED = 24
LEAST_TURNS = 3
MOST_TURNS = {"functions": 50, "operators": 5}


class Collector:
    """Each pair that it is given adds to the profiles."""

    def __init__(self, space: Workspace, sources: Sources) -> None:
        self.modules = sorted(space.sides[0].moved_modules)
        self.profiles = {side: Profile(side, sources) for side in ("base", "head")}
        self.base, self.head = self.profiles.values()

    def add(self, pair: Pair, seconds: float, *, is_thorough: bool) -> None:
        """Give each profiler about `seconds`."""
        has_torch = False
        for process in pair.processes:
            reply = pair.ask(process, TakeProfile("compiler", self.modules))
            self.profiles[process.side].set_compiler_events(reply)
            has_torch |= reply.has_torch
        self._record(pair, "functions", Profile.add_frames, seconds)
        # On a CPU, operators only add detail to an edited function, and slow calls make that expensive.
        may_skip = not is_thorough and pair.profile.is_slow and pair.trial.spec.devices[0] == "cpu"
        if has_torch and not (may_skip and is_explained(rank(self.base, self.head))):
            self._record(pair, "operators", Profile.add_operations, seconds)

    def _record(
        self,
        pair: Pair,
        subject: Literal["functions", "operators"],
        add: Callable[[Profile, Profiled, int], None],
        seconds: float,
    ) -> None:
        """Give each side the same number of turns. The least number may take a few times `seconds`, but no longer."""
        start = pair.budget.elapsed
        turn_seconds = seconds / TURNS_WANTED
        batch = max(1, round(turn_seconds / pair.profile.seconds))
        for turn in itertools.count(1):
            for process in pair.processes:
                add(
                    self.profiles[process.side],
                    pair.ask(process, TakeProfile(subject, self.modules, batch)),
                    batch,
                )
            elapsed = pair.budget.elapsed - start
            if turn == MOST_TURNS[subject] or elapsed > seconds * (1 if turn >= LEAST_TURNS else 4):
                return
            if turn == 1:
                # Code that makes very many small calls runs many times slower under a profiler.
                slowdown = elapsed / (turn_seconds * len(pair.processes))
                batch = max(1, round(batch / max(1, slowdown / 2)))

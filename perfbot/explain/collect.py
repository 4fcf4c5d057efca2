"""Profiles one case on each side. They take turns, as when they are timed, so that noise hits both alike."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from perfbot.explain.profiles import Profile, Turns
from perfbot.explain.sources import Sources
from perfbot.measure.sampling.pair import Pair
from perfbot.protocol import Profiled, TakeProfile

# A turn is long enough to hold a cost that comes only every few calls, and short enough to be one of many.
TURNS_WANTED = 24
LEAST_TURNS = 3
MOST_TURNS = {"functions": 50, "operators": 5}


class Collector:
    """Each pair that it is given adds to the profiles. It traces the repository's code and these modules."""

    def __init__(self, sources: dict[Any, Sources], modules: set[str]) -> None:
        self.modules = sorted(modules)
        self.profiles = {side: Profile(own) for side, own in sources.items()}
        self.has_torch = False
        self.overheads: Turns | None = None

    def add_functions(self, pair: Pair, seconds: float) -> None:
        for process in pair.processes:
            reply = pair.ask(process, TakeProfile("compiler", self.modules))
            self.profiles[process.side].set_compiler_events(reply.rows)
            self.has_torch |= reply.has_torch
        turns = list(self._turns(pair, "functions", seconds))
        # One estimate serves both sides: the error of two, times a large count of calls, would look like a change.
        if self.overheads is None:
            self.overheads = np.median([reply.overheads for _, reply, _ in turns], axis=0)
        for profile, reply, batch in turns:
            profile.add_functions(reply.rows, batch, self.overheads)

    def add_operators(self, pair: Pair, seconds: float) -> None:
        for profile, reply, batch in self._turns(pair, "operators", seconds) if self.has_torch else ():
            profile.add_operators(reply.rows, batch)

    def _turns(
        self, pair: Pair, subject: Literal["functions", "operators"], seconds: float
    ) -> Iterator[tuple[Profile, Profiled, int]]:
        """Give each side the same number of turns. The least number may take a few times `seconds`, but no longer."""
        start = pair.budget.elapsed
        turn_seconds = seconds / TURNS_WANTED
        batch = max(1, round(turn_seconds / pair.profile.seconds))
        for turn in range(1, MOST_TURNS[subject] + 1):
            for process in pair.processes:
                yield (
                    self.profiles[process.side],
                    pair.ask(process, TakeProfile(subject, self.modules, batch)),
                    batch,
                )
            elapsed = pair.budget.elapsed - start
            if elapsed > seconds * (1 if turn >= LEAST_TURNS else 4):
                return
            if turn == 1:
                # Code that makes very many small calls runs many times slower under a profiler.
                slowdown = elapsed / (turn_seconds * len(pair.processes))
                batch = max(1, round(batch / max(1, slowdown / 2)))

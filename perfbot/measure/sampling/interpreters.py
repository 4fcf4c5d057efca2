"""A fresh interpreter for each side, from which the cases of one benchmark file are forked."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from perfbot import tuning
from perfbot.measure.process.worker import Worker
from perfbot.measure.sampling.budget import Budget
from perfbot.measure.sampling.trial import Trial
from perfbot.protocol import Load
from perfbot.records import SideName


class Launch(NamedTuple):
    """Which code a worker runs, and on which Python."""

    side: SideName
    python: str
    hash_seed: int
    # Base with its own benchmarks, and not head's.
    is_own: bool = False
    # The same files in another folder.
    is_copy: bool = False
    # Moves memory about otherwise than the hash seed does.
    layout_seed: int = 0


StartWorker = Callable[[Launch], Worker]


def sharing_interpreters(trials: Iterable[Trial]) -> list[list[Trial]]:
    """Return the trials in groups of one file and one Python, keeping their order as far as that allows."""
    groups: dict[tuple[str, str], list[Trial]] = {}
    for trial in trials:
        groups.setdefault((trial.spec.file, trial.spec.python), []).append(trial)
    return list(groups.values())


class Interpreters:
    """One for each side. A case runs in a fork of it where that is faithful, and otherwise uses it up."""

    def __init__(self, start_worker: StartWorker, budget: Budget, trials: Sequence[Trial], seed: int) -> None:
        self.start_worker = start_worker
        self.budget = budget
        self.trials = trials
        self.seed = seed
        self.workers: dict[SideName, Worker] = {}
        # What each side's worker has imported, and the values that it measured meanwhile.
        self.loaded: dict[SideName, tuple[Launch, str]] = {}
        self.values: dict[SideName, Mapping[str, float]] = {}
        self.start_seconds = 0.0
        # Both sides fork or neither does: a fork does not count the pages of libraries that it never touches.
        self.forks = sys.platform == "linux"

    def __enter__(self) -> "Interpreters":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def ready(self, trial: Trial, sides: Sequence[SideName]) -> list[Worker]:
        """Return a worker for each side, with the file imported. They start side by side, as nothing is timed yet."""
        start = self.budget.elapsed
        loads = {}
        for side in sides:
            is_own = side == "base" and trial.base_runs_own
            spec = trial.on_base if is_own and trial.on_base else trial.spec_of(side)
            launch = Launch(side, trial.spec_of(side).python, self.seed, is_own)
            if side in self.workers and self.loaded[side] != (launch, spec.file):
                self.workers[side].kill()
            if side not in self.workers or not self.workers[side].is_alive:
                self.workers[side] = self.start_worker(launch)
                self.loaded[side] = launch, spec.file
                planned = [other.spec_of(side).id for other in (self.trials if self.forks else [trial])]
                loads[side] = Load(spec.file, trial.overrides, planned, spec.suite)
                self.workers[side].send(loads[side])
        timeout = max(trial.settings.timeout, *(other.timeout for other in self.trials))
        for side, load in loads.items():
            reply = self.budget.receive(self.workers[side], load, timeout)
            self.forks &= reply.forks
            self.values[side] = reply.values
            self.start_seconds = self.budget.elapsed - start
        return [self.workers[side] for side in sides]

    def is_repeat(self, trial: Trial) -> bool:
        return bool(trial.rounds) and trial.rounds[-1].layout == self.seed

    def can_serve(self, trial: Trial) -> bool:
        """Whether a case's next round should be forked from these too, which saves importing a framework again."""
        served = sum(round_.layout == self.seed for round_ in trial.rounds)
        earlier = len(trial.rounds) - served
        # The first pair serves one round, as no verdict may rest on one layout. A later one serves as many as all
        # before it, or as take the time of its own start.
        most = earlier and max(earlier + 1, self.start_seconds / (trial.cost.least - trial.cost.importing))
        return (
            self.are_reused
            and 0 < served < min(most, tuning.ROUNDS_PER_INTERPRETER)
            and not trial.needs_new_layout
        )

    def kill(self) -> None:
        for worker in self.workers.values():
            worker.kill()

    @property
    def is_started(self) -> bool:
        return any(worker.is_alive for worker in self.workers.values())

    @property
    def are_reused(self) -> bool:
        return self.forks and self.is_started and self.start_seconds > tuning.EXPENSIVE_START_SECONDS

    @property
    def share_of_start(self) -> float:
        """What starting the interpreters costs each case: all of it, unless they are forked for each."""
        is_shared = all(worker.is_alive for worker in self.workers.values())
        return self.start_seconds / (len(self.trials) if is_shared else 1)

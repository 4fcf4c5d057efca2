"""What a job leaves in the store, and takes from it. Trouble with the store never costs a verdict."""

import contextlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from perfbot.errors import PerfbotError
from perfbot.measure import results
from perfbot.measure.sampling import compile_caches
from perfbot.measure.sampling.trial import Trial
from perfbot.records import Run, SideName, Source
from perfbot.store import Store
from perfbot.store.journal import Journal

log = logging.getLogger(__name__)

RECENT_RUNS = 6


def last_comparison(store: Store, machine: str, source: Source) -> Run | None:
    """Return the head run of this machine's latest comparison, whose noise is the prior for the next one.

    Runs of pull requests, of other parameters and of other stacks are not used.
    """
    sources = ("push", "backfill", "local" if source == "local" else "push")
    with contextlib.suppress(PerfbotError):
        names = [
            stored.name
            for stored in store.runs(machine=machine)
            if stored.source in sources and not stored.overridden
        ]
        for name in reversed(names[-RECENT_RUNS:]):
            if (run := store.files.read(name)).seconds_per_case is not None:
                return run
    return None


def keep_kernels(project: Path, trials: Iterable[Trial]) -> None:
    """Keep the kernels of expensive compiles for later runs."""
    for trial in trials:
        kept = compile_caches.kept_folder(project, trial.spec.python, trial.spec.id)
        seconds = [level for side in trial.sides for level in trial.levels(side, "compile_time")]
        if trial.rounds and (kept.exists() or max(seconds, default=0) > compile_caches.EXPENSIVE_SECONDS):
            compile_caches.keep(trial.folder / "head", kept)


class RunWriter:
    """Keeps a journal for each side while a job measures, and then stores its runs."""

    def __init__(self, store: Store, runs: Mapping[SideName, Run]) -> None:
        self.store = store
        self.journals: dict[SideName, Journal] = {}
        # By case, the number of rounds that the journals hold.
        self.rounds: dict[str, int] = {}
        # Without journals, only a run that is killed is lost.
        with contextlib.suppress(PerfbotError):
            for side, run in runs.items():
                self.journals[side] = store.begin(run)

    def note(self, trial: Trial) -> None:
        """Append the trial's new round, or its failure."""
        is_new = len(trial.rounds) > self.rounds.get(trial.spec.id, 0)
        self.rounds[trial.spec.id] = len(trial.rounds)
        for side, journal in () if trial.is_reference else list(self.journals.items()):
            try:
                if case := results.round_result(trial, side, trial.rounds[-1] if is_new else None):
                    journal.append(case)
            except OSError:
                self.journals.pop(side).discard()

    def finish(self, runs: Sequence[Run]) -> tuple[str, ...]:
        """Store the runs, and return their ids, or none if that failed."""
        try:
            self.store.add(runs)
        except PerfbotError as error:
            log.warning("The results are shown, but could not be stored. %s", error)
            # The next command stores what the journals hold.
            for journal in self.journals.values():
                journal.close()
            return ()
        for journal in self.journals.values():
            journal.discard()
        return tuple(run.id for run in runs)

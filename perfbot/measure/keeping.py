"""What a job leaves in the store, and takes from it. Trouble with the store never costs a verdict."""

import contextlib
import logging
from collections.abc import Mapping, Sequence

from perfbot.errors import PerfbotError
from perfbot.records import CaseResult, Run, SideName, Source
from perfbot.store import Store
from perfbot.store.journal import Journal

log = logging.getLogger(__name__)

RECENT_RUNS = 6


def last_comparison(store: Store, machine: str, source: Source) -> Run | None:
    """The head of this machine's latest one. Nothing that a pull request wrote is used to judge another commit."""
    sources = ("push", "backfill", "local" if source == "local" else "push")
    with contextlib.suppress(PerfbotError):
        names = [stored.name for stored in store.runs(machine=machine) if stored.source in sources]
        for name in reversed(names[-RECENT_RUNS:]):
            if (run := store.files.read(name)).seconds_per_case is not None:
                return run
    return None


class RunWriter:
    """Keeps a journal for each side while a job measures, and then stores its runs."""

    def __init__(self, store: Store, runs: Mapping[SideName, Run]) -> None:
        self.store = store
        self.journals: dict[SideName, Journal] = {}
        # Without journals, only a run that is killed is lost.
        with contextlib.suppress(PerfbotError):
            for side, run in runs.items():
                self.journals[side] = store.begin(run)

    def append(self, side: SideName, case: CaseResult) -> None:
        try:
            if side in self.journals:
                self.journals[side].append(case)
        except OSError:
            self.journals.pop(side).discard()

    def finish(self, runs: Sequence[Run]) -> bool:
        """Says whether they are stored."""
        try:
            self.store.add(runs)
        except PerfbotError as error:
            log.warning("The results are shown, but could not be stored. %s", error)
            # The next command stores what the journals hold.
            for journal in self.journals.values():
                journal.close()
            return False
        for journal in self.journals.values():
            journal.discard()
        return True

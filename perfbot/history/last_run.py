"""Finds the skipped cases that ran in the default branch's last run: a runner that lost a backend must not pass."""

from msgspec.structs import replace

from perfbot.git import Repository
from perfbot.history.branch import Branch
from perfbot.records import Comparison
from perfbot.store import Store

# A case that is in none of these is too old to count.
MOST_RUNS = 100
OWN_SOURCES = ("push", "backfill", "local")


def mark_ran_before(repository: Repository, comparison: Comparison) -> Comparison:
    skipped = {case.id for case in comparison.cases if case.outcome == "skipped"}
    if not skipped or comparison.counts_only:
        return comparison
    store = Store(repository.project)
    positions = Branch.default(repository).positions
    newest = positions.get(comparison.head, len(positions))
    earlier = [
        stored
        for stored in store.runs(machine=comparison.machine.name)
        if stored.source in OWN_SOURCES and not stored.dirty and not stored.overridden
        if positions.get(stored.commit, newest + 1) <= newest
    ]
    earlier.sort(key=lambda stored: positions[stored.commit])
    ran: dict[str, bool] = {}
    for stored in reversed(earlier[-MOST_RUNS:]):
        run = store.files.read(stored.name)
        # A comparison stores its own sides too, and repeating it must not make the skip pass.
        may_excuse = run.head is None and run.commit != comparison.head
        for case in run.cases:
            if case.outcome != "skipped" or may_excuse:
                ran.setdefault(case.id, case.outcome != "skipped")
        if skipped <= ran.keys():
            break
    cases = (
        replace(case, ran_before=case.id in skipped and ran.get(case.id, False)) for case in comparison.cases
    )
    return replace(comparison, cases=tuple(cases))

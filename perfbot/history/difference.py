"""What changed between any two commits, across all series."""

import functools
from typing import Any

from msgspec.structs import replace

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.history.analysis import BranchHistory, Window
from perfbot.history.branch import Branch
from perfbot.history.catalog import Query
from perfbot.history.changepoints.shifts import relative
from perfbot.history.records import Difference, SeriesDifference
from perfbot.history.stored import SeriesKey
from perfbot.history.timeline import SHORTEST_PREFIX
from perfbot.records import FAILURES

# Each may hold a whole history in memory.
MOST_BRANCHES = 8


def between(repository: Repository, old: str, new: str | None = None, **filters: str | None) -> Difference:
    """`new` defaults to the newest commit of the branch that is checked out. It measures nothing."""
    query = Query(repository.project, **filters)
    if not query.store.files.folder.is_dir():
        raise PerfbotError(
            "There is no history yet. Add some with `perfbot run`, `perfbot sync` or `perfbot import`."
        )
    return Comparer(BranchHistory(query, Branch.named(repository, None))).between(old, new)


class Comparer:
    """Compares any number of pairs of commits, and judges each branch that they are on only once."""

    def __init__(self, history: BranchHistory) -> None:
        self.history = history
        self._leading_to = functools.lru_cache(MOST_BRANCHES)(self._history_of)

    def between(self, old: str, new: str | None) -> Difference:
        branch = self.history.branch
        # A name that git lacks may be a date, or a commit that only imported results know.
        ends = branch.lookup(old), branch.lookup(new) if new else branch.tip
        (older, older_chain), (newer, newer_chain) = map(self._leading_to, ends)
        shared = [a for a, b in zip(older_chain, newer_chain, strict=False) if a == b]
        fork = old if None in ends else shared[-1] if shared else None
        before, after = Window(older, fork, old), Window(newer, fork, new)
        return Difference(
            old=old,
            new=new or branch.name or "HEAD",
            series=tuple(_compare(key, before, after) for key in sorted(before.spans | after.spans)),
            failing=after.failing(),
        )

    def _history_of(self, commit: str | None) -> tuple[BranchHistory, list[str]]:
        """Return a history that holds the commit, and the commit's first-parent chain."""
        branch = self.history.branch
        if not commit or commit in branch.positions:
            return self.history, branch.commits[: branch.positions.get(commit or "", -1) + 1]
        query = self.history.query
        other = Branch(branch.repository, None, commit)
        # A release branch with no results of its own needs no history of its own.
        own = {name[:SHORTEST_PREFIX] for name in other.commits if name not in branch.positions}
        is_measured = any(run.commit[:SHORTEST_PREFIX] in own for run in query.store.runs())
        return BranchHistory(query, other) if is_measured else self.history, other.commits


def _compare(key: SeriesKey, older: Window, newer: Window) -> SeriesDifference:
    """Each window runs from where the two commits' histories part, up to one of them."""
    old, new = older.spans.get(key), newer.spans.get(key)
    summary = newer.summary(key)
    if old:
        summary["changes"] = old.changes + summary["changes"]
        summary["marks"] = old.marks + summary["marks"]
    state = new and summary["latest"].state
    result = SeriesDifference(
        **summary,
        before=old.end.point if old else None,
        after=new.end.point if new else None,
        verdict=state if state in FAILURES else "not_measured" if old else "new",
        stopped=state in ("stopped", "skipped"),
    )
    if not old or not new or state in FAILURES or old.end.point.commit == new.end.point.commit:
        return result
    pair = new.end.pairs.get(old.end.point.commit)
    if pair and pair.verdict != "inconclusive":
        return replace(result, change=pair.change, verdict=pair.verdict)
    totals = [span.total for span in (old, new) if span.total]
    if old.is_new or not totals:
        return replace(
            result, change=relative(old.end.point.value, new.end.point.value), verdict="inconclusive"
        )
    # Single points are noisy, so the ends are given at the levels that the change is taken between.
    before = old.after if old.total else new.before
    after = new.after if new.total else old.before
    change = relative(before, after)
    if min(before, after) > 0 and all(total.change is not None for total in totals):
        change = relative(*(1 + ((span.total and span.total.change) or 0) for span in (old, new)))
    verdicts = {total.verdict for total in totals}
    verdict: Any = new.course.direction(change or after)
    if "inconclusive" in verdicts:
        verdict = "inconclusive"
    elif verdicts == {"unchanged"} or (change is not None and abs(change) < new.course.threshold):
        verdict = "unchanged"
    return replace(
        result,
        before=replace(old.end.point, value=before),
        after=replace(new.end.point, value=after),
        change=change,
        verdict=verdict,
    )

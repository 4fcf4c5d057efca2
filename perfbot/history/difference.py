"""What changed between any two commits, across all series."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.history.analysis import BranchHistory
from perfbot.history.blame import direction, relative
from perfbot.history.branch import Branch
from perfbot.history.catalog import Query
from perfbot.history.points import MeasuredPoint
from perfbot.history.records import ChangePoint, Difference, Drift, Latest, Mark, SeriesDifference
from perfbot.history.stored import SeriesKey
from perfbot.history.timeline import SHORTEST_PREFIX, Window


class Way(NamedTuple):
    """One series from where two commits' histories part, up to one of them."""

    end: MeasuredPoint
    latest: Latest
    # None where nothing was measured on the way.
    total: Drift | None
    # At the start of the way and at its end, each from a few points.
    levels: tuple[float, float]
    changes: Sequence[ChangePoint]
    marks: Sequence[Mark]
    # The series began after the histories parted.
    is_new: bool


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
        self._others: dict[str, tuple[BranchHistory, list[str]]] = {}

    def between(self, old: str, new: str | None) -> Difference:
        branch = self.history.branch
        # A name that git lacks may be a date, or a commit that only imported results know.
        ends = branch.lookup(old), branch.lookup(new) if new else branch.tip
        (older, older_chain), (newer, newer_chain) = map(self._leading_to, ends)
        shared = [a for a, b in zip(older_chain, newer_chain, strict=False) if a == b]
        start = old if None in ends else shared[-1] if shared else None
        before, _ = _ways(older, start, old)
        after, window = _ways(newer, start, new)
        keys = sorted(before.keys() | after.keys())
        return Difference(
            old=old,
            new=new or branch.name or "HEAD",
            series=tuple(self._compare(key, before.get(key), after.get(key)) for key in keys),
            failing=newer.failing(window),
        )

    def _leading_to(self, commit: str | None) -> tuple[BranchHistory, list[str]]:
        """Return a history that holds the commit, and the commit's first-parent chain."""
        branch = self.history.branch
        if not commit or commit in branch.positions:
            return self.history, branch.commits[: branch.positions.get(commit or "", -1) + 1]
        if commit not in self._others:
            query = self.history.query
            other = Branch(branch.repository, None, commit)
            # A release branch with no results of its own needs no history of its own.
            own = {name[:SHORTEST_PREFIX] for name in other.commits if name not in branch.positions}
            is_measured = any(run.commit[:SHORTEST_PREFIX] in own for run in query.store.runs())
            self._others[commit] = BranchHistory(query, other) if is_measured else self.history, other.commits
        return self._others[commit]

    def _compare(self, key: SeriesKey, old: Way | None, new: Way | None) -> SeriesDifference:
        course = self.history.courses[key]
        ways = [way for way in (old, new) if way]
        result = SeriesDifference(
            id=course.entry.id,
            metric=key.metric,
            machine=key.machine,
            unit=key.unit,
            higher_is_better=course.entry.higher_is_better,
            before=old.end.point if old else None,
            after=new.end.point if new else None,
            verdict="not_measured" if old else "new",
            stopped=bool(new and new.latest.state in ("stopped", "skipped")),
            latest=new.latest if new else None,
            changes=tuple(change for way in ways for change in way.changes),
            marks=tuple(mark for way in ways for mark in way.marks),
        )
        if new and new.latest.state in ("failed", "wrong_output"):
            return replace(result, verdict=new.latest.state)
        if not old or not new or old.latest.commit == new.latest.commit:
            return result
        pair = new.end.pairs.get(old.latest.commit)
        if pair and pair.verdict != "inconclusive":
            return replace(result, change=pair.change, verdict=pair.verdict)
        totals = [way.total for way in ways if way.total]
        if old.is_new or not totals:
            return replace(
                result, change=relative(old.latest.value, new.latest.value), verdict="inconclusive"
            )
        # Single points are noisy, so the ends are given at the levels that the change is taken between.
        before = old.levels[1] if old.total else new.levels[0]
        after = new.levels[1] if new.total else old.levels[0]
        change = relative(before, after)
        if min(before, after) > 0 and all(total.change is not None for total in totals):
            change = relative(*(1 + ((way.total and way.total.change) or 0) for way in ways))
        result = replace(
            result,
            before=replace(old.end.point, value=before),
            after=replace(new.end.point, value=after),
            change=change,
        )
        verdicts = {total.verdict for total in totals}
        if "inconclusive" in verdicts:
            return replace(result, verdict="inconclusive")
        if verdicts == {"unchanged"} or (change is not None and abs(change) < course.threshold):
            return replace(result, verdict="unchanged")
        return replace(result, verdict=direction(change or after, result.higher_is_better))


def _ways(history: BranchHistory, start: str | None, end: str | None) -> tuple[dict[SeriesKey, Way], Window]:
    parting, window = (Window(None, until, history.branch, history.runs) for until in (start, end))
    ways = {}
    for key, course in history.courses.items():
        runs = [reading.run for reading in course.readings]
        first = parting.span(runs).stop - 1 if start else -1
        last = window.span(runs).stop - 1
        if last >= 0:
            ways[key] = Way(
                course.readings[last],
                history.latest(key, last, window),
                course.total(max(first, 0), last),
                course.levels(max(first, 0), last),
                *course.events(first, last),
                first < 0,
            )
    return ways, window

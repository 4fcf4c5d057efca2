"""The part of a series that `since` and `until` keep."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date

from perfbot.errors import PerfbotError
from perfbot.history.branch import Branch, parse_moment
from perfbot.history.timeline import PlacedRun

# Negative for a run before a limit, zero at it, and positive after it.
Side = Callable[[PlacedRun], int]


class Window:
    """Both ends are included."""

    def __init__(
        self,
        since: str | date | None,
        until: str | date | None,
        branch: Branch,
        runs: Mapping[int, PlacedRun],
    ) -> None:
        self._since = _limit(str(since), branch, runs, end_of_day=False) if since else None
        self._until = _limit(str(until), branch, runs, end_of_day=True) if until else None

    def span(self, runs: Sequence[PlacedRun]) -> range:
        start, stop = 0, len(runs)
        if self._since:
            start = next((index for index, run in enumerate(runs) if self._since(run) >= 0), stop)
        while self._until and stop > start and self._until(runs[stop - 1]) > 0:
            stop -= 1
        return range(start, stop)

    def starts_at(self, run: PlacedRun) -> bool:
        return not self._since or self._since(run) == 0


def _limit(text: str, branch: Branch, runs: Mapping[int, PlacedRun], *, end_of_day: bool) -> Side:
    if moment := parse_moment(text, end_of_day=end_of_day):
        return lambda run: (run.date > moment) - (run.date < moment)
    commit = branch.repository.lookup(text) or branch.repository.lookup(f"refs/remotes/origin/{text}")
    prefix = commit or text.lower()
    named = {run.commit: run.rank for run in runs.values() if run.commit.startswith(prefix) and not run.dirty}
    if len(named) == 1 and len(prefix) >= 4 and commit not in branch.positions:
        (rank,) = named.values()
        return lambda run: run.rank - rank
    if commit:
        position = branch.position_of(commit)
        return lambda run: (run.position - position) or int(not run.on_chain and not run.rewrite)
    raise PerfbotError(
        f"{text!r} is neither a date nor a commit that is known here. "
        "Give a tag, a commit, or a date such as 2026-01-31."
    )

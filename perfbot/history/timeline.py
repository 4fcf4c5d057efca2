"""Puts runs in a branch's order, leaves out those that are not its history, and finds dates and commits in it."""

import bisect
import re
from collections.abc import Callable, Collection, Sequence
from datetime import date
from typing import Literal

from perfbot.errors import PerfbotError
from perfbot.git import expand
from perfbot.history import rewrites
from perfbot.history.branch import USUAL_DEFAULTS, Branch, default_tip, parse_moment
from perfbot.store.rows import StoredRun

OPTIONAL_SOURCES = ("pull_request", "merge_group", "dispatch")
OPTIONAL = ("dirty", "overridden", *OPTIONAL_SOURCES, "other_branch")
# Shorter ids of commits that git lacks could be numbers of builds, which only look like prefixes.
SHORTEST_PREFIX = 7


class PlacedRun(StoredRun):
    """A run with its place on a branch."""

    # Its commit's position on the branch or, where `on_chain` is false, that of the one that it follows.
    position: int = -1
    on_chain: bool = False
    rewrite: rewrites.Rewrite | None = None
    aside: Literal["dirty", "other_branch"] | None = None
    # Runs that make one point share a rank, and ranks rise along the branch.
    rank: int = 0

    @property
    def order(self) -> tuple[int, bool, str]:
        """Sorts a commit's newest own run last. As the base of a comparison, it ran other benchmark files."""
        return self.rank, not self.head, self.created_at


def place(
    runs: Sequence[PlacedRun], branch: Branch, include: Collection[str]
) -> tuple[dict[int, PlacedRun], dict[int, str]]:
    """Return, by key: the runs to show in order, and the word of `include` that would add each of the others."""
    left_out: dict[int, str] = {}
    for run in runs:
        flags = {"dirty": run.dirty, "overridden": run.overridden, run.source: run.source in OPTIONAL_SOURCES}
        for word, applies in flags.items():
            if applies and word not in include:
                left_out.setdefault(run.key, word)
    wanted = [run for run in runs if run.key not in left_out]
    _place_strays(_off_chain(wanted, branch), branch)
    kept = []
    for run in wanted:
        if run.edited_benchmarks and run.head not in branch.positions:
            run.aside = "other_branch"
        # Asking for pull requests' runs is asking for commits of other branches.
        if run.aside and "other_branch" not in include and run.source not in OPTIONAL_SOURCES:
            left_out[run.key] = "other_branch"
            continue
        if run.dirty:
            run.aside = "dirty"
        kept.append(run)
    _rank(kept)
    return {run.key: run for run in kept}, left_out


def _off_chain(runs: list[PlacedRun], branch: Branch) -> list[PlacedRun]:
    """Place the runs of the branch's own commits, and return the others."""
    for run in runs:
        run.position = branch.positions.get(run.commit, -1)
        run.on_chain = run.position >= 0
    return [run for run in runs if not run.on_chain]


def _place_strays(runs: list[PlacedRun], branch: Branch) -> None:
    if not runs:
        return
    git = branch.repository.git
    # Asking git about each id in turn is slow for those that it lacks.
    known = set(git("rev-list", "--all", "--reflog").split()).union(branch.commits)
    # Imports may name a commit by the start of its id.
    ordered = sorted(known)
    stored = sorted({run.commit for run in runs if len(run.commit) >= 40})
    for run in runs:
        run.commit = expand(run.commit, ordered)
        if len(run.commit) >= SHORTEST_PREFIX:
            run.commit = expand(run.commit, stored)
    runs = _off_chain(runs, branch)

    local = {run.commit for run in runs} & known
    default_name, default = default_tip(branch.repository)
    if local and default and default != branch.tip:
        # A cherry-pick does not replace the commit that it copies from the default branch.
        local -= set(git("rev-list", default, "--").split())
    rewritten = rewrites.find(branch, local)
    own_names = {None, branch.name, *(USUAL_DEFAULTS if branch.name == default_name else [default_name])}
    dates: dict[str, str] = {}
    # Every run of a commit takes one date, so that they stay together.
    for run in sorted(runs, key=lambda run: run.date):
        run.date = dates.setdefault(run.commit, run.date)
        run.position = bisect.bisect_right(branch.dates, run.date) - 1
        run.rewrite = rewritten.get(run.commit)
        if run.rewrite:
            run.position = run.rewrite.position
        elif run.commit in known or not _may_be_unfetched(run, branch, own_names):
            run.aside = "other_branch"


def _may_be_unfetched(run: PlacedRun, branch: Branch, own_names: Collection[str | None]) -> bool:
    """Whether a commit that git lacks can be the branch's own all the same."""
    name = run.branch and re.sub(r"^(refs/heads/|refs/remotes/origin/|origin/)|^HEAD$", "", run.branch)
    if run.source in OPTIONAL_SOURCES or (name or None) not in own_names:
        return False
    # Imported history may come from a repository that has since been moved or filtered.
    if run.source == "import" or run.position < 0:
        return True
    # Otherwise it lies past the newest commit here, or it was force-pushed away or never pushed.
    return run.source != "local" and branch.dates[-1] < run.date


def _rank(runs: list[PlacedRun]) -> None:
    def order(run: PlacedRun) -> tuple[int, int, bool, str, str, str]:
        # A rewritten commit stands just before its new self.
        step = 1 if run.on_chain else 0 if run.rewrite else 2
        return run.position, step, run.dirty, "" if run.on_chain else run.date, run.created_at, run.name

    ranks: dict[tuple[str, object], int] = {}
    runs.sort(key=order)
    for run in runs:
        # Two dirty trees of one commit hold different code.
        run.rank = ranks.setdefault((run.commit, run.key if run.dirty else run.aside), len(ranks))


def limit(
    when: str | date, branch: Branch, runs: Collection[PlacedRun], *, is_end: bool = False
) -> Callable[[PlacedRun], int]:
    """Return a function that is negative for a run before a date or a commit, zero at it, and positive after it."""
    text = str(when)
    if moment := parse_moment(text, end_of_day=is_end):
        return lambda run: (run.date > moment) - (run.date < moment)
    commit = branch.lookup(text)
    prefix = commit or text.lower()
    named = {run.commit: run.rank for run in runs if run.commit.startswith(prefix) and not run.dirty}
    if len(named) == 1 and len(prefix) >= 4 and commit not in branch.positions:
        (rank,) = named.values()
        return lambda run: run.rank - rank
    if commit:
        position = branch.position_of(commit)
        return lambda run: run.position - position or not (run.on_chain or run.rewrite)
    raise PerfbotError(
        f"{text!r} is neither a date nor a commit that is known here. "
        "Give a tag, a commit, or a date such as 2026-01-31."
    )

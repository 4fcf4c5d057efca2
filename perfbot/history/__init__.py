"""Stored runs as series along a branch, with their change points."""

import logging
import math
import os
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from pathlib import Path

from perfbot.errors import PerfbotError, suggest
from perfbot.git import Repository
from perfbot.history import timeline
from perfbot.history.analysis import BranchHistory
from perfbot.history.branch import Branch
from perfbot.history.catalog import Query
from perfbot.history.records import Trend
from perfbot.records import Comparison

log = logging.getLogger(__name__)


def trend(
    root: str | os.PathLike[str] = ".",
    *,
    keyword: str | None = None,
    metric: str | None = None,
    machine: str | None = None,
    branch: str | None = None,
    since: str | date | None = None,
    until: str | date | None = None,
    include: Collection[str] = (),
    threshold: float | None = None,
) -> Trend:
    """The history of the repository that holds `root`, with its change points. It creates nothing.

    `keyword` keeps the cases whose id holds it; `metric` and `machine` are whole names. `branch` defaults to
    the one checked out. `since` and `until` are dates, tags or commits, and are both included. `include` names
    the runs to add: dirty, overridden, pull_request, merge_group, dispatch, other_branch or all. `threshold`
    is the smallest change to list, in percent. Raises PerfbotError for a question that cannot be answered.

        for series in perfbot.trend(metric="latency", since="v1.2").series:
            print(series.id, [change.commit for change in series.changes])
    """
    if not Path(root).is_dir():
        raise PerfbotError(f"{root} is not a folder. Give a folder inside your project's clone.")
    if threshold is not None and not 0 <= threshold < math.inf:
        raise PerfbotError(f"The threshold is {threshold}. Give a percentage of 0 or more.")
    words = {include} if isinstance(include, str) else set(include)
    for word in words.difference(timeline.OPTIONAL, ["all"]):
        raise PerfbotError(f"Cannot include {word!r}. {suggest(word, timeline.OPTIONAL)}")
    repository = Repository.find(Path(root))
    query = Query(repository.project, keyword, metric, machine)
    included = timeline.OPTIONAL if "all" in words else words
    return BranchHistory(query, Branch.named(repository, branch), included, threshold).trend(since, until)


def recent(root: Path, comparisons: Sequence[Comparison]) -> Mapping[tuple[str, str, str], Sequence[float]]:
    """Return the default branch's values, oldest first, by machine, case id and metric. It creates nothing.

    Only cases that changed are looked up. History that cannot be read costs a warning, never the report.
    """
    changed = {
        (comparison.machine.name, case.id, name, metric.unit)
        for comparison in comparisons
        for case in comparison.cases
        if case.outcome in ("regressed", "improved")
        for name, metric in case.metrics.items()
    }
    if not changed:
        return {}
    try:
        query = Query(root)
        query.wanted = {
            key
            for key, entry in query.stored.items()
            if (key.machine, entry.id, key.metric, key.unit) in changed
        }
        courses = BranchHistory(query, Branch.default(Repository(root))).courses
    except PerfbotError as error:
        log.warning("The report has no history. %s", error)
        return {}
    return {(key.machine, course.entry.id, key.metric): course.values for key, course in courses.items()}

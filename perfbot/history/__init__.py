"""Stored runs as series along a branch, with their change points."""

import logging
import math
import os
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

from perfbot import settings
from perfbot.errors import PerfbotError, suggest
from perfbot.git import Repository
from perfbot.history import catalog, timeline
from perfbot.history.analysis import BranchHistory
from perfbot.history.branch import Branch
from perfbot.history.records import (
    ChangePoint,
    Drift,
    Mark,
    Point,
    Series,
    Trend,
)
from perfbot.history.timeline import Window
from perfbot.records import Comparison
from perfbot.store import Store

__all__ = ["ChangePoint", "Drift", "Mark", "Point", "Series", "Trend", "recent", "trend"]

log = logging.getLogger(__name__)

RECENT_POINTS = 20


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
    """
    if not Path(root).is_dir():
        raise PerfbotError(f"{root} is not a folder. Give a folder inside your project's clone.")
    if threshold is not None and not 0 <= threshold < math.inf:
        raise PerfbotError(f"The threshold is {threshold}. Give a percentage of 0 or more.")
    include = _included(include)
    repository = Repository.find(Path(root))
    config, store = settings.load(repository.project), Store(repository.project)
    # git walks a long history while the index is being read.
    with ThreadPoolExecutor(1) as pool:
        walk = pool.submit(lambda: Branch.named(repository, branch) if branch else Branch.current(repository))
        stored = catalog.load(store, config)
        found = BranchHistory(
            store, stored, catalog.matching(stored, keyword, metric, machine), walk.result, include
        )
    window = Window(since, until, found.branch, found.runs)
    series = (found.series(key, course, window) for key, course in found.courses(config, threshold).items())
    return Trend(
        branch=found.branch.name,
        series=tuple(filter(None, series)),
        left_out=found.left_out,
        failing=found.failing(window, keyword, machine),
    )


def recent(root: Path, comparisons: Sequence[Comparison]) -> Mapping[tuple[str, str, str], Sequence[float]]:
    """The default branch's last values, oldest first, by machine, case id and metric. It creates nothing.

    Only cases that changed are looked up. History that cannot be read costs a warning, never the report.
    """
    wanted = {
        (comparison.machine.name, case.id, name, metric.unit)
        for comparison in comparisons
        for case in comparison.cases
        if any(metric.verdict in ("regressed", "improved") for metric in case.metrics.values())
        for name, metric in case.metrics.items()
    }
    store = Store(root)
    if not wanted:
        return {}
    try:
        stored = catalog.load(store, settings.load(root))
        keys = {
            key for key, entry in stored.items() if (key.machine, entry.id, key.metric, key.unit) in wanted
        }
        shown = (
            BranchHistory(store, stored, keys, lambda: Branch.default(Repository(root))).shown if keys else {}
        )
    except PerfbotError as error:
        log.warning("The report has no history. %s", error)
        return {}
    return {
        (key.machine, stored[key].id, key.metric): values[-RECENT_POINTS:]
        for key, readings in shown.items()
        if (values := [one.point.value for one in readings if not one.point.aside])
    }


def _included(words: Collection[str]) -> Collection[str]:
    words = [words] if isinstance(words, str) else words
    if unknown := sorted(set(words).difference(timeline.OPTIONAL, ["all"])):
        raise PerfbotError(f"Cannot include {unknown[0]!r}. {suggest(unknown[0], timeline.OPTIONAL)}")
    return timeline.OPTIONAL if "all" in words else words

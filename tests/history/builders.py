"""Stored runs made to order, on real commits."""

import itertools
import subprocess

import numpy as np

from perfbot import history
from perfbot.records import CaseResult, Change, Machine, Metric, Run
from perfbot.store import Store

NUMBERS = itertools.count()
FIRST_DAY = 1_767_225_600  # 2026-01-01
DAY = 86_400


def commits(project, count, days=None):
    """Empty commits on main, one a day unless `days` says otherwise."""
    script = "".join(
        f"commit refs/heads/main\ncommitter t <t@example.com> {FIRST_DAY + day * DAY} +0000\ndata 1\nc\n"
        for day in days or range(count)
    )
    subprocess.run(["git", "fast-import", "--quiet"], cwd=project.root, input=script.encode(), check=True)
    return project.git("rev-list", "--reverse", "main").split()


def noisy(*levels, noise=0.005):
    """Values from (level, count) pairs."""
    values = np.concatenate([[level] * count for level, count in levels])
    return (values * (1 + noise * np.random.default_rng(0).normal(size=len(values)))).tolist()


def paired(change, verdict):
    return Change(change=change, interval=(change - 0.01, change + 0.01), verdict=verdict)


def run(commit, value, *, name="decode", metric="latency", definition="v1", pair=None, unit="s", **fields):
    number = next(NUMBERS)
    result = Metric(unit=unit, value=value, paired=pair, higher_is_better=metric == "throughput")
    case = CaseResult(
        id=f"{name}[size=1]",
        benchmark=name,
        params={"size": 1},
        outcome="ok",
        definition=definition,
        metrics={metric: result},
    )
    fields = {
        "machine": Machine(name="mac"),
        "created_at": "2026-12-01T00:00:00Z",
        "source": "push",
        **fields,
    }
    return Run(id=f"run-{number:06}", commit=commit, cases=(case,), **fields)


def store(project, runs):
    Store(project.root).add(runs)


def fill(project, ids, values, **fields):
    """Stores the newest first, so that no test passes on the order of arrival."""
    store(
        project, [run(commit, value, **fields) for commit, value in zip(ids[::-1], values[::-1], strict=True)]
    )


def only(project, **filters):
    (series,) = history.trend(project.root, **filters).series
    return series


def shown(series):
    return [point.commit for point in series.points]

"""Turns the recorded runs into a table."""

import itertools
import math
import statistics
from typing import Any

from perfbot.report import tables

# Where precision decides the verdict.
SMALL_PERCENT = 3
GROUP = ("workload", "load", "threshold", "tool")


def table(runs: list[dict[str, Any]]) -> str:
    def group(run: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(run[key] for key in GROUP)

    sizes = sorted({size for run in runs for size in run["planted"] if size})
    headers = [*GROUP, "RMS error", "mean error", *(f"+{size:g}% caught" for size in sizes)]
    headers += ["runs with a false alarm", "0% called unchanged", "intervals that cover", "seconds"]
    rows = [
        [*key, *_scores(list(members), sizes)]
        for key, members in itertools.groupby(sorted(runs, key=group), group)
    ]
    return tables.render(headers, rows, "markdown")


def _scores(runs: list[dict[str, Any]], sizes: list[float]) -> list[str]:
    def pairs(run: dict[str, Any]) -> list[tuple[float, dict[str, Any]]]:
        return list(zip(run["planted"], run["answers"], strict=True))

    def is_false(size: float, answer: dict[str, Any]) -> bool:
        return answer["verdict"] == "improved" or (size == 0 and answer["verdict"] == "regressed")

    answers = [pair for run in runs for pair in pairs(run)]
    errors = [
        100 * a["change"] - size for size, a in answers if size <= SMALL_PERCENT and a["change"] is not None
    ]
    intervals = [(size / 100, answer["interval"]) for size, answer in answers if answer["interval"]]
    return [
        f"{math.sqrt(statistics.fmean(error**2 for error in errors)):.2f}",
        f"{statistics.fmean(errors):+.2f}",
        *(_count([a["verdict"] == "regressed" for size, a in answers if size == wanted]) for wanted in sizes),
        _count([any(is_false(*pair) for pair in pairs(run)) for run in runs]),
        _count([answer["verdict"] == "unchanged" for size, answer in answers if size == 0]),
        _count([low <= truth <= high for truth, (low, high) in intervals]),
        f"{statistics.fmean(run['seconds'] for run in runs):.0f}",
    ]


def _count(flags: list[bool]) -> str:
    return f"{sum(flags)} of {len(flags)}" if flags else ""

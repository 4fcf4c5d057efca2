"""Shapes history for the page, which shows these verdicts and figures and works out none of its own."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.history.branch import Branch
from perfbot.history.records import ChangePoint, Difference, Series
from perfbot.report import trend, variants
from perfbot.report.comparison import wording
from perfbot.report.comparison.merge import grouped
from perfbot.text import escape

# The series of one benchmark with one set of parameters: every variant, machine and metric.
Group = list[Series]
# The first page carries this many. Each benchmark's page has all of its own.
LATEST_REGRESSIONS = 3000
RECENT_POINTS = 40
# A user name and password are matched only to be left out: the page is published.
_REMOTE = re.compile(
    r"(?:(?P<scheme>https?)://|(?:ssh|git)://|(?=[^/]*\.[^/]*:))(?:[^/]*@)?"
    # Only a web address keeps its port.
    r"(?P<host>[\w.-]+(?(scheme)(?::\d+)?))(?::\d+(?=/))?[:/](?P<path>[\w.~%-][\w.~%/-]*?)(?:\.git)?/*"
)
SUBJECT_LENGTH = 300


def details(group: Group, places: Mapping[str, int]) -> dict[str, Any]:
    """What a benchmark's page loads for one set of parameters."""
    tables = []
    for metric in dict.fromkeys(series.metric for series in group):
        for table in variants.compare(group, metric):
            cells = variants.laid_out(table)
            best = [row.best for row in table.rows]
            tables.append({"metric": metric, "headers": cells.headers, "rows": cells.rows, "best": best})
    return {"charts": _charts(group, places), "variants": tables}


def sweeps(members: Iterable[Series]) -> list[dict[str, Any]]:
    """For one benchmark: the latest values against each numeric parameter that varies while the others stay."""
    found: dict[tuple[str, str, str, str], dict[str, dict[float, float]]] = {}
    for series in members:
        if not series.latest or series.latest.state != "ok":
            continue
        for name, value in series.params.items():
            if type(value) in (int, float) and name != "occurrence":
                others = wording.pairs({key: one for key, one in series.params.items() if key != name})
                lines = found.setdefault((name, others, series.metric, series.unit), {})
                lines.setdefault(_label(series), {})[value] = _short(series.latest.value)
    return [
        {"param": name, "others": others, "metric": metric, "unit": unit, "lines": lines}
        for (name, others, metric, unit), lines in sorted(found.items())
        if any(len(values) > 1 for values in lines.values())
    ]


def _charts(group: Group, places: Mapping[str, int]) -> list[dict[str, Any]]:
    """One chart for each metric and unit, with a line for each variant and machine."""
    charts = grouped(group, lambda series: (series.metric, series.unit, series.higher_is_better))
    return [
        {
            "metric": metric,
            "unit": unit,
            "higher_is_better": higher,
            "lines": [_line(one, places) for one in lines],
        }
        for (metric, unit, higher), lines in charts.items()
    ]


def _label(series: Series) -> str:
    return " · ".join(filter(None, (series.variant, series.machine)))


def _line(series: Series, places: Mapping[str, int]) -> dict[str, Any]:
    points = series.points
    spread = any(point.low != point.high for point in points)
    events = [_change(series, step) for step in series.changes]
    events += [
        {"commit": mark.commit, "kind": "mark", "text": trend.mark_in_words(series, mark)}
        for mark in series.marks
    ]
    return {
        "label": _label(series),
        "at": [places[point.commit] for point in points],
        "values": [_short(point.value) for point in points],
        "low": spread and [_short(point.value if point.low is None else point.low) for point in points],
        "high": spread and [_short(point.value if point.high is None else point.high) for point in points],
        "events": events,
        "id": series.id,
        "machine": series.machine,
        "concern": trend.concern(series),
    }


def _short(value: float) -> float:
    return float(f"{value:.7g}")


def _change(series: Series, step: ChangePoint) -> dict[str, Any]:
    return {
        "commit": step.commit,
        "kind": step.verdict,
        "text": trend.size(series, step.change),
        "levels": trend.levels(series, step.before, step.after),
        "suspects": trend.suspects(step),
        "range": step.likely_range or (step.previous, step.commit),
        "paired": step.evidence == "paired",
        "undone": step.undone,
    }


def summary(group: Group) -> dict[str, Any]:
    rows = [
        {
            "id": series.id,
            "machine": series.machine,
            "metric": series.metric,
            "latest": trend.levels(series, series.points[-1].value),
            "age": series.latest and trend.age(series.latest),
            "concern": trend.concern(series),
            "jumped": series.has_jumped and series.points[-1].commit,
            "crept": trend.has_crept(series),
            "recent": [_short(point.value) for point in series.points[-RECENT_POINTS:]],
            "kind": series.verdict,
            "drift": trend.total(series, since=False),
        }
        for series in trend.telling(group)
    ]
    return {
        "benchmark": group[0].benchmark,
        "params": wording.pairs(group[0].params),
        "metrics": list(dict.fromkeys(series.metric for series in group)),
        "labels": list(dict.fromkeys(map(_label, group))),
        "rows": rows,
    }


def regressions(
    all_series: Iterable[Series], places: Mapping[str, int], subjects: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Newest first, then worst first. Several metrics of one case at one commit are one regression."""
    entries: dict[tuple[str, str, str], dict[str, Any]] = {}
    for series in all_series:
        for step in (step for step in series.changes if step.verdict == "regressed"):
            start = max(0, step.index - RECENT_POINTS // 2)
            entry = _change(series, step) | {
                "id": series.id,
                "machine": series.machine,
                "metrics": [],
                "date": step.date,
                "subject": subjects.get(step.commit, ""),
                "recent": [_short(point.value) for point in series.points[start : start + RECENT_POINTS]],
                "step": step.index - start,
                "order": (places[step.commit], abs(step.change or math.inf)),
            }
            entries.setdefault((step.commit, series.id, series.machine), entry)["metrics"].append(
                series.metric
            )
    return sorted(entries.values(), key=lambda entry: entry.pop("order"), reverse=True)


def comparison(difference: Difference) -> dict[str, Any]:
    """Return the rows of `perfbot diff --all`, in its words."""
    rows = [
        (row.id, row.machine, row.metric, row.verdict, row.has_jumped, *trend.compared_cells(row))
        for row in trend.compared(difference)
    ]
    return {"rows": rows, "failing": difference.failing}


def web_address(repository: Repository, given: str | None) -> str | None:
    match = _REMOTE.fullmatch(
        given or repository.call("config", "remote.origin.url").stdout.decode(errors="replace").strip()
    )
    if given and not (match and match["scheme"]):
        raise PerfbotError(
            "--repository-url is not a web address. Give one like https://github.com/OWNER/NAME."
        )
    return f"{match['scheme'] or 'https'}://{match['host']}/{match['path']}" if match else None


def subjects(repository: Repository) -> dict[str, str]:
    """Return the subject of each commit that this clone has."""
    listed = repository.call("rev-list", "--all", "--pretty=oneline").stdout.decode(errors="replace")
    entries = (line.partition(" ") for line in listed.split("\n"))
    return {commit: escape.clip(subject, SUBJECT_LENGTH) for commit, _, subject in entries}


def other_names(branch: Branch, places: Mapping[str, int]) -> dict[str, Any]:
    """The tags, newest first, and the commits without results, each with the place of the last results before it."""
    place, reached = -1, {}
    for commit in branch.commits:
        place = reached[commit] = places.get(commit, place)
    # A tag on another branch has no place on the charts, but can be compared.
    tags = [(tag, reached.get(commit)) for tag, commit in branch.repository.tags().items()]
    unmeasured = [(commit[:12], at) for commit, at in reached.items() if commit not in places and at >= 0]
    return {"tags": tags, "unmeasured": unmeasured, "tip": branch.tip}

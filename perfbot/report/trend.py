"""The reports of `perfbot trend` and `perfbot diff`, and the words for history that the dashboard shares."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median
from typing import TypeVar

import numpy as np

from perfbot.history.records import (
    ChangePoint,
    Difference,
    FailingCase,
    Latest,
    Mark,
    Series,
    SeriesDifference,
    SeriesSummary,
    Trend,
)
from perfbot.metrics import prominence
from perfbot.records import FAILURES, MetricComparison, to_json
from perfbot.report.comparison.merge import grouped
from perfbot.report.document import Block, Listing, Table, title, write
from perfbot.report.tables import Code, as_csv, sparkline
from perfbot.text import escape, numbers

BARS = 20
# A report of up to this many rows fits a screen, so it leaves none out.
FEW_ROWS = 15
# Lines under one series. JSON and CSV hold them all.
MOST_EVENTS = 20
SHORT_ID = 8
HEADERS = ("Case", "Metric", "History", "Points", "Latest", "Total change", "Last measured")
CSV_HEADERS = (
    *("commit", "date", "benchmark", "variant", "params", "case", "metric", "machine", "value", "unit"),
    *("low", "high", "runs", "change", "verdict", "marks", "aside"),
)
MARKS = {
    "hardware": "the machine changed",
    "library": "a library changed",
    "threads": "the thread settings changed",
    "definition": "the definition changed",
    "rename": "renamed",
    "machine": "the machine's speed changed",
}
FAULTS = {"failed": "failed", "wrong_output": "gave wrong output", "skipped": "was skipped"}
NOTHING = "No history to show. Add some with `perfbot run`, `perfbot sync` or `perfbot import`."
CHANGED = ("regressed", "changed", "improved")
WORST_FIRST = ("failed", "wrong_output", *CHANGED, "inconclusive", "new", "not_measured", "unchanged")

Row = TypeVar("Row", Series, SeriesDifference)


def render(trend: Trend, output_format: str, *, show_all: bool = False) -> str:
    """The report as `text`, `markdown`, `json` or `csv`, without a final newline."""
    if output_format == "json":
        return to_json(trend)
    if output_format == "csv":
        return as_csv(CSV_HEADERS, (row for series in trend.series for row in _csv_rows(series)))
    shown = list(trend.series)
    if not show_all and len(shown) > FEW_ROWS:
        shown = [series for series in telling(shown) if has_news(series) or concern(series)]
    blocks: list[Block] = []
    for machine, group in sorted(grouped(shown, lambda series: series.machine).items()):
        events = [list(map(escape.prose, _events(series))) for series in group]
        blocks += [
            title(
                f"History of {escape.code(trend.branch or 'HEAD')} on {escape.code(machine)}", output_format
            ),
            Table("", HEADERS, list(map(_row, group)), events),
        ]
    summary = Listing("", _summary(trend, len(trend.series) - len(shown)))
    return write([*blocks, _failing(trend.failing), summary], output_format)


def has_news(series: Series | SeriesDifference) -> bool:
    """Whether a metric moved, for whatever reason, or its newest value awaits confirmation."""
    has_stepped = any(mark.change for mark in series.marks) or (isinstance(series, Series) and series.changes)
    return series.verdict in CHANGED or series.has_jumped or bool(has_stepped)


def has_crept(series: Series) -> bool:
    """Whether the total is a regression, and lasting steps account for less than half of it."""
    lasting = (step for step in series.changes if step.verdict == "regressed" and not step.undone)
    stepped = sum(abs(step.change or math.inf) for step in lasting)
    return series.verdict == "regressed" and 2 * stepped < abs((series.drift and series.drift.change) or 0)


def telling(rows: Iterable[Row], tells: Callable[[Row], bool] = has_news) -> list[Row]:
    """Return, for each case on each machine, every metric that has something to tell, or else the one that leads."""
    cases = grouped(rows, lambda row: (row.id, row.machine))
    ordered = (sorted(own, key=lambda row: prominence(row.metric)) for own in cases.values())
    return [row for own in ordered for row in list(filter(tells, own)) or own[:1]]


def _row(series: Series) -> tuple[str, ...]:
    values = [point.value for point in series.points]
    return (
        Code(series.id),
        numbers.label(series.metric),
        Code(sparkline(map(median, np.array_split(values, min(len(values), BARS))))),
        f"{len(values):,}",
        levels(series, series.latest.value if series.latest else values[-1]),
        total(series),
        age(series.latest) if series.latest else "",
    )


def total(series: Series, *, since: bool = True) -> str:
    drift = series.drift
    if series.verdict in FAILURES:
        return "now fails"
    if not drift:
        return "too few results"
    if drift.verdict == "unchanged":
        return "unchanged"
    words = size(series, drift.change)
    if drift.verdict != "inconclusive":
        return f"{words} since {drift.since[:SHORT_ID]}" if since else words
    if series.has_jumped:
        return "awaits confirmation"
    return f"{'too few results' if drift.too_few else 'inconclusive'} ({words})"


def age(latest: Latest) -> str:
    return latest.date[:10] + (f", {numbers.count(latest.behind, 'commit')} ago" if latest.behind else "")


def concern(series: SeriesSummary) -> str:
    """Why the last value cannot be taken for the present state, if so."""
    latest = series.latest
    if not latest:
        return ""
    if latest.failed_at:
        # A failure's reason is in the table of failing cases.
        why = f": {escape.clip(latest.reason, 200)}" if latest.state == "skipped" and latest.reason else ""
        return f"{FAULTS[latest.state]} at {latest.failed_at[:SHORT_ID]}{why}"
    if latest.state == "stopped":
        return f"stopped: its machine has gone on without it since {latest.commit[:SHORT_ID]}"
    if latest.jumped_from is not None:
        jump = levels(series, latest.jumped_from, latest.value)
        return f"jumped from {jump} at {latest.commit[:SHORT_ID]}, which awaits confirmation"
    return ""


def _failing(cases: Sequence[FailingCase]) -> Table:
    """Cases that fail in the same way share a row."""
    # A traceback ends with its error.
    alike = grouped(
        cases,
        lambda case: (case.machine, case.commit, (case.reason or case.outcome).strip().rpartition("\n")[2]),
    )
    rows = [
        (
            Code(numbers.some([case.id for case in group], str)),
            Code(machine),
            commit[:SHORT_ID],
            escape.clip(error, 200),
        )
        for (machine, commit, error), group in alike.items()
    ]
    return Table("", ("Failing now", "Machine", "Commit", "Reason"), rows)


def _events(series: Series) -> Iterator[str]:
    events: list[ChangePoint | Mark] = [*series.marks, *series.changes]
    # Where there is not room for all, those that moved nothing are left out first.
    events.sort(key=lambda event: bool(event.change))
    if len(events) > MOST_EVENTS:
        yield f"{len(events) - MOST_EVENTS:,} more are left out. Narrow with --since, or use --format json."
    for event in sorted(events[-MOST_EVENTS:], key=lambda event: event.index):
        words = _change(series, event) if isinstance(event, ChangePoint) else mark_in_words(series, event)
        yield f"{event.commit[:SHORT_ID]} {event.date[:10]} {words}"
    if words := concern(series):
        yield words


def _change(series: Series, change: ChangePoint) -> str:
    new_self = series.points[change.index].rewritten_as
    parts = (
        f"{change.verdict}: {size(series, change.change)}, {levels(series, change.before, change.after)}",
        "confirmed by a paired comparison" if change.evidence == "paired" else "",
        "since undone" if change.undone else "",
        suspects(change),
        new_self and f"now {new_self[:SHORT_ID]}",
    )
    return "; ".join(filter(None, parts))


def suspects(change: ChangePoint) -> str:
    """Say which other commits may have made a change, if any."""
    span = "..".join(commit[:SHORT_ID] for commit in change.likely_range or (change.previous, change.commit))
    if change.likely_range or change.unmeasured is None:
        return f"somewhere in {span}"
    unmeasured = numbers.count(change.unmeasured, "unmeasured commit")
    return f"here or in {unmeasured} before it ({span})" if change.unmeasured else ""


def mark_in_words(series: Series, mark: Mark) -> str:
    step = "" if mark.change is None else f": {size(series, mark.change)}, for which no commit is blamed"
    return f"{MARKS[mark.kind]} ({mark.detail}){step}"


def size(series: SeriesSummary, change: float | None) -> str:
    if change is None:
        return "moved from zero"
    kind = MetricComparison(unit=series.unit, higher_is_better=bool(series.higher_is_better))
    return f"{numbers.extent(change)} {numbers.direction(kind, change, series.metric)}" if change else "0%"


def levels(series: SeriesSummary, *values: float) -> str:
    return " to ".join(numbers.quantity(value, series.unit) for value in values)


def _summary(trend: Trend, hidden: int) -> Iterator[str]:
    every = trend.series
    verdicts = Counter(change.verdict for series in every for change in series.changes)
    too_few = sum(not series.drift or series.drift.too_few for series in every)
    if not every:
        yield NOTHING
    elif verdicts:
        worse = numbers.count(verdicts["regressed"], "regression")
        better = numbers.count(verdicts["improved"], "improvement")
        yield f"{worse} and {better} in {len(every):,} series."
    elif too_few < len(every):
        yield f"No confirmed change points in {len(every) - too_few:,} series."
    counted = {
        "Changes of unknown direction, which the setting `directions` can give": verdicts["changed"],
        # Creep has no change point, so without this line it would read as an all-clear.
        "Series whose total got worse with no commit to blame": sum(map(has_crept, every)),
        "Series with too few results to tell": too_few,
        "Series whose total is inconclusive": sum(one.verdict == "inconclusive" for one in every) - too_few,
        "Series with a jump that awaits confirmation": sum(one.has_jumped for one in every),
        "Series whose results have stopped": sum(
            one.latest.state in ("stopped", "skipped") for one in every if one.latest
        ),
        "Series with no change to show, which `--all` lists": hidden,
        "Cases that fail now": len(trend.failing),
        **{
            f"Runs left out, which `--include {word}` adds": runs
            for word, runs in sorted(trend.left_out.items())
        },
    }
    yield from (f"{words}: {count:,}" for words, count in counted.items() if count > 0)


def _csv_rows(series: Series) -> Iterator[tuple[object, ...]]:
    changes = {change.index: change for change in series.changes}
    names = series.benchmark, series.variant, to_json(series.params, indent=0), series.id, series.metric
    for index, point in enumerate(series.points):
        change = changes.get(index)
        yield (
            *(point.commit, point.date, *names, series.machine, point.value, series.unit),
            *(point.low, point.high, point.runs),
            *((change.change, change.verdict) if change else (None, None)),
            "; ".join(f"{mark.kind}: {mark.detail}" for mark in series.marks if mark.index == index),
            point.aside,
        )


def render_difference(difference: Difference, output_format: str, *, show_all: bool = False) -> str:
    if output_format == "json":
        return to_json(difference)
    rows = compared(difference)
    # The worst row of a case is the last to be set.
    cases = {(row.id, row.machine): row.verdict for row in reversed(rows)}
    tally = Counter[str](cases.values())
    counts = ", ".join(f"{tally[name]:,} {name.replace('_', ' ')}" for name in WORST_FIRST if tally[name])
    summary = f"{numbers.count(len(cases), 'case')}: {counts}." if cases else NOTHING
    notable = [row for row in rows if has_news(row) or concern(row)]
    if not show_all and len(rows) > max(FEW_ROWS, len(notable)):
        rows = notable
        summary += " `--all` lists those with no change to show."
    cells = [
        (Code(row.id), Code(row.machine), numbers.label(row.metric), *compared_cells(row)) for row in rows
    ]
    heading = title(f"From {escape.code(difference.old)} to {escape.code(difference.new)}", output_format)
    table = Table("", ("Case", "Machine", "Metric", "Before", "After", "Change", "Notes"), cells)
    return write([heading, table, _failing(difference.failing), summary], output_format)


def compared(difference: Difference) -> list[SeriesDifference]:
    """Return the rows of a difference, worst first. No case passes for unchanged while a metric looks worse."""

    def tells(row: SeriesDifference) -> bool:
        worse_by = (row.change or 0) * (-100 if row.higher_is_better else 100)
        return has_news(row) or worse_by >= row.threshold

    return sorted(
        telling(difference.series, tells),
        key=lambda row: (WORST_FIRST.index(row.verdict), -abs(row.change or 0), row.id),
    )


def compared_cells(row: SeriesDifference) -> tuple[str, ...]:
    """Return the values before and after, the change and the notes."""
    after = None if row.verdict in ("not_measured", *FAILURES) else row.after
    ends = [point.value if point else None for point in (row.before, after)]
    words = row.verdict.replace("_", " ")
    if row.change is not None and row.verdict != "unchanged":
        words = size(row, row.change) if row.verdict in CHANGED else f"{words} ({size(row, row.change)})"
    # The total may be creep that a step in the other direction did not cancel.
    places = [
        ("" if step.verdict == row.verdict else f"{size(row, step.change)} ")
        + (suspects(step) or f"at {step.commit[:SHORT_ID]}")
        for step in row.changes
    ]
    notes = dict.fromkeys(
        [numbers.some(places, str), *(MARKS[mark.kind] for mark in row.marks), concern(row)]
    )
    values = (numbers.quantity(value, row.unit, like=numbers.smallest(ends)) for value in ends)
    return *values, words, "; ".join(filter(None, notes))

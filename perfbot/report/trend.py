"""The reports of `perfbot trend` and `perfbot diff`, and the words for history that the dashboard shares."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from statistics import median
from typing import TypeVar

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
from perfbot.report import tables
from perfbot.report.tables import sparkline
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
NOTHING = "No history to show. Add some with `perfbot run`, `perfbot sync` or `perfbot import`."
CHANGED = ("regressed", "changed", "improved")
WORST_FIRST = ("failed", "wrong_output", *CHANGED, "inconclusive", "new", "not_measured", "unchanged")

Row = TypeVar("Row", Series, SeriesDifference)


def render(trend: Trend, output_format: str, *, show_all: bool = False) -> str:
    """The report as `text`, `markdown`, `json` or `csv`, without a final newline."""
    if output_format == "json":
        return to_json(trend)
    if output_format == "csv":
        return tables.as_csv(CSV_HEADERS, (row for series in trend.series for row in _csv_rows(series)))
    is_markdown = output_format == "markdown"
    shown = list(trend.series)
    if not show_all and len(shown) > FEW_ROWS:
        shown = [series for series in telling(shown) if has_news(series) or concern(series)]
    blocks = []
    for machine in sorted({series.machine for series in shown}):
        group = [series for series in shown if series.machine == machine]
        blocks.append(_title("History of {} on {}", is_markdown, trend.branch or "HEAD", machine))
        blocks += (_markdown if is_markdown else _text)(group)
    summary = ("  \n" if is_markdown else "\n").join(_summary(trend, len(trend.series) - len(shown)))
    return "\n\n".join([*blocks, *_failing(trend.failing, output_format), summary])


def has_news(series: Series | SeriesDifference) -> bool:
    """Whether a metric moved, for whatever reason, or its newest value awaits confirmation."""
    if isinstance(series, Series):
        has_moved = series.changes or verdict(series) in CHANGED
    else:
        has_moved = series.verdict in CHANGED
    return bool(has_moved) or has_jumped(series) or any(mark.change for mark in series.marks)


def has_jumped(series: SeriesSummary) -> bool:
    return bool(series.latest and series.latest.state == "ok" and series.latest.jumped_from is not None)


def has_crept(series: Series) -> bool:
    """Whether the total is a regression that no lasting step accounts for."""
    lasting = (step for step in series.changes if step.verdict == "regressed" and not step.undone)
    return verdict(series) == "regressed" and not any(lasting)


def telling(rows: Iterable[Row]) -> list[Row]:
    """Return, for each case on each machine, every metric that has news, or else the one that leads."""
    cases: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        cases.setdefault((row.id, row.machine), []).append(row)
    ordered = (sorted(own, key=lambda row: prominence(row.metric)) for own in cases.values())
    return [row for own in ordered for row in list(filter(has_news, own)) or own[:1]]


def _title(pattern: str, is_markdown: bool, *names: str) -> str:
    return ("### " if is_markdown else "") + pattern.format(
        *map(escape.code if is_markdown else escape.plain, names)
    )


def _text(group: list[Series]) -> list[str]:
    head, *rows = tables.text_lines(HEADERS, map(_row, group))
    lines = [head]
    for series, row in zip(group, rows, strict=True):
        lines += [row, *(f"    {escape.plain(event)}" for event in _events(series))]
    return ["\n".join(lines)]


def _markdown(group: list[Series]) -> list[str]:
    events = [
        f"- {escape.code(series.id)}, {escape.prose(f'{numbers.label(series.metric)}: {event}')}"
        for series in group
        for event in _events(series)
    ]
    return ["\n".join(lines) for lines in (tables.markdown_lines(HEADERS, map(_row, group)), events) if lines]


def _row(series: Series) -> tuple[object, ...]:
    values = [point.value for point in series.points]
    bars = min(len(values), BARS)
    edges = [len(values) * bar // bars for bar in range(bars + 1)]
    return (
        tables.Code(series.id),
        numbers.label(series.metric),
        tables.Code(sparkline(median(values[start:stop]) for start, stop in itertools.pairwise(edges))),
        f"{len(values):,}",
        numbers.quantity(series.latest.value if series.latest else values[-1], series.unit),
        total(series),
        age(series.latest) if series.latest else "",
    )


def verdict(series: Series) -> str:
    if series.latest and series.latest.state in FAILURES:
        return series.latest.state
    return series.drift.verdict if series.drift else "inconclusive"


def total(series: Series, *, since: bool = True) -> str:
    drift = series.drift
    if verdict(series) in FAILURES:
        return "now fails"
    if not drift:
        return "too few results"
    if drift.verdict == "unchanged":
        return "unchanged"
    words = size(series, drift.change)
    if drift.verdict != "inconclusive":
        return f"{words} since {drift.since[:SHORT_ID]}" if since else words
    if has_jumped(series):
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
        what = {"wrong_output": "gave wrong output", "skipped": "was skipped"}.get(latest.state, "failed")
        return f"{what} at {latest.failed_at[:SHORT_ID]}"
    if latest.state == "stopped":
        return f"stopped: its machine has gone on without it since {latest.commit[:SHORT_ID]}"
    if latest.jumped_from is not None:
        jump = levels(series, latest.jumped_from, latest.value)
        return f"jumped from {jump} at {latest.commit[:SHORT_ID]}, which awaits confirmation"
    return ""


def _gist(reason: str) -> str:
    """A traceback ends with its error."""
    return escape.clip(reason.strip().rpartition("\n")[2].strip(), 200)


def _failing(cases: Sequence[FailingCase], output_format: str) -> list[str]:
    rows = [
        (
            tables.Code(case.id),
            tables.Code(case.machine),
            case.commit[:SHORT_ID],
            _gist(case.reason or case.outcome),
        )
        for case in cases
    ]
    return (
        [tables.render(("Failing now", "Machine", "Commit", "Reason"), rows, output_format)] if rows else []
    )


def _events(series: Series) -> Iterator[str]:
    events: list[ChangePoint | Mark] = [*series.changes, *series.marks]
    # Where there is not room for all, steps go before marks that moved nothing.
    kept = sorted(
        events, key=lambda event: (isinstance(event, ChangePoint) or bool(event.change), event.index)
    )
    if len(events) > MOST_EVENTS:
        yield f"{len(events) - MOST_EVENTS:,} more are left out. Narrow with --since, or use --format json."
    for event in sorted(kept[-MOST_EVENTS:], key=lambda event: event.index):
        words = _change(series, event) if isinstance(event, ChangePoint) else mark_in_words(series, event)
        yield f"{event.commit[:SHORT_ID]}  {event.date[:10]}  {words}"
    if series.latest and concern(series):
        yield concern(series) + (f": {_gist(series.latest.reason)}" if series.latest.reason else "")


def _change(series: Series, change: ChangePoint) -> str:
    new_self = series.points[change.index].rewritten_as
    parts = (
        f"{change.verdict}: {size(series, change.change)}, {levels(series, change.before, change.after)}",
        change.evidence == "paired" and "confirmed by a paired comparison",
        change.undone and "since undone",
        suspects(change),
        new_self and f"now {new_self[:SHORT_ID]}",
    )
    return "; ".join(str(part) for part in parts if part)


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
    return f"{numbers.percent(change)} {numbers.direction(kind, change, series.metric)}" if change else "0%"


def levels(series: SeriesSummary, *values: float) -> str:
    return " to ".join(numbers.quantity(value, series.unit) for value in values)


def _summary(trend: Trend, hidden: int) -> Iterator[str]:
    verdicts = Counter(change.verdict for series in trend.series for change in series.changes)
    latest = [series.latest for series in trend.series if series.latest]
    too_few = sum(not series.drift or series.drift.too_few for series in trend.series)
    if not trend.series:
        yield NOTHING
    elif verdicts:
        worse = numbers.count(verdicts["regressed"], "regression")
        better = numbers.count(verdicts["improved"], "improvement")
        yield f"{worse} and {better} in {len(trend.series):,} series."
    elif too_few < len(trend.series):
        yield f"No confirmed change points in {len(trend.series) - too_few:,} series."
    if verdicts["changed"]:
        yield f"{numbers.count(verdicts['changed'], 'change')} of unknown direction: set it in `[directions]`."
    doubts = {
        # Creep has no change point, so without this line it would read as an all-clear.
        "The total got worse with no commit to blame": sum(map(has_crept, trend.series)),
        "Too few results to tell": too_few,
        "Noise leaves the total inconclusive": hidden
        and sum(verdict(one) == "inconclusive" for one in trend.series) - too_few,
        "A jump awaits confirmation": sum(map(has_jumped, trend.series)),
        "Results have stopped": sum(one.state in ("stopped", "skipped") for one in latest),
    }
    for words, count in doubts.items():
        if count:
            yield f"{words} in {count:,} series."
    if hidden:
        yield f"{hidden:,} series with no change to show are left out: `--all` lists them."
    if trend.failing:
        yield f"{numbers.count(len(trend.failing), 'case')} now failing."
    for word, runs in sorted(trend.left_out.items()):
        yield f"Left out {numbers.count(runs, 'run')} that `--include {word}` adds."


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
        (tables.Code(row.id), tables.Code(row.machine), numbers.label(row.metric), *compared_cells(row))
        for row in rows
    ]
    headers = ("Case", "Machine", "Metric", "Before", "After", "Change", "Notes")
    title = _title("From {} to {}", output_format == "markdown", difference.old, difference.new)
    table = [tables.render(headers, cells, output_format)] if cells else []
    return "\n\n".join([title, *table, *_failing(difference.failing, output_format), summary])


def compared(difference: Difference) -> list[SeriesDifference]:
    """Return the rows of a difference, worst first."""
    return sorted(
        telling(difference.series),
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
    places[3:] = [f"and {len(places) - 3:,} more"] if places[3:] else []
    notes = dict.fromkeys([", ".join(places), *(MARKS[mark.kind] for mark in row.marks), concern(row)])
    values = (numbers.quantity(value, row.unit, like=numbers.smallest(ends)) for value in ends)
    return *values, words, "; ".join(filter(None, notes))

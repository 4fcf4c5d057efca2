"""Variants side by side on each machine, from their latest results: for `perfbot variants` and the dashboard."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from perfbot.history.records import Latest, Series
from perfbot.metrics import BUILT_IN, prominence
from perfbot.records import FORMAT, to_json
from perfbot.report import tables, trend
from perfbot.report.comparison import views, wording
from perfbot.report.document import Table
from perfbot.text import escape, numbers

BESIDE = ("peak_memory", "peak_device_memory", "compile_time")
NOTHING = "No stored case has variants. `perfbot trend` shows what history holds."


class VariantResult(Struct, frozen=True, kw_only=True):
    machine: str
    variant: str
    commit: str
    value: float
    # Over eager on the same machine: 2 is twice as good.
    against_eager: float | None
    best: bool
    # The latest values of BESIDE that it has.
    beside: dict[str, float]
    note: str


class VariantTable(Struct, frozen=True, kw_only=True):
    benchmark: str
    params: dict[str, Any]
    metric: str
    unit: str
    rows: list[VariantResult]


def compare(series: Iterable[Series], metric: str | None = None) -> list[VariantTable]:
    """One table for each benchmark and set of parameters, by `metric` or else the one that leads."""
    groups: dict[tuple[str, str], list[Series]] = {}
    for one in sorted(series, key=reading_order):
        if one.variant is not None and one.latest:
            groups.setdefault((one.benchmark, wording.pairs(one.params)), []).append(one)
    found = []
    for group in groups.values():
        lead = next((one for one in group if metric in (None, one.metric)), None)
        if lead:
            members = [one for one in group if (one.metric, one.unit) == (lead.metric, lead.unit)]
            sign = -1 if lead.higher_is_better else 1
            rows = [_result(one, members, group) for one in members]
            rows.sort(key=lambda row: (row.machine, sign * row.value))
            found.append(
                VariantTable(
                    benchmark=lead.benchmark,
                    params=lead.params,
                    metric=lead.metric,
                    unit=lead.unit,
                    rows=rows,
                )
            )
    return found


def reading_order(series: Series) -> tuple[Any, ...]:
    params = [
        (key, 0, value) if isinstance(value, int | float) else (key, 1, str(value))
        for key, value in series.params.items()
    ]
    name = (series.benchmark.casefold(), series.benchmark)
    return name, params, prominence(series.metric), series.machine, series.variant != "eager", series.id


def _result(series: Series, members: list[Series], group: list[Series]) -> VariantResult:
    latest, higher = series.latest, series.higher_is_better
    assert latest and series.variant is not None
    # A variant that fails or has stopped is no longer a choice.
    rivals = {
        one.variant: one.latest
        for one in members
        if one.machine == series.machine and one.latest and one.latest.state == "ok" and higher is not None
    }
    others = [rival for name, rival in rivals.items() if name != series.variant]
    competes, ratio = series.variant in rivals, None
    if competes and "eager" in rivals and min(latest.value, eager := rivals["eager"].value) > 0:
        ratio = latest.value / eager if higher else eager / latest.value
    own = (one for one in group if (one.id, one.machine) == (series.id, series.machine))
    return VariantResult(
        machine=series.machine,
        variant=series.variant,
        commit=latest.commit,
        value=latest.value,
        against_eager=ratio,
        best=competes and bool(others) and all(_beats(series, latest, rival) for rival in others),
        beside={
            one.metric: one.latest.value
            for one in own
            if one.metric in BESIDE and one.metric != series.metric and one.latest
        },
        note=trend.concern(series) or (trend.age(latest) if latest.behind else ""),
    )


def _beats(series: Series, own: Latest, rival: Latest) -> bool:
    """Whether it leads by more than the threshold, and by more than the noise of the two."""
    lead = own.value - rival.value if series.higher_is_better else rival.value - own.value
    return lead > abs(own.value) * max(series.threshold / 100, 2 * (own.noise + rival.noise))


def laid_out(table: VariantTable) -> Table:
    """Each column has one unit."""
    like = numbers.smallest(row.value for row in table.rows)
    likes = {name: numbers.smallest(row.beside.get(name) for row in table.rows) for name in BESIDE}
    rows = [
        (
            tables.Code(row.machine),
            tables.Code(row.variant),
            numbers.quantity(row.value, table.unit, like=like),
            "" if row.against_eager is None else f"{numbers.significant(row.against_eager)}×",
            *(
                numbers.quantity(row.beside.get(name), BUILT_IN[name].unit, like=likes[name])
                for name in BESIDE
            ),
            "; ".join(filter(None, ("best" if row.best else "", row.note))),
        )
        for row in table.rows
    ]
    metric, *beside = map(views.heading, (table.metric, *BESIDE))
    title = f"{table.benchmark}[{wording.pairs(table.params)}]" if table.params else table.benchmark
    return Table(title, ("Machine", "Variant", metric, "Against eager", *beside, "Note"), rows)


def render(found: list[VariantTable], output_format: str) -> str:
    if output_format == "json":
        return to_json({"format": FORMAT, "tables": found})
    blocks = []
    for table in map(laid_out, found):
        title = (
            f"### {escape.code(table.title)}\n" if output_format == "markdown" else escape.plain(table.title)
        )
        blocks.append(f"{title}\n{tables.render(table.headers, table.rows, output_format)}")
    return "\n\n".join(blocks) or NOTHING

"""Variants side by side on each machine, from their latest results: for `perfbot variants` and the dashboard."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from perfbot.history.records import Series
from perfbot.metrics import BUILT_IN, prominence
from perfbot.records import FORMAT, to_json
from perfbot.report import trend
from perfbot.report.comparison import views, wording
from perfbot.report.comparison.merge import grouped
from perfbot.report.document import Block, Table, title, write
from perfbot.report.tables import Code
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


class VariantTable(Struct, frozen=True):
    benchmark: str
    params: dict[str, Any]
    metric: str
    unit: str
    rows: list[VariantResult]


def by_parameters(series: Iterable[Series]) -> list[list[Series]]:
    """Group the series of each benchmark and set of parameters: every variant, machine and metric."""

    def reading_order(series: Series) -> tuple[Any, ...]:
        params = [
            (key, 0, value) if isinstance(value, int | float) else (key, 1, str(value))
            for key, value in series.params.items()
        ]
        return (
            series.benchmark.casefold(),
            params,
            prominence(series.metric),
            series.machine,
            series.variant != "eager",
            series.id,
        )

    ordered = sorted(series, key=reading_order)
    return list(grouped(ordered, lambda one: (one.benchmark, wording.pairs(one.params))).values())


def compare(series: Iterable[Series], metric: str | None = None) -> list[VariantTable]:
    """Return a table for each benchmark and set of parameters, by `metric` or else the one that leads."""
    tables = []
    for group in by_parameters(one for one in series if one.variant is not None and one.latest):
        lead = next((one for one in group if metric in (None, one.metric)), None)
        if lead:
            members = [one for one in group if (one.metric, one.unit) == (lead.metric, lead.unit)]
            rows = [_result(one, members, group) for one in members]
            rows.sort(key=lambda row: (row.machine, -row.value if lead.higher_is_better else row.value))
            tables.append(VariantTable(lead.benchmark, lead.params, lead.metric, lead.unit, rows))
    return tables


def _result(series: Series, members: list[Series], group: list[Series]) -> VariantResult:
    latest, higher = series.latest, series.higher_is_better
    assert latest and series.variant is not None
    # A variant that fails or has stopped is no longer a choice.
    rivals = {
        one.variant: one.latest
        for one in members
        if one.machine == series.machine and one.latest and one.latest.state == "ok" and higher is not None
    }
    competes, ratio = series.variant in rivals, None
    if competes and "eager" in rivals and min(latest.value, eager := rivals["eager"].value) > 0:
        ratio = latest.value / eager if higher else eager / latest.value
    # The best leads every other by more than the threshold, and by more than the noise of the two.
    leads = [
        (latest.value - rival.value) * (1 if higher else -1)
        > abs(latest.value) * max(series.threshold / 100, 2 * (latest.noise + rival.noise))
        for name, rival in rivals.items()
        if name != series.variant
    ]
    return VariantResult(
        machine=series.machine,
        variant=series.variant,
        commit=latest.commit,
        value=latest.value,
        against_eager=ratio,
        best=competes and set(leads) == {True},
        beside={
            one.metric: one.latest.value
            for one in group
            if (one.id, one.machine) == (series.id, series.machine)
            if one.metric in BESIDE and one.metric != series.metric and one.latest
        },
        note=trend.concern(series) or (trend.age(latest) if latest.behind else ""),
    )


def laid_out(table: VariantTable) -> Table:
    """Each column has one unit."""
    like = numbers.smallest(row.value for row in table.rows)
    likes = {name: numbers.smallest(row.beside.get(name) for row in table.rows) for name in BESIDE}
    rows = [
        (
            Code(row.machine),
            Code(row.variant),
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
    return Table("", ("Machine", "Variant", metric, "Against eager", *beside, "Note"), rows)


def render(tables: list[VariantTable], output_format: str) -> str:
    if output_format == "json":
        return to_json({"format": FORMAT, "tables": tables})
    blocks: list[Block] = []
    for table in tables:
        name = f"{table.benchmark}[{wording.pairs(table.params)}]" if table.params else table.benchmark
        blocks += [title(escape.code(name), output_format), laid_out(table)]
    return write(blocks, output_format) or NOTHING

"""Lays results out as tables of unescaped text, for the comment and the terminal alike."""

from collections import defaultdict
from collections.abc import Sequence

from perfbot.metrics import BUILT_IN, COUNTS, GROWTH, REQUEST_TIMES, START_UP, THROUGHPUT, order, prominence
from perfbot.records import FAILURES, CaseComparison, CaseResult, Metric, MetricComparison
from perfbot.report.comparison import wording
from perfbot.report.comparison.merge import CHANGED, as_key, grouped, telling
from perfbot.report.comparison.sweeps import PEAKS, AnyCase, measured, sweeps
from perfbot.report.document import Table
from perfbot.report.tables import Code
from perfbot.text import numbers

# The table for a metric that did not speak for its case. Start-up costs stay apart from run time.
TITLES = {
    **dict.fromkeys((*PEAKS, "peak_load_memory", GROWTH), "Memory"),
    **dict.fromkeys(START_UP, "Compile and load time"),
    "energy": "Energy",
}
LOADING = ("compile_time", "load_time")
# An interval that reaches further than this to each side tells nothing of a metric that did not change.
TELLING_NOISE = 0.1


def compared(name: str, metric: MetricComparison) -> tuple[str, ...]:
    """The cells for metric, base, head and change."""
    like = numbers.smallest((metric.base, metric.head))
    base, head = (
        numbers.quantity(value, metric.unit, like=like, noise=numbers.noise(metric))
        for value in (metric.base, metric.head)
    )
    return numbers.label(name), base, head, numbers.change(metric, name)


def comparison_tables(cases: Sequence[CaseComparison], is_brief: bool) -> list[Table]:
    """A brief report has perfbot's other metrics of a plain benchmark only when they change."""
    working = [case for case in cases if case.outcome not in FAILURES]
    rows = defaultdict(list)
    for case in working:
        told = (telling(case)[0], *COUNTS)
        for name, metric in case.metrics.items():
            has_changed = metric.verdict in CHANGED
            is_routine = (
                is_brief and not case.variant and name in BUILT_IN and not (has_changed and metric.decides)
            )
            if name in told or is_routine or (name, metric.unit) == ("throughput", "calls/s"):
                continue
            *values, change = compared(name, metric)
            is_telling = has_changed or metric.exact or (numbers.noise(metric) or 1) < TELLING_NOISE
            rows[TITLES.get(name, "Other metrics")].append(
                (Code(case.id), *values, change if is_telling else "")
            )
    details = (
        Table(title, ("Case", "Metric", "Base", "Head", "Change"), group) for title, group in rows.items()
    )
    return [variants(cases), batch_sizes(cases), *details, _values("Counts", working, COUNTS)]


def servers(cases: Sequence[CaseComparison]) -> Table:
    """Each Server's figures, changed or not. The columns of percentiles hold base's and head's."""
    points = ("p50", "p95", "p99")
    rows = [
        (Code(case.id), *compared(name, metric), *(_cell(case, f"{name}.{point}") for point in points))
        for case in cases
        if "time_to_first_token.p50" in case.metrics
        for name, metric in case.metrics.items()
        if name in (*REQUEST_TIMES, THROUGHPUT, "peak_memory", "load_time")
    ]
    return Table("Servers", ("Case", "Metric", "Base", "Head", "Change", *points), rows)


def _values(title: str, cases: Sequence[AnyCase], names: Sequence[str]) -> Table:
    """One column for each metric."""
    rows = [
        (Code(case.id), *(_cell(case, name) for name in names))
        for case in cases
        if case.metrics.keys() & names
    ]
    return Table(title, ("Case", *map(heading, names)), rows)


def _cell(case: AnyCase, name: str) -> str:
    if not (metric := case.metrics.get(name)):
        return ""
    values: list[float | None]
    if isinstance(metric, Metric):
        is_unsteady, values = name in COUNTS and not metric.exact, [metric.value]
    else:
        is_unsteady, values = metric.unsteady, [metric.base, metric.head]
    quantities = (numbers.quantity(value, metric.unit) for value in dict.fromkeys(values))
    return "unsteady" if is_unsteady else " → ".join(filter(None, quantities))


def variants(cases: Sequence[AnyCase]) -> Table:
    """Each variant beside the others that have its parameters."""
    timed = (
        case
        for case in cases
        if case.variant and any(measured(case, name) for name in case.metrics.keys() - COUNTS)
    )
    rows = []
    leading = set()
    for group in grouped(timed, lambda case: as_key((case.benchmark, case.params))).values():
        if all(case.variant == "eager" for case in group):
            continue
        name = min(group[0].metrics, key=prominence)
        like = numbers.smallest(measured(case, name) for case in group)
        leading.add(heading(name))
        for case in sorted(group, key=lambda case: case.variant != "eager"):
            distance = case.against_eager and case.against_eager.output_distance
            rows.append(
                (
                    Code(case.id),
                    numbers.quantity(measured(case, name), group[0].metrics[name].unit, like=like),
                    numbers.speedup(case.against_eager),
                    numbers.quantity(measured(case, "compile_time"), "s"),
                    "" if distance is None else f"{distance:.2g}",
                    Code(wording.pairs(case.proof)),
                )
            )
    headers = (
        "Case",
        " or ".join(sorted(leading)),
        "Speed-up over eager",
        "Compile time",
        "Output distance",
        "Proof",
    )
    return Table("Variants", headers, rows)


def batch_sizes(cases: Sequence[AnyCase]) -> Table:
    rows = []
    for sweep in sweeps(cases):
        inside = ", ".join(filter(None, (sweep.variant, wording.pairs(sweep.params))))
        name = Code(f"{sweep.benchmark}[{inside}]" if inside else sweep.benchmark)
        for size in sweep.sizes:
            missing = size.outcome.replace("_", " ") if size.throughput is None else ""
            rows.append(
                (
                    name,
                    str(size.batch_size),
                    numbers.quantity(size.throughput, sweep.unit),
                    numbers.quantity(size.peak_memory, "bytes"),
                    numbers.quantity(size.peak_device_memory, "bytes"),
                    numbers.speedup(size.against_eager),
                    "best" if size.batch_size == sweep.best_batch_size else missing,
                )
            )
        rows.append((name, "mean", numbers.quantity(sweep.mean_throughput, sweep.unit), "", "", "", ""))
    return Table(
        "Batch sizes",
        ("Sweep", "Batch size", "Throughput", *map(heading, PEAKS), "Speed-up over eager", "Note"),
        rows,
    )


def distributions(cases: Sequence[CaseResult], name: str) -> Table:
    """One row for each case that has the metric. A benchmark's rows share a unit."""
    rows = []
    for group in grouped(
        (case for case in cases if name in case.metrics), lambda case: case.benchmark
    ).values():
        like = numbers.smallest(measured(case, name) for case in group)
        for case in group:
            metric = case.metrics[name]
            values = (metric.value, metric.mean, metric.min, metric.p90, metric.p95, metric.p99, metric.max)
            rows.append(
                (
                    Code(case.id),
                    *(numbers.quantity(value, metric.unit, like=like) for value in values),
                    "" if metric.stdev_pct is None else numbers.percent(metric.stdev_pct / 100),
                    numbers.quantity(metric.count, "count"),
                )
            )
    return Table(
        heading(name), ("Case", "Median", "Mean", "Min", "p90", "p95", "p99", "Max", "Stdev", "Count"), rows
    )


def run_tables(cases: Sequence[CaseResult]) -> list[Table]:
    """Every table of a run, latency first."""
    units = {name: metric.unit for case in cases for name, metric in case.metrics.items()}
    names = sorted(units, key=order)
    timings = [name for name in names if units[name] == "s" and name not in LOADING]
    spreads = [distributions(cases, name) for name in timings]
    return [
        *spreads[:1],
        _values(
            "Throughput and memory",
            cases,
            [name for name in names if name not in (*timings, *LOADING, *COUNTS)],
        ),
        variants(cases),
        batch_sizes(cases),
        _values("Compile and load time", cases, LOADING),
        *spreads[1:],
        _values("Counts", cases, COUNTS),
    ]


def heading(metric: str) -> str:
    return capital(numbers.label(metric))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]

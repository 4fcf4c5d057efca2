"""Google Benchmark's --benchmark_out, as JSON or CSV."""

import csv
import io
import re
from collections import Counter, defaultdict
from typing import Any

from msgspec import Struct, field

from perfbot.importers.dates import parse_moment
from perfbot.importers.document import SourceFile, shaped
from perfbot.importers.model import (
    MAX_VALUE,
    UNNAMED_MACHINE,
    Batch,
    ImportedFile,
    Unreadable,
    describe,
    quote,
    series_of,
)
from perfbot.records import Machine
from perfbot.units import parse_unit

NAME = "google-benchmark"
CSV_HEADER = re.compile(r"^name,iterations,real_time,cpu_time,", re.MULTILINE)
SUFFIX = re.compile(r"(.*)_(mean|median|stddev|cv|BigO|RMS)", re.DOTALL)


class GoogleRow(Struct):
    name: str
    run_name: str | None = None
    family_index: int = 0
    run_type: str | None = None
    aggregate_name: str | None = None
    real_time: float | None = None
    cpu_time: float | None = None
    time_unit: str = "ns"
    error_occurred: bool = False
    skipped: bool = False


class CpuCache(Struct):
    size: int = 0


class GoogleContext(Struct):
    date: str | None = None
    executable: str | None = None
    num_cpus: int | None = None
    caches: list[CpuCache] = []


class GoogleFile(Struct):
    benchmarks: list[GoogleRow]
    context: GoogleContext = field(default_factory=GoogleContext)


def recognises(document: SourceFile) -> bool:
    if document.json:
        return "benchmarks" in document.json and "context" in document.json
    return bool(CSV_HEADER.search(document.text, 0, 100_000))


def read(document: SourceFile, reading: ImportedFile) -> None:
    data = shaped(document.json or _from_csv(document.text), GoogleFile)
    context = data.context
    batch = Batch(measured_at=parse_moment(context.date), machine=_machine(context))
    # Two programs of one project may use the same name.
    program = re.split(r"[/\\]", context.executable or "")[-1].removesuffix(".exe")
    names = {row.name for row in data.benchmarks}
    groups: dict[tuple[str, int], list[tuple[str | None, GoogleRow]]] = defaultdict(list)
    for row in data.benchmarks:
        name, aggregate = _classify(row, names)
        if row.error_occurred or row.skipped:
            reading.leave_out("rows that report an error or a skip", row.name)
        elif aggregate in ("BigO", "RMS"):
            reading.leave_out("complexity fits, which hold no time", row.name)
        elif row.real_time is None or not abs(row.real_time) < MAX_VALUE:
            reading.leave_out("rows without a time", row.name)
        elif parse_unit(row.time_unit).name != "s":
            raise Unreadable(f"{quote(row.name)} has the time unit {quote(row.time_unit)}. Correct it.")
        else:
            groups[name, row.family_index].append((aggregate, row))
    seen: Counter[object] = Counter()
    for (name, _), rows in groups.items():
        params = ({"executable": program} if program else {}) | reading.tell_apart(name, seen)
        value, statistics = _combine(reading, rows)
        if value is not None:
            reading.add(batch, series_of(name, "s", params), value, statistics)
            if rows[0][1].cpu_time is not None:
                reading.leave_out("CPU times, with any counters (the result is real_time)", name)


def _combine(
    reading: ImportedFile, rows: list[tuple[str | None, GoogleRow]]
) -> tuple[float | None, dict[str, Any]]:
    """The median of the repetitions, or the tool's own where it reported only aggregates."""
    seconds = [(aggregate, parse_unit(row.time_unit).convert(row.real_time or 0)) for aggregate, row in rows]
    repetitions = [value for aggregate, value in seconds if aggregate is None]
    aggregates = {} if repetitions else dict(seconds)
    chosen = "median" if "median" in aggregates else "mean"
    for aggregate, row in rows:
        if aggregate and (repetitions or aggregate not in (chosen, "mean", "stddev")):
            reading.leave_out("aggregate rows, which only summarise repetitions", row.name)
    if statistics := describe(repetitions):
        return statistics["value"], statistics
    return aggregates.get(chosen), {"mean": aggregates.get("mean"), "stdev": aggregates.get("stddev")}


def _classify(row: GoogleRow, names: set[str]) -> tuple[str, str | None]:
    """The benchmark that a row belongs to, and which aggregate it is."""
    match = SUFFIX.fullmatch(row.name)
    if row.run_type == "aggregate":
        aggregate = row.aggregate_name or (match[2] if match else "other")
        return row.run_name or row.name.removesuffix(f"_{aggregate}"), aggregate
    # Old files have only the suffix. Aggregates come in sets, unlike a benchmark named BM_mean.
    if row.run_type is None and match:
        together = ("BigO", "RMS") if match[2] in ("BigO", "RMS") else ("mean", "stddev")
        if all(f"{match[1]}_{suffix}" in names for suffix in together):
            return match[1], match[2]
    return row.name, None


def _machine(context: GoogleContext) -> Machine:
    """Named for its hardware: a hosted runner's host name and a CPU's clock rate change from run to run."""
    if not context.num_cpus or not 0 < context.num_cpus < 2**31:
        return UNNAMED_MACHINE
    cache = max((cache.size for cache in context.caches), default=0)
    name = f"{context.num_cpus} cores" + (f", {cache // 1024} KiB cache" if cache else "")
    return Machine(name=name, cores=context.num_cpus)


def _from_csv(text: str) -> dict[str, Any]:
    header = CSV_HEADER.search(text)
    assert header
    try:
        rows = list(csv.DictReader(io.StringIO(text[header.start() :], newline="")))
    except csv.Error as error:
        raise Unreadable(f"{error}. Write the file again with --benchmark_out_format=json.") from None
    if any(None in row or row["cpu_time"] is None for row in rows):
        raise Unreadable("a row does not fit the header. Write the file again with its tool.")
    return {"benchmarks": [{key: cell for key, cell in row.items() if cell} for row in rows]}

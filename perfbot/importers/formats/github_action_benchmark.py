"""github-action-benchmark's data.js, and the same data as plain JSON."""

from collections import Counter

from msgspec import Struct

from perfbot.importers.dates import from_milliseconds, parse_moment
from perfbot.importers.document import SourceFile, shaped
from perfbot.importers.model import Batch, ImportedFile, series_of
from perfbot.units import parse_unit

NAME = "github-action-benchmark"
# A suite has one direction, but may hold a latency beside its rates. So a unit that has a direction wins.
DECLARED_DIRECTION = {"customBiggerIsBetter": True, "customSmallerIsBetter": False}


class Bench(Struct):
    name: str
    value: float | None
    unit: str


class ActionCommit(Struct):
    id: str
    timestamp: str | None = None


class ActionRun(Struct):
    commit: ActionCommit
    benches: list[Bench]
    date: float | None = None
    tool: str = ""


class ActionFile(Struct):
    entries: dict[str, list[ActionRun]]


def recognises(document: SourceFile) -> bool:
    marked = "lastUpdate" in document.json or "repoUrl" in document.json
    return "entries" in document.json and (marked or "BENCHMARK_DATA" in document.text[:100])


def read(document: SourceFile, reading: ImportedFile) -> None:
    for suite, entries in shaped(document.json, ActionFile).entries.items():
        for entry in entries:
            batch = Batch(
                commit=entry.commit.id,
                committed_at=parse_moment(entry.commit.timestamp),
                measured_at=from_milliseconds(entry.date),
            )
            seen: Counter[object] = Counter()
            for bench in entry.benches:
                # Go's further metrics follow the unit, after a tab.
                unit = parse_unit(bench.unit.strip().partition("\t")[0])
                if unit.higher_is_better is None:
                    unit = unit._replace(higher_is_better=DECLARED_DIRECTION.get(entry.tool))
                params = {"suite": suite} | reading.tell_apart(bench.name, seen, unit.metric, unit.name)
                reading.add(batch, series_of(bench.name, unit, params), bench.value)

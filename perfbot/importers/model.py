"""What every format is read into."""

import json
import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from perfbot.errors import PerfbotError
from perfbot.records import Machine
from perfbot.text import escape
from perfbot.text.names import tidy
from perfbot.units import Unit, parse_unit

MAX_NAME = 2000
MAX_RESULTS = 5_000_000
# Far past any measurement, and small enough for its square to stay finite.
MAX_VALUE = 1e100
UNNAMED_MACHINE = Machine(name="imported")


@dataclass(frozen=True)
class Options:
    """The options of `perfbot import`. The last six are for CSV."""

    commit: str | None = None
    machine: str | None = None
    unit: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    decimal: Literal["point", "comma"] | None = None
    param_columns: tuple[str, ...] = ()
    ignored_columns: tuple[str, ...] = ()
    skip_invalid: bool = False


class Unreadable(PerfbotError):
    """A fault inside a file. Whoever catches it adds the file's name."""


class Ambiguous(ValueError):
    """A date or a number has two readings. An option settles that, so such a row is never just left out."""


class ImportedSeries(Struct, frozen=True, gc=False):
    id: str
    benchmark: str
    variant: str | None
    params: dict[str, Any]
    # Its `metric`, `name` and `higher_is_better` are stored; the rest converts the file's numbers.
    unit: Unit


class ImportedValue(Struct, gc=False):
    series: ImportedSeries
    value: float
    # Further fields of records.Metric.
    statistics: dict[str, Any] | None = None
    definition: str | None = None
    # The fewest significant digits that the value may have been rounded to, if it may have been.
    rounded_to: int | None = None


class Batch(Struct, kw_only=True, gc=False):
    """Results of one commit on one machine. Times are seconds since 1970."""

    # Empty where the file names none.
    commit: str = ""
    # The commit before it was expanded.
    named: str | None = None
    committed_at: int | None = None
    measured_at: int | None = None
    # How far `measured_at` may differ between two copies of the same results.
    leeway: float = 0
    machine: Machine = UNNAMED_MACHINE
    # Whether people chose the machine's name, rather than the importer from its hardware.
    machine_is_named: bool = False
    # Versions that are empty are not stored.
    libraries: dict[str, Any] = {}
    branch: str | None = None
    dirty: bool = False
    line: int | None = None
    points: list[ImportedValue] = []


class LeftOut(Struct):
    reason: str
    count: int
    example: str


@dataclass
class ImportedFile:
    """One file's results. `left_out` goes by reason, and all the files of an import share it."""

    path: Path
    options: Options
    left_out: dict[str, LeftOut]
    format: str | None = None
    batches: list[Batch] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    added: int = 0

    @property
    def name(self) -> str:
        """The path, fit for a message."""
        return escape.plain(str(self.path))

    def leave_out(self, reason: str, example: str = "", count: int = 1) -> None:
        """`reason` is a plural phrase, such as "rows without a value"."""
        if reason not in self.left_out:
            self.left_out[reason] = LeftOut(
                reason, 0, f"{example[:200]} in {self.name}" if example else self.name
            )
        self.left_out[reason].count += count

    def tell_apart(self, name: str, seen: Counter[Any], *kind: str) -> dict[str, Any]:
        """Count a name in `seen`, and return the parameter that it needs if it has come before in its run."""
        key = tidy(name), kind
        seen[key] += 1
        if seen[key] == 1:
            return {}
        self.warnings.append(
            f"{quote(name)} comes more than once in a run, so the later ones are series of their own, "
            "with `occurrence`"
        )
        return {"occurrence": seen[key]}

    def add(
        self,
        batch: Batch,
        series: ImportedSeries,
        value: float | None,
        statistics: dict[str, Any] | None = None,
        *,
        definition: str | None = None,
        rounded_to: int | None = None,
    ) -> None:
        """Keeps a result, given in the file's own unit, unless it cannot be a measurement."""
        unit = series.unit
        if value is None or not abs(value) < MAX_VALUE:
            return self.leave_out("results without a finite value (failed or skipped)", series.benchmark)
        if value < 0 and not unit.signed:
            return self.leave_out("negative times, sizes or rates", series.benchmark)
        if not batch.points:
            self.batches.append(batch)
        converted = _convert(statistics, unit) if statistics else None
        batch.points.append(ImportedValue(series, unit.convert(value), converted, definition, rounded_to))


def describe(samples: list[float]) -> dict[str, Any]:
    """The statistics of raw samples; none if any of them is not a measurement."""
    # numpy takes longer to load than most imports take.
    from perfbot.stats.summary import summarise

    if not samples or not all(abs(sample) < MAX_VALUE for sample in samples):
        return {}
    return summarise(samples) if len(samples) > 1 else {"value": samples[0]}


def _convert(statistics: dict[str, Any], unit: Unit) -> dict[str, Any]:
    kept = {
        name: int(value) if name == "count" else unit.convert(value)
        for name, value in statistics.items()
        if value is not None and abs(value) < (2**53 if name == "count" else MAX_VALUE)
        if name not in ("value", "stdev_pct")
    }
    if kept.get("mean") and "stdev" in kept and math.isfinite(100 * kept["stdev"] / kept["mean"]):
        kept["stdev_pct"] = 100 * kept["stdev"] / kept["mean"]
    return kept


def series_of(
    benchmark: str,
    unit: str | Unit,
    params: dict[str, Any],
    *,
    variant: str | None = None,
    metric: str | None = None,
    labels: list[str] | None = None,
) -> ImportedSeries:
    """`labels` stands for the params in the case's id."""
    benchmark, variant = tidy(benchmark), variant and tidy(variant)
    params = {tidy(key): tidy(one) if isinstance(one, str) else one for key, one in params.items()}
    if not benchmark:
        raise Unreadable("a benchmark has no name. Give it one.")
    unit = parse_unit(unit) if isinstance(unit, str) else unit
    unit = unit._replace(metric=metric or unit.metric)
    if labels is None:
        labels = [f"{key}={_label(value)}" for key, value in params.items()]
    inside = ",".join([variant, *labels] if variant else labels)
    case_id = f"{benchmark}[{inside}]" if inside else benchmark
    if len(case_id) + len(unit.metric) + len(unit.name) > MAX_NAME:
        raise Unreadable(
            f"{quote(case_id)}, with its parameters and unit, is over the limit of {MAX_NAME:,} characters. "
            "Shorten it."
        )
    return ImportedSeries(case_id, benchmark, variant, params, unit)


def _label(value: Any) -> str:
    return json.dumps(value, sort_keys=True) if isinstance(value, dict | list) else str(value)


def quote(text: str) -> str:
    """A file's text, short and without control characters, for a message."""
    return repr(escape.clip(text, 80))

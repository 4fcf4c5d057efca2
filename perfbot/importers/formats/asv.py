"""airspeed velocity's results, in formats 1 and 2: `results/<machine>/<commit>-<environment>.json`."""

import itertools
import math
import re
from collections import Counter
from typing import Any

from msgspec import Struct

from perfbot.importers.dates import from_milliseconds
from perfbot.importers.document import SourceFile, neighbour, shaped
from perfbot.importers.model import Batch, ImportedFile, Unreadable, describe, quote, series_of
from perfbot.importers.spreadsheet import whole_or_text
from perfbot.records import Machine
from perfbot.suites import asv_kind

NAME = "asv"
UNITS = {"time": "s", "timeraw": "s", "peakmem": "bytes", "mem": "bytes"}


class AsvFile(Struct):
    commit_hash: str
    results: dict[str, Any]
    params: dict[str, Any]
    version: int = 1
    date: float | None = None
    env_name: str | None = None
    python: str | float | None = None
    requirements: dict[str, Any] = {}
    env_vars: dict[str, Any] = {}
    result_columns: list[str] = []
    # Format 1 keeps these beside the results, and format 2 in each row.
    started_at: dict[str, float | None] = {}
    benchmark_version: dict[str, str | None] = {}


class AsvRow(Struct):
    result: list[float | None] | float | None = None
    params: list[list[Any]] | None = None
    version: str | None = None
    started_at: float | None = None
    samples: Any = None


class Description(Struct):
    """An entry of benchmarks.json."""

    unit: str | None = None
    type: str | None = None
    param_names: list[str] = []


def recognises(document: SourceFile) -> bool:
    return "commit_hash" in document.json and "results" in document.json


def passes_over(document: SourceFile) -> str | None:
    path = document.path
    in_machine_folder = path.with_name("machine.json").is_file()
    if path.name == "machine.json" or (path.name == "benchmarks.json" and "version" in document.json):
        return "asv's descriptions of benchmarks and machines, which hold no results"
    return "files among asv's results that asv cannot read either" if in_machine_folder else None


def read(document: SourceFile, reading: ImportedFile) -> None:
    data = shaped(document.json, AsvFile)
    if data.version not in (1, 2):
        raise Unreadable(f"it has asv's format {data.version}, and perfbot reads 1 and 2. Upgrade perfbot.")
    folder = document.path.absolute().parent
    folder_machine = neighbour(folder / "machine.json").get("machine")
    name = str(data.params.get("machine") or folder_machine or folder.name)
    if folder_machine and name != folder_machine:
        return reading.leave_out("asv files whose machine is not the one in machine.json")
    rows = {benchmark: _row(data, benchmark) for benchmark in data.results}
    started = [from_milliseconds(row.started_at or data.started_at.get(key)) for key, row in rows.items()]
    cpu, system = (str(data.params[key]) if data.params.get(key) else None for key in ("cpu", "os"))
    cores = str(data.params.get("num_cpu"))
    batch = Batch(
        commit=data.commit_hash,
        committed_at=from_milliseconds(data.date),
        measured_at=max(filter(None, started), default=None),
        # asv updates a file in place, so its times say nothing about which results are new.
        leeway=math.inf,
        machine=Machine(
            name=name, cpu=cpu, cores=int(cores) if re.fullmatch("[0-9]{1,6}", cores) else None, os=system
        ),
        machine_is_named=True,
        libraries={"python": data.python, **data.requirements},
    )
    described = neighbour(folder.parent / "benchmarks.json")
    for benchmark, row in rows.items():
        description = shaped(described.get(benchmark, {}), Description)
        _add(reading, batch, data, benchmark, row, description)


def _add(
    reading: ImportedFile, batch: Batch, data: AsvFile, name: str, row: AsvRow, description: Description
) -> None:
    # benchmarks.json lacks the benchmarks that have since been removed.
    kind = asv_kind(name.rpartition(".")[2]) or "track"
    unit = description.unit or UNITS.get(kind, "unit")
    # mem_ measures an object's size, not a peak.
    metric = "memory" if description.type == "memory" or (kind == "mem" and not description.type) else None
    axes = [_labels(axis) for axis in row.params or []]
    values = row.result if isinstance(row.result, list) else [row.result]
    if row.result is None:
        axes = []
    elif len(values) != math.prod(map(len, axes)):
        return reading.leave_out("asv results that do not fit their parameters", name, len(values))
    names = description.param_names
    if len(set(names) - {"environment"}) != len(axes) or len(names) != len(axes):
        names = [f"param{number + 1}" for number in range(len(axes))]
    environment = _environment(data)
    samples = row.samples if isinstance(row.samples, list) and len(row.samples) == len(values) else None
    for index, (labels, value) in enumerate(zip(itertools.product(*axes), values, strict=True)):
        params = {key: _literal(label) for key, label in zip(names, labels, strict=True)}
        # The id has no parameter names, so that it stays the same with or without benchmarks.json.
        series = series_of(
            name, unit, {**params, "environment": environment}, metric=metric, labels=[*labels, environment]
        )
        definition = row.version or data.benchmark_version.get(name)
        reading.add(batch, series, value, _statistics(samples and samples[index]), definition=definition)


def _row(data: AsvFile, name: str) -> AsvRow:
    value = data.results[name]
    if data.version == 2 and isinstance(value, list):
        if "result" not in data.result_columns:
            raise Unreadable("its `result_columns` has no `result`. Write the file again with asv.")
        # Rows end after the last column that has a value.
        value = dict(zip(data.result_columns, value, strict=False))
    try:
        return shaped(value if isinstance(value, dict) else {"result": value}, AsvRow)
    except Unreadable as error:
        raise Unreadable(f"{quote(name)}: {error}") from None


def _environment(data: AsvFile) -> str:
    if data.env_name:
        return data.env_name
    # A requirement of null is one that was not installed.
    chosen = sorted({**data.requirements, **data.env_vars}.items())
    python = data.python or data.params.get("python", "")
    return "-".join([f"py{python}", *(f"{key}{value}" for key, value in chosen if value is not None)])


def _labels(axis: list[Any]) -> list[str]:
    """An object's address changes from run to run. Without it, only its place tells it from the next."""
    labels = [re.sub(r" at 0x[0-9a-fA-F]+>", ">", str(one)) for one in axis]
    repeats = Counter(labels)
    return [f"{label} ({place})" if repeats[label] > 1 else label for place, label in enumerate(labels)]


def _literal(text: str) -> Any:
    """asv keeps each parameter's repr."""
    quoted = re.fullmatch(r"'([^'\\]*)'", text)
    return quoted[1] if quoted else whole_or_text(text)


def _statistics(samples: Any) -> dict[str, float] | None:
    usable = isinstance(samples, list) and all(isinstance(one, int | float) for one in samples)
    return describe(samples) if usable else None

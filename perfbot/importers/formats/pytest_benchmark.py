"""pytest-benchmark's --benchmark-json and --benchmark-save files."""

from typing import Any

from msgspec import Struct, field

from perfbot.importers.dates import parse_moment
from perfbot.importers.document import SourceFile, shaped
from perfbot.importers.model import UNNAMED_MACHINE, Batch, ImportedFile, series_of
from perfbot.records import Machine
from perfbot.units import parse_unit

NAME = "pytest-benchmark"
NO_COMMIT = ("unversioned", "unknown")


class Stats(Struct):
    median: float | None
    mean: float | None = None
    min: float | None = None
    max: float | None = None
    stddev: float | None = None
    total: float | None = None
    rounds: int | None = None


class PytestEntry(Struct):
    fullname: str
    stats: Stats


class CommitInfo(Struct):
    id: str | None = None
    time: str | None = None
    dirty: bool | None = None
    branch: str | None = None


class MachineInfo(Struct):
    system: str | None = None
    machine: str | None = None
    python_implementation: str | None = None
    python_version: str | None = None
    cpu: Any = None


class PytestFile(Struct):
    benchmarks: list[PytestEntry]
    machine_info: MachineInfo
    commit_info: CommitInfo = field(default_factory=CommitInfo)
    datetime: str | None = None


def recognises(document: SourceFile) -> bool:
    return "benchmarks" in document.json and "machine_info" in document.json


def read(document: SourceFile, reading: ImportedFile) -> None:
    data = shaped(document.json, PytestFile)
    commit, info = data.commit_info, data.machine_info
    batch = Batch(
        commit="" if commit.id in NO_COMMIT else commit.id or "",
        committed_at=parse_moment(commit.time),
        measured_at=parse_moment(data.datetime),
        machine=_machine(info),
        libraries={"python": info.python_version} if info.python_version else {},
        # "(detached head)" and "(unknown)" are not branches.
        branch=commit.branch if commit.branch and not commit.branch.startswith("(") else None,
        dirty=bool(commit.dirty),
    )
    # A test matrix measures one commit under several Pythons. pytest's own parameters are in `fullname`.
    python = ".".join((info.python_version or "").split(".")[:2])
    if info.python_implementation not in (None, "CPython"):
        python = f"{info.python_implementation} {python}"
    for benchmark in data.benchmarks:
        stats = benchmark.stats
        series = series_of(benchmark.fullname, parse_unit("s"), {"python": python} if python else {})
        spread = {"min": stats.min, "max": stats.max, "stdev": stats.stddev, "p50": stats.median}
        sums = {"count": stats.rounds, "total": stats.total, "mean": stats.mean}
        reading.add(batch, series, stats.median, spread | sums)


def _machine(info: MachineInfo) -> Machine:
    """Named for its hardware, because a hosted runner has a new host name each time."""
    cpu = info.cpu if isinstance(info.cpu, dict) else {}
    brand = " ".join(str(cpu.get("brand_raw") or cpu.get("brand") or "").split()) or None
    cores = cpu["count"] if type(cpu.get("count")) is int and 0 < cpu["count"] < 2**31 else None
    parts = (brand or info.machine, cores and f"{cores} cores", info.system)
    name = ", ".join(str(part) for part in parts if part)
    return Machine(name=name or UNNAMED_MACHINE.name, cpu=brand, cores=cores, os=info.system)

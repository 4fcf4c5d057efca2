"""pytest-benchmark's --benchmark-json and --benchmark-save files."""

from typing import Any

from msgspec import Struct, field, structs

from perfbot.importers.dates import parse_moment
from perfbot.importers.document import SourceFile, shaped
from perfbot.importers.model import UNNAMED_MACHINE, Batch, ImportedFile, series_of
from perfbot.records import Machine

NAME = "pytest-benchmark"
NO_COMMIT = ("unversioned", "unknown")


class Stats(Struct):
    """With the names that perfbot gives them."""

    p50: float | None = field(name="median")
    mean: float | None = None
    min: float | None = None
    max: float | None = None
    stdev: float | None = field(name="stddev", default=None)
    total: float | None = None
    count: int | None = field(name="rounds", default=None)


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
        libraries={"python": info.python_version},
        # "(detached head)" and "(unknown)" are not branches.
        branch=commit.branch if commit.branch and not commit.branch.startswith("(") else None,
        dirty=bool(commit.dirty),
    )
    if commit.dirty:
        reading.warnings.append(
            "it was measured with uncommitted changes, so trends leave it out unless asked"
        )
    # A test matrix measures one commit under several Pythons. pytest's own parameters are in `fullname`.
    python = ".".join((info.python_version or "").split(".")[:2])
    if info.python_implementation not in (None, "CPython"):
        python = f"{info.python_implementation} {python}"
    for benchmark in data.benchmarks:
        series = series_of(benchmark.fullname, "s", {"python": python} if python else {})
        reading.add(batch, series, benchmark.stats.p50, structs.asdict(benchmark.stats))


def _machine(info: MachineInfo) -> Machine:
    """Named for its hardware, because a hosted runner has a new host name each time."""
    cpu = info.cpu if isinstance(info.cpu, dict) else {}
    brand = " ".join(str(cpu.get("brand_raw") or cpu.get("brand") or "").split()) or None
    cores = cpu["count"] if type(cpu.get("count")) is int and 0 < cpu["count"] < 2**31 else None
    parts = (brand or info.machine, cores and f"{cores} cores", info.system)
    name = ", ".join(str(part) for part in parts if part)
    return Machine(name=name or UNNAMED_MACHINE.name, cpu=brand, cores=cores, os=info.system)

"""What the store's queries return. There can be a million of these, so the garbage collector skips them."""

from typing import Any

from msgspec import Struct


class StoredRun(Struct, gc=False):
    """A run without its cases. `hardware` and `libraries` are JSON."""

    # It is empty where the run does not say what was installed.
    installed: frozenset[str]
    key: int
    # The run's id, which names its file.
    name: str
    commit: str
    # The commit's time, or else the run's.
    date: str
    created_at: str
    source: str
    branch: str | None
    dirty: bool
    overridden: bool
    hardware: str
    libraries: str
    base: str | None
    head: str | None
    edited_benchmarks: bool
    threads: str | None
    machine: str


class MeasurementRow(Struct, gc=False):
    """The value of one series in one run."""

    series: int
    run: int
    value: float
    stdev: float | None
    definition: str | None
    change: float | None
    change_low: float | None
    change_high: float | None
    verdict: Any

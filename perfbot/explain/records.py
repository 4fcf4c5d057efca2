"""The results of `perfbot explain` and `perfbot profile`. The fields are their JSON formats."""

from typing import Any, Literal

from msgspec import Struct

from perfbot.records import FORMAT, Cause


class ProfiledCase(Struct, frozen=True, kw_only=True):
    id: str
    benchmark: str
    variant: str | None = None
    params: dict[str, Any] = {}
    # `slower` and `not_slower` come from a quick timing, which is no verdict. `ok` is for a single commit.
    outcome: Literal["ok", "slower", "not_slower", "failed", "new", "skipped", "not_reached"]
    # Why it has no profile, or no causes.
    reason: str | None = None


class CaseExplanation(ProfiledCase, frozen=True, kw_only=True):
    # Seconds for a call, without a profiler.
    base: float | None = None
    head: float | None = None
    causes: tuple[Cause, ...] = ()


class Explanation(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    base: str
    head: str
    dirty: bool = False
    # Base's version and head's, for each package that differs. Empty where a side lacks it.
    packages: dict[str, tuple[str, str]] = {}
    # The file for speedscope.
    profile: str | None = None
    cases: tuple[CaseExplanation, ...] = ()


class Hotspot(Struct, frozen=True):
    """A function, or an operator or kernel with the function that runs it. Its fields are as in a cause."""

    name: str
    file: str | None
    line: int | None
    # Its own time over that of all functions, all operators or all kernels, from 0 to 1.
    share: float
    # For each call of the benchmark.
    calls: float


class CaseProfile(ProfiledCase, frozen=True, kw_only=True):
    # Seconds for a call, without a profiler.
    latency: float | None = None
    # Largest first.
    functions: tuple[Hotspot, ...] = ()
    operators: tuple[Hotspot, ...] = ()
    kernels: tuple[Hotspot, ...] = ()


class CommitProfile(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    commit: str
    dirty: bool = False
    # The file for speedscope.
    profile: str | None = None
    cases: tuple[CaseProfile, ...] = ()

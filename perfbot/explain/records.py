"""The result of `perfbot explain`. The fields are its JSON format."""

from typing import Any, Literal

from msgspec import Struct

from perfbot.records import FORMAT, Cause


class CaseExplanation(Struct, frozen=True, kw_only=True):
    id: str
    benchmark: str
    variant: str | None = None
    params: dict[str, Any] = {}
    # From a quick timing, which is no verdict.
    outcome: Literal["slower", "not_slower", "failed", "new", "skipped", "not_reached"]
    # Why there are no causes.
    reason: str | None = None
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

"""What a bisection found. The fields are the JSON of `perfbot bisect`."""

from typing import Literal

from msgspec import Struct

from perfbot.records import FORMAT, CommitId, MetricComparison
from perfbot.text import escape, numbers

Purpose = Literal["ends", "search", "confirm", "rest"]
PURPOSES = {"ends": "the ends", "search": "search", "confirm": "confirm", "rest": "the rest"}
Ending = Literal["found", "narrowed", "spread", "no_regression", "inconclusive", "failed"]


def short(point: str) -> str:
    """Cuts a commit's id, and leaves a version whole."""
    return point[:8] if len(point) >= 40 else point


class Step(Struct, frozen=True):
    """One paired comparison. Without a `metric`, the `reason` says why."""

    purpose: Purpose
    base: str
    head: str
    metric: MetricComparison | None
    reason: str | None
    rounds: int
    seconds: float

    def in_words(self, metric: str) -> str:
        if self.metric is None:
            return f"not measured. {escape.plain(self.reason or '', 160)}"
        # A step has a threshold of its own, at which "unchanged" would claim too much.
        if self.purpose != "ends" and self.metric.verdict not in ("regressed", "improved"):
            ends = [
                f"{numbers.percent(end)} {numbers.direction(self.metric, end, metric)}"
                for end in self.metric.interval or ()
                if end
            ]
            return f"between {' and '.join(ends)}" if len(ends) == 2 else "the same"
        return numbers.change(self.metric, metric)


class Shift(Struct, frozen=True):
    """A confirmed change, made by one or more of the commits after `base`, up to `head`."""

    base: str
    head: str
    commits: int
    # Of `head`, or the name of the package.
    subject: str
    metric: MetricComparison


class Bisection(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    # Only where one commit was confirmed against its parent, and accounts for the slowdown.
    commit: CommitId | None = None
    # For a package's releases, this takes the place of `commit`, and every other commit in the record is a version.
    version: str | None = None
    package: str | None = None
    outcome: Ending
    reason: str
    good: str
    bad: str
    machine: str
    case: str | None = None
    metric: str | None = None
    # From `good` to `bad`.
    total: MetricComparison | None = None
    # Where the slowdown lies, oldest first.
    candidates: tuple[str, ...] = ()
    shifts: tuple[Shift, ...] = ()
    # The commits that could not be measured.
    skipped: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()

    @property
    def noun(self) -> str:
        return "release" if self.package else "commit"

    @property
    def is_regression(self) -> bool:
        return self.outcome in ("found", "narrowed", "spread")

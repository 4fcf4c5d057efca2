"""What `perfbot.trend` returns. The fields are the JSON of `perfbot trend`."""

from typing import Any, Literal

from msgspec import Struct

from perfbot.records import FAILURES, FORMAT, Verdict

MarkKind = Literal["hardware", "library", "threads", "definition", "rename", "machine"]
# "changed" is for a metric whose direction is not known.
Direction = Literal["regressed", "improved", "changed"]


class Point(Struct, frozen=True, omit_defaults=True, gc=False):
    """One commit. Its value is the median of its runs."""

    commit: str
    value: float
    date: str
    # The spread: one standard deviation of the samples around each run's value.
    low: float | None = None
    high: float | None = None
    runs: int = 1
    # The commit that took this one's place on the branch, after a rebase.
    rewritten_as: str | None = None
    # Why the point is shown but takes no part in finding changes.
    aside: Literal["dirty", "other_branch", "old_base"] | None = None


class ChangePoint(Struct, frozen=True, kw_only=True):
    """A step that the code made. `commit` is the first at the new level, and `index` its place in the points."""

    commit: str
    # after / before - 1. A step away from zero has no ratio.
    change: float | None
    verdict: Direction
    index: int
    date: str
    before: float
    after: float
    # The cause lies in `previous..commit`. `unmeasured` counts the commits between the two, where git knows.
    previous: str
    unmeasured: int | None
    # A wider range of the same kind, where noise leaves the step's place among the points in doubt.
    likely_range: tuple[str, str] | None = None
    # A paired comparison with the previous commit, or the levels on either side.
    evidence: Literal["paired", "history"]
    # Only a paired comparison has one.
    interval: tuple[float, float] | None = None
    # Later changes have brought the level back to where it was.
    undone: bool = False


class Mark(Struct, frozen=True):
    """Something other than the code changed just before this point, so no commit is blamed for a step here."""

    commit: str
    index: int
    date: str
    kind: MarkKind
    detail: str
    # The step that came with it, if any. Of several marks at one point, the first holds it.
    change: float | None = None


class Drift(Struct, frozen=True, kw_only=True):
    """The total change from the commit `since` to the last point, as far as it is the code's."""

    since: str
    # A total that starts at zero has no ratio.
    change: float | None
    verdict: Verdict | Direction
    # There are too few points to know the noise, and no paired comparison settles it.
    too_few: bool = False


class Latest(Struct, frozen=True, kw_only=True):
    """The last value, how old it is, and what has become of its case since."""

    commit: str
    date: str
    value: float
    # How many commits the branch has had since.
    behind: int
    # A case has stopped if its machine has gone on without it.
    state: Literal["ok", "failed", "wrong_output", "skipped", "stopped"] = "ok"
    # Where the case last failed or was skipped, and why.
    failed_at: str | None = None
    reason: str | None = None
    # The level that this value jumped from, if it awaits confirmation.
    jumped_from: float | None = None
    # The standard deviation of the series' values, as a fraction. Zero where nothing shows it.
    noise: float = 0.0


class SeriesSummary(Struct, frozen=True, kw_only=True):
    """One metric of one case on one machine, and what happened to it."""

    id: str
    metric: str
    machine: str
    unit: str
    higher_is_better: bool | None
    # In percent: the least total change that gets a verdict.
    threshold: float = 2.0
    changes: tuple[ChangePoint, ...] = ()
    marks: tuple[Mark, ...] = ()
    # None if it has no point that takes part in finding changes.
    latest: Latest | None = None

    @property
    def has_jumped(self) -> bool:
        return bool(self.latest and self.latest.state == "ok" and self.latest.jumped_from is not None)


class Series(SeriesSummary, frozen=True, kw_only=True):
    """A series with its points, oldest first."""

    benchmark: str
    variant: str | None
    params: dict[str, Any]
    points: tuple[Point, ...]
    drift: Drift | None = None

    @property
    def verdict(self) -> str:
        if self.latest and self.latest.state in FAILURES:
            return self.latest.state
        return self.drift.verdict if self.drift else "inconclusive"


class FailingCase(Struct, frozen=True):
    """A case whose newest run on a machine failed or broke a limit, whether or not it has ever had a value."""

    id: str
    machine: str
    commit: str
    outcome: str
    reason: str | None


class Trend(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    branch: str | None = None
    series: tuple[Series, ...] = ()
    # How many matching runs were left out, by the word that `include` takes for them.
    left_out: dict[str, int] = {}
    failing: tuple[FailingCase, ...] = ()


class SeriesDifference(SeriesSummary, frozen=True, kw_only=True):
    """One series between two commits. Each end is its last point up to that commit, at the level there."""

    before: Point | None
    after: Point | None
    # As far as it is the code's, so it need not be the ratio of the two values.
    change: float | None = None
    verdict: Verdict | Direction | Literal["new", "not_measured", "failed", "wrong_output"]
    # Its machine went on without it before the newer commit.
    stopped: bool = False


class Difference(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    old: str
    new: str
    series: tuple[SeriesDifference, ...] = ()
    failing: tuple[FailingCase, ...] = ()

"""What the judge says of a case and of each metric. No field holds words for users: `sentences.py` makes those."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from perfbot.metrics import GROWTH, MetricKind
from perfbot.passing import worst_change
from perfbot.records import Outcome, ReasonCode, Verdict
from perfbot.stats.model import Estimate

# A `suspected` effect is estimated past its threshold, and gets more rounds. An `apparent` one also stands out from its
# noise, and keeps the case from passing if the budget ends first.
Suspicion = Literal["suspected", "apparent"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One metric of one case. Changes and the margin are fractions of base."""

    # With the role that it has in this case.
    kind: MetricKind
    # Typical levels. None for a side that did not give the metric.
    base: float | None
    head: float | None
    threshold: float | None = None
    # The threshold, or the metric's floor if that is larger.
    margin: float = 0.0
    # None if the sides were not compared.
    change: float | None = None
    interval: tuple[float, float] | None = None
    verdict: Verdict | None = None
    # None for a count, which needs no statistics.
    estimate: Estimate | None = None
    # That the metric is worse, where no verdict says so or clears it.
    worse: Suspicion | None = None
    # That the means, which see rare slow calls, would give another verdict than the typical calls.
    rare_cost: Suspicion | None = None
    # It rests on the longest rounds alone, because they show what shorter ones do not.
    is_from_long_rounds: bool = False
    # A count that differed between two passes of one side.
    is_unsteady: bool = False
    # Head gave it in this unit, which is not base's.
    other_unit: str | None = None

    @property
    def worsening(self) -> float:
        return -(self.change or 0) if self.kind.higher_is_better else self.change or 0

    @property
    def bound(self) -> float:
        return worst_change(self.interval, higher_is_better=self.kind.higher_is_better)


@dataclass(frozen=True)
class Excess:
    """A level of head's that is past its limit."""

    level: float
    limit: float
    is_sure: bool


@dataclass(frozen=True)
class Reason:
    code: ReasonCode
    metric: str | None = None


@dataclass(frozen=True)
class Judgement:
    # A case of a job that has no base is `ok`.
    outcome: Outcome | Literal["ok"] = "inconclusive"
    # The first is the main one. A verdict that follows from the findings alone has none.
    reasons: tuple[Reason, ...] = ()
    findings: Mapping[str, Finding] = field(default_factory=dict)
    excesses: Mapping[str, Excess] = field(default_factory=dict)
    # More rounds would change nothing, so the case stops.
    is_final: bool = False
    # That a plain loop gives another result than the turns. Once that is `sure`, each side runs alone.
    turns_mislead: Suspicion | Literal["sure"] | None = None

    @property
    def suspects(self) -> dict[str, Finding]:
        """The deciding metrics that may be worse, and have no verdict yet."""
        deciding = {name: finding for name, finding in self.findings.items() if finding.kind.decides}
        return {name: finding for name, finding in deciding.items() if finding.worse or finding.rare_cost}

    @property
    def likely_slowdown(self) -> float:
        """The most by which a suspect that leads, or that stands out from its noise, is worse. 0 if there is none."""
        likely = (
            finding for finding in self.suspects.values() if finding.worse == "apparent" or finding.kind.leads
        )
        return max((finding.worsening for finding in likely if finding.worse), default=0)

    @property
    def needs_long_rounds(self) -> bool:
        """Whether something has shown that only further long rounds can confirm."""
        return GROWTH in self.suspects or any(
            finding.rare_cost
            or finding.is_from_long_rounds
            or (name in self.excesses and finding.kind.unit == "bytes")
            for name, finding in self.findings.items()
        )

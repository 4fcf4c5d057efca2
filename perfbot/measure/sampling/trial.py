"""All that is known about one case while it is being measured. It is frozen: the scheduler replaces it whole."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from perfbot import metrics
from perfbot.measure.process.worker import Fault
from perfbot.measure.sampling import side_costs
from perfbot.measure.sampling.pace import CallProfile
from perfbot.measure.sampling.shortcuts import Shortcuts
from perfbot.metrics import GROWTH, LATENCY, MetricKind
from perfbot.protocol import CaseSpec, Counted
from perfbot.records import SideName, Verdict
from perfbot.stats import paired


@dataclass(frozen=True)
class Observed:
    """One metric of one side in one round."""

    kind: MetricKind
    samples: Sequence[float]
    # What the comparison is made from.
    level: float
    # Only for a metric that is sampled call by call.
    mean: float | None = None
    noise: float = 0.0
    noise_freedom: int = 0


@dataclass(frozen=True)
class Observation:
    """One side in one round."""

    metrics: Mapping[str, Observed]
    proof: dict[str, Any]
    warnings: Sequence[str]
    # Warm-up included.
    calls: int
    timed_calls: int
    changed_input: bool = False
    # The mean seconds of a call in a plain loop, in a round that has a witness.
    alone: float | None = None
    modules: Sequence[str] = ()
    # Of the first call that compiled nothing.
    first_seconds: float = 0.0
    # The first pass, in a round that counts.
    counted: Counted | None = None


@dataclass(frozen=True)
class Cost:
    """The seconds that a further round would take."""

    total: float = 0.0
    # With its timed part as short as can be.
    least: float = 0.0
    # To get started.
    overhead: float = 0.0
    # The part of the interpreters' start that `total` leaves to the other cases of the file.
    shared_start: float = 0.0


@dataclass(frozen=True)
class Round:
    sides: Mapping[SideName, Observation]
    # None for a case that is not timed.
    calls: CallProfile | None
    cost: Cost
    shortcuts: Shortcuts
    # Head compiled a graph that base did not.
    graphs_differ: bool = False


@dataclass(frozen=True)
class Method:
    """How a case's rounds are made. Rounds of two methods are never mixed."""

    # Why each side runs by itself, in a plain loop, so that only whole processes take turns.
    alone: str | None = None
    starts_with: SideName = "base"
    # Head's benchmark cannot run on base.
    base_runs_own: bool = False
    # Raised for a case with a cost too rare for short rounds to see.
    least_calls: int = 0


@dataclass(frozen=True)
class CountPlan:
    # The libraries that differ between the sides.
    modules: Sequence[str]
    deciding: frozenset[str]
    # Nothing is timed.
    is_all: bool
    generates_code: bool
    # For one case.
    most_seconds: float
    # Why counting was given up.
    problem: str | None = None


@dataclass(frozen=True)
class OutputCheck:
    problem: str | None = None
    # How head differs from base. Unless that is accepted, it is the problem too.
    change: str | None = None
    # From eager's output.
    distance: float | None = None
    # The reference does not agree with itself, so a difference means nothing.
    is_unstable: bool = False


@dataclass(frozen=True)
class Trial:
    spec: CaseSpec
    # The sides that still take part, base first.
    sides: tuple[SideName, ...]
    # For its outputs and compile caches.
    folder: Path
    timeout: float
    # Measured only so that other variants can be checked against it.
    is_reference: bool = False
    # Base's own case of this name, and whether its files differ from head's.
    on_base: CaseSpec | None = None
    is_edited: bool = False
    # Another case of the same commit, which base runs instead.
    rival: CaseSpec | None = None
    accepts_output: bool = False
    # Each metric with the worst value that it may have. Of several for one metric, the strictest holds.
    limits: tuple[tuple[str, float], ...] = ()
    # The metrics that the settings ask for: reported however small, and worked out if they are percentiles.
    named: frozenset[str] = frozenset()
    # Where earlier runs may have left its compiled kernels. None if each side must compile from nothing.
    kept_kernels: Path | None = None
    method: Method = Method()
    counting: CountPlan | None = None
    rounds: tuple[Round, ...] = ()
    # From before it started again. They tell only what a round costs.
    set_aside: tuple[Round, ...] = ()
    faults: Mapping[SideName, Fault] = field(default_factory=dict)
    output: OutputCheck = OutputCheck()
    # A verdict that stands only if it is reached again after a fresh compile.
    to_confirm: Verdict | None = None
    # What the other cases and earlier runs say of the offset between two processes, as of its latest round.
    prior: tuple[float, ...] | None = None
    # By metric, the change that is certain in another variant of its benchmark.
    expected: Mapping[str, float] = field(default_factory=dict)
    has_looked_long: bool = False
    is_done: bool = False
    # Why it is done without a verdict.
    cut_short: str | None = None

    @property
    def is_paired(self) -> bool:
        return len(self.sides) == 2

    @property
    def counts_only(self) -> bool:
        return bool(self.counting and self.counting.is_all)

    @property
    def latest(self) -> Round | None:
        return (self.rounds or self.set_aside or (None,))[-1]

    @property
    def knows_its_noise(self) -> bool:
        """Sides that run alone meet different moments of the machine, which no round can see in itself."""
        latencies = (one.sides["head"].metrics.get(LATENCY) for one in self.rounds)
        return not self.method.alone and all(seen and seen.noise_freedom for seen in latencies)

    @property
    def cost(self) -> Cost:
        return self.latest.cost if self.latest else Cost()

    @functools.cached_property
    def typical(self) -> dict[SideName, dict[str, float]]:
        """By side and metric."""
        names = {name for one in self.rounds for side in one.sides.values() for name in side.metrics}
        return {
            side: {name: paired.typical(levels) for name in names if (levels := self.levels(side, name))}
            for side in self.sides
        }

    @functools.cached_property
    def kinds(self) -> dict[str, MetricKind]:
        """Of the metrics that are reported. Where the sides describe a metric differently, base's description holds."""
        found = {
            name: observed.kind
            for side in reversed(self.sides)
            for one in self.rounds
            for name, observed in one.sides[side].metrics.items()
        }
        # Short rounds can only hint at growth: an allocator is still filling then.
        names = found.keys() - (set() if self.method.least_calls else {GROWTH})
        return {
            name: replace(found[name], exact=True) if self._never_varies(name) else found[name]
            for name in sorted(names, key=metrics.order)
            if name in self.named or any(side_costs.matters(name, levels) for levels in self.typical.values())
        }

    def _never_varies(self, metric: str) -> bool:
        """Whether a recorded metric has turned out to be a count."""
        sides = [
            [seen for one in self.rounds if (seen := one.sides[side].metrics.get(metric))]
            for side in self.sides
        ]
        return len(self.rounds) > 1 and all(
            seen.kind.recorded and min(seen.samples) == max(seen.samples) == own[0].level
            for own in sides
            for seen in own
        )

    def spec_of(self, side: SideName) -> CaseSpec:
        return self.rival if self.rival and side == "base" else self.spec

    def levels(self, side: SideName, metric: str) -> list[float]:
        return [seen.level for one in self.rounds if (seen := one.sides[side].metrics.get(metric))]

    def output_path(self, side: str, moment: str) -> Path:
        return self.folder / f"{side}-{moment}"

    def restarted(self, method: Method) -> "Trial":
        return replace(self, method=method, rounds=(), set_aside=self.rounds or self.set_aside, is_done=False)

    def ended(self, cut_short: str | None = None) -> "Trial":
        return replace(self, is_done=True, cut_short=cut_short)

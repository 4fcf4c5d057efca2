"""All that is known about one case while it is being measured. It is frozen: the scheduler replaces it whole."""

import functools
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from perfbot import tuning
from perfbot.measure.process.worker import Fault
from perfbot.measure.sampling.judgement import Judgement
from perfbot.measure.sampling.pace import CallProfile
from perfbot.metrics import BUILT_IN, IMPORT_TIME, LATENCY, MetricKind, percentile_of
from perfbot.protocol import CaseSpec, Counted
from perfbot.records import SideName
from perfbot.settings import Settings


class NoRoom(Fault):
    """The device holds one side's model, but would not hold a second."""


@dataclass(frozen=True)
class Observed:
    """One metric of one side in one round."""

    kind: MetricKind
    samples: Sequence[float]
    # What the comparison is made from.
    level: float
    # The rest are only for a metric that is sampled call by call.
    mean: float | None = None
    noise: float = 0.0
    degrees_of_freedom: int = 0
    deviations: Sequence[Sequence[float]] = ()


@dataclass(frozen=True)
class Observation:
    """One side in one round."""

    metrics: Mapping[str, Observed]
    proof: dict[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    # Warm-up included.
    calls: int = 0
    timed_calls: int = 0
    changed_input: bool = False
    # The mean seconds of a call in a plain loop, while the other side did nothing.
    solo_latency: float | None = None
    modules: Sequence[str] = ()
    # The first pass, in a round that counts.
    counted: Counted | None = None
    # The seconds of page faults that each call was spared, if the allocator was made to keep its memory.
    spared: float | None = None


@dataclass(frozen=True)
class Cost:
    """The seconds that a further round would take, in parts."""

    # Everything but the timed calls and starting the interpreters.
    overhead: float = 0.0
    # One timed call on each side, and the least number of those.
    call: float = 0.0
    least_calls: int = 0
    # Starting the interpreters, and the case's share of that if its round needs new ones.
    start: float = 0.0
    importing: float = 0.0

    @property
    def least(self) -> float:
        return self.importing + self.overhead + self.call * self.least_calls


@dataclass(frozen=True)
class Round:
    sides: Mapping[SideName, Observation]
    # None for a case that is not timed.
    calls: CallProfile | None = None
    cost: Cost = Cost()
    seconds: float = 0.0
    # It made as many calls as the case can be asked for, so it could see a rare cost or a leak.
    is_long: bool = True
    # Head compiled a graph that base did not.
    graphs_differ: bool = False
    # The seed of the interpreters that it was forked from.
    layout: int = 0

    @property
    def has_solo_latency(self) -> bool:
        return all(side.solo_latency for side in self.sides.values())

    def without_turns(self) -> "Round":
        """Return what still holds of the round if its turns cannot be trusted. Its plain loop gives the latency."""
        sides = {}
        # A plain loop that was spared page faults is no truer than the turns.
        is_plain = all(
            (side.spared or 0) < tuning.PAGE_FAULT_SHARE * (side.solo_latency or 0)
            for side in self.sides.values()
        )
        for name, side in self.sides.items():
            metrics = {metric: seen for metric, seen in side.metrics.items() if seen.mean is None}
            if is_plain and (solo := side.solo_latency):
                metrics[LATENCY] = Observed(BUILT_IN[LATENCY], (solo,), solo, solo)
            sides[name] = replace(side, metrics=metrics, timed_calls=0, solo_latency=None, spared=None)
        return replace(self, sides=sides, is_long=False)


@dataclass(frozen=True)
class OutputCheck:
    problem: str | None = None
    # How head differs from base. Unless that is accepted, it is the problem too.
    change: str | None = None
    # From eager's output.
    distance: float | None = None
    # The fields that say nothing: those that differ from run to run, and those that are all NaN on both sides.
    unsteady: Set[str] = frozenset()
    all_nan: Set[str] = frozenset()
    # The eager case did not run, so this variant was not held against it.
    lacks_reference: bool = False


@dataclass(frozen=True)
class Trial:
    # What is to be measured. These fields do not change.
    spec: CaseSpec
    settings: Settings
    # For its outputs and compile caches.
    folder: Path
    # In all shards, as the promise about false alarms is about the whole comment.
    cases: int = 1
    overrides: Mapping[str, Any] = field(default_factory=dict)
    # Why it is not measured at all.
    left_out: Literal["removed", "unaffected"] | None = None
    # The job has a base, whether or not that can run this case.
    has_base: bool = True
    # It takes this many rounds if the budget allows, and no verdict is waited for.
    fixed_rounds: int | None = None
    # Measured only so that other variants can be checked against it.
    is_reference: bool = False
    # Base's own case of this name, and whether its files differ from head's.
    on_base: CaseSpec | None = None
    is_edited: bool = False
    # Another case of the same commit, which base runs instead.
    rival: CaseSpec | None = None
    # Why base could not be installed or built, and why head could not be given its own packages.
    base_failure: str | None = None
    package_problem: str | None = None
    accepts_output: bool = False
    # Each metric with the worst value that it may have. Of several for one metric, the strictest holds.
    limits: tuple[tuple[str, float], ...] = ()
    # Where earlier runs may have left its compiled kernels. None if each side must compile from nothing.
    kept_kernels: Path | None = None
    # The libraries that differ between the sides, whose lines are counted. None if the case is not counted.
    counted_modules: Sequence[str] | None = None

    # How it is measured. The sides that still take part, base first.
    sides: tuple[SideName, ...] = ("base", "head")
    # Why each side runs by itself, so that only whole processes take turns.
    alone: Fault | Literal["turns_mislead"] | None = None
    # Head's benchmark cannot run on base.
    base_runs_own: bool = False

    # What has happened so far.
    rounds: tuple[Round, ...] = ()
    faults: Mapping[SideName, Fault] = field(default_factory=dict)
    output: OutputCheck = OutputCheck()
    # Why counting was given up.
    count_problem: str | None = None
    # What ended it before its judgement was final.
    stopped_by: Literal["budget", "hangs", "interruption"] | None = None
    judgement: Judgement = field(default_factory=Judgement)

    @property
    def is_paired(self) -> bool:
        return len(self.sides) == 2

    @property
    def takes_turns(self) -> bool:
        return self.is_paired and self.spec.is_timed and not self.alone

    @property
    def is_done(self) -> bool:
        return self.judgement.is_final

    @property
    def has_long_round(self) -> bool:
        return any(round_.is_long for round_ in self.rounds)

    @property
    def may_pass(self) -> bool:
        """Whether it could pass if its estimates stay as they are."""
        is_red = self.judgement.outcome in ("regressed", "over_limit")
        return not is_red and self.judgement.likely_slowdown < self.settings.inconclusive_limit / 100

    @property
    def timeout(self) -> float:
        return self.spec.timeout or self.settings.timeout

    @property
    def cost(self) -> Cost:
        return self.rounds[-1].cost if self.rounds else Cost()

    @functools.cached_property
    def named(self) -> frozenset[str]:
        """The metrics that the settings ask for: reported however small, and worked out if they are percentiles."""
        percentiles = filter(percentile_of, (*self.settings.deciding_metrics, *self.settings.thresholds))
        return frozenset((*dict(self.limits), *percentiles))

    def asks_for(self, *names: str) -> bool:
        """Whether the settings give one of these metrics a limit or a threshold, or make it decide."""
        return not {*self.named, *self.settings.deciding_metrics, *self.settings.thresholds}.isdisjoint(names)

    @property
    def needs_whole_machine(self) -> bool:
        """Whether the other side's interpreter must end too, as it may hold a port or a lock."""
        return bool(self.alone) and not isinstance(self.alone, NoRoom)

    @property
    def starts_servers_together(self) -> bool:
        """Sharing the machine can halve a change in `load_time`, so this ends once a round shows half of one."""
        load = self.judgement.findings.get("load_time")
        has_differed = (
            load and load.estimate and max(map(abs, load.estimate.round_changes)) >= load.margin / 2
        )
        return self.spec.is_program and self.takes_turns and not (has_differed or self.asks_for("load_time"))

    @property
    def layouts(self) -> int:
        return len({round_.layout for round_ in self.rounds})

    @property
    def needs_new_layout(self) -> bool:
        """Whether a further fork of the same interpreters could not settle what the case's rounds have shown."""
        judgement = self.judgement
        is_import_in_doubt = IMPORT_TIME in (*judgement.suspects, *judgement.excesses)
        return (
            self.lacks_layouts_for(judgement.outcome)
            or self.needs_whole_machine
            or bool(judgement.turns_mislead)
            or is_import_in_doubt
            # A program takes its layout from its interpreter's seed, and never from a fork.
            or self.spec.is_program
        )

    def lacks_layouts_for(self, outcome: str) -> bool:
        return outcome in ("regressed", "improved", "over_limit", "ok") and self.layouts < self.least_layouts

    @property
    def least_rounds(self) -> int:
        """The rounds that it takes before it may stop by itself."""
        return self.least_layouts if self.takes_turns or self.least_layouts == 1 else tuning.LEAST_ROUNDS

    @property
    def least_layouts(self) -> int:
        """The pairs of interpreters that a change must be seen in, as one's luck would be in all its forks."""
        expensive = max(tuning.EXPENSIVE_ROUND_SHARE * self.settings.budget, tuning.EXPENSIVE_ROUND_SECONDS)
        if self.fixed_rounds or self.settings.counts_only:
            return 1
        return 2 if self.rounds and self.rounds[0].cost.least >= expensive else tuning.LEAST_ROUNDS

    def long_round_calls(self, profile: CallProfile, overhead: float, *, is_repeat: bool) -> int:
        """Return the calls that make a round long: the full number, or as many as the case's share of the time allows.

        One that follows up a suspicion also lasts long enough to show a small leak.
        """
        if self.spec.iterations is not None or self.fixed_rounds or not self.is_paired:
            return 0
        case_seconds = self.settings.budget / self.cases
        usual, most = (share * case_seconds - overhead for share in tuning.LONG_ROUND_SHARES)
        seconds = min(max(usual, min(tuning.EXPENSIVE_ROUND_SECONDS, most), 0), 2 * tuning.LONG_ROUND_SECONDS)
        call_seconds = profile.seconds
        # Even slow calls go on until a leak would show, if there is any room for that.
        least = profile.calls_to_see_a_leak if 2 * profile.calls_to_see_a_leak * call_seconds <= most else 0
        wanted = max(tuning.LONG_ROUND_CALLS, tuning.LEAK_SECONDS / 10 / call_seconds if is_repeat else 0)
        # A periodic cost usually has a round period, and a round number of calls meets it equally often each time.
        return max(least, int(float(f"{int(min(wanted, seconds / 2 / call_seconds)):.1g}")))

    def spec_of(self, side: SideName) -> CaseSpec:
        return self.rival if self.rival and side == "base" else self.spec

    def observed(self, side: SideName, metric: str) -> list[Observed]:
        """Return what one side gave of a metric, in the rounds that have it."""
        by_round = (round_.sides[side].metrics for round_ in self.rounds)
        return [metrics[metric] for metrics in by_round if metric in metrics]

    def levels(self, side: SideName, metric: str) -> list[float]:
        return [seen.level for seen in self.observed(side, metric)]

    def samples(self, side: SideName, metric: str) -> list[float]:
        return [value for seen in self.observed(side, metric) for value in seen.samples]

    def output_path(self, side: str, moment: str) -> Path:
        return self.folder / f"{side}-{moment}"

    def going_alone(self, cause: Fault | Literal["turns_mislead"]) -> "Trial":
        return replace(self, alone=cause, rounds=tuple(round_.without_turns() for round_ in self.rounds))

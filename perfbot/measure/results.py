"""Copies judged trials into records. It decides nothing."""

import math
import statistics
from typing import Any

from msgspec.structs import replace

from perfbot import tuning
from perfbot.measure import count_places, sentences
from perfbot.measure.sampling.judgement import Finding, Reason
from perfbot.measure.sampling.pair import generates_code
from perfbot.measure.sampling.trial import Round, Trial
from perfbot.metrics import COUNTS, GATING_COUNTS, GRAPHS, LATENCY
from perfbot.protocol import CaseSpec
from perfbot.records import (
    FAILURES,
    AgainstEager,
    CaseComparison,
    CaseResult,
    Change,
    Metric,
    MetricComparison,
    SideName,
)
from perfbot.stats.model import Estimate
from perfbot.store.journal import join_rounds

# For a speed-up over eager, which informs and raises no alarm.
SPEEDUP_ALPHA = 0.05


def identity(spec: CaseSpec) -> dict[str, Any]:
    return {"id": spec.id, "benchmark": spec.benchmark, "variant": spec.variant, "params": spec.params}


def round_result(trial: Trial, side: SideName, round_: Round | None) -> CaseResult | None:
    """Return one side in one round, or why there is none. None if that side was never reached."""
    common = {**identity(trial.spec), "definition": trial.spec.definition}
    outcome = trial.judgement.outcome
    fault = trial.faults.get(side)
    if side == "head" and (fault or trial.output.problem):
        stored: Any = outcome if outcome in FAILURES else "skipped"
        return CaseResult(**common, outcome=stored, reason=sentences.reason(trial))
    if side == "base" and trial.base_failure:
        return CaseResult(**common, outcome="failed", reason=trial.base_failure)
    if fault and not (trial.rounds and trial.is_paired):
        return CaseResult(
            **common, outcome="skipped" if fault.kind == "unavailable" else "failed", reason=fault.message
        )
    if round_ is None or side not in round_.sides:
        return None
    observed = round_.sides[side].metrics
    metrics = {
        name: Metric(
            unit=observed[name].kind.unit,
            higher_is_better=observed[name].kind.higher_is_better,
            exact=finding.kind.exact and len(set(trial.samples(side, name))) == 1,
            value=observed[name].level,
            samples=(tuple(observed[name].samples),),
            levels=(observed[name].level,),
        )
        for name, finding in trial.judgement.findings.items()
        if name in observed and _is_stored(trial, name)
    }
    return CaseResult(**common, outcome="ok", proof=round_.sides[side].proof, metrics=metrics)


def _is_stored(trial: Trial, name: str) -> bool:
    """A graph without generated code runs other operators, which would be a false step in history."""
    is_as_timed = generates_code(trial) or name in GATING_COUNTS
    return is_as_timed or not any(any(trial.levels(side, GRAPHS)) for side in trial.sides)


def case_result(trial: Trial, side: SideName, eager: Trial | None) -> CaseResult | None:
    """Return one side's result for the store. `eager` is the eager case with the same parameters."""
    rounds = [round_result(trial, side, round_) for round_ in trial.rounds or [None]]
    if not (present := [result for result in rounds if result]):
        return None
    case = replace(join_rounds(present), warnings=sentences.warnings(trial))
    metrics = dict(case.metrics)
    for name, metric in case.metrics.items():
        if trial.judgement.findings[name].kind.recorded:
            # History must chart what is compared: the median of recorded values would hide a change in a few of them.
            metric = replace(metric, value=statistics.median(metric.levels))
        compared = _metric_comparison(trial, name)
        if side == "head" and compared.verdict:
            paired = Change(change=compared.change, interval=compared.interval, verdict=compared.verdict)
            metric = replace(metric, paired=paired)
        metrics[name] = metric
    case = replace(case, metrics=metrics)
    if side == "base" or case.outcome != "ok":
        return case
    case = replace(case, against_eager=_against_eager(trial, eager))
    if trial.judgement.outcome == "over_limit":
        return replace(case, outcome="over_limit", reason=sentences.reason(trial))
    near_limits = (sentences.excess(trial, name) for name in trial.judgement.excesses)
    return replace(case, warnings=(*case.warnings, *near_limits))


def case_comparison(trial: Trial, eager: Trial | None = None) -> CaseComparison:
    judgement = trial.judgement
    assert judgement.outcome != "ok"
    case = CaseComparison(
        **identity(trial.spec),
        outcome=judgement.outcome,
        reason=sentences.reason(trial),
        reason_code=judgement.reasons[0].code if judgement.reasons else None,
        warnings=sentences.warnings(trial),
        rounds=len(trial.rounds),
        output_change=trial.output.change,
    )
    if judgement.outcome in FAILURES:
        on_head = "head" in trial.faults or trial.output.problem
        on_base = ("base" in trial.faults or trial.base_failure) and not trial.output.problem
        return replace(case, side="both" if on_head and on_base else "head" if on_head else "base")
    if not trial.rounds or "head" in trial.faults:
        return case
    sides = trial.rounds[-1].sides
    return replace(
        case,
        proof=sides["head"].proof,
        base_proof=sides["base"].proof if trial.is_paired else {},
        against_eager=_against_eager(trial, eager),
        metrics={name: _metric_comparison(trial, name) for name in judgement.findings},
        budget_needed=_budget_needed(trial),
    )


def _metric_comparison(trial: Trial, name: str) -> MetricComparison:
    judgement = trial.judgement
    finding, excess = judgement.findings[name], judgement.excesses.get(name)
    metric = MetricComparison(
        unit=finding.kind.unit,
        higher_is_better=finding.kind.higher_is_better,
        exact=finding.kind.exact,
        decides=finding.kind.decides,
        base=finding.base,
        head=None if finding.other_unit else finding.head,
        threshold=None if finding.threshold is None else round(100 * finding.threshold, 10),
        unsteady=finding.is_unsteady,
        broken_limit=excess.limit if excess and excess.is_sure else None,
    )
    if Reason("other_packages") in judgement.reasons:
        # Both sides ran on the same packages, so these figures say nothing of the change.
        return metric
    if finding.base != 0 or finding.head == 0:
        metric = replace(metric, change=finding.change, interval=finding.interval)
    if name in COUNTS and finding.verdict in ("regressed", "improved"):
        counted = (trial.rounds[0].sides[side].counted for side in trial.sides)
        base, head = (side.lines if side else () for side in counted)
        places = count_places.differences(name, base, head, has_risen=finding.verdict == "regressed")
        metric = replace(metric, places=places)
    return replace(metric, verdict=finding.verdict)


def _budget_needed(trial: Trial) -> float | None:
    """Return about how many more seconds would settle the case. None if more would not help."""
    codes = {reason.code for reason in trial.judgement.reasons}
    if codes & {"looks_worse", "rare_cost", "turns_mislead", "no_long_round"}:
        return trial.settings.budget
    if "undecided" not in codes:
        return None
    findings = trial.judgement.findings.values()
    undecided = [finding for finding in findings if finding.kind.leads and finding.verdict == "inconclusive"]
    count = len(trial.rounds)
    needed = max(_rounds_to_settle(finding, count) for finding in undecided)
    round_seconds = statistics.median(round_.seconds for round_ in trial.rounds)
    return round(max(needed - count, 1) * round_seconds, 1) if needed <= tuning.MOST_ROUNDS else None


def _rounds_to_settle(finding: Finding, rounds: int) -> float:
    """Forecast the rounds that would give a verdict, if the noise stays as it is."""
    if not finding.estimate or not finding.interval:
        return math.inf
    size = abs(finding.worsening)
    # An estimate just under the threshold is unlikely to stay there.
    room = size if size >= finding.margin else max(finding.margin - size, finding.margin / 2)
    half_width = (finding.interval[1] - finding.interval[0]) / 2
    # Few rounds make an interval wide beyond their scatter, and that part falls away faster.
    scatter = min(half_width, 4 * statistics.stdev(finding.estimate.round_changes) / math.sqrt(rounds))
    return math.ceil(rounds * (scatter / room) ** 2) + 2


def _against_eager(trial: Trial, eager: Trial | None) -> AgainstEager | None:
    if eager is None or trial.spec.variant == "eager" or eager.output.problem or "head" in eager.faults:
        return None
    own, reference = trial.levels("head", LATENCY), eager.levels("head", LATENCY)
    # Round by round, as those were measured closest in time.
    if not (count := min(len(own), len(reference))):
        return None
    estimate = Estimate(own[:count], reference[:count])
    low, high = estimate.interval(SPEEDUP_ALPHA)
    return AgainstEager(
        speedup=1 + estimate.change,
        interval=(1 + low, 1 + high) if count > 1 else None,
        output_distance=trial.output.distance,
    )

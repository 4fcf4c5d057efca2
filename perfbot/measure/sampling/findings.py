"""Compares a case's metrics one by one, for the judge. Every comparison uses the one model of `stats/model.py`."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from perfbot import metrics, tuning
from perfbot.measure.sampling import counts
from perfbot.measure.sampling.judgement import Excess, Finding, Suspicion
from perfbot.measure.sampling.trial import Observed, Round, Trial
from perfbot.metrics import COUNTS, FIRST_CALL, GROWTH, LATENCY, MetricKind
from perfbot.records import SideName, Verdict
from perfbot.stats.model import NOTHING, Estimate, Floats, typical

# One side's typical level of each metric.
Levels = Mapping[str, float]


def compare_metrics(trial: Trial, prior: Floats | None, alpha: float) -> dict[str, Finding]:
    """Return a finding for each metric that is reported. `alpha` is the case's chance of a false alarm in them all."""
    levels = {side: _typical_levels(trial, side) for side in trial.sides}
    base_levels, head_levels = levels.get("base", {}), levels.get("head", {})
    kinds = _reported_kinds(trial, levels)
    # Neither a count nor a metric that is the leader in other words is a test of its own.
    tested = [name for name, kind in kinds.items() if not (kind.exact or kind.derived)]
    leading = sum(kinds[name].leads for name in tested)
    findings = {}
    for name, kind in kinds.items():
        finding = Finding(kind=kind, base=base_levels.get(name), head=head_levels.get(name))
        if kind.leads or kind.derived or kind.exact:
            share = tuning.LEADING_SHARE / max(leading, 1)
        else:
            share = (1 - tuning.LEADING_SHARE) / (len(tested) - leading)
        findings[name] = _compared(trial, name, finding, prior, alpha * share)
    return findings


def _typical_levels(trial: Trial, side: SideName) -> Levels:
    names = {name for round_ in trial.rounds for name in round_.sides[side].metrics}
    return {name: typical(trial.levels(side, name)) for name in names}


def _reported_kinds(trial: Trial, levels: Mapping[SideName, Levels]) -> dict[str, MetricKind]:
    """Return the metrics that are large enough to matter, each with its role. Base's description of one holds."""
    kinds = {}
    for name in sorted({name for side in levels.values() for name in side}, key=metrics.order):
        kind = next(seen.kind for side in trial.sides for seen in trial.observed(side, name))
        is_named = name in trial.named or name in trial.settings.deciding_metrics
        if is_named or any(_matters(trial, name, kind, side) for side in levels.values()):
            is_count = kind.exact or (kind.recorded and _never_varies(trial, name))
            kinds[name] = replace(kind, decides=_decides(trial, name, kind), exact=is_count)
    if any(kind.leads and kind.decides for kind in kinds.values()):
        return kinds
    return {name: replace(kind, leads=kind.decides) for name, kind in kinds.items()}


def _matters(trial: Trial, name: str, kind: MetricKind, levels: Levels) -> bool:
    """Every round measures the costs beside the repeated call, but those are reported only where they are large."""
    level = levels.get(name, 0)
    if name == FIRST_CALL:
        later = levels.get(LATENCY) if trial.spec.is_timed else None
        return later is not None and level >= max(tuning.DISTINCT_FIRST_CALL * later, later + kind.floor)
    if name == "peak_load_memory":
        return level >= levels.get("peak_memory", 0) + kind.floor
    if name == GROWTH:
        return max(level for side in trial.sides for level in trial.levels(side, name)) >= _floor(
            trial, name, kind
        )
    return name not in ("import_time", "setup_time") or level >= kind.floor


def _never_varies(trial: Trial, name: str) -> bool:
    return len(trial.rounds) > 1 and all(len(set(trial.samples(side, name))) <= 1 for side in trial.sides)


def _decides(trial: Trial, name: str, kind: MetricKind) -> bool:
    if not trial.is_paired:
        return False
    if name in trial.settings.deciding_metrics or name in counts.deciding(trial):
        return True
    if trial.rival:
        # Two cases may well differ in memory, set-up and what they record, and the question is which is faster.
        is_shared = all(trial.observed(side, name) for side in trial.sides)
        return kind.decides and (kind.leads or kind.recorded) and is_shared
    if name == FIRST_CALL and trial.spec.suite:
        # A suite's authors chose to measure warm calls, and their code may buy those with a slower first one.
        return trial.rounds[0].sides["base"].changed_input or _later_calls_are_empty(trial)
    return kind.decides


def _later_calls_are_empty(trial: Trial) -> bool:
    return all(
        min(trial.levels(side, LATENCY), default=1) < tuning.EMPTY_CALL_SECONDS
        and max(trial.levels(side, FIRST_CALL), default=0) > tuning.FULL_CALL_SECONDS
        for side in trial.sides
    )


def _threshold(trial: Trial, name: str, kind: MetricKind) -> float:
    if name == FIRST_CALL and trial.spec.variant:
        kind = replace(kind, threshold=100 * tuning.MODEL_FIRST_CALL_THRESHOLD)
    threshold = trial.settings.threshold_for(name, kind, trial.spec.threshold) / 100
    first = trial.rounds[0]
    is_autotuned = first.graphs_differ and str(first.sides["head"].proof.get("mode")).startswith(
        "max-autotune"
    )
    is_speed = kind.unit == "s" or kind.derived
    return max(threshold, tuning.AUTOTUNED_THRESHOLD) if is_autotuned and is_speed else threshold


def _floor(trial: Trial, name: str, kind: MetricKind) -> float:
    """Return the least change that counts, in the metric's own unit."""
    settings = trial.settings
    memory = settings.memory_threshold_mb * 1e6
    if name == GROWTH and (profile := trial.rounds[-1].calls):
        calls_to_matter = max(tuning.LONG_ROUND_CALLS, tuning.LEAK_SECONDS / profile.seconds)
        longest = trial.long_round_calls(profile, trial.cost.overhead, is_repeat=True)
        calls_to_see = max(longest, *(round_.sides["head"].timed_calls for round_ in trial.rounds))
        return max(memory / calls_to_matter, tuning.LEAST_LEAK / max(calls_to_see, 1))
    floor = 0.0 if name in settings.thresholds or name in settings.deciding_metrics else kind.floor
    return max(floor, memory) if kind.unit == "bytes" and not (kind.recorded or kind.exact) else floor


def _compared(trial: Trial, name: str, finding: Finding, prior: Floats | None, alpha: float) -> Finding:
    rounds = [
        round_ for round_ in trial.rounds if all(name in side.metrics for side in round_.sides.values())
    ]
    if not trial.is_paired or not rounds:
        return finding
    head_unit = rounds[0].sides["head"].metrics[name].kind.unit
    if head_unit != finding.kind.unit:
        return replace(finding, other_unit=head_unit)
    finding = replace(finding, threshold=_threshold(trial, name, finding.kind))
    floor = _floor(trial, name, finding.kind)
    if finding.kind.exact:
        return _counted(finding, trial.samples("base", name), trial.samples("head", name), floor)
    longest = _longest(rounds)
    overall = _estimated(finding, _estimate(trial, rounds, name, prior), floor, alpha)
    grows = _grows_with_calls(finding.kind)
    if (grows or finding.kind.leads) and overall.verdict != "regressed" and len(longest) < len(rounds):
        in_longest = _estimated(finding, _estimate(trial, longest, name, prior), floor, alpha)
        # A time too may grow with the calls, but one round of it is noisy, so it must stand out.
        if (
            in_longest.worse == "apparent"
            or (grows and in_longest.worse)
            or in_longest.verdict == "regressed"
        ):
            return replace(in_longest, is_from_long_rounds=True)
    if finding.kind.leads or finding.kind.derived:
        return _with_rare_cost(overall, *_observed(longest, name), alpha)
    return overall


def _grows_with_calls(kind: MetricKind) -> bool:
    return kind.unit == "bytes" and not kind.exact


def _estimate(trial: Trial, rounds: Sequence[Round], name: str, prior: Floats | None) -> Estimate:
    base, head = _observed(rounds, name)
    # Sides that run alone meet different moments of the machine, which no round can see in itself.
    knows_noise = not trial.alone and all(seen.degrees_of_freedom for seen in head)
    return Estimate(
        [seen.level for seen in base],
        [seen.level for seen in head],
        [seen.noise for seen in head] if knows_noise else (),
        sum(seen.degrees_of_freedom for seen in head) if knows_noise else 0,
        prior,
        [round_.layout for round_ in rounds],
    )


def _observed(rounds: Sequence[Round], name: str) -> tuple[list[Observed], list[Observed]]:
    base = [round_.sides["base"].metrics[name] for round_ in rounds]
    return base, [round_.sides["head"].metrics[name] for round_ in rounds]


def _longest(rounds: Sequence[Round]) -> list[Round]:
    """Return the rounds of about the greatest length. Shorter ones cannot speak against a rare cost or a leak."""
    most = max(round_.sides["head"].timed_calls for round_ in rounds)
    return [round_ for round_ in rounds if 2 * round_.sides["head"].timed_calls >= most]


def _counted(finding: Finding, base: Sequence[float], head: Sequence[float], floor: float) -> Finding:
    """Compare a count, which each side must give alike every time."""
    if len(set(base)) > 1 or len(set(head)) > 1:
        return replace(finding, is_unsteady=True)
    scale = abs(base[0]) or NOTHING
    change = (head[0] - base[0]) / scale
    finding = replace(finding, base=base[0], head=head[0], change=change)
    finding = replace(finding, margin=max(finding.threshold or 0, floor / scale))
    if change and min(len(base), len(head)) < 2:
        # A difference must come out the same twice.
        return _without_verdict(finding, "apparent" if finding.worsening >= finding.margin else None)
    return replace(finding, interval=(change, change), verdict=_verdict(finding, (change, change)))


def _estimated(finding: Finding, estimate: Estimate, floor: float, alpha: float) -> Finding:
    """Give the estimate its verdict. Only an alarm must hold at `alpha`, for the sake of the whole comparison."""
    margin = max(finding.threshold or 0, floor / estimate.scale)
    finding = replace(
        finding,
        base=estimate.base,
        head=estimate.head,
        change=estimate.change,
        estimate=estimate,
        margin=margin,
    )
    # Memory needs no allowance for noise, as its floor is one.
    is_noisy = finding.kind.unit != "bytes"
    worse = _suspicion(estimate, margin, -1 if finding.kind.higher_is_better else 1, is_noisy=is_noisy)
    if not estimate.has_enough_rounds:
        return _without_verdict(finding, worse)
    if worse == "suspected" and is_noisy and not finding.kind.leads and _is_within_error(estimate, margin):
        worse = None
    if _verdict(finding, interval := estimate.interval(tuning.CLEARING_ALPHA)) == "unchanged":
        return replace(finding, interval=interval, verdict="unchanged")
    interval, strict = estimate.interval(), estimate.interval(alpha)
    verdict = _verdict(finding, strict)
    if verdict != _verdict(finding, interval):
        # So as not to read like an alarm, the end nearer to zero is the strict one.
        interval = (strict[0], interval[1]) if estimate.change > 0 else (interval[0], strict[1])
    return replace(
        finding, interval=interval, verdict=verdict, worse=worse if verdict == "inconclusive" else None
    )


def _is_within_error(estimate: Estimate, margin: float) -> bool:
    """Whether a change is under about one standard error. Equal code is past a small margin half of the time then."""
    change = max(abs(estimate.change), abs(statistics.median(estimate.round_changes)))
    return change < min(estimate.half_width / 3, margin + tuning.BEYOND_NOISE)


def _without_verdict(finding: Finding, worse: Suspicion | None) -> Finding:
    return replace(
        finding, interval=None, verdict="inconclusive" if finding.kind.decides else None, worse=worse
    )


def _verdict(finding: Finding, interval: tuple[float, float]) -> Verdict:
    low, high = interval
    if (low > 0 or high < 0) and abs(finding.worsening) >= finding.margin:
        return "regressed" if finding.worsening > 0 else "improved"
    is_inside = -finding.margin < low and high < finding.margin
    return "unchanged" if is_inside or low == high == 0 else "inconclusive"


def _suspicion(estimate: Estimate, margin: float, sign: int, *, is_noisy: bool = True) -> Suspicion | None:
    """Say how far an estimate points past the margin, upwards or downwards.

    It is apparent if half of the rounds show it, so one round that began on a cold disk cannot hide it.
    """
    changes = estimate.round_changes
    noise_allowance = min(estimate.half_width, margin + tuning.BEYOND_NOISE) if is_noisy else 0
    if statistics.median_high(sign * change for change in changes) >= max(margin, noise_allowance):
        return "apparent"
    return "suspected" if max(sign * estimate.change, sign * statistics.median(changes)) >= margin else None


def _disagreement(gap: Estimate, tolerance: float, alpha: float) -> Suspicion | Literal["sure"] | None:
    """Say how far two readings of the same calls differ, in either direction."""
    if max(map(abs, gap.round_changes)) < tolerance:
        return None
    low, high = gap.interval(alpha)
    if gap.has_enough_rounds and (low > 0 or high < 0) and abs(gap.change) >= tolerance:
        return "sure"
    return _suspicion(gap, tolerance, 1 if statistics.median(gap.round_changes) > 0 else -1)


def _with_rare_cost(
    finding: Finding, base: Sequence[Observed], head: Sequence[Observed], alpha: float
) -> Finding:
    """Typical calls are the more precise, but blind to a rare cost. So the means decide where they surely differ."""
    if not all(seen.mean and seen.mean > 0 and seen.level > 0 for seen in (*base, *head)):
        return finding
    base_means, head_means = ([seen.mean or 0 for seen in side] for side in (base, head))
    base_excess, head_excess = ([(seen.mean or 0) / seen.level for seen in side] for side in (base, head))
    gap = Estimate(base_excess, head_excess)
    disagreement = _disagreement(gap, finding.margin / 2, tuning.ALPHA)
    if disagreement == "sure":
        floor = finding.margin * abs(finding.base or 0)
        return replace(
            _estimated(finding, Estimate(base_means, head_means), floor, alpha), is_from_long_rounds=True
        )
    by_means = replace(
        finding, change=(1 + (finding.change or 0)) * (1 + statistics.median(gap.round_changes)) - 1
    )
    if (by_means.worsening >= finding.margin) == (finding.verdict == "regressed"):
        # The means would not change whether it passes.
        return finding
    if disagreement == "apparent":
        return replace(finding, verdict="inconclusive", rare_cost=disagreement)
    return finding if finding.worse else replace(finding, rare_cost=disagreement)


def turns_mislead(trial: Trial) -> Suspicion | Literal["sure"] | None:
    """Say how far each side, left to itself, contradicts the turns."""
    doubts = (*_plain_loops_disagree(trial), _page_faults_differ(trial))
    return max(doubts, key=(None, "suspected", "apparent", "sure").index)


def _page_faults_differ(trial: Trial) -> Suspicion | Literal["sure"] | None:
    """Turns are spared the page faults that luck deals out. Those that one side always has are its own cost."""
    rounds = [
        round_ for round_ in trial.rounds if trial.is_paired and round_.sides["head"].spared is not None
    ]
    if not rounds:
        return None
    base, head = ([round_.sides[side].spared or 0 for round_ in rounds] for side in trial.sides)
    gap = max(min(head) - max(base), min(base) - max(head))
    if gap < 2 * tuning.PAGE_FAULT_SHARE * typical(trial.levels("base", LATENCY)):
        return None
    return "sure" if len({round_.layout for round_ in rounds}) >= tuning.PAGE_FAULT_LAYOUTS else "apparent"


def _plain_loops_disagree(trial: Trial) -> Sequence[Suspicion | Literal["sure"] | None]:
    """Hold the turns against the same calls made alone, for the change and for the level.

    A stopped side's threads get ahead, its timers run, and its twin may use the same file. No list of such code would
    be whole.
    """
    rounds = [round_ for round_ in trial.rounds if round_.has_solo_latency]
    if not rounds:
        return ()
    base, head = (
        [
            (side.solo_latency or 0) / side.metrics[LATENCY].level
            for side in (round_.sides[name] for round_ in rounds)
        ]
        for name in trial.sides
    )
    both = [statistics.geometric_mean(pair) for pair in zip(base, head, strict=True)]
    has_background = rounds[-1].calls and rounds[-1].calls.has_background
    tolerance = tuning.BACKGROUND_SOLO_GAP if has_background else tuning.SOLO_GAP
    # This is asked after every round, and a wrong yes costs the case its precision for good.
    alpha = tuning.ALPHA * tuning.INTERIM_SHARE
    return (
        _disagreement(Estimate(base, head), tolerance, alpha),
        _disagreement(Estimate([1.0] * len(both), both), tuning.SOLO_LEVEL_GAP, alpha),
    )


def in_doubt_of_turns(trial: Trial, findings: Mapping[str, Finding]) -> dict[str, Finding]:
    """Return the findings without the verdicts that came from turns, but for a slowdown that the plain loops share."""
    rounds = [round_ for round_ in trial.rounds if round_.has_solo_latency]
    base, head = (
        typical([round_.sides[side].solo_latency or 0 for round_ in rounds] or [0]) for side in trial.sides
    )
    doubted = {
        name: replace(finding, verdict="inconclusive")
        for name, finding in findings.items()
        if finding.verdict
        and any(seen.mean for seen in trial.observed("head", name))
        and not (finding.verdict == "regressed" and head > base)
    }
    return {**findings, **doubted}


def find_excesses(trial: Trial, findings: Mapping[str, Finding]) -> dict[str, Excess]:
    """Return head's levels that are past their limits. A limit is about a level, so base plays no part."""
    excesses = {}
    for name, finding in findings.items():
        limits = [limit for metric, limit in trial.limits if metric == name]
        if not limits or finding.head is None:
            continue
        limit = max(limits) if finding.kind.higher_is_better else min(limits)
        levels = trial.samples("head", name) if name in COUNTS else trial.levels("head", name)
        excess = _excess(trial, finding.kind, levels, limit)
        if not (excess and excess.is_sure) and _grows_with_calls(finding.kind):
            rounds = [round_ for round_ in trial.rounds if name in round_.sides["head"].metrics]
            in_longest = [round_.sides["head"].metrics[name].level for round_ in _longest(rounds)]
            excess = _excess(trial, finding.kind, in_longest, limit) or excess
        if excess:
            excesses[name] = excess
    return excesses


def _excess(trial: Trial, kind: MetricKind, levels: Sequence[float], limit: float) -> Excess | None:
    sign = -1 if kind.higher_is_better else 1
    estimate = Estimate([limit] * len(levels), levels)
    is_steady = len(set(levels)) == 1
    level = levels[0] if is_steady else estimate.head
    if sign * level <= sign * limit:
        return None
    if kind.exact and is_steady:
        return Excess(level, limit, is_sure=True)
    if len(levels) == 1:
        # Some are taken only once, such as the time to compile.
        return Excess(
            level, limit, len(trial.rounds) > 1 and abs(estimate.change) > (kind.threshold or 100) / 100
        )
    nearer_end = min(sign * end for end in estimate.interval(tuning.ALPHA * tuning.INTERIM_SHARE))
    return Excess(level, limit, estimate.has_enough_rounds and nearer_end > 0)

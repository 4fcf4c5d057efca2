"""Gives a comparison's regressions their causes, in a small part of the time that finding them took."""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from perfbot.explain.collect import Collector
from perfbot.explain.ranking import is_explained, rank
from perfbot.explain.sources import Sources
from perfbot.measure.process.worker import Fault
from perfbot.measure.sampling.budget import Budget, OutOfTime
from perfbot.measure.sampling.interpreters import Interpreters
from perfbot.measure.sampling.pair import Mode, groups, open_pair
from perfbot.measure.sampling.trial import Trial
from perfbot.measure.workspace.workspace import Workspace
from perfbot.metrics import LATENCY, START_UP
from perfbot.records import CaseComparison, Cause

log = logging.getLogger(__name__)

MOST_CAUSES = 3
# No further case is started after this part of the measuring's time, or after the least seconds.
TIME_SHARE = 0.25
LEAST_SECONDS = 2.0
# For each profiler, in one case.
PROFILING_SECONDS = (0.2, 2.0)
# The verdicts may use the whole budget, so profiling may take this part of it on top.
OVERTIME_SHARE = 0.1
# A variant whose profile would take longer gets eager's causes, unless it lost so many times eager's seconds.
EXPENSIVE_SECONDS = 10.0
GREATER_LOSS = 2.0
IN_EAGER = "profiled in eager"
NO_BUDGET = "The budget left no time to profile it."


def with_causes(
    cases: Sequence[CaseComparison], trials: Sequence[Trial], space: Workspace
) -> list[CaseComparison]:
    """Eager and the worst come first. Whatever goes wrong here costs a case only its causes."""
    by_id = {case.id: case for case in cases}
    slower = [trial for trial in trials if _slowdown(by_id[trial.spec.id])]
    slower.sort(key=lambda trial: (trial.spec.variant != "eager", -_slowdown(by_id[trial.spec.id])))
    eager = {trial.spec.family: trial.spec.id for trial in slower if trial.spec.variant == "eager"}
    measuring = space.budget.spent
    budget = Budget(max(space.budget.left, 0) + OVERTIME_SHARE * space.budget.seconds, timeout=0)
    sources = Sources(space.sides[0])
    seconds = min(max(PROFILING_SECONDS[0], 0.05 * measuring / max(1, len(slower))), PROFILING_SECONDS[1])
    stopped = None
    for trial in slower:
        case, causes = by_id[trial.spec.id], []
        reference = by_id.get(eager.get(trial.spec.family, ""))
        # To start, and to make one slowed call on each side for each profiler.
        least_seconds = trial.cost.overhead + trial.cost.start + 4 * trial.cost.call
        if reference and least_seconds > EXPENSIVE_SECONDS and _has_same_cause(case, reference):
            # Eager's too, so that a report says them once.
            for sharer in (case, reference):
                by_id[sharer.id] = replace(sharer, causes=tuple(map(_found_in_eager, reference.causes)))
            continue
        if budget.spent > max(LEAST_SECONDS, TIME_SHARE * measuring):
            stopped = stopped or "The time for profiling went to other cases."
        why = stopped or (NO_BUDGET if least_seconds + seconds > budget.left else None)
        try:
            if not why:
                causes = _profile(trial, Collector(space, sources), space, budget, seconds)
                why = None if causes else "No function stood out from the noise in a short profile."
        except OutOfTime:
            why = stopped = NO_BUDGET
        except KeyboardInterrupt:
            log.warning("Interrupted while looking for causes. Every verdict stands.")
            why = stopped = "Profiling was interrupted."
        except Exception as error:
            problem = error.message if isinstance(error, Fault) else repr(error)
            log.warning(f"Could not profile {case.id!r}, whose verdict stands: {problem!r}")
            why = "It failed under the profiler."
        case = replace(case, causes=tuple(causes), unexplained=why)
        by_id[case.id] = _as_in_eager(case, reference) if reference else case
    return list(by_id.values())


def _profile(
    trial: Trial, collector: Collector, space: Workspace, budget: Budget, seconds: float
) -> list[Cause]:
    with Interpreters(space.start_worker, budget, [trial], seed=1) as interpreters:
        for sides in groups(trial) if trial.spec.is_timed else ():
            with open_pair(trial, interpreters, sides, Mode()) as pair:
                collector.add(pair, seconds, is_thorough=False)
    return rank(collector.base, collector.head)[:MOST_CAUSES]


def _has_same_cause(case: CaseComparison, eager: CaseComparison) -> bool:
    """Whether the edit that explains eager's added seconds would explain most of its own."""
    added, in_eager = (
        (one.head or 0) - (one.base or 0) for one in (case.metrics[LATENCY], eager.metrics[LATENCY])
    )
    return is_explained(eager.causes) and 0 < added < GREATER_LOSS * in_eager


def _found_in_eager(cause: Cause) -> Cause:
    if IN_EAGER in (cause.detail or ""):
        return cause
    return replace(cause, detail=f"{cause.detail} ({IN_EAGER})" if cause.detail else IN_EAGER)


def _as_in_eager(case: CaseComparison, eager: CaseComparison) -> CaseComparison:
    """A compiler merges an edited function into the one around it, which is all that a profile then shows."""
    edited = next((one for one in eager.causes if one.touched and one.kind == "function"), None)
    wrapper = next((one for one in case.causes if one.kind == "function"), None)
    if not edited or not wrapper or any(one.touched for one in case.causes):
        return case
    detail = f"as in eager; here the time shows in {wrapper.name}"
    named = replace(edited, share=wrapper.share, base_calls=None, head_calls=None, detail=detail)
    return replace(case, causes=tuple(named if one is wrapper else one for one in case.causes))


def _slowdown(case: CaseComparison) -> float:
    """0 unless warm calls got slower: a profile says nothing about memory or start-up."""
    times = (
        metric
        for name, metric in case.metrics.items()
        if metric.unit == "s" and name not in START_UP and metric.verdict == "regressed"
    )
    return max((metric.change or 0 for metric in times), default=0) if case.outcome == "regressed" else 0

"""Gives a comparison's regressions their causes, in a small part of the time that finding them took."""

import logging
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from perfbot.explain.collect import Collector
from perfbot.explain.ranking import is_explained, rank
from perfbot.explain.sources import Sources
from perfbot.measure import results
from perfbot.measure.process.worker import Fault
from perfbot.measure.sampling.budget import OverBudget
from perfbot.measure.sampling.trial import Trial
from perfbot.measure.setup import Setup
from perfbot.metrics import LATENCY, START_UP
from perfbot.records import CaseComparison, Cause

log = logging.getLogger(__name__)

MOST_CAUSES = 3
# No further case is started after this part of the measuring's time, or after the least seconds.
TIME_SHARE = 0.25
LEAST_SECONDS = 2.0
# For each profiler, in one case.
PROFILING_SECONDS = (0.2, 2.0)
# For starting and setting up, beyond what that took in a round.
MARGIN = 1.2
# Of the budget.
MOST_KEPT = 0.1
# A variant whose profile would take longer gets eager's causes, unless it lost so many times eager's seconds.
DEAR_SECONDS, GREATER_LOSS = 10.0, 2.0
IN_EAGER = "profiled in eager"
NO_BUDGET = "The budget left no time to profile it."


def time_to_keep(trial: Trial, trials: Collection[Trial], setup: Setup) -> float:
    """What undecided cases should leave of the budget for this one's causes. Never a round that a verdict needs."""
    budget = setup.budget
    if not _slowdown(results.case_comparison(trial, setup.rules)):
        return 0.0
    wanted = min(2 * _least_seconds(trial) + 4 * PROFILING_SECONDS[1], MOST_KEPT * budget.seconds)
    owed = sum(budget.owed(one) for one in trials if not one.is_done)
    return wanted if _least_seconds(trial) < wanted < budget.left - 2 * owed else 0.0


def _least_seconds(trial: Trial) -> float:
    """To start, and to make one slowed call on each side for each profiler."""
    calls = trial.latest.calls if trial.latest else None
    return MARGIN * (trial.cost.overhead + trial.cost.shared_start) + (8 * calls.seconds if calls else 0)


def with_causes(
    cases: Mapping[str, CaseComparison], trials: Sequence[Trial], setup: Setup
) -> dict[str, CaseComparison]:
    """Eager and the worst come first. Whatever goes wrong here costs a case only its causes."""
    found, budget, start = dict(cases), setup.budget, setup.budget.spent
    slower = [trial for trial in trials if _slowdown(cases[trial.spec.id])]
    eager = {trial.spec.family: trial.spec.id for trial in slower if trial.spec.variant == "eager"}
    slower.sort(key=lambda trial: (trial.spec.variant != "eager", -_slowdown(cases[trial.spec.id])))
    sources = Sources(setup.space.sides[0])
    seconds = min(max(PROFILING_SECONDS[0], 0.05 * start / max(1, len(slower))), PROFILING_SECONDS[1])
    stopped = None
    for trial in slower:
        case, causes = cases[trial.spec.id], []
        reference = found.get(eager.get(trial.spec.family, ""))
        if reference and _least_seconds(trial) > DEAR_SECONDS and _has_same_cause(case, reference):
            # Eager's too, so that a report says them once.
            for one in (case, reference):
                found[one.id] = replace(one, causes=tuple(map(_found_in_eager, reference.causes)))
            continue
        if budget.spent - start > max(LEAST_SECONDS, TIME_SHARE * start):
            stopped = stopped or "The time for profiling went to other cases."
        why = stopped or (NO_BUDGET if _least_seconds(trial) + seconds > budget.left else None)
        try:
            if not why:
                collector = Collector(setup, sources)
                collector.round(trial, 1, seconds, times=False)
                causes = rank(collector.base, collector.head)[:MOST_CAUSES]
                why = None if causes else "No function stood out from the noise in a short profile."
        except OverBudget:
            why = stopped = NO_BUDGET
        except KeyboardInterrupt:
            log.warning("Interrupted while looking for causes. Every verdict stands.")
            why = stopped = "Profiling was interrupted."
        except Exception as error:
            problem = error.message if isinstance(error, Fault) else repr(error)
            log.warning(f"Could not profile {case.id!r}, whose verdict stands: {problem!r}")
            why = "It failed under the profiler."
        case = replace(case, causes=tuple(causes), unexplained=why)
        found[case.id] = _as_in_eager(case, reference) if reference else case
    return found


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

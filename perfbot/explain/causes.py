"""Gives a comparison's slowdowns and speed-ups their causes, in a small part of the time that finding them took."""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from perfbot.explain.collect import Collector
from perfbot.explain.ranking import Ranking, is_explained
from perfbot.explain.sources import Sources
from perfbot.measure.sampling.budget import Budget, OutOfTime
from perfbot.measure.sampling.interpreters import Interpreters
from perfbot.measure.sampling.pair import Mode, groups, open_pair
from perfbot.measure.sampling.trial import Trial
from perfbot.measure.workspace.workspace import Workspace
from perfbot.metrics import LATENCY, START_UP
from perfbot.records import CaseComparison, Cause
from perfbot.text import numbers

log = logging.getLogger(__name__)

MOST_CAUSES = 3
# No further case is started after this part of the measuring's time, or after the least seconds.
TIME_SHARE = 0.25
LEAST_SECONDS = 2.0
# For each profiler, in one case.
PROFILING_SECONDS = (0.2, 2.0)
# The verdicts may use the whole budget, so profiling may take this part of it on top.
OVERTIME_SHARE = 0.1
# A variant whose profile would take longer gets eager's causes, unless it changed by so many times eager's seconds.
EXPENSIVE_SECONDS = 10.0
GREATER_CHANGE = 2.0
NO_BUDGET = "The budget left no time to profile it."


def with_causes(
    cases: Sequence[CaseComparison], trials: Sequence[Trial], space: Workspace, interpreters: Interpreters
) -> list[CaseComparison]:
    """Slowdowns come first, and of each kind eager and the largest. A fault here costs a case only its causes.

    `interpreters` are those of the last round. Where they can be forked again, no framework is imported anew.
    """
    by_id = {case.id: case for case in cases}
    timed = {trial.spec.id: trial for trial in trials if trial.spec.is_timed and not trial.spec.is_program}
    changed = [case for case in cases if _change(case) and case.id in timed]
    changed.sort(key=lambda case: (case.outcome == "improved", case.variant != "eager", -_change(case)))
    measuring = space.budget.spent
    budget = Budget(max(space.budget.left, 0) + OVERTIME_SHARE * space.budget.seconds, timeout=0)
    interpreters.budget = budget
    sources = {side.name: Sources(side) for side in space.sides}
    seconds = min(max(PROFILING_SECONDS[0], 0.05 * measuring / max(1, len(changed))), PROFILING_SECONDS[1])
    eager: dict[str, CaseComparison] = {}
    stopped = None
    for case in changed:
        trial = timed[case.id]
        causes: tuple[Cause, ...] = ()
        shared = _shared_causes(case, eager.get(trial.spec.family))
        # To start, and to make one slowed call on each side for each profiler.
        least_seconds = trial.cost.overhead + trial.cost.start + 4 * trial.cost.call
        if budget.spent > max(LEAST_SECONDS, TIME_SHARE * measuring):
            stopped = stopped or "The time for profiling went to other cases."
        why = stopped or (NO_BUDGET if least_seconds + seconds > budget.left else None)
        try:
            if not why and not (shared and least_seconds > EXPENSIVE_SECONDS):
                collector = Collector(sources, space.head.moved_modules)
                causes = _profile(trial, collector, interpreters, seconds)
        except OutOfTime:
            why = stopped = NO_BUDGET
        except KeyboardInterrupt:
            log.warning("Interrupted while looking for causes. Every verdict stands.")
            why = stopped = "Profiling was interrupted."
        except Exception as error:
            interpreters.kill()
            log.warning(f"Could not profile {case.id!r}, whose verdict stands: {error!r}")
            why = "It failed under the profiler."
        # A compiler merges an edited function into the one around it, which is all that a profile then shows.
        if not any(cause.touched for cause in causes):
            causes = shared + causes
        why = None if causes else why or "No function stood out from the noise in a short profile."
        by_id[case.id] = replace(case, causes=causes[:MOST_CAUSES], unexplained=why)
        if case.variant == "eager":
            eager[trial.spec.family] = by_id[case.id]
    return list(by_id.values())


def _profile(
    trial: Trial, collector: Collector, interpreters: Interpreters, seconds: float
) -> tuple[Cause, ...]:
    def causes() -> tuple[Cause, ...]:
        return Ranking(*collector.profiles.values(), is_faster=trial.judgement.outcome == "improved").causes()

    interpreters.trials = [trial]
    for sides in groups(trial):
        with open_pair(trial, interpreters, sides, Mode()) as pair:
            collector.add_functions(pair, seconds)
            # On a CPU, operators only add detail to an edited function, and slow calls make that expensive.
            if not (pair.profile.is_slow and trial.spec.devices[0] == "cpu" and is_explained(causes())):
                collector.add_operators(pair, seconds)
    return causes()


def _shared_causes(case: CaseComparison, eager: CaseComparison | None) -> tuple[Cause, ...]:
    """Return eager's causes, if the edit that explains eager's change would explain most of this variant's."""
    if not (eager and is_explained(eager.causes)):
        return ()
    added, in_eager = (numbers.added(each.metrics[LATENCY]) for each in (case, eager))
    if not (in_eager and 0 < added / in_eager < GREATER_CHANGE):
        return ()
    return tuple(
        replace(cause, detail=", ".join(filter(None, (cause.detail, "profiled in eager"))))
        for cause in eager.causes
    )


def _change(case: CaseComparison) -> float:
    """Return the largest confirmed change in the time of warm calls. A profile says nothing of memory or start-up."""
    times = (metric for name, metric in case.metrics.items() if metric.unit == "s" and name not in START_UP)
    is_changed = case.outcome in ("regressed", "improved")
    return max(
        (abs(metric.change or 0) for metric in times if is_changed and metric.verdict == case.outcome),
        default=0,
    )

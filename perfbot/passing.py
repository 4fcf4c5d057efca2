"""The one rule of what passes. The exit status, the commit status and the headline all follow it.

A comparison passes when every case that base has was compared, and is not worse.
"""

import math
from collections.abc import Sequence
from typing import Literal

from perfbot.errors import Exit
from perfbot.metrics import leads
from perfbot.records import FAILURES, CaseComparison, Comparison

# All but `failed` can be accepted by someone with write access.
Objection = Literal["failed", "regressed", "removed", "unchecked"]


def status(comparisons: Sequence[Comparison], *, missing: bool = False) -> Exit:
    """`missing` says that a job or a shard gave no result."""
    found = {objection(case, one) for one in comparisons for case in one.cases}
    cut_short = any(one.interrupted or one.least_budget is not None for one in comparisons)
    empty = not comparisons or any(map(measured_nothing, comparisons))
    return Exit.of(
        failed="failed" in found,
        regressed="regressed" in found or "removed" in found,
        incomplete="unchecked" in found or cut_short or empty or missing,
    )


def objection(case: CaseComparison, comparison: Comparison) -> Objection | None:
    """What keeps a case from passing, if anything."""
    if case.outcome in FAILURES:
        return "failed"
    if case.outcome == "regressed" or case.outcome == "removed":
        return case.outcome
    if case.outcome == "over_limit":
        return "regressed"
    if case.outcome == "inconclusive" and bound(case) >= comparison.inconclusive_limit / 100:
        return "unchecked"
    return "unchecked" if case.ran_before else None


def unchecked(comparison: Comparison) -> list[CaseComparison]:
    return [case for case in comparison.cases if objection(case, comparison) == "unchecked"]


def measured_nothing(comparison: Comparison) -> bool:
    """Whether no case could run. One shard of several may well be empty."""
    is_whole = not comparison.shard or comparison.shard[1] == 1
    return is_whole and all(case.outcome == "skipped" for case in comparison.cases)


def bound(case: CaseComparison) -> float:
    """Return the most by which an inconclusive case can be worse, as a fraction. Infinite if nothing is known."""
    # Any other reason says that something was not compared, whatever the intervals say.
    if case.reason_code != "undecided":
        return math.inf
    deciding = {name: metric for name, metric in case.metrics.items() if metric.decides} or case.metrics
    undecided = {name: metric for name, metric in deciding.items() if metric.verdict == "inconclusive"}
    leading = [metric for name, metric in undecided.items() if leads(name)] or undecided.values()
    ends = (worst_change(metric.interval, higher_is_better=metric.higher_is_better) for metric in leading)
    return max(ends, default=math.inf)


def worst_change(interval: tuple[float, float] | None, *, higher_is_better: bool) -> float:
    if interval is None:
        return math.inf
    low, high = interval
    # Half the throughput is twice the time.
    return max(1 / max(1 + low, 1e-12) - 1 if higher_is_better else high, 0.0)

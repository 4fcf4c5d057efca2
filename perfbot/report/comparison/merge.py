"""Joins the files of a comparison that was measured in parts, and ranks its cases."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain
from operator import or_
from typing import Any, TypeVar

from msgspec.structs import replace

from perfbot import passing
from perfbot.errors import Exit, PerfbotError
from perfbot.metrics import BUILT_IN, START_UP, TIME_UNITS, prominence
from perfbot.records import FAILURES, CaseComparison, Comparison, Coverage, MetricComparison
from perfbot.text import numbers

# The most pressing first.
OUTCOMES = (
    *("wrong_output", "failed", "over_limit", "regressed", "removed", "improved", "inconclusive"),
    *("unchanged", "new", "skipped", "unaffected"),
)
MAX_SHARDS = 10_000
CHANGED = ("regressed", "improved")

Item = TypeVar("Item")
as_key = partial(json.dumps, sort_keys=True, default=str)


def grouped(items: Iterable[Item], key: Callable[[Item], Any]) -> dict[Any, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


@dataclass(frozen=True)
class Merged:
    """All that one machine measured between one pair of commits."""

    comparison: Comparison
    # (I, N) of each shard that gave no file.
    missing_shards: tuple[tuple[int, int], ...] = ()

    @property
    def record(self) -> Comparison:
        """The comparison, in a form that cannot pass for complete if it is not."""
        if not self.missing_shards or self.comparison.shard:
            return self.comparison
        warnings = (*self.comparison.warnings, f"{self.missing.capitalize()}.")
        return replace(self.comparison, interrupted=True, warnings=warnings)

    @property
    def missing(self) -> str:
        """Such as "shard 2 of 3 is missing". Empty when none is."""
        names = [f"{index} of {total}" for index, total in self.missing_shards]
        if len(names) > 1:
            return f"shards {numbers.some(names, str, 5)} are missing"
        return f"shard {names[0]} is missing" if names else ""


def merge(comparisons: Iterable[Comparison]) -> list[Merged]:
    """One result for each machine, set-up, pair of commits and set of overrides, ordered by machine.

    Where a shard or a case comes twice, the later measurement stands, unless it has no verdict.
    """
    distinct = []
    for part in sorted(comparisons, key=lambda part: part.machine.name):
        if part.shard and not 1 <= part.shard[0] <= part.shard[1] <= MAX_SHARDS:
            raise PerfbotError(
                f"A result claims to be shard {part.shard[0]} of {part.shard[1]}. "
                f"Measure it again with --shard I/N, where 1 <= I <= N <= {MAX_SHARDS}."
            )
        if part not in distinct:
            distinct.append(part)
    groups = grouped(
        distinct,
        lambda part: (
            part.machine.name,
            part.base,
            part.head,
            part.dirty,
            as_key(part.overrides | part.stacks),
        ),
    )
    return [_join(parts) for group in groups.values() for parts in _by_set_up(group)]


def exit_status(merged: Sequence[Merged], *, missing: bool = False) -> Exit:
    missing = missing or any(one.missing_shards for one in merged)
    return passing.status([one.comparison for one in merged], missing=missing)


def set_up(comparison: Comparison) -> dict[str, object]:
    """What tells apart two jobs of a CI matrix that share a machine's name."""
    machine = comparison.machine
    return {**comparison.libraries, "hardware": (machine.cpu, machine.accelerators, machine.os)}


def _by_set_up(parts: list[Comparison]) -> list[list[Comparison]]:
    """Results of one case on different set-ups stay apart. Shards may land on unlike runners, and still join."""

    def differ(one: Comparison, other: Comparison) -> bool:
        return set_up(one) | set_up(other) != set_up(other) | set_up(one)

    def overlap(one: Comparison, other: Comparison) -> bool:
        return not {case.id for case in one.cases}.isdisjoint(case.id for case in other.cases)

    groups: list[list[Comparison]] = []
    for part in sorted(parts, key=lambda part: str(set_up(part))):
        fitting = [
            group
            for group in groups
            if not any(differ(part, other) and overlap(part, other) for other in group)
        ]
        if fitting:
            min(fitting, key=lambda group: sum(differ(part, other) for other in group)).append(part)
        else:
            groups.append([part])
    return groups


def _join(parts: list[Comparison]) -> Merged:
    shards = {part.shard for part in parts if part.shard}
    missing = tuple(sorted({(index + 1, total) for _, total in shards for index in range(total)} - shards))
    if len(parts) == 1:
        return Merged(parts[0], missing)

    parts.sort(key=lambda part: part.shard or (0, 0))
    newest = {part.shard: part.created_at for part in sorted(parts, key=_time)}
    # A shard that was run again is no longer cut short.
    standing = [part for part in parts if not part.shard or part.created_at == newest[part.shard]]
    fields = {
        name: join([getattr(part, name) for part in (standing if name in OF_LATEST_TRY else parts)])
        for name, join in JOINS.items()
    }
    tries = grouped(((case, _time(part)) for part in parts for case in part.cases), lambda pair: pair[0].id)
    fields["warnings"] += tuple(
        f"{name} was measured twice, with different outcomes. The later verdict stands."
        for name, pairs in tries.items()
        if len({case.outcome for case, _ in pairs}) > 1
    )
    cases = tuple(max(pairs, key=_precedence)[0] for pairs in tries.values())
    return Merged(replace(parts[0], shard=None, cases=cases, **fields), missing)


def _time(part: Comparison) -> str:
    return part.created_at or ""


def _precedence(attempt: tuple[CaseComparison, str]) -> tuple[bool, str, int]:
    """Where the times do not settle it, the worse outcome stands, whatever the order of the files."""
    case, time = attempt
    return case.outcome not in ("inconclusive", "skipped", "unaffected"), time, -OUTCOMES.index(case.outcome)


def _largest(values: list[Any]) -> Any:
    return max((value for value in values if value is not None), default=None)


def _union(lists: list[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(chain(*lists)))


def _intersection(lists: list[tuple[str, ...]]) -> tuple[str, ...]:
    return tuple(name for name in lists[0] if all(name in names for names in lists))


def _coverage(parts: list[Coverage]) -> Coverage | None:
    return replace(parts[0], not_run=_intersection([part.not_run for part in parts])) if all(parts) else None


# How each field of the whole follows from those of its parts.
JOINS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("created_at", "threshold", "budget", "duration", "least_budget"), _largest),
    **dict.fromkeys(("edited_benchmarks", "runs", "warnings"), _union),
    **dict.fromkeys(("libraries", "base_libraries"), partial(reduce, or_)),
    "confidence": min,
    "inconclusive_limit": min,
    "interrupted": any,
    "unused_libraries": _intersection,
    "coverage": _coverage,
}
OF_LATEST_TRY = ("budget", "duration", "least_budget", "interrupted", "warnings")


def cost(metric: MetricComparison) -> float:
    """The size of the change, such that half the throughput ranks with twice the time."""
    if metric.change is None:
        # No ratio is as large as a step away from zero.
        return math.inf if metric.verdict in CHANGED else 0.0
    return abs(1 / max(1 + metric.change, 1e-12) - 1 if metric.higher_is_better else metric.change)


def is_speed(metric: MetricComparison) -> bool:
    return metric.unit in TIME_UNITS or metric.unit.endswith("/s")


def is_call_time(name: str, metric: MetricComparison) -> bool:
    return is_speed(metric) and name not in START_UP


def is_whole_call(name: str) -> bool:
    return name in BUILT_IN and BUILT_IN[name].leads


def telling(case: CaseComparison) -> tuple[str, MetricComparison]:
    """Return the one metric that speaks for a case, which is blank if it has none or has failed.

    For a changed case it is the largest change behind its outcome. Otherwise it is the one that leads.
    """
    metrics = case.metrics
    if not metrics or case.outcome in FAILURES:
        return "", MetricComparison(unit="")
    names = sorted(metrics, key=prominence)
    broken = [name for name in names if metrics[name].broken_limit is not None]
    agreeing = [name for name in names if metrics[name].verdict == case.outcome]
    deciding = [name for name in names if metrics[name].decides]
    behind = [name for name in agreeing if name in deciding]
    name = (broken or behind or deciding or names)[0]
    if case.outcome in CHANGED and agreeing and not broken:
        first, *others = behind or agreeing
        # The whole call speaks for its parts.
        others = [name for name in others if not (is_whole_call(first) and is_speed(metrics[name]))]
        name = max([first, *others], key=lambda name: cost(metrics[name]))
    return name, metrics[name]


def rank(case: CaseComparison) -> tuple[int, float]:
    return OUTCOMES.index(case.outcome), 0.0 if case.outcome == "unchanged" else -cost(telling(case)[1])


def worst_first(cases: Iterable[CaseComparison], *outcomes: str) -> list[CaseComparison]:
    return sorted((case for case in cases if case.outcome in outcomes), key=rank)

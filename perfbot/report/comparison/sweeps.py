"""Summarises the cases of one benchmark and variant that differ only in `batch_size`."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from perfbot.metrics import LATENCY, THROUGHPUT
from perfbot.records import FAILURES, AgainstEager, CaseComparison, CaseResult
from perfbot.report.comparison.merge import as_key, grouped

AnyCase = CaseResult | CaseComparison
PEAKS = ("peak_memory", "peak_device_memory")


class Size(Struct, frozen=True):
    batch_size: int
    outcome: str
    throughput: float | None
    peak_memory: float | None
    peak_device_memory: float | None
    against_eager: AgainstEager | None


class Sweep(Struct, frozen=True, kw_only=True):
    """The best and the mean are over the sizes that ran."""

    benchmark: str
    variant: str | None
    params: dict[str, Any]
    unit: str
    sizes: tuple[Size, ...]
    best_batch_size: int
    best_throughput: float
    mean_throughput: float
    peak_memory: float | None
    peak_device_memory: float | None


def measured(case: AnyCase, name: str) -> float | None:
    """A metric's value in a run, or on the head of a comparison."""
    if name not in case.metrics or case.outcome in FAILURES:
        return None
    return case.metrics[name].value if isinstance(case, CaseResult) else case.metrics[name].head


def sweeps(cases: Iterable[AnyCase]) -> list[Sweep]:
    sized = (
        case
        for case in cases
        if type(_size(case)) is int
        and 0 < _size(case) < 2**53
        and case.outcome not in ("removed", "unaffected")
    )
    groups = grouped(sized, lambda case: as_key((case.benchmark, case.variant, _others(case))))
    return list(filter(None, (_summarise(sorted(group, key=_size)) for group in groups.values())))


def _size(case: AnyCase) -> Any:
    return case.params.get("batch_size")


def _others(case: AnyCase) -> dict[str, Any]:
    return {key: value for key, value in case.params.items() if key != "batch_size"}


def _throughput(case: AnyCase) -> tuple[float | None, str]:
    rate = measured(case, THROUGHPUT)
    if rate is not None and case.metrics[THROUGHPUT].unit != "calls/s":
        return rate, case.metrics[THROUGHPUT].unit
    # Calls a second would make the smallest batch the best.
    seconds = measured(case, LATENCY)
    return _size(case) / seconds if seconds else None, "samples/s"


def _summarise(cases: list[AnyCase]) -> Sweep | None:
    sizes, rates, units = [], {}, set()
    for case in cases:
        rate, unit = _throughput(case)
        host, device = (measured(case, name) for name in PEAKS)
        sizes.append(Size(_size(case), case.outcome, rate, host, device, case.against_eager))
        if rate is not None:
            rates[_size(case)] = rate
            units.add(unit)
    if len(units) != 1 or len(sizes) == 1:
        return None
    return Sweep(
        benchmark=case.benchmark,
        variant=case.variant,
        params=_others(case),
        unit=units.pop(),
        sizes=tuple(sizes),
        best_batch_size=max(rates, key=rates.__getitem__),
        best_throughput=max(rates.values()),
        mean_throughput=sum(rates.values()) / len(rates),
        **{name: max(filter(None, (measured(case, name) for case in cases)), default=None) for name in PEAKS},
    )

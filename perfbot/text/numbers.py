"""Numbers in words, with the digits that the noise supports."""

import math
from collections.abc import Callable, Iterable, Sequence

from perfbot import metrics
from perfbot.records import AgainstEager, MetricComparison

SCALES = {
    "s": [(1e-9, "ns"), (1e-6, "µs"), (1e-3, "ms"), (1.0, "s")],
    "bytes": [(1.0, "B"), (2.0**10, "KiB"), (2.0**20, "MiB"), (2.0**30, "GiB")],
    "J": [(1e-6, "µJ"), (1e-3, "mJ"), (1.0, "J"), (1e3, "kJ")],
}
# An interval whose ends are this many times apart says nothing.
USELESS_SPAN = 100
# From this ratio on, "5 times" is easier to grasp than a percentage.
LARGE_RATIO = 5


label = metrics.label


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], quote: Callable[[str], str], shown: int = 3) -> str:
    """The first few, and a count of the others."""
    more = len(names[shown:])
    return ", ".join(map(quote, names[:shown])) + (f" and {more:,} more" if more else "")


def significant(value: float, digits: int = 3) -> str:
    if value == 0:
        return "0"
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{digits}g}"
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.{max(0, digits - 1 - math.floor(math.log10(abs(rounded))))}f}"


def smallest(values: Iterable[float | None]) -> float | None:
    return min((abs(value) for value in values if value), default=None)


def quantity(value: float | None, unit: str, *, like: float | None = None, noise: float | None = None) -> str:
    """`like` chooses the unit, so that a block can share one. `noise` is the value's relative error."""
    if value is None:
        return ""
    scales = SCALES.get(unit, [(1.0, "" if unit == "count" else unit)])
    if unit not in SCALES and abs(value) < 1e12 and value == round(value):
        return f"{round(value):,} {scales[0][1]}".rstrip()
    size = abs(like or value) or 1.0
    factor, name = next((scale for scale in reversed(scales) if size >= scale[0] * 0.9995), scales[0])
    digits = 3 if noise is None else 2 if noise > 0.1 else 4 if 0 < noise < 0.002 else 3
    return f"{significant(value / factor, digits)} {name}".rstrip()


def noise(metric: MetricComparison) -> float | None:
    return (metric.interval[1] - metric.interval[0]) / 2 if metric.interval else None


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{significant(seconds / 3600, 2)} h"


def percent(fraction: float, decimals: int | None = None) -> str:
    """Its size, without a sign."""
    size = abs(fraction) * 100
    if decimals is None:
        decimals = 0 if size >= 9.95 or size == 0 else 1 if size >= 0.095 else 2
    return f"{size:,.{decimals}f}%" if size < 1e9 else f"{size:.2g}%"


def extent(change: float, decimals: int | None = None) -> str:
    """Return the size of a change, such as "12%" or "20 times"."""
    ratio = max(1 + change, 1 / (1 + change)) if change > -1 else 0
    return f"{significant(ratio, 2)} times" if ratio >= LARGE_RATIO else percent(change, decimals)


def direction(metric: MetricComparison, change: float, name: str = "") -> str:
    if metric.unit in metrics.TIME_UNITS and not metric.higher_is_better:
        is_a_wait = name in metrics.START_UP and name != metrics.FIRST_CALL
        up, down = ("longer", "shorter") if is_a_wait else ("slower", "faster")
    else:
        up, down = ("more", "less") if metric.unit in ("bytes", "J") else ("higher", "lower")
    return up if change > 0 else down


def added(metric: MetricComparison) -> float:
    return (metric.head or 0) - (metric.base or 0)


def difference(added: float, unit: str) -> str:
    return f"{quantity(abs(added), unit)} {'more' if added > 0 else 'fewer' if unit == 'count' else 'less'}"


def change(metric: MetricComparison, name: str = "") -> str:
    """Such as "12% slower (10% to 14%)": neither a sign nor a colour carries the meaning."""

    def words(fraction: float, decimals: int | None = None) -> str:
        return f"{extent(fraction, decimals)} {direction(metric, fraction, name)}" if fraction else "0%"

    verdict: str = metric.verdict or ""
    estimate = metric.change
    has_changed = verdict in ("regressed", "improved")
    if metric.unsteady:
        return "unsteady"
    if name in (metrics.GROWTH, *metrics.COUNTS) and has_changed:
        # One side is often at or near zero, where a ratio would say nothing.
        return difference(added(metric), metric.unit)
    if estimate is None:
        return f"{verdict}, from zero" if has_changed else verdict
    if metric.exact and verdict:
        return words(estimate) if has_changed else verdict
    verdict = verdict or "no verdict"
    if metric.interval is None:
        return words(estimate) if has_changed else f"{verdict} ({words(estimate)}, too few samples)"
    low, high = metric.interval
    near, far = sorted(metric.interval, key=abs)
    decimals = 1 if percent(near) == percent(far) and abs(near) > 0.01 else None
    span = f"{words(low)} to {words(high)}"
    if low * high > 0:
        sure = f"{words(estimate, decimals)} ({extent(near, decimals)} to {extent(far, decimals)})"
        if has_changed:
            return sure
        if verdict == "inconclusive" and abs(near) * 100 < (metric.threshold or 0):
            return f"{sure}, perhaps by less than the threshold"
    if 1 + high > USELESS_SPAN * (1 + low) and not has_changed:
        span = f"{words(estimate)}, too noisy to tell"
    return f"{words(estimate) if has_changed else verdict} ({span})"


def speedup(against: AgainstEager | None) -> str:
    if against is None or against.speedup is None:
        return ""
    ends = " to ".join(f"{significant(end)}×" for end in against.interval or ())
    return f"{significant(against.speedup)}×" + (f" ({ends})" if ends else "")

"""`perfbot.record`: the metrics that a benchmark, or the code under it, gives by itself."""

import math
import re
from array import array
from dataclasses import replace
from typing import Literal, SupportsFloat

from perfbot import secrets
from perfbot.errors import BenchmarkError
from perfbot.metrics import BUILT_IN, MetricKind, percentile_of

MAX_METRICS = 100
WORDS = re.compile(r"\S(.{0,78}\S)?")

_is_on = False
_kinds: dict[str, MetricKind] = {}
# What each name was first given with, so that a later call costs one look-up.
_described: dict[str, tuple[str, str]] = {}
_values: dict[str, "array[float]"] = {}


def record(
    name: str, value: SupportsFloat, *, unit: str = "count", better: Literal["lower", "higher"] = "lower"
) -> None:
    """Gives the case a metric of your own, which decides it. Several values in a call also give percentiles.

    Outside perfbot it does nothing.
    """
    if not _is_on:
        return
    if not isinstance(name, str) or _described.get(name) != (unit, better):
        _describe(name, unit, better)
    try:
        is_finite = math.isfinite(value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        is_finite = False
    if not is_finite:
        raise BenchmarkError(f"perfbot.record got {value!r:.80} for {name!r}. Give one finite number.")
    _values[name].append(float(value))


def add(name: str, kind: MetricKind, values: list[float]) -> None:
    """For perfbot's own classes, which may give a built-in metric, or one that only informs."""
    if name not in _kinds:
        _check_text(name)
        if len(_kinds) == MAX_METRICS:
            raise BenchmarkError(
                f"It records over {MAX_METRICS} metrics. Record those that matter, and give repeated values one name."
            )
        _kinds[name], _values[name] = replace(kind, recorded=True), array("d")
    _values[name].extend(values)


def _check_text(text: str) -> None:
    if not (isinstance(text, str) and text.isprintable() and WORDS.fullmatch(text)):
        raise BenchmarkError(
            f"A metric's name or unit is 1 to 80 characters of text, which {text!r:.80} is not. Rename it."
        )
    if secrets.mask(text) != text:
        raise BenchmarkError("A metric's name or unit holds a secret, and would be stored. Rename it.")


def _describe(name: str, unit: str, better: str) -> None:
    _check_text(name)
    _check_text(unit or "count")
    if better not in ("lower", "higher"):
        raise BenchmarkError(f'`better` of {name!r} is {better!r:.80}. Give "lower" or "higher".')
    if name in BUILT_IN or percentile_of(name):
        raise BenchmarkError(f"perfbot works out {name!r} by itself. Record yours under another name.")
    if name in _kinds:
        raise BenchmarkError(f"{name!r} is recorded with two units or directions. Use a name for each.")
    add(name, MetricKind(unit or "count", better == "higher", decides=True, leads=True), [])
    _described[name] = unit, better


def start() -> None:
    """For a new case."""
    global _is_on
    _is_on = True
    for table in (_kinds, _described, _values):
        table.clear()


def take() -> dict[str, list[float]]:
    """The values since the last time."""
    found = {}
    for name, values in list(_values.items()):
        # Another thread may be adding more.
        if count := len(values):
            found[name] = values[:count].tolist()
            del values[:count]
    return found


def kinds() -> dict[str, MetricKind]:
    return dict(_kinds)

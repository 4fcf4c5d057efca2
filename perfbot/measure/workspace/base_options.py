"""Base decides every option that judges, so that a change cannot let itself through. Head may tighten them."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

from msgspec import structs

from perfbot import settings as settings_file
from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.protocol import CaseSpec
from perfbot.settings import Limits, Settings

# These say what to run, and where. Every other setting judges, any new one too.
HEADS_SETTINGS = {
    *("benchmarks", "paths", "data", "pytest", "pytest_args", "asv"),
    *("python", "interpreters", "requirements", "build", "environment_cache_gb"),
    *("timeout", "explain", "template", "renames", "github"),
}
JUDGING_SETTINGS = frozenset(Settings.__struct_fields__) - HEADS_SETTINGS


def _union(base: tuple[str, ...], head: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*head, *base)))


def _with_new_limits(base: Limits, head: Limits) -> Limits:
    """Which of two values is stricter depends on the metric's direction, so a job also keeps head's own."""
    return {part: head.get(part, {}) | base.get(part, {}) for part in head | base}


# From base's value and head's, the stricter. Of a setting that is not here, base's value holds.
STRICTER: dict[str, Callable[[Any, Any], Any]] = {
    "threshold": min,
    "memory_threshold_mb": min,
    "inconclusive_limit": min,
    "budget": max,
    "affected": min,
    "limits": _with_new_limits,
    "deciding_metrics": _union,
    "required_variants": _union,
}


def for_settings(
    repository: Repository, settings: Settings, base: str, head: str, fixed: Collection[str]
) -> tuple[Settings, list[str]]:
    """Undoes what the commits under review loosened, and says so. The `fixed` keys are the user's own choice."""
    before, after = _at_commit(repository, base), _at_commit(repository, head)
    # So is an edit that is not committed.
    checked_out = _at_commit(repository, "HEAD")
    values = {}
    for key in sorted(JUDGING_SETTINGS.difference(fixed)):
        old, current = getattr(before, key), getattr(settings, key)
        is_edited = key != "required_variants" and current != getattr(checked_out, key)
        if old == getattr(after, key) or is_edited:
            continue
        if key == "thresholds":
            values[key] = _stricter_thresholds(before, settings)
        else:
            values[key] = STRICTER[key](old, current) if key in STRICTER else old
    notes = [
        _note(f"the setting `{key}`") for key, value in values.items() if value != getattr(settings, key)
    ]
    return structs.replace(settings, **values), notes


def _at_commit(repository: Repository, commit: str) -> Settings:
    try:
        return settings_file.at_commit(repository, commit)
    except PerfbotError:
        return Settings()


def _stricter_thresholds(base: Settings, head: Settings) -> dict[str, float]:
    names = sorted({*base.thresholds, *head.thresholds})
    return {name: min(base.threshold_for(name), head.threshold_for(name)) for name in names}


def for_case(base: CaseSpec, head: CaseSpec, settings: Settings) -> tuple[CaseSpec, list[str]]:
    """Head's case, with the options of base's wherever its own are not surely as strict."""
    # A class's threshold stands in for all of these.
    usual = (settings.threshold, *settings.thresholds.values())
    is_as_strict = {
        "threshold": (head.threshold or max(usual)) <= (base.threshold or min(usual)),
        "tolerance": head.tolerance is not None and head.tolerance <= (base.tolerance or 0),
        "check_output": head.check_output,
        "iterations": base.iterations is not None and (head.iterations or 0) >= base.iterations,
        "min_duration": (head.min_duration or 0) >= (base.min_duration or 0),
        # A longer one hides what the early calls cost.
        "warmup": head.warmup is not None and head.warmup <= (base.warmup or 0),
    }
    values = {
        key: getattr(base, key)
        for key, is_kept in is_as_strict.items()
        if not is_kept and getattr(base, key) != getattr(head, key)
    }
    return dataclasses.replace(head, **values), [_note(f"`{key}` of {head.benchmark}") for key in values]


def _note(option: str) -> str:
    return f"Head changes {option}. Base's value decides until it is merged."

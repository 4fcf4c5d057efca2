"""One reply from the replies of all ranks: the slowest rank's times, and the sum of their work and memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from perfbot.metrics import COUNTS
from perfbot.protocol import Reply, TurnTaken


def merge(replies: Sequence[Any], *, on_gpus: bool) -> Reply:
    def total(name: str, amounts: list[float]) -> float:
        # Each GPU has its own meter, while every rank on a CPU reads the same one.
        adds_up = name.endswith("_memory") or name in COUNTS or (name == "energy" and on_gpus)
        return sum(amounts) if adds_up else max(amounts)

    # By field, in whichever reply. Any other field is the first rank's.
    rules: dict[str, Callable[[list[Any]], Any]] = {
        **dict.fromkeys(("seconds", "calls", "untimed", "shares_gil"), max),
        **dict.fromkeys(("work", "peak"), sum),
        "lines": lambda lists: list(chain(*lists)),
        "warnings": lambda lists: list(dict.fromkeys(chain(*lists))),
        "kinds": lambda tables: _by_name(tables, lambda _, kinds: kinds[0]),
        "values": lambda tables: _by_name(tables, total),
        **dict.fromkeys(
            ("samples", "recorded"), lambda tables: _by_name(tables, lambda _, series: _slowest(series))
        ),
    }
    for reply in replies:
        if getattr(reply, "problem", None):
            return reply
    first = replies[0]
    fields = {
        name: rules[name]([getattr(reply, name) for reply in replies]) for name in rules.keys() & vars(first)
    }
    # A rank cannot tell its fellows from other programs, so no wait for a core is discounted.
    return TurnTaken(has_helpers=True, **fields) if isinstance(first, TurnTaken) else replace(first, **fields)


def _slowest(series: Sequence[Sequence[float]]) -> Sequence[float]:
    """Samples that do not line up, such as unequal numbers of steps, come from the slowest rank alone."""
    if len(set(map(len, series))) > 1:
        return max(series, key=sum)
    return list(map(max, zip(*series, strict=True)))


def _by_name(tables: Sequence[Mapping[str, Any]], combine: Callable[[str, list[Any]], Any]) -> dict[str, Any]:
    return {
        name: combine(name, [table[name] for table in tables if name in table])
        for name in dict.fromkeys(chain(*tables))
    }

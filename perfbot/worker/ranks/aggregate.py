"""One reply from the replies of all ranks: the slowest rank's times, and the sum of their work and memory."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from perfbot.protocol import Counted, Finished, FirstCalled, IsSetUp, Reply, TurnTaken


def merge(replies: Sequence[Any], *, on_gpus: bool) -> Reply:
    def each(field: str) -> list[Any]:
        return [getattr(reply, field) for reply in replies]

    def values() -> dict[str, float]:
        # Each GPU has its own meter, while every rank on a CPU reads the same one.
        return {
            name: (sum if name.endswith("_memory") or (name == "energy" and on_gpus) else max)(amounts)
            for name, amounts in _by_name(each("values"))
        }

    first = replies[0]
    match first:
        case IsSetUp():
            return IsSetUp(values())
        case FirstCalled():
            return replace(
                first,
                seconds=max(each("seconds")),
                values=values(),
                calls=max(each("calls")),
                work=sum(each("work")),
            )
        case TurnTaken():
            # A rank cannot tell its fellows from other programs, so no wait for a core is discounted.
            return TurnTaken(
                {name: _slowest(series) for name, series in _by_name(each("samples"))},
                has_helpers=True,
                shares_gil=any(each("shares_gil")),
                untimed=max(each("untimed")),
                peak=sum(each("peak")),
            )
        case Counted():
            return next((reply for reply in replies if reply.problem), None) or replace(
                first,
                values={name: sum(counts) for name, counts in _by_name(each("values"))},
                lines=list(chain(*each("lines"))),
            )
        case Finished():
            return replace(
                first,
                values=values(),
                kinds=dict(ChainMap(*each("kinds"))),
                calls=max(each("calls")),
                warnings=list(dict.fromkeys(chain(*each("warnings")))),
                recorded=dict(ChainMap(*each("recorded"))),
            )
    return first


def _slowest(series: Sequence[Sequence[float]]) -> Sequence[float]:
    """Samples that do not line up, such as unequal numbers of steps, come from the slowest rank alone."""
    if len(set(map(len, series))) > 1:
        return max(series, key=sum)
    return list(map(max, zip(*series, strict=True)))


def _by_name(tables: Sequence[Mapping[str, Any]]) -> list[tuple[str, list[Any]]]:
    names = dict.fromkeys(chain(*tables))
    return [(name, [table[name] for table in tables if name in table]) for name in names]

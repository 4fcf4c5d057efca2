"""Ranks what accounts for the added time.

The functions' own shares add up to 1 at most. An operator, an edited caller and a graph break are other views of the
same time, so theirs overlap with those.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from perfbot.explain.functions import UNEDITED_RISE, Gains
from perfbot.explain.profiles import CompilerEvent, Operation, Profile
from perfbot.explain.sources import OUTSIDE, Function
from perfbot.records import Cause

LEAST_SHARE = 0.03
# With neither an edit nor more calls behind it, a small gain is most often one process's bad luck.
LEAST_UNEXPLAINED_SHARE = 0.15
LEAST_OPERATOR_SHARE = 0.1
MOST_CAUSES = 10
# The order of equal shares.
KINDS = ("graph_break", "recompile", "function", "operator", "kernel")


def rank(base: Profile, head: Profile, *, is_slower: bool = True) -> list[Cause]:
    """Largest first. Without a slowdown, only new graph breaks and recompiles are left."""
    gains = Gains(base, head)
    total = sum(gains.seconds.values()) if is_slower else 0
    shares = {function: seconds / total for function, seconds in gains.seconds.items()} if total else {}
    inner = [*_operations(base, head, shares, total), *_compiler_events(base, head, gains, shares)]
    # Beside the operators that it is made of, the time outside any function says nothing more.
    named = {one: share for one, share in shares.items() if one != OUTSIDE or not inner}
    causes = [*_functions(gains, named), *inner]
    return sorted(causes, key=_order)[:MOST_CAUSES]


def is_explained(causes: Iterable[Cause]) -> bool:
    """Whether an edit accounts for most of the added time."""
    return any(one.touched and one.share > 1 / 2 for one in causes)


def _order(cause: Cause) -> tuple[float, int, bool]:
    """Of equal shares, an edit comes before a helper whose calls say nothing of it."""
    return -cause.share, KINDS.index(cause.kind), not cause.touched and cause.base_calls == cause.head_calls


def _cause(function: Function, share: float, **fields: Any) -> Cause:
    place = {"file": function.file, "line": function.line, "in_repository": function.in_repository}
    return Cause(**{"name": function.name, **place, **fields}, share=round(min(share, 1.0), 3))


def _counts(base: float, head: float) -> dict[str, float]:
    return {"base_calls": round(base, 2), "head_calls": round(head, 2)}


def _functions(gains: Gains, shares: dict[Function, float]) -> Iterator[Cause]:
    def cause(function: Function, share: float, detail: str | None) -> Cause:
        counts = _counts(gains.base.calls[function], gains.head.calls[function]) if function.file else {}
        return _cause(function, share, touched=gains.is_touched(function), detail=detail, **counts)

    causes: dict[Function, Cause] = {}
    helpers, most = defaultdict(list), max(shares.values(), default=0)
    for function, share in sorted(shares.items(), key=lambda item: -item[1]):
        is_edited = gains.is_touched(function)
        # An edited function can be called more as well, but one that is new is always called more.
        is_driven = not is_edited or (gains.is_called_more(function) and gains.base.calls[function] > 0)
        caller = gains.responsible_caller(function) if is_driven else None
        detail = None
        if caller:
            helpers[caller].append(function)
            detail = (
                f"{'called more' if gains.is_called_more(function) else 'given more work'} by {caller.name}"
            )
        if (
            is_edited
            or caller
            or gains.is_called_more(function)
            or share >= min(LEAST_UNEXPLAINED_SHARE, most)
        ):
            causes[function] = cause(function, share, detail)
    for caller, driven in helpers.items():
        through, own = sum(shares[function] for function in driven), shares.get(caller, 0)
        if through >= own:
            causes.pop(caller, None)
            more = f" and {len(driven) - 1} more" if len(driven) > 1 else ""
            causes[caller] = cause(caller, through, f"through {driven[0].name}{more}")
    return (one for one in causes.values() if one.share >= LEAST_SHARE)


def _operations(base: Profile, head: Profile, shares: dict[Function, float], total: float) -> Iterator[Cause]:
    """Only inside the functions that got slower: elsewhere, an operator's rise is noise or has just moved there."""
    turns = min(len(base.operations), len(head.operations))
    before, after = _by_operator(base, turns), _by_operator(head, turns)
    for (kind, name, function), new in after.items() if total else ():
        old = before[kind, name, function]
        seconds = [np.array([sum(one.seconds for one in turn) for turn in side]) for side in (old, new)]
        # There are few turns, and other programs only ever add to an operator's time.
        rise = float(seconds[1].min() - seconds[0].min())
        # The wait for a device falls to whichever function next needs a result.
        share = rise / total if kind == "kernel" else min(rise / total, shares.get(function, 0))
        if share < LEAST_OPERATOR_SHARE or rise < UNEDITED_RISE * seconds[1].min():
            continue
        old_rows, new_rows = ([one for turn in side for one in turn] for side in (old, new))
        worst = _worst_line(head, old_rows, new_rows)
        details = [f"in {function.name}"] if function.file else []
        if worst.related != name:
            details.append(f"{'launched by' if kind == 'kernel' else 'mostly'} {worst.related}")
        yield _cause(
            function,
            share,
            name=name,
            kind=kind,
            line=worst.line or None,
            touched=head.sources.is_touched(function),
            detail=", ".join(details) or None,
            **_counts(*(sum(one.calls for one in rows) / turns for rows in (old_rows, new_rows))),
        )


def _by_operator(profile: Profile, turns: int) -> dict[tuple[str, str, Function], list[list[Operation]]]:
    found: dict[tuple[str, str, Function], list[list[Operation]]] = defaultdict(
        lambda: [[] for _ in range(turns)]
    )
    for turn, operations in enumerate(profile.operations[:turns]):
        for one in operations:
            found[one.kind, one.name, one.function][turn].append(one)
    return found


def _worst_line(head: Profile, old: list[Operation], new: list[Operation]) -> Operation:
    """Lines are matched by their text."""

    def text(one: Operation) -> bytes:
        return head.sources.read(one.function.path).text(one.line)

    added: defaultdict[bytes, float] = defaultdict(float)
    for sign, rows in ((-1, old), (1, new)):
        for one in rows:
            added[text(one)] += sign * one.seconds
    return max(new, key=lambda one: (added[text(one)], one.seconds))


def _compiler_events(
    base: Profile, head: Profile, gains: Gains, shares: dict[Function, float]
) -> Iterator[Cause]:
    """Their cost is spread over all the code that is no longer fused, so they get all that no other edit explains."""

    def key(event: CompilerEvent) -> tuple[Any, ...]:
        return event.kind, event.function

    def site(event: CompilerEvent) -> tuple[Any, ...]:
        return *key(event), head.sources.read(event.function.path).text(event.line or 0)

    def distinct(profile: Profile) -> list[CompilerEvent]:
        """Dynamo notes a break again for each frame that it unwinds, and for each time that it compiles."""
        events = profile.compiler_events
        breaks = {(key(one), one.line): one for one in reversed(events) if one.kind == "graph_break"}
        return [*breaks.values(), *(one for one in events if one.kind != "graph_break")]

    old, new = distinct(base), distinct(head)
    more, old_sites = Counter(map(key, new)) - Counter(map(key, old)), set(map(site, old))
    # An edited line is no new break, and a break that moved to another function is none either.
    kinds = Counter(one.kind for one in new) - Counter(one.kind for one in old)
    found = {site(one): one for one in new if kinds[one.kind] and more[key(one)]}
    for place, event in found.items():
        if event.kind == "graph_break" and place in old_sites:
            continue
        function = event.function
        share = sum(share for one, share in shares.items() if one == function or not gains.is_touched(one))
        yield _cause(
            function,
            share,
            name=function.name if function.file else "torch.compile",
            kind=event.kind,
            line=event.line,
            touched=gains.is_touched(function),
            detail=event.reason,
        )

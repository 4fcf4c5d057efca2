"""Ranks what accounts for the time that head adds or saves.

The functions' own shares add up to 1 at most. An operator, an edited caller and a graph break are other views of the
same time, so theirs overlap with those.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from perfbot.explain.gains import UNEDITED_RISE, Gains
from perfbot.explain.profiles import Profile, Turns, by_stack, tally
from perfbot.explain.sources import OUTSIDE, Function
from perfbot.records import Cause

LEAST_SHARE = 0.03
# With neither an edit nor more calls behind it, a small gain is most often one process's bad luck.
LEAST_UNEXPLAINED_SHARE = 0.15
LEAST_OPERATOR_SHARE = 0.1
MOST_CAUSES = 10
# The order of equal shares.
KINDS = ("graph_break", "recompile", "function", "operator", "kernel")


class Ranking:
    """A speed-up is ranked as a slowdown from head to base."""

    def __init__(self, base: Profile, head: Profile, *, is_faster: bool = False) -> None:
        self.is_faster = is_faster
        self.fast, self.slow = (head, base) if is_faster else (base, head)
        self.gains = Gains(self.fast, self.slow)
        self.total = sum(self.gains.seconds.values())
        self.shares = {function: seconds / self.total for function, seconds in self.gains.seconds.items()}

    def causes(self) -> tuple[Cause, ...]:
        """Largest first."""
        inner = [*self._operations("operator"), *self._operations("kernel"), *self.compiler_events()]
        # Beside the operators that it is made of, the time outside any function says nothing more.
        functions = (cause for cause in self._functions() if cause.file or not inner)
        return tuple(sorted([*functions, *inner], key=_order)[:MOST_CAUSES])

    def _cause(self, function: Function, share: float, *calls: Turns, **fields: Any) -> Cause:
        """`calls` are those of the fast side and the slow side."""
        sides = ("head_calls", "base_calls") if self.is_faster else ("base_calls", "head_calls")
        fields |= {side: round(float(turns.mean()), 2) for side, turns in zip(sides, calls, strict=False)}
        return Cause(
            **{"name": function.name, "line": self.slow.sources.line(function), **fields},
            file=function.file,
            in_repository=function.in_repository,
            touched=self.gains.is_touched(function),
            share=round(min(float(share), 1.0), 3),
            saved=self.is_faster,
        )

    def _functions(self) -> Iterator[Cause]:
        gains, shares = self.gains, self.shares
        more = "less" if self.is_faster else "more"
        # By function, its share and a few words.
        named: dict[Function, tuple[float, str | None]] = {}
        helpers = defaultdict(list)
        for function, share in sorted(shares.items(), key=lambda item: -item[1]):
            is_touched, is_called_more = gains.is_touched(function), gains.is_called_more(function)
            # An edited function can be called more as well, but one that is new is always called more.
            is_driven = not is_touched or (is_called_more and function in gains.shared)
            if is_driven and (caller := gains.responsible_caller(function)):
                helpers[caller].append(function)
                how = f"called {more}" if is_called_more else f"given {more} work"
                named[function] = share, f"{how} by {caller.name}"
            elif is_touched or is_called_more or share >= min(LEAST_UNEXPLAINED_SHARE, max(shares.values())):
                named[function] = share, None
        for caller, (first, *others) in helpers.items():
            through = sum(map(shares.__getitem__, helpers[caller]))
            if through >= shares.get(caller, 0):
                named.pop(caller, None)
                named[caller] = (
                    through,
                    f"through {first.name}" + (f" and {len(others)} more" if others else ""),
                )
        for function, (share, detail) in named.items():
            calls = () if function == OUTSIDE else (gains.fast_calls[function], gains.slow_calls[function])
            if share >= LEAST_SHARE:
                yield self._cause(function, share, *calls, detail=detail)

    def _operations(self, kind: str) -> Iterator[Cause]:
        """Only inside the functions that got slower: elsewhere, an operator's rise is noise or has just moved there."""
        sides = self.fast.turns[kind], self.slow.turns[kind]
        before, after = (tally(side, by_stack) for side in sides)
        for stack, seconds in after.items() if self.total and all(sides) else ():
            function, operator = stack
            # There are few turns, and other programs only ever add to an operator's time.
            rise = seconds.min() - before[stack].min()
            # The wait for a device falls to whichever function next needs a result.
            share = min(rise / self.total, 1 if kind == "kernel" else self.shares.get(function, 0))
            if share < LEAST_OPERATOR_SHARE or rise < UNEDITED_RISE * seconds.min():
                continue
            old, new = ([row for row in side[-1] if row.stack == stack] for side in sides)
            texts = {self.fast.sources.text(function, row.line): row.seconds for row in old}
            worst = max(
                new, key=lambda row: row.seconds - texts.get(self.slow.sources.text(function, row.line), 0)
            )
            details = [f"in {function.name}"] if function.file else []
            if worst.related != operator.name:
                details.append(f"{'launched by' if kind == 'kernel' else 'mostly'} {worst.related}")
            calls = (tally(side, by_stack, "calls")[stack] for side in sides)
            yield self._cause(
                function,
                share,
                *calls,
                name=operator.name,
                kind=kind,
                line=worst.line,
                detail=", ".join(details) or None,
            )

    def compiler_events(self) -> Iterator[Cause]:
        """Their cost is spread over all code that is no longer fused, so they get all that no other edit explains."""
        old, new = ([site for site, *_ in profile.compiler_events] for profile in (self.fast, self.slow))
        added = Counter(new) - Counter(old)
        # An edited line is no new break, and a break that moved to another function is none either.
        kinds = Counter(site[0] for site in new) - Counter(site[0] for site in old)
        for site, line, reason in self.slow.compiler_events:
            kind, function, _ = site
            if kinds[kind] and added.pop(site, 0):
                share = sum(
                    part
                    for other, part in self.shares.items()
                    if other == function or not self.gains.is_touched(other)
                )
                name = function.name if function.file else "torch.compile"
                yield self._cause(function, share, name=name, kind=kind, line=line, detail=reason)


def is_explained(causes: Iterable[Cause]) -> bool:
    """Whether an edit accounts for most of the difference."""
    return any(cause.touched and cause.share > 1 / 2 for cause in causes)


def _order(cause: Cause) -> tuple[float, int, bool]:
    """Of equal shares, an edit comes before a helper whose calls say nothing of it."""
    return -cause.share, KINDS.index(cause.kind), not cause.touched and cause.base_calls == cause.head_calls

"""The time that each function gained, and the edited callers behind those that were not edited themselves."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from perfbot.explain.differences import Turns, steady_rise
from perfbot.explain.profiles import Profile, shared_overheads, untraced_seconds
from perfbot.explain.sources import OUTSIDE, Function

# Two processes that run the same code differ by a few percent, however many turns they take.
UNEDITED_RISE = 0.10
EDITED_RISE = 0.01


class Totals:
    """One side's profile, by function."""

    def __init__(self, profile: Profile, turns: int, overheads: Sequence[float]) -> None:
        self.seconds: defaultdict[Function, Turns] = defaultdict(lambda: np.zeros(turns))
        self.traced_seconds: defaultdict[Function, Turns] = defaultdict(lambda: np.zeros(turns))
        self.calls: defaultdict[Function, float] = defaultdict(float)
        # The calls along each chain that ends in the function.
        self.chains: defaultdict[Function, defaultdict[tuple[Function, ...], float]]
        self.chains = defaultdict(lambda: defaultdict(float))
        for turn, frames in enumerate(profile.frames[:turns]):
            for frame in frames:
                function = frame.stack[-1]
                self.seconds[function][turn] += untraced_seconds(frame, overheads)
                self.traced_seconds[function][turn] += frame.seconds
                self.calls[function] += frame.calls / turns
                self.chains[function][frame.stack[:-1]] += frame.calls / turns
        # Callers come before their callees.
        self.functions = {function: number for number, function in enumerate(self.seconds)}

    def usual_caller(self, function: Function) -> Function:
        """Among those that come before it, so that functions which call each other make no loop."""
        chains = self.chains[function]
        earlier = (chain for chain in chains if self.functions[chain[-1]] < self.functions[function])
        return max(earlier, key=chains.__getitem__)[-1]


class Gains:
    def __init__(self, base: Profile, head: Profile) -> None:
        turns, overheads = min(len(base.frames), len(head.frames)), shared_overheads((base, head))
        self.base, self.head = Totals(base, turns, overheads), Totals(head, turns, overheads)
        self.is_touched = head.sources.is_touched
        differences = self._differences()
        total = float(sum(differences.values(), np.zeros(turns)).mean())
        rises = {
            function: self._rise(function, differences[function], total) for function in self.head.functions
        }
        # The seconds that each function adds to a call.
        self.seconds = {function: rise for function, rise in rises.items() if rise}

    def is_called_more(self, function: Function) -> bool:
        return self.head.calls[function] > 1.01 * self.base.calls[function]

    def responsible_caller(self, function: Function) -> Function | None:
        """The nearest edited function on the chain that gained the most calls, or else has the most.

        Where the calls rose although no caller was edited, it is the one in which the extra calls begin.
        """
        before, after = self.base.chains[function], self.head.chains[function]
        chains = sorted(after, key=lambda chain: (-round(after[chain] - before[chain], 3), -after[chain]))
        is_called_more = self.is_called_more(function)
        callers = [one for chain in (chains[:1] if is_called_more else chains) for one in reversed(chain)]
        origins = (one for one in callers if is_called_more and one.file and not self.is_called_more(one))
        return next(filter(self.is_touched, callers), None) or next(origins, None)

    def _differences(self) -> dict[Function, Turns]:
        """Work that only moved, into a new function or out of one that is gone, has not been added."""
        base, head = self.base, self.head
        found = {one: head.seconds[one] - base.seconds[one] for one in (*head.functions, *base.functions)}
        for gone in reversed(base.functions):
            if gone not in head.functions:
                saved = found.pop(gone)
                caller = base.usual_caller(gone)
                found[caller] = found.get(caller, 0) + saved
        new_callees = defaultdict(list)
        for function in head.functions:
            if function not in base.functions:
                new_callees[head.usual_caller(function)].append(function)
        for caller in head.functions:
            if new_callees[caller] and np.median(found[caller]) < 0:
                weights = [self._with_new_callees(callee, new_callees) for callee in new_callees[caller]]
                for callee, weight in zip(new_callees[caller], weights, strict=True):
                    found[callee] = found[callee] + found[caller] * weight / sum(weights)
                found[caller] = np.zeros_like(found[caller])
        return found

    def _with_new_callees(self, function: Function, new_callees: dict[Function, list[Function]]) -> float:
        inner = sum(self._with_new_callees(callee, new_callees) for callee in new_callees[function])
        return float(self.head.seconds[function].mean()) + inner + 1e-12

    def _rise(self, function: Function, differences: Turns, total: float) -> float:
        steady, mean = steady_rise(differences), float(differences.mean())
        traced = float(np.median(self.head.traced_seconds[function]))
        if max(steady, mean) <= EDITED_RISE * traced:
            return 0.0
        # A cost that comes only now and then moves the mean alone. So does noise, which is why it takes an edit.
        is_occasional = mean > max(2 * steady, total / 3, UNEDITED_RISE * traced) and total > 0
        if is_occasional and self.is_touched(function):
            return mean
        if steady > UNEDITED_RISE * traced:
            return steady
        is_new = function not in self.base.functions
        has_reason = function != OUTSIDE and (self.is_called_more(function) or self.is_touched(function))
        return steady if steady > EDITED_RISE * traced and has_reason and not is_new else 0.0

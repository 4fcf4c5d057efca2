"""The time that each function takes more on the slow side, and the callers behind those that were not edited."""

import functools
import math
from collections import defaultdict

import numpy as np

from perfbot.explain.profiles import Profile, Row, Turns, by_stack, tally
from perfbot.explain.sources import Function, is_edited

# In standard errors. Hundreds of functions are tested, but only those with much added time are reported.
CLEAR = 3.0
# The standard error of a median, from the median absolute deviation.
MEDIAN_ERROR = 1.4826 * 1.2533
# Two processes that run the same code differ by a few percent, however many turns they take.
UNEDITED_RISE = 0.10
EDITED_RISE = 0.01
# On a busy machine, a function that waits for a library can seem to gain this part of its time.
BUSY_RISE = 0.35
# Such a gain is put down to noise if edits explain at least this part as much.
LEAST_EXPLAINED = 0.2


class Gains:
    def __init__(self, fast: Profile, slow: Profile) -> None:
        turns = min(len(fast.turns["function"]), len(slow.turns["function"]))
        self.sides = [profile.turns["function"][:turns] for profile in (fast, slow)]
        self.is_touched = functools.cache(functools.partial(_is_touched, fast, slow))
        self.fast_calls, self.slow_calls = (
            tally(side, lambda row: row.stack[-1], "calls") for side in self.sides
        )
        self.shared = self.fast_calls.keys() & self.slow_calls.keys()
        # By function, the edited caller under which it gained most.
        self.callers: dict[Function, Function | None] = {}
        # The seconds that each function adds to a call.
        self.seconds = self._passed_to_new_functions(self._rises()) if turns else {}

    def is_called_more(self, function: Function) -> bool:
        return bool(self.slow_calls[function].sum() > 1.01 * self.fast_calls[function].sum())

    def responsible_caller(self, function: Function) -> Function | None:
        """Return the edited caller under which it gained, or else the caller in which its extra calls begin."""
        if self.callers.get(function) or not self.is_called_more(function):
            return self.callers.get(function)
        before, after = (tally(side, by_stack, "calls") for side in self.sides)
        stacks = (stack for stack in after if stack[-1] == function)
        grown = max(stacks, key=lambda stack: (after[stack] - before[stack]).sum())
        return next(
            (caller for caller in grown[::-1] if caller.file and not self.is_called_more(caller)), None
        )

    def _owner(self, row: Row) -> Function:
        """A function that one side lacks counts as part of its caller, so that work which only moved cancels out."""
        return next(filter(self.shared.__contains__, reversed(row.stack)))

    def _owner_and_caller(self, row: Row) -> tuple[Function, Function | None]:
        """Return the owner with its nearest edited caller."""
        owner = self._owner(row)
        callers = reversed(row.stack[: row.stack.index(owner)])
        return owner, next(filter(self.is_touched, callers), None)

    def _rises(self) -> dict[Function, float]:
        before, after = (tally(side, self._owner) for side in self.sides)
        traced = tally(self.sides[1], self._owner, "traced_seconds")
        total = sum((after[function] - before[function]).mean() for function in after)
        driven = self._driven()
        explained, unexplained = {}, {}
        for function in after:
            differences, own = after[function] - before[function], np.median(traced[function])
            rise = _steady_rise(differences)
            is_touched = self.is_touched(function)
            # A cost that comes only now and then moves the mean alone. So does noise, which is why it takes an edit.
            if (
                is_touched
                and total > 0
                and differences.mean() > max(2 * rise, total / 3, UNEDITED_RISE * own)
            ):
                explained[function] = differences.mean()
            elif (is_touched or self.is_called_more(function)) and rise > EDITED_RISE * own:
                explained[function] = rise
            elif function in driven:
                explained[function] = max(rise, driven[function])
            elif rise > UNEDITED_RISE * own:
                unexplained[function] = rise
        return explained | {
            function: rise
            for function, rise in unexplained.items()
            if rise > BUSY_RISE * np.median(traced[function])
            or sum(explained.values()) < LEAST_EXPLAINED * rise
        }

    def _driven(self) -> dict[Function, float]:
        """A gain that is lost in all of a shared helper's time stands out in what it does for one edited caller."""
        before, after = (tally(side, self._owner_and_caller) for side in self.sides)
        swings = self._swings()
        gains: dict[Function, dict[Function, Turns]] = defaultdict(dict)
        for helper, caller in after | before:
            if caller:
                gains[helper][caller] = after[helper, caller] / swings - before[helper, caller]
        driven = {}
        for helper, by_caller in gains.items():
            caller = self.callers[helper] = max(by_caller, key=lambda caller: np.median(by_caller[caller]))
            rise = _steady_rise(by_caller[caller])
            # Work that only moved from one edited caller to another has not been added.
            is_added = np.median(sum(by_caller.values())) > rise / 2
            if is_added and rise > UNEDITED_RISE * np.median(after[helper, caller]):
                driven[helper] = rise
        return driven

    def _swings(self) -> Turns | float:
        """Return how the machine's speed swung between the sides in each turn, from code that no edit leads to."""
        before, after = (tally(side, lambda row: any(map(self.is_touched, row.stack))) for side in self.sides)
        if min(before[False] * after[False]) <= 0 or before[True].sum() > 3 * before[False].sum():
            return 1.0
        ratios = after[False] / before[False]
        return ratios / np.median(ratios)

    def _passed_to_new_functions(self, rises: dict[Function, float]) -> dict[Function, float]:
        """Give each rise to the functions that only the slow side runs under its owner, as far as their time goes."""
        seconds: dict[Function, float] = defaultdict(float, rises)
        parts = tally(self.sides[1], lambda row: (self._owner(row), row.stack[-1]))
        for owner, rise in rises.items():
            new = {
                function: turns.mean()
                for (parent, function), turns in parts.items()
                if parent == owner != function
            }
            for function, own in new.items():
                passed = own * rise / max(rise, sum(new.values()))
                seconds[function] += passed
                seconds[owner] -= passed
        return seconds


def _is_touched(fast: Profile, slow: Profile, function: Function) -> bool:
    return is_edited(fast.sources.of(function), slow.sources.of(function), (function.name, function.number))


def _steady_rise(differences: Turns) -> float:
    """Return the median of the differences, or 0 unless it stands clear of their spread."""
    middle = float(np.median(differences))
    error = MEDIAN_ERROR * np.median(np.abs(differences - middle)) / math.sqrt(len(differences))
    return middle if middle > CLEAR * error or differences.min() > 0 else 0.0

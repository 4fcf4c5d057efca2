"""Tells whether a call can be repeated on the state that it leaves, so that an expensive `setup` need not be."""

import pickle
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from types import FrameType, ModuleType
from typing import Any

from perfbot.runtime import clock, imports

# Their functions reach state that lies outside the process.
OUTSIDE = {"posix", "io", "_io", "_socket", "_sqlite3"}
# pandas fills small caches whenever an object is first used. Up to this part of a call may go to such work.
FIRST_USE_SHARE = 0.02
# A call on a fresh state may take so many times as long, and so many seconds more, as the processor's caches are cold.
COLD_FACTOR = 2
COLD_SECONDS = 0.0005


def is_repeatable(call: Callable[[], Any], holders: Sequence[Any], arguments: Any) -> bool:
    """Make up to three calls on a fresh state, which is the arguments and the attributes of the holders.

    A cache need not show in the data, but a call that finds it filled runs other code, or takes far less time.
    """
    # `setup` may also reset what a class or a module of the project holds. Much of that is no data, and has no digest.
    others = [*map(type, holders), *filter(imports.is_projects, list(sys.modules.values()))]

    def state() -> tuple[list[int | None], list[int | None]]:
        return [_digest(arguments), *_digests(holders)], _digests(others)

    before = state()
    if None in before[0]:
        return False
    fresh = Steps(call)
    if not OUTSIDE.isdisjoint(fresh.counts) or state() != before:
        return False
    try:
        used = Steps(call)
        start = clock.thread_cpu()
        call()
    except Exception:
        return False
    allowed = FIRST_USE_SHARE * (clock.thread_cpu() - start)
    is_alike = fresh.seconds_beyond(used) + used.seconds_beyond(fresh) <= allowed
    return is_alike and fresh.cpu_seconds < COLD_FACTOR * used.cpu_seconds + COLD_SECONDS


class Steps:
    """Follows one call. A step lasts from one function's start or end to the next, and is known by its place."""

    def __init__(self, call: Callable[[], Any]) -> None:
        # By step, and by the module of each native function.
        self.counts: Counter[Any] = Counter()
        self.seconds: defaultdict[Any, float] = defaultdict(float)
        self.step: Any = None
        self.started_at = clock.now()
        start = clock.thread_cpu()
        sys.setprofile(self._note)
        try:
            call()
        finally:
            sys.setprofile(None)
        self.cpu_seconds = clock.thread_cpu() - start

    def seconds_beyond(self, other: "Steps") -> float:
        """Return the time of the steps that this call took more often than the other."""
        extra = self.counts - other.counts
        return sum(self.seconds[step] * count / self.counts[step] for step, count in extra.items())

    def _note(self, frame: FrameType, event: str, function: Any) -> None:
        seconds = clock.now() - self.started_at
        self.seconds[self.step] += seconds
        self.step = event, id(frame.f_code), frame.f_lasti
        self.counts[self.step] += 1
        if event == "c_call":
            self.counts[function.__module__] += 1
        self.started_at = clock.now()


def _digests(holders: Sequence[Any]) -> list[int | None]:
    return [
        _digest(value)
        for holder in holders
        for name, value in list(vars(holder).items())
        if not name.startswith("__") and not isinstance(value, ModuleType)
    ]


def _digest(value: Any) -> int | None:
    try:
        return hash(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    except Exception:
        return None

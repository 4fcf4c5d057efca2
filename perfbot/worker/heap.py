"""Keeps the collector off what imports left, for as long as that changes nothing that is measured.

Python has one frozen generation. So once the program itself freezes the heap, perfbot never freezes or thaws it again.
"""

import contextlib
import gc
from collections.abc import Callable, Iterator

from perfbot.runtime.patches import Patch

_freeze = gc.freeze
# Whether all that is frozen was frozen here.
_is_ours = False


@contextlib.contextmanager
def freezing_survivors() -> Iterator[None]:
    """A framework's import makes a million objects that stay, and the collector would walk them again and again."""
    global _is_ours
    _is_ours = True
    Patch(gc, "freeze", _hand_over)
    gc.callbacks.append(_freeze_survivors)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            gc.callbacks.remove(_freeze_survivors)
    # Some have become garbage since, and may hold much memory.
    if _is_ours:
        gc.unfreeze()
    gc.collect()
    # Otherwise each fork's first collection would copy every page of the imported frameworks.
    if _is_ours:
        _freeze()


def thaw_when_asked_to_collect() -> None:
    """A full collection that the code asks for must cost what it would anywhere else.

    Python spaces its own by the size of the heap, so over many calls they cost the same, frozen or not.
    """
    if _is_ours:
        gc.callbacks.append(_thaw_if_asked)


def _hand_over(freeze: Callable[[], None]) -> None:
    """The program's call freezes everything, which leaves the heap just as it would be without perfbot."""
    global _is_ours
    _is_ours = False
    freeze()


def _freeze_survivors(phase: str, details: dict[str, int]) -> None:
    # A program collects before it freezes, or it would keep its garbage for good.
    _thaw_if_asked(phase, details)
    if phase == "stop" and _is_ours:
        _freeze()


def _thaw_if_asked(phase: str, details: dict[str, int]) -> None:
    if phase == "start" and details["generation"] == 2 and _is_ours and not _is_full_collection_due():
        gc.unfreeze()


def _is_full_collection_due() -> bool:
    """Python starts one by itself only while its youngest and its oldest generation are both over their thresholds."""
    counts, thresholds = gc.get_count(), gc.get_threshold()
    return counts[0] > thresholds[0] and counts[2] > thresholds[2]

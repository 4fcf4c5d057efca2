"""Gives both sides the same core and the same addresses. Only Linux allows either."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator

import psutil

ADDR_NO_RANDOMIZE = 0x0040000
QUERY = 0xFFFFFFFF


@contextlib.contextmanager
def one_core(wanted: bool) -> Iterator[int | None]:
    """Holds the controller to the core that it is on, and gives that core for the workers to use too.

    Cores differ in speed from moment to moment, and a process that hops between them starts with cold caches.
    """
    if not wanted or sys.platform != "linux":
        yield None
        return
    allowed = os.sched_getaffinity(0)
    core = psutil.Process().cpu_num()
    core = core if core in allowed else min(allowed)
    os.sched_setaffinity(0, {core})
    try:
        yield core
    finally:
        os.sched_setaffinity(0, allowed)


@contextlib.contextmanager
def fixed_addresses() -> Iterator[bool]:
    """Programs started inside are not placed at random addresses. Gives False where that is forbidden."""
    if sys.platform != "linux":
        yield False
        return
    personality = ctypes.CDLL(None).personality
    before = personality(QUERY)
    try:
        yield personality(before | ADDR_NO_RANDOMIZE) != -1
    finally:
        personality(before)

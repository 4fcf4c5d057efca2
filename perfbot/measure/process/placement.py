"""Gives both sides the same core and the same addresses. Only Linux allows either."""

import contextlib
import ctypes
import mmap
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

ADDR_NO_RANDOMIZE = 0x0040000
QUERY = 0xFFFFFFFF
# Some builds of Python lack the name, though their kernel has the call.
MADV_FREE = 8
# A block of 2 to this power pages is as contiguous as the processor can make use of.
HUGE_PAGE_ORDER = 9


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


@contextlib.contextmanager
def holding_scattered_pages(most_bytes: float) -> Iterator[None]:
    """Occupy the machine's small blocks of free memory, so that both sides load into large ones.

    Linux hands out its smallest blocks first. The side that loaded first would get them, and run slower for good.
    """
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError, ValueError):
            zones = (line.split()[4:] for line in Path("/proc/buddyinfo").read_text().splitlines())
            pages = sum(
                int(count) << order for zone in zones for order, count in enumerate(zone[:HUGE_PAGE_ORDER])
            )
            size = int(min(pages * mmap.PAGESIZE, most_bytes))
            ballast = held.enter_context(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
            # The kernel may take them back as soon as anything is short of memory.
            ballast.madvise(MADV_FREE)
        yield

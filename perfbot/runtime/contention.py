"""How long this process stood in line for a core that another program held. Only Linux tells."""

import contextlib
import os
import resource
import sys
import threading
from typing import NamedTuple

from perfbot.runtime import clock


class Usage(NamedTuple):
    """Running totals, in seconds."""

    waited: float
    all_waited: float
    cpu: float
    all_cpu: float
    children_cpu: float
    # How often the calling thread gave up its core of its own accord, to sleep or to wait.
    yields: float
    # Of all threads. A count too.
    page_faults: float = 0

    def since(self, start: "Usage") -> "Usage":
        return Usage(*(now - then for now, then in zip(self, start, strict=True)))


class CpuAccounts:
    """Reads the kernel's accounts for the calling thread and for all threads."""

    def __init__(self) -> None:
        self.files: dict[str, int] = {}
        self.own = str(threading.get_native_id())

    def __del__(self) -> None:
        for file in self.files.values():
            os.close(file)

    def find_threads(self) -> None:
        with contextlib.suppress(OSError):
            for thread in set(os.listdir("/proc/self/task")) - self.files.keys():
                self.files[thread] = os.open(f"/proc/self/task/{thread}/schedstat", os.O_RDONLY)

    def waited(self, thread: str) -> float:
        """Returns 0 for a thread that has ended, or that was never found."""
        if thread in self.files:
            try:
                return int(os.pread(self.files[thread], 128, 0).split()[1]) / 1e9
            except (OSError, IndexError):
                os.close(self.files.pop(thread))
        return 0.0

    def usage(self) -> Usage:
        waits = {thread: self.waited(thread) for thread in list(self.files)}
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return Usage(
            waited=waits.get(self.own, 0.0),
            all_waited=sum(waits.values()),
            cpu=clock.thread_cpu(),
            all_cpu=clock.process_cpu(),
            children_cpu=children.ru_utime + children.ru_stime,
            yields=resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_nvcsw,
            page_faults=resource.getrusage(resource.RUSAGE_SELF).ru_minflt,
        )


class Stopwatch:
    """Times a step that is taken once, without the time that other programs held its core."""

    def __enter__(self) -> "Stopwatch":
        self.accounts = CpuAccounts()
        self.accounts.find_threads()
        self.before, self.start = self.accounts.usage(), clock.now()
        return self

    def __exit__(self, *_: object) -> None:
        elapsed = self.elapsed = clock.now() - self.start
        used = self.accounts.usage().since(self.before)
        self.seconds = max(elapsed - lost_to_others(elapsed, used), 1e-9)
        self.had_helpers = had_helpers(elapsed, used)
        del self.accounts


def had_helpers(seconds: float, used: Usage) -> bool:
    """Whether other threads or processes did a part of the work."""
    return used.all_cpu - used.cpu + used.children_cpu > 0.05 * seconds


def lost_to_others(seconds: float, used: Usage) -> float:
    """The part of a sample in which the calling thread was ready, but another program had its core.

    A sleep is no such wait, and a wait that the benchmark's own threads or children could have caused is not counted.
    """
    own_load = max(0.0, used.all_cpu - used.cpu) + used.children_cpu
    off_core = seconds - used.cpu
    # A thread that never yielded was ready throughout, which also covers time taken by a virtual machine's host.
    waited = off_core if sys.platform == "linux" and not used.yields else used.waited
    return max(0.0, min(waited - own_load, off_core))


def crowding(seconds: float, used: Usage, cores: int) -> float:
    """Seconds that any thread waited while other programs could have held the cores."""
    return max(0.0, min(used.all_waited, cores * seconds - used.all_cpu - used.children_cpu))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

"""Peak memory, from the kernel's own high-water marks: no peak is too short, and nothing polls."""

import contextlib
import ctypes
import functools
import operator
import os
import re
import resource
import sys
from collections import Counter
from pathlib import Path

MACOS = sys.platform == "darwin"
# In libproc's `rusage_info_v4`, counted in fields of 8 bytes.
RUSAGE_VERSION, RUSAGE_FIELDS, INTERVAL_MAX_FOOTPRINT = 4, 37, 35
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
# glibc raises its threshold by itself whenever a larger block is freed, up to this.
LARGEST_HEAP_BLOCK = 32 * 2**20
# In smaps, an entry that has an inode.
MAPPING = re.compile(r"^\w+-\w+ \S+ \w+ (\S+ [1-9]\d*) .*?^Rss: +(\d+).*?^Anonymous: +(\d+)", re.M | re.S)


class MemoryTracker:
    """The peak since the last reset. On Linux it covers the process's children too, and a shared page counts once."""

    def __init__(self) -> None:
        self.earlier_child = _largest_ended_child()

    def reset_peak(self) -> None:
        self.earlier_child = _largest_ended_child()
        if MACOS:
            with contextlib.suppress(AttributeError):
                ctypes.CDLL(None).proc_reset_footprint_interval(os.getpid())
        for pid in _family(os.getpid()):
            with contextlib.suppress(OSError):
                Path(f"/proc/{pid}/clear_refs").write_text("5")

    def peak(self) -> int | None:
        if not (living := _macos_peak() if MACOS else _linux_peak()):
            return None
        # The kernel keeps only the largest ended child's peak, which starts from its parent's size: no sum.
        ended = _largest_ended_child()
        return max(living, ended if ended > self.earlier_child else 0)


def release_free_pages() -> None:
    """glibc holds on to what set-up and compiling have freed. It would count as the call's, and hide its peak."""
    with contextlib.suppress(AttributeError, OSError):
        ctypes.CDLL(None).malloc_trim(0)


@functools.cache
def keep_free_pages() -> None:
    """Stops glibc from returning freed memory only to fault it in again, which it does by the luck of the layout."""
    with contextlib.suppress(AttributeError, OSError):
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, LARGEST_HEAP_BLOCK)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 8 * LARGEST_HEAP_BLOCK)


def _largest_ended_child() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if MACOS else 1024)


def _macos_peak() -> int:
    """The footprint, as Activity Monitor shows it. `ru_maxrss` cannot be reset, and would be the peak of loading."""
    system, usage = ctypes.CDLL(None), (ctypes.c_uint64 * RUSAGE_FIELDS)()
    failed = system.proc_pid_rusage(os.getpid(), RUSAGE_VERSION, usage)
    return (
        0 if failed or not hasattr(system, "proc_reset_footprint_interval") else usage[INTERVAL_MAX_FOOTPRINT]
    )


def _linux_peak() -> int:
    own, *children = family = _family(os.getpid())
    status = {pid: _sizes(pid, "status") for pid in family}
    if not children:
        return status[own]["VmHWM"]
    pages = {pid: _sizes(pid, "smaps_rollup") for pid in family}
    # Both fall short of what the children add: one by the pages that they share among themselves, the other by
    # those that this process shares with its interpreter.
    private = sum(min(pages[pid]["Private_Dirty"], status[pid]["RssAnon"]) for pid in children)
    proportional = sum(sizes["Pss_Anon"] for sizes in pages.values()) - status[own]["RssAnon"]
    # Libraries and mapped weights count whole, or their share would depend on what the other side has touched.
    files = functools.reduce(operator.or_, map(_mapped_files, children)) - _mapped_files(own)
    freed = sum(status[pid]["VmHWM"] - status[pid]["VmRSS"] for pid in children)
    return status[own]["VmHWM"] + max(private, proportional) + files.total() + freed


def _mapped_files(pid: int) -> Counter[str]:
    """Return the resident bytes by device and inode, less the pages that the process has made its own."""
    sizes: Counter[str] = Counter()
    for file, resident, written in MAPPING.findall(_read(pid, "smaps")):
        sizes[file] += (int(resident) - int(written)) * 1024
    return sizes


def _family(pid: int) -> list[int]:
    family = [pid]
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                for child in map(int, (thread / "children").read_text().split()):
                    # Inductor's pool of compilers stays alive, and is no part of the model.
                    if b"compile_worker" not in Path(f"/proc/{child}/cmdline").read_bytes():
                        family += _family(child)
    return family


def _sizes(pid: int, file: str) -> Counter[str]:
    """In bytes."""
    lines = re.findall(r"^(\w+):\s+(\d+) kB", _read(pid, file), re.M)
    return Counter({name: int(size) * 1024 for name, size in lines})


def _read(pid: int, file: str) -> str:
    """A process that has ended has nothing."""
    try:
        return Path(f"/proc/{pid}/{file}").read_text(errors="replace")
    except OSError:
        return ""

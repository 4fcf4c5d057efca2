"""The process's peak memory, from the kernel's own high-water mark: no peak is too short, and nothing polls."""

import contextlib
import resource
import sys
from pathlib import Path


def reset_peak() -> None:
    """Only Linux can. Elsewhere the peak includes loading and compiling."""
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def peak() -> int:
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/status").read_bytes().splitlines():
            if line.startswith(b"VmHWM:"):
                return int(line.split()[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

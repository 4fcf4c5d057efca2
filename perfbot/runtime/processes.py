"""The worker's place in the process tree."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
import warnings
from multiprocessing import resource_tracker
from pathlib import Path

from perfbot.runtime import clock

LIBC = ctypes.CDLL(None)
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
# An allocator's housekeeping thread, which sets itself up again after a fork.
HARMLESS_THREADS = {"jemalloc_bg_thd"}
# Modules whose threads only keep house, and outlive their use: a progress bar's monitor, and the compile pool's timer.
HOUSEKEEPING_MODULES = ("tqdm.", "torch._inductor.compile_worker.")
# No system's `siginfo_t` is larger.
SIGINFO_BYTES = 128
CUDA_ERROR_NOT_INITIALIZED = 3
SETTLING_SECONDS = 0.0002


def tie_to_parent() -> None:
    """Dies with the parent even while stopped, and adopts orphans, so that the controller can find them.

    It also keeps multiprocessing from starting its resource tracker, which would pass for work in the background. Under
    any start method but `fork`, one lock starts that, as in any progress bar. It could never clean up, as it would be
    killed with the worker's group.
    """
    # This is how multiprocessing tells its own children that there is a tracker. Python 3.14 forgets it in a fork.
    resource_tracker._resource_tracker._fd = os.open(os.devnull, os.O_WRONLY)  # type: ignore[attr-defined]
    if sys.platform == "linux":
        LIBC.prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
        LIBC.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def move_to(core: int, *, stays: bool) -> None:
    """Moves the calling thread, unless the benchmark has chosen other cores for it."""
    allowed = os.sched_getaffinity(0)
    if core not in allowed:
        return
    os.sched_setaffinity(0, {core})
    if not stays:
        # Threads that wake together queue for one core. A nap lets them spread out, and the controller fall asleep.
        clock.sleep(SETTLING_SECONDS)
        # Threads and children that the call starts would inherit the one core.
        os.sched_setaffinity(0, allowed)


def has_threads() -> bool:
    """Whether another Python thread may do some of the benchmark's work."""
    return threading.active_count() > 1 and sum(map(_may_work, threading.enumerate())) > 1


def _may_work(thread: threading.Thread) -> bool:
    function = getattr(thread, "_target", None) or thread.run
    return not str(getattr(function, "__module__", "")).startswith(HOUSEKEEPING_MODULES)


def has_children() -> bool:
    """Asks libc, as macOS has no `os.waitid` before Python 3.13. This wait fails only where there is no child."""
    info = ctypes.create_string_buffer(SIGINFO_BYTES)
    return LIBC.waitid(os.P_ALL, 0, info, os.WEXITED | os.WNOHANG | os.WNOWAIT) == 0


def can_fork() -> bool:
    """Whether a forked child would be a faithful copy: threads, children and devices do not carry over."""
    if sys.platform != "linux" or threading.active_count() > 1 or has_children() or _has_started_cuda():
        return False
    if _other_threads():
        # Some pools, such as OpenBLAS's, shut down for a fork and restart on demand.
        if not (child := fork()):
            os._exit(0)
        os.waitpid(child, 0)
    return not _other_threads()


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def _has_started_cuda() -> bool:
    """Asks the driver: `torch.cuda.is_available()` starts it too, while torch still says that it has not."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return driver.cuDeviceGetCount(ctypes.pointer(ctypes.c_int())) != CUDA_ERROR_NOT_INITIALIZED


def _other_threads() -> list[str]:
    names = []
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if thread.name != str(os.getpid()):
                names.append((thread / "comm").read_text().strip())
    return [name for name in names if name not in HARMLESS_THREADS]

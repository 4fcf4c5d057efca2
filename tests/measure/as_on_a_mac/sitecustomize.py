"""With this folder on PYTHONPATH, Linux gives perfbot no more than macOS does under Python 3.12."""

import ctypes.util
import multiprocessing
import os
import sys
import sysconfig
import urllib.request  # noqa: F401

# These read the platform once, and need the real one.
import numpy  # noqa: F401
import psutil  # noqa: F401

sysconfig.get_config_vars()


def hide_proc(event, arguments):
    """Psutil has other sources on a Mac, so it keeps this one."""
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith("/proc/"):
        frame = sys._getframe()
        while frame and not frame.f_globals.get("__name__", "").startswith("psutil"):
            frame = frame.f_back
        if not frame:
            raise FileNotFoundError(2, "No such file or directory", arguments[0])


if sys.platform == "linux":
    sys.platform = "darwin"
    sys.addaudithook(hide_proc)
    multiprocessing.set_start_method("spawn")
    for name in ("fork", "waitid", "sched_getaffinity", "sched_setaffinity"):
        delattr(os, name)
    # The footprint cannot be read here, which libproc says with -1.
    ctypes.CDLL.proc_pid_rusage = staticmethod(lambda *_: -1)

"""Each check gives what it saw and, if that is a problem, the remedy. One that cannot look says nothing."""

import contextlib
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil
from msgspec import Struct

from perfbot.measure import machine
from perfbot.measure.process import placement

BUSY_PERCENT = 15
STOLEN_PERCENT = 2
# NVML's bits for a slowdown by hardware, by temperature (two) and by the power brake.
GPU_SLOWDOWNS = 0x08 | 0x20 | 0x40 | 0x80


class Check(Struct, frozen=True):
    name: str
    ok: bool
    found: str
    remedy: str | None = None


def _check(name: str, is_problem: bool, found: str, remedy: str) -> Check:
    return Check(name, not is_problem, found, remedy if is_problem else None)


def run_all() -> list[Check]:
    processors = Path("/sys/devices/system/cpu")
    found = [*load(psutil.cpu_times_percent(interval=1)), *governor(processors), *thermal(processors)]
    with machine.nvidia() as (nvml, handles):
        found += gpus(nvml, handles)
    found += mac(_pmset) if sys.platform == "darwin" else addresses()
    return found


def load(times: Any) -> Iterator[Check]:
    stolen = getattr(times, "steal", 0.0)
    busy = max(0.0, 100 - times.idle - getattr(times, "iowait", 0.0) - stolen)
    yield _check(
        "load",
        busy > BUSY_PERCENT,
        f"Other programs use {busy:.0f}% of the CPU; the load average is {os.getloadavg()[0]:.1f}.",
        "Stop them, or give the runner a machine of its own. Verdicts stay right, but take longer.",
    )
    if stolen > STOLEN_PERCENT:
        found = f"The virtual machine's host takes {stolen:.0f}% of the CPU."
        yield Check("stolen time", False, found, "Use an instance with dedicated cores.")


def governor(processors: Path) -> Iterator[Check]:
    if names := sorted(set(_read_all(processors, "cpu*/cpufreq/scaling_governor"))):
        yield _check(
            "frequency governor",
            names != ["performance"],
            f"The governor is {', '.join(names)}.",
            "Hold the clock steady: `sudo cpupower frequency-set --governor performance`.",
        )


def thermal(processors: Path) -> Iterator[Check]:
    if counts := _read_all(processors, "cpu*/thermal_throttle/core_throttle_count"):
        total = sum(map(int, counts))
        found = f"The CPU has throttled for heat {total} times since it started."
        yield _check(
            "thermal throttling", total > 0, found, "Improve the cooling, or switch off turbo boost."
        )


def addresses() -> Iterator[Check]:
    with placement.fixed_addresses() as are_fixed:
        found = f"perfbot {'turns' if are_fixed else 'may not turn'} it off for its workers."
    remedy = "Allow `personality` in the container's seccomp profile: see docs/runners.md."
    yield _check("address randomisation", not are_fixed, found, remedy)


def gpus(nvml: Any, handles: Sequence[Any]) -> Iterator[Check]:
    for index, handle in enumerate(handles):
        with contextlib.suppress(nvml.NVMLError):
            pids = [str(process.pid) for process in nvml.nvmlDeviceGetComputeRunningProcesses(handle)]
            yield _check(
                f"other processes on GPU {index}",
                bool(pids),
                f"In use by process {', '.join(pids)}." if pids else "Nothing else computes on it.",
                "Stop them, or choose a free GPU with CUDA_VISIBLE_DEVICES.",
            )
        with contextlib.suppress(nvml.NVMLError):
            is_slowed = bool(nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle) & GPU_SLOWDOWNS)
            yield _check(
                f"throttling of GPU {index}",
                is_slowed,
                "Heat or power is slowing its clock." if is_slowed else "Its clock is not held back.",
                "Improve the cooling, or fix a lower clock with `nvidia-smi --lock-gpu-clocks`.",
            )


def mac(pmset: Callable[..., str]) -> Iterator[Check]:
    if source := re.search(r"drawing from '(.+?)'", pmset("batt")):
        yield _check("power", "AC" not in source[1], f"The Mac runs on {source[1]}.", "Plug it in.")
    if mode := re.search(r"\b(?:low)?powermode\s+(\d)", pmset()):
        found = f"Low Power Mode is {'on' if mode[1] == '1' else 'off'}."
        yield _check("low-power mode", mode[1] == "1", found, "Run `sudo pmset -a lowpowermode 0`.")
    if limit := re.search(r"CPU_Speed_Limit\s*=\s*(\d+)", pmset("therm")):
        found = f"The CPU may run at {limit[1]}% of its speed."
        yield _check(
            "thermal throttling", int(limit[1]) < 100, found, "Let the Mac cool, with its vents free."
        )


def _pmset(*arguments: str) -> str:
    return subprocess.run(["/usr/bin/pmset", "-g", *arguments], capture_output=True, text=True).stdout


def _read_all(folder: Path, pattern: str) -> list[str]:
    texts = []
    for path in folder.glob(pattern):
        with contextlib.suppress(OSError):
            texts.append(path.read_text().strip())
    return texts

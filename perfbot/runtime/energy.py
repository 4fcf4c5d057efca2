"""Joules for each call, from NVML's or RAPL's counter. Nothing is estimated, and none is read in a timed region.

A counter is shared by both sides, and may tick less often than they take turns. So only turns that span many
ticks are metered. Without those, one side runs alone for a while after its timing is over.
"""

import contextlib
import ctypes
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from perfbot.runtime import clock
from perfbot.runtime.devices import Device

POWERCAP = Path("/sys/class/powercap")
NVML_LIBRARY = "libnvidia-ml.so.1"
# A turn's ends fall between ticks, so up to one tick's energy is the other side's.
LEAST_TURN_TICKS = 20
# A window starts and ends on a tick, and so can be shorter.
LEAST_WINDOW_TICKS = 5
LEAST_WINDOW_SECONDS = 0.05
# A counter that stands still for this long is dead, as in many virtual machines.
DEAD_TICKS = 10


class Meter:
    """Stands for a machine that has no counter: no turn is ever long enough to be metered."""

    # The longest time between two updates of the counter, in seconds.
    tick = math.inf

    def joules(self) -> float:
        """Since some fixed moment. Raises OSError or ValueError if the counter cannot be read."""
        raise OSError("There is no counter.")


class Rapl(Meter):
    tick = 0.002

    def __init__(self) -> None:
        # The other zones (core, uncore, psys, the mmio copies) overlap these.
        names = POWERCAP.glob("intel-rapl:*/name")
        zones = [name.parent for name in names if name.read_text().startswith(("package", "dram"))]
        if not zones:
            raise OSError("There is no RAPL zone.")
        self.ranges = {zone: int((zone / "max_energy_range_uj").read_text()) for zone in zones}
        self.last = self._read()
        self.microjoules = 0

    def joules(self) -> float:
        now = self._read()
        # Each counter wraps at its own range, which takes minutes at the least.
        self.microjoules += sum((now[zone] - self.last[zone]) % size for zone, size in self.ranges.items())
        self.last = now
        return self.microjoules / 1e6

    def _read(self) -> dict[Path, int]:
        return {zone: int((zone / "energy_uj").read_text()) for zone in self.ranges}


class Nvml(Meter):
    """Calls the driver's library itself, since the worker's environment need not hold nvidia-ml-py."""

    tick = 0.1

    def __init__(self, library: Any, uuid: str) -> None:
        self.library = library
        self.handle = ctypes.c_void_p()
        _check(library.nvmlInit_v2())
        _check(library.nvmlDeviceGetHandleByUUID(uuid.encode(), ctypes.pointer(self.handle)))
        # GPUs before Volta have no counter.
        self.joules()

    def joules(self) -> float:
        millijoules = ctypes.c_ulonglong()
        _check(self.library.nvmlDeviceGetTotalEnergyConsumption(self.handle, ctypes.pointer(millijoules)))
        return millijoules.value / 1e3


def find_meter(device: Device) -> Meter:
    """RAPL is usually for root alone, and a meter that may not be read is as good as none."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if uuid := device.uuid():
            return Nvml(ctypes.CDLL(NVML_LIBRARY), uuid)
        if device.name == "cpu":
            return Rapl()
    return Meter()


class CounterUpdate(NamedTuple):
    time: float
    joules: float


class EnergyTracker:
    def __init__(self, meter: Meter, call_seconds: float) -> None:
        self.meter = meter
        self.call_seconds = call_seconds
        self.start: float | None = None
        self.joules = 0.0
        self.calls = 0

    def start_turn(self, calls: int) -> None:
        self.start = self._read() if self._is_long(calls * self.call_seconds) else None

    def end_turn(self, calls: int, seconds: float) -> None:
        self.call_seconds = seconds / calls
        if self.start is not None and self._is_long(seconds) and (end := self._read()) is not None:
            self.joules += end - self.start
            self.calls += calls

    def from_turns(self) -> float | None:
        return self.joules / self.calls if self.calls else None

    def from_window(self, call: Callable[[], Any], synchronize: Callable[[], None]) -> float | None:
        """Makes further calls, between two updates of the counter. The wait for the second one is taken off."""
        if not (start := self._next_update()):
            return None
        tick = self.meter.tick
        batch = max(1, int(tick / 10 / max(self.call_seconds, 1e-8)))
        calls, done = 0, start.time
        while done < start.time + max(LEAST_WINDOW_TICKS * tick, LEAST_WINDOW_SECONDS):
            for _ in range(batch):
                call()
            synchronize()
            calls, done = calls + batch, clock.now()
        if not (end := self._next_update()) or not (idle := self._next_update()):
            return None
        idle_watts = (idle.joules - end.joules) / (idle.time - end.time)
        return max(0.0, end.joules - start.joules - idle_watts * (end.time - done)) / calls

    def _next_update(self) -> CounterUpdate | None:
        last = self._read()
        deadline = clock.now() + DEAD_TICKS * self.meter.tick
        while last is not None and clock.now() < deadline:
            clock.sleep(self.meter.tick / 100)
            joules = self._read()
            if joules is not None and joules != last:
                return CounterUpdate(clock.now(), joules)
        return None

    def _is_long(self, seconds: float) -> bool:
        return seconds >= LEAST_TURN_TICKS * self.meter.tick

    def _read(self) -> float | None:
        with contextlib.suppress(OSError, ValueError):
            return self.meter.joules()
        return None


def _check(status: int) -> None:
    if status:
        raise OSError(f"NVML gave the error {status}.")

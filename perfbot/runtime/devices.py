"""The one interface to the hardware that a case runs on."""

import contextlib
import re
import sys
from typing import Any

from perfbot.errors import BenchmarkError, Unavailable
from perfbot.runtime import clock


class Device:
    """The CPU, whose work is done when a call returns."""

    name = "cpu"
    # Whether a call can return before its work is done.
    is_asynchronous = False
    # Whether `mark` makes the CPU wait for work that it would otherwise run ahead of.
    mark_stalls = False

    def synchronize(self) -> None:
        """Waits until all the work given to the device is done."""

    def mark(self) -> Any:
        """A point in the device's stream of work."""
        self.synchronize()
        return clock.now() - clock.paused

    def seconds(self, start: Any, end: Any) -> float:
        """Between two marks. Call `synchronize` first."""
        return end - start

    def reset_peak_memory(self) -> None:
        pass

    def peak_memory(self) -> int | None:
        """Bytes, where the device has memory of its own."""
        return None

    def memory_share(self) -> float:
        """This process's part of the memory that it could have. Over a half, a second copy would not fit."""
        return 0.0

    def uuid(self) -> str | None:
        """NVML's name for it. NVML numbers GPUs otherwise than CUDA does."""
        return None


class Cuda(Device):
    is_asynchronous = True

    def __init__(self, cuda: Any, index: int) -> None:
        """Steps and energy are those of the GPU `index`. Waiting and memory cover every GPU that is in use."""
        self.cuda = cuda
        self.index = index
        self.name = f"cuda:{index}"
        self.in_use = self._find_gpus_in_use()

    def _find_gpus_in_use(self) -> list[int]:
        indexes = range(self.cuda.device_count())
        return [index for index in indexes if index == self.index or self.cuda.memory_reserved(index)]

    def synchronize(self) -> None:
        for index in self.in_use:
            self.cuda.synchronize(index)

    def mark(self) -> Any:
        # An event does not make the CPU wait, so marking each token leaves the pipeline as it is.
        event = self.cuda.Event(enable_timing=True)
        event.record(self.cuda.current_stream(self.index))
        return event, clock.paused

    def seconds(self, start: Any, end: Any) -> float:
        end[0].synchronize()
        return start[0].elapsed_time(end[0]) / 1000 - (end[1] - start[1])

    def reset_peak_memory(self) -> None:
        self.in_use = self._find_gpus_in_use()
        for index in self.in_use:
            self.cuda.reset_peak_memory_stats(index)

    def peak_memory(self) -> int:
        # A CUDA graph replays in a pool of its own, and the allocator counts nothing of that.
        in_graphs = sum(
            segment["total_size"] - segment["allocated_size"]
            for segment in self.cuda.memory_snapshot()
            if any(segment["segment_pool_id"])
        )
        return sum(map(self.cuda.max_memory_allocated, self._find_gpus_in_use())) + in_graphs

    def memory_share(self) -> float:
        held = self.cuda.memory_reserved(self.index)
        free, _ = self.cuda.mem_get_info(self.index)
        return held / (held + free)

    def uuid(self) -> str:
        return f"GPU-{self.cuda.get_device_properties(self.index).uuid}"


class Mps(Device):
    name = "mps"
    is_asynchronous = True
    # Its events would not, but reading their times can hang (pytorch issue 162872).
    mark_stalls = True

    def __init__(self, torch: Any) -> None:
        self.torch = torch

    def synchronize(self) -> None:
        self.torch.mps.synchronize()

    def reset_peak_memory(self) -> None:
        with contextlib.suppress(AttributeError, RuntimeError):
            self.torch.accelerator.reset_peak_memory_stats()

    def peak_memory(self) -> int | None:
        """None on an older torch, which knows only its pool. That can be seven times what is used."""
        with contextlib.suppress(AttributeError, RuntimeError):
            return self.torch.accelerator.max_memory_allocated() or None
        return None

    def memory_share(self) -> float:
        return self.torch.mps.driver_allocated_memory() / self.torch.mps.recommended_max_memory()


def torch_device_name(wanted: Any) -> str:
    """Checks the device that a benchmark asks for, or picks the best one."""
    import torch

    name = "auto" if wanted is None else str(wanted)
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        raise BenchmarkError(f"`device` cannot be {name!r}. Choose from cuda, cuda:N, mps, cpu.")
    if name == "cpu":
        return name
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    name = {"auto": present[0], "cuda": "cuda:0"}.get(name, name)
    if name not in present:
        raise Unavailable(f"torch finds no {wanted} device on this machine, only {', '.join(present)}.")
    return name


def for_torch(name: str) -> Device:
    import torch

    if name.startswith("cuda:"):
        torch.cuda.set_device(name)
        return Cuda(torch.cuda, int(name.removeprefix("cuda:")))
    return Mps(torch) if name == "mps" else Device()


def in_use() -> Device:
    """The device that a plain benchmark turned out to use."""
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        # The current GPU wins a tie, or each rank would make a context on the first one.
        indexes = [torch.cuda.current_device(), *range(torch.cuda.device_count())]
        return Cuda(torch.cuda, max(indexes, key=torch.cuda.max_memory_allocated))
    if torch and torch.backends.mps.is_available() and torch.mps.current_allocated_memory():
        return Mps(torch)
    return Device()

"""Seeds the random generators alike on both sides, without importing a framework for it."""

import contextlib
import linecache
import random
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import Any

SEED = 0
# After this many runs of a line, a loop goes on with the stream that it has.
MAX_RESEEDS = 20
SEEDERS: dict[str, Callable[[ModuleType, int], object]] = {
    "numpy.random": lambda module, seed: module.seed(seed),
    "torch": lambda module, seed: module.manual_seed(seed),
    "mlx.core": lambda module, seed: module.random.seed(seed),
}
_latest = SEED


def seed_everything(seed: int = SEED) -> None:
    global _latest
    _latest = seed
    random.seed(seed)
    for name, seeder in SEEDERS.items():
        if module := sys.modules.get(name):
            seeder(module, seed)


def seed_new_module(module: ModuleType) -> None:
    """Covers a framework that is first imported inside `setup` or `run`."""
    SEEDERS[module.__name__](module, _latest)


@contextlib.contextmanager
def seeding_each_line(folder: str) -> Iterator[None]:
    """Makes a draw depend on the lines under `folder` that lead to it, and not on what was drawn before. Slow."""
    runs: Counter[int] = Counter()

    def reseed(frame: FrameType | None) -> None:
        key = 0
        while frame:
            if frame.f_code.co_filename.startswith(folder):
                line = linecache.getline(frame.f_code.co_filename, frame.f_lineno or 0)
                key = zlib.crc32(line.strip().encode(), key)
            frame = frame.f_back
        runs[key] += 1
        if runs[key] <= MAX_RESEEDS:
            seed_everything(zlib.crc32(bytes(runs[key]), key))

    def trace(frame: FrameType, event: str, _: Any) -> Any:
        if event == "call":
            return trace if frame.f_code.co_filename.startswith(folder) else None
        reseed(frame.f_back if event == "return" else frame)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before)

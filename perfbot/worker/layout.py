"""Moves the process's memory about by a seed that both sides of a round share.

Workers start at fixed addresses, so that the sides are alike. Without this, a layout that happened to favour one
side would do so in every round, and pass for a real change.
"""

import ctypes
import mmap
import random
from typing import Any

_held: list[Any] = []


def shuffle(seed: int) -> None:
    """Called at the start, and again for each case, or the imports' holes would decide where its objects go."""
    chance = random.Random(seed)
    # Never touched, so it takes addresses and no memory.
    _held.append(mmap.mmap(-1, mmap.PAGESIZE * chance.randint(1, 4096), flags=mmap.MAP_PRIVATE))
    _held.extend(bytearray(chance.randint(520, 8000)) for _ in range(16))
    small: list[object] = [bytes(chance.randint(2, 470)) for _ in range(1500)]
    # Numbers are smaller than any bytes, so they have pools of their own.
    small.extend(range(1000, 1000 + chance.randint(500, 4000)))
    # Freeing some leaves holes, which later objects fall into.
    _held.append([item for item in small if chance.random() < 0.7])


def scatter_blocks(seed: int) -> None:
    """Moves a later fork's large buffers too. Their places would repeat, and can be worth 5% of a small torch call."""
    chance = random.Random(seed)
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    # Unlike Python's objects, these are not written to, so they take little memory.
    blocks = [libc.malloc(int(2 ** chance.uniform(5, 17))) for _ in range(chance.randint(500, 1500))]
    for block in chance.sample(blocks, len(blocks) // 3):
        libc.free(ctypes.c_void_p(block))

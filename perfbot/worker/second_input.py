"""Calls a model on a second input, so that an answer that ignores its input shows in the output check.

The arrays change in place. They keep their shapes and addresses, so nothing is compiled or recorded again.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from perfbot.benchmarks.workload import Workload
from perfbot.runtime import dynamo
from perfbot.runtime.seeds import SEED, seed_everything


@contextlib.contextmanager
def in_place(workload: Workload, drawing: contextlib.AbstractContextManager[None]) -> Iterator[None]:
    """Give the workload its second input for a while. The operators are those that torch, NumPy and MLX share."""
    arrays = workload.arrays
    saved = [array * 1 for array in arrays]
    seed_everything(SEED + 1)
    with drawing:
        drawn = workload.draw_arrays()
    try:
        if [array.shape for array in drawn] == [array.shape for array in arrays]:
            _assign(arrays, drawn)
        # A main input that is not drawn is halved, which keeps a token or an index valid. Zeros become ones.
        main = saved[0]
        for other in (main / 2 if "float" in str(main.dtype) else main // 2, main + 1):
            if (arrays[0] == main).all():
                _assign(arrays, [other])
        seed_everything()
        # Other values may take a branch that has not been compiled.
        with dynamo.compiling_nothing():
            yield
    finally:
        _assign(arrays, saved)


def _assign(arrays: Sequence[Any], sources: Sequence[Any]) -> None:
    for array, source in zip(arrays, sources, strict=False):
        array[...] = source

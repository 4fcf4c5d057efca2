"""Calls a model on a second input, so that an answer that ignores its input shows in the output check.

The arrays change in place. They keep their shapes and addresses, so nothing is compiled or recorded again.
"""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from perfbot.benchmarks.workload import Workload
from perfbot.runtime.seeds import SEED, seed_everything


@contextlib.contextmanager
def in_place(workload: Workload, drawing: contextlib.AbstractContextManager[None]) -> Iterator[None]:
    """Give the workload its second input for a while. The operators are those that torch, NumPy and MLX share."""
    arrays = workload.arrays
    saved = [array * 1 for array in arrays]
    seed_everything(SEED + 1)
    with drawing:
        drawn = workload.draw_arrays()
    with contextlib.ExitStack() as undo:
        undo.callback(_assign, arrays, saved)
        if [array.shape for array in drawn] == [array.shape for array in arrays]:
            _assign(arrays, drawn)
        # A main input that is not drawn is halved, which keeps a token or an index valid. Zeros become ones.
        main = saved[0]
        for other in (main / 2 if "float" in str(main.dtype) else main // 2, main + 1):
            if (arrays[0] == main).all():
                _assign(arrays, [other])
        if "torch._dynamo" in sys.modules:
            # Other values may take a branch that has not been compiled.
            undo.enter_context(sys.modules["torch"].compiler.set_stance("eager_on_recompile"))
        seed_everything()
        yield


def _assign(arrays: Sequence[Any], sources: Sequence[Any]) -> None:
    for array, source in zip(arrays, sources, strict=False):
        array[...] = source

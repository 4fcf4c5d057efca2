"""Compiles and calls an MPACT kernel, around the faults of MPACT's own runtime."""

import ctypes
import functools
import re
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from perfbot.errors import BenchmarkError
from perfbot.runtime.patches import Patch

# What MLIR gives as the allocation of a constant.
NOT_ALLOCATED = 0xDEADBEEF


def compile_kernel(module: Any, tensors: Sequence[Any]) -> tuple[Callable[[], Any], Any]:
    """A call that gives a flat tuple of arrays, and the structure that the module gives them."""
    import torch
    from mpact import mpactbackend as backend

    _patch_runtime(backend)
    programs = []

    def export_and_keep(export: Any, *arguments: Any) -> Any:
        programs.append(export(*arguments))
        return programs[-1]

    try:
        with Patch(backend, "sparse_export", export_and_keep):
            invoker, _ = backend.mpact_jit_compile(module, *tensors)
    except backend.MPACTCompilerError as error:
        raise BenchmarkError(
            f"MPACT cannot compile the model: {_cause(str(error))}. Rewrite that part, or drop the variant."
        ) from None
    # Left to find the buffers itself, MPACT drops scalar ones that the kernel takes, and crashes.
    buffers = [module.get_buffer(name).contiguous() for name in programs[0].graph_signature.buffers]
    run = functools.partial(backend.mpact_jit_run, invoker, torch.nn.Module(), *buffers, *tensors)
    return run, programs[0].call_spec.out_spec


def _cause(report: str) -> str:
    """The gist of MLIR's diagnostics, which run to pages."""
    if operator := re.search(r'"torch\.operator".*name = "torch\.([\w.]+)"', report):
        return f"it lacks the operator {operator[1]}"
    errors = re.findall(r"^error: (.*)", report, re.MULTILINE)
    return (errors[0] if errors else report.strip())[:200]


@functools.cache
def _patch_runtime(backend: Any) -> None:
    """MPACT's runtime lets the collector free a callback in use, and never frees what a kernel returns."""
    callbacks = []
    free = ctypes.CDLL(None).free
    free.argtypes = [ctypes.c_void_p]
    # The kernel's arguments, which it may hand back, and the results that something still refers to.
    borrowed: set[int | None] = set()
    owners: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def allocation(memref: Any) -> int | None:
        return ctypes.c_void_p.from_address(memref[0].descriptor).value

    def register_and_keep(register: Any, engine: Any, name: str, callback: Any) -> None:
        callbacks.append(callback)
        register(engine, name, callback)

    def invoke_and_note(invoke: Any, engine: Any, name: str, *arguments: Any) -> None:
        borrowed.clear()
        borrowed.update(allocation(argument[0]) for argument in arguments)
        invoke(engine, name, *arguments)

    def to_owned_numpy(to_numpy: Any, memref: Any, dtype: Any) -> Any:
        array, address = to_numpy(memref, dtype), allocation(memref)
        if address in owners:
            return array.copy()
        if address and address != NOT_ALLOCATED and address not in borrowed:
            owners[address] = array
            weakref.finalize(array, free, address)
        return array

    Patch(backend.ExecutionEngine, "register_runtime", register_and_keep)
    Patch(backend.ExecutionEngine, "invoke", invoke_and_note)
    Patch(backend, "unranked_memref_to_numpy", to_owned_numpy)

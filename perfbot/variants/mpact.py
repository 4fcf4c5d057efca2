"""MPACT, a compiler for sparse tensors, proven by the kernel that it built."""

import ctypes
import importlib.util
import inspect
import weakref
from typing import Any

from perfbot.benchmarks.model import ModelBenchmark, ModuleWorkload
from perfbot.benchmarks.workload import BenchmarkError, Unavailable, Workload
from perfbot.variants.base import Variant

# What MLIR gives as the allocation of a constant.
NOT_ALLOCATED = 0xDEADBEEF


class Mpact(Variant):
    def frameworks(self, benchmark: ModelBenchmark) -> list[str]:
        # Exporting imports Dynamo, which would count as seconds of compile time.
        return ["torch", "torch.export._trace", "mpact.mpactbackend"]

    def device_name(self, benchmark: ModelBenchmark) -> str:
        if str(benchmark.device or "auto") not in ("auto", "cpu"):
            raise Unavailable(f"MPACT compiles only for the CPU, not for {benchmark.device}.")
        return "cpu"

    def check(self, benchmark: ModelBenchmark) -> None:
        if type(benchmark)._workload is not ModelBenchmark._workload:
            raise Unavailable("MPACT compiles only the module of a plain perfbot.ModelBenchmark.")
        if not all(map(importlib.util.find_spec, ("mpact", "torch"))):
            raise Unavailable(
                "Needs mpact, in an environment of its own. Install it with `perfbot mpact`, and add the "
                "setting that this prints."
            )

    def workload(self, benchmark: ModelBenchmark) -> Workload:
        benchmark.device = self.device_name(benchmark)
        return MpactWorkload(benchmark)


class MpactWorkload(ModuleWorkload):
    kernels = 0
    layouts = ""
    # Of the module's result, seen while MPACT traces it.
    structure: Any

    def build(self) -> None:
        super().build()
        self.forward = self._compile_and_run

    def compilations(self) -> int:
        return self.kernels

    def output(self, result: Any) -> Any:
        """MPACT returns a flat tuple of arrays, whatever the module returns."""
        import torch
        from torch.utils._pytree import tree_unflatten

        arrays = result if isinstance(result, tuple) else (result,)
        if len(arrays) != self.structure.num_leaves:
            raise Unavailable("MPACT gives a sparse result as bare buffers, which cannot be checked.")
        return tree_unflatten([torch.tensor(getattr(one, "value", one)) for one in arrays], self.structure)

    def proof(self) -> dict[str, Any]:
        return {"device": "cpu", "mpact_kernels": self.kernels, "layouts": self.layouts}

    def _compile_and_run(self, *arguments: Any, **keywords: Any) -> Any:
        from mpact import mpactbackend as backend
        from torch.utils._pytree import tree_structure

        tensors = _positional_tensors(self.module, arguments, keywords)
        self.layouts = ", ".join(_layout(tensor) for tensor in tensors)
        _mend(backend)
        with self.module.register_forward_hook(
            lambda _, __, result: setattr(self, "structure", tree_structure(result))
        ):
            try:
                invoker, module = backend.mpact_jit_compile(self.module, *tensors)
            except backend.MPACTCompilerError as error:
                cause = next((line for line in str(error).splitlines() if "error: " in line), str(error))
                raise BenchmarkError(
                    f"MPACT cannot compile the model ({cause[:200]}). Change that line, or drop the variant."
                ) from None
        self.kernels += 1
        self.forward = lambda *_, **__: backend.mpact_jit_run(invoker, module, *tensors)
        return self.forward()


def _positional_tensors(module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
    """MPACT reads memory as contiguous and indices as sorted, and is silently wrong where they are not."""
    import torch

    bound = inspect.signature(module.forward).bind(*arguments, **keywords)
    if bound.kwargs or not all(isinstance(one, torch.Tensor) for one in bound.args):
        raise Unavailable("MPACT takes only tensors as inputs, and only those that can be given by position.")
    if any(one.dtype == torch.bfloat16 for one in bound.args):
        raise Unavailable("MPACT has no bfloat16.")
    tidy = {torch.strided: torch.Tensor.contiguous, torch.sparse_coo: torch.Tensor.coalesce}
    return [tidy.get(one.layout, torch.Tensor.detach)(one.detach()) for one in bound.args]


def _layout(tensor: Any) -> str:
    return str(tensor.layout).removeprefix("torch.").removeprefix("sparse_").replace("strided", "dense")


def _mend(backend: Any) -> None:
    """MPACT's runtime lets the collector free a callback in use, and never frees what a kernel returns."""
    if hasattr(backend, "kept_callbacks"):
        return
    backend.kept_callbacks = []
    register, to_numpy = backend.ExecutionEngine.register_runtime, backend.unranked_memref_to_numpy
    invoke = backend.ExecutionEngine.invoke
    free = ctypes.CDLL(None).free
    free.argtypes = [ctypes.c_void_p]
    # The kernel's arguments, which it may hand back, and the results that something still refers to.
    borrowed: set[int | None] = set()
    owners: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def allocation(memref: Any) -> int | None:
        return ctypes.c_void_p.from_address(memref[0].descriptor).value

    def register_and_keep(engine: Any, name: str, callback: Any) -> None:
        backend.kept_callbacks.append(callback)
        register(engine, name, callback)

    def invoke_and_note(engine: Any, name: str, *arguments: Any) -> None:
        borrowed.clear()
        borrowed.update(allocation(argument[0]) for argument in arguments)
        invoke(engine, name, *arguments)

    def to_owned_numpy(memref: Any, dtype: Any) -> Any:
        array, address = to_numpy(memref, dtype), allocation(memref)
        if address in owners:
            return array.copy()
        if address and address != NOT_ALLOCATED and address not in borrowed:
            owners[address] = array
            weakref.finalize(array, free, address)
        return array

    backend.ExecutionEngine.register_runtime = register_and_keep
    backend.ExecutionEngine.invoke = invoke_and_note
    backend.unranked_memref_to_numpy = to_owned_numpy


variant = Mpact()

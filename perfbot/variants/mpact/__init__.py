"""MPACT, a compiler for sparse tensors, proven by the kernel that it built."""

import inspect
from typing import Any

from perfbot.benchmarks.model import ModelBenchmark, ModuleWorkload
from perfbot.benchmarks.workload import Workload
from perfbot.errors import Unavailable
from perfbot.variants.backend import Backend
from perfbot.variants.mpact.kernel import compile_kernel


class MpactBackend(Backend):
    name = "mpact"
    installing = "Install its own environment with `perfbot mpact`, and add the setting that this prints."

    def frameworks(self, benchmark: ModelBenchmark) -> list[str]:
        # Exporting imports Dynamo, which would count as seconds of compile time.
        return ["torch", "torch.export._trace", "mpact.mpactbackend"]

    def check(self, benchmark: ModelBenchmark) -> None:
        if type(benchmark)._workload is not ModelBenchmark._workload or benchmark._has_call():
            raise Unavailable("MPACT compiles only the `forward` of a plain perfbot.ModelBenchmark.")
        self.require(["mpact", "torch"])

    def workload(self, benchmark: ModelBenchmark) -> Workload:
        benchmark.device = self.device_name(benchmark)
        return MpactWorkload(benchmark)


class MpactWorkload(ModuleWorkload):
    kernels = 0
    layouts = ""
    # Of the module's result.
    structure: Any

    def build(self) -> None:
        super().build()
        self.change_inputs(_tidy)
        self.call = self._compile_and_run

    def compilations(self) -> int:
        return self.kernels

    def output(self, result: Any) -> Any:
        """MPACT returns a flat tuple of arrays, whatever the module returns."""
        import torch
        from torch.utils._pytree import tree_unflatten

        arrays = result if isinstance(result, tuple) else (result,)
        if len(arrays) != self.structure.num_leaves:
            raise Unavailable("MPACT gives a sparse result as bare buffers, which cannot be checked.")
        return tree_unflatten(
            [torch.tensor(getattr(array, "value", array)) for array in arrays], self.structure
        )

    def proof(self) -> dict[str, Any]:
        return {"device": "cpu", "mpact_kernels": self.kernels, "layouts": self.layouts}

    def _compile_and_run(self) -> Any:
        """Make the first call, and put the kernel in its own place for all later ones."""
        tensors = _positional_tensors(self.module, *self.inputs)
        self.layouts = ", ".join(_layout(tensor) for tensor in tensors)
        self.call, self.structure = compile_kernel(self.module, tensors)
        self.kernels += 1
        return self.call()


def _positional_tensors(module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
    import torch

    bound = inspect.signature(module.forward).bind(*arguments, **keywords)
    if bound.kwargs or not all(isinstance(given, torch.Tensor) for given in bound.args):
        raise Unavailable("MPACT takes only tensors as inputs, and only those that can be given by position.")
    if any(tensor.dtype == torch.bfloat16 for tensor in bound.args):
        raise Unavailable("MPACT has no bfloat16.")
    return list(bound.args)


def _tidy(tensor: Any) -> Any:
    """MPACT reads memory as contiguous and indices as sorted, and is silently wrong where they are not."""
    tensor = tensor.detach()
    if tensor.is_sparse:
        return tensor.coalesce()
    return tensor.contiguous() if _layout(tensor) == "dense" else tensor


def _layout(tensor: Any) -> str:
    return str(tensor.layout).removeprefix("torch.").removeprefix("sparse_").replace("strided", "dense")

"""Eager, torch.compile and CUDA graphs, each proven by the graphs that were captured."""

import logging
from typing import Any

from perfbot.benchmarks.model import ModelBenchmark, Variant
from perfbot.benchmarks.options import choice
from perfbot.errors import Unavailable
from perfbot.runtime import dynamo
from perfbot.variants.torch import toolchain

MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


class Eager(Variant):
    """The module as it is: the reference for every other variant."""

    name = "eager"

    def proof(self, model: Any) -> dict[str, Any]:
        return {"graphs": dynamo.graphs()}


class Fallbacks(logging.Handler):
    """Dynamo only logs that it has given up on a function, which then runs eagerly."""

    SIGNS = {
        "hit config.": "it recompiled until it reached Dynamo's limit",
        "WON'T CONVERT": "compiling failed, and `suppress_errors` hid it",
    }
    cause: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        self.cause = next((cause for sign, cause in self.SIGNS.items() if sign in message), self.cause)


class Compiled(Variant):
    name = "compiled"
    order = 3
    decides = "how the model is compiled"
    compiles = True
    # Importing the compiler takes seconds, which are no part of compiling.
    needs = ("torch._dynamo", "torch._inductor.compile_fx")

    def __init__(self) -> None:
        self.fallbacks = Fallbacks(logging.WARNING)

    def apply(self, model: Any) -> Any:
        from torch._inductor import config

        workload, mode = self.workload, self.mode()
        if workload.device.name == "cpu" and dynamo.generates_code:
            with workload.untimed():
                toolchain.warm_up()
        dynamo.start_afresh()
        log = logging.getLogger("torch._dynamo.convert_frame")
        log.addHandler(self.fallbacks)
        workload.held.callback(log.removeHandler, self.fallbacks)
        # Otherwise noise and dropout would be other numbers than eager's, and the outputs could not be compared.
        workload.held.enter_context(config.patch(fallback_random=True))
        workload.compile(mode)
        return model

    def mode(self) -> str:
        return choice("compile_mode", self.workload.benchmark.compile_mode, MODES)

    def compilations(self) -> int:
        """In some modes a CUDA graph is recorded a call or two after compiling, and that must not be timed either."""
        return dynamo.graphs() + (recorded_graphs() if self.workload.device.name.startswith("cuda") else 0)

    def proof(self, model: Any) -> dict[str, Any]:
        from torch._dynamo.convert_frame import FRAME_COMPILE_COUNTER

        if self.fallbacks.cause:
            raise Unavailable(
                f"The model fell back to eager: {self.fallbacks.cause}. Run it with TORCH_LOGS=recompiles to see why."
            )
        if not (graphs := dynamo.graphs()):
            raise Unavailable(
                "torch.compile captured no graph, so this would only time eager again. Sparse inputs, "
                "`torch.compiler.disable` and generating a single token all do that."
            )
        return {
            "graphs": graphs,
            "graph_breaks": len(dynamo.graph_breaks()),
            "recompiles": sum(count - 1 for count in FRAME_COMPILE_COUNTER.values()),
            "mode": self.mode(),
        }


class CudaGraphs(Compiled):
    name = "cuda_graphs"

    def check(self, benchmark: ModelBenchmark) -> None:
        if not (device := benchmark._device_name()).startswith("cuda"):
            raise Unavailable(f"CUDA graphs need a CUDA device, and this case runs on {device}.")

    def mode(self) -> str:
        return "max-autotune" if super().mode().startswith("max-autotune") else "reduce-overhead"

    def proof(self, model: Any) -> dict[str, Any]:
        from torch._dynamo.utils import counters

        proof = super().proof(model)
        if not (recorded := recorded_graphs()):
            raise Unavailable(
                "No CUDA graph was recorded, so this would only time `compiled` again. Inputs on the CPU or "
                "changed in place do that. Run it with TORCH_LOGS=cudagraphs to see why."
            )
        return {**proof, "cuda_graphs": recorded, "cuda_graph_skips": counters["inductor"]["cudagraph_skips"]}


def recorded_graphs() -> int:
    import torch
    from torch._inductor import cudagraph_trees

    manager = cudagraph_trees.get_manager(torch.cuda.current_device(), create_if_none_exists=False)
    # A generation can chain hundreds of recordings, which is too deep for recursion.
    count, waiting = 0, [manager.roots if manager else {}]
    while waiting:
        nodes = [node for group in waiting.pop().values() for node in group]
        count += len(nodes)
        waiting += [node.children for node in nodes]
    return count

"""The module as it is: the reference for every other variant."""

import sys
from typing import Any

from perfbot.benchmarks.model import TorchWorkload
from perfbot.variants.base import TorchVariant


class Eager(TorchVariant):
    def compilations(self) -> int:
        """Above zero only where the model compiles parts of itself."""
        dynamo = sys.modules.get("torch._dynamo.utils")
        return dynamo.counters["stats"]["unique_graphs"] if dynamo else 0

    def proof(self, workload: TorchWorkload) -> dict[str, Any]:
        return {"graphs": self.compilations()}


variant = Eager()

"""perfbot tracks the performance of ML models commit by commit."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perfbot.benchmarks.base import Benchmark, benchmark
    from perfbot.benchmarks.model import ModelBenchmark
    from perfbot.benchmarks.text_generation import TextGeneration

__version__ = "0.1.0"
__all__ = ["Benchmark", "ModelBenchmark", "TextGeneration", "benchmark"]

# Loaded on first use: the command line needs none of these, and a worker cannot import the controller's half.
_HOMES = {
    "Benchmark": "benchmarks.base",
    "benchmark": "benchmarks.base",
    "ModelBenchmark": "benchmarks.model",
    "TextGeneration": "benchmarks.text_generation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"perfbot has no {name!r}. It offers {', '.join(__all__)}.")
    return getattr(importlib.import_module(f"perfbot.{_HOMES[name]}"), name)

"""perfbot tracks the performance of ML models commit by commit."""

import importlib
from typing import TYPE_CHECKING, Any

from perfbot import errors
from perfbot.errors import Unavailable as Skip
from perfbot.runtime.steps import step

if TYPE_CHECKING:
    from perfbot.api import backfill, compare, profile, run, versus
    from perfbot.benchmarks.base import Benchmark, benchmark
    from perfbot.benchmarks.command import Command
    from perfbot.benchmarks.diffusion import Diffusion
    from perfbot.benchmarks.inputs import random_tensor
    from perfbot.benchmarks.model import ModelBenchmark, Variant
    from perfbot.benchmarks.server import Server
    from perfbot.benchmarks.speech_to_text import SpeechToText
    from perfbot.benchmarks.text_embedding import TextEmbedding
    from perfbot.benchmarks.text_generation import TextGeneration
    from perfbot.benchmarks.training import Training
    from perfbot.history import trend
    from perfbot.runtime.recording import record

__version__ = "0.3.0.dev0"
__all__ = [
    "Benchmark",
    "Command",
    "Diffusion",
    "ModelBenchmark",
    "Server",
    "Skip",
    "SpeechToText",
    "TextEmbedding",
    "TextGeneration",
    "Training",
    "Variant",
    "backfill",
    "benchmark",
    "compare",
    "errors",
    "profile",
    "random_tensor",
    "record",
    "run",
    "step",
    "trend",
    "versus",
]

# Loaded on first use: the command line needs none of these, and a worker cannot import the controller's half.
_HOMES = {
    "Benchmark": "benchmarks.base",
    "Command": "benchmarks.command",
    "Diffusion": "benchmarks.diffusion",
    "ModelBenchmark": "benchmarks.model",
    "Server": "benchmarks.server",
    "SpeechToText": "benchmarks.speech_to_text",
    "TextEmbedding": "benchmarks.text_embedding",
    "TextGeneration": "benchmarks.text_generation",
    "Training": "benchmarks.training",
    "backfill": "api",
    "Variant": "benchmarks.model",
    "benchmark": "benchmarks.base",
    "compare": "api",
    "profile": "api",
    "random_tensor": "benchmarks.inputs",
    "record": "runtime.recording",
    "run": "api",
    "trend": "history",
    "versus": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"perfbot has no {name!r}. It offers {', '.join(__all__)}.")
    return getattr(importlib.import_module(f"perfbot.{_HOMES[name]}"), name)

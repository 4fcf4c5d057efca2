"""Runs an exported model on OpenVINO's runtime, in a process that holds nothing of torch."""

import json
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from perfbot.benchmarks.options import as_json, whole_number
from perfbot.benchmarks.workload import Workload
from perfbot.errors import Unavailable
from perfbot.runtime import prepared
from perfbot.variants import greedy
from perfbot.variants.backend import overrides
from perfbot.variants.openvino import export

WEIGHT_TYPES = {"fp32": ("f32",), "int8": ("u8", "i8"), "int4": ("u4", "i4")}
# These shape the input. The exported model takes any size, so the cases of a sweep share it.
INPUT_OPTIONS = ("batch_size", "sequence_length", "new_tokens", "prompt", "prompt_tokens")
PROMPT = "prompt.npy"
# By default OpenVINO computes in bf16 where the CPU can, and keeps the attention cache in 8 bits.
FULL_PRECISION = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}


class OpenVinoWorkload(Workload):
    precision = "float32"
    times_loading = True

    def __init__(self, benchmark: Any, weights: str) -> None:
        super().__init__()
        self.benchmark = benchmark
        self.weights = weights
        self.quantization = None if weights == "fp32" else weights
        self.values = as_json(vars(benchmark))

    def build(self, details: dict[str, Any]) -> None:
        """Sets `call`."""
        raise NotImplementedError

    def load(self) -> None:
        benchmark = self.benchmark
        # Before the runtime starts its threads, while a fork is still safe.
        with self.untimed():
            folder = self._exported()
            self.build(json.loads((folder / export.DETAILS).read_text()))
        core = ov.Core()
        model = core.read_model(folder / export.MODEL)
        self.proof_of_model = {"ops": len(model.get_ops()), **self._proof_of_weights(model)}
        threads = {}
        if benchmark.threads is not None:
            threads["INFERENCE_NUM_THREADS"] = whole_number("threads", benchmark.threads)
        self.compiled = core.compile_model(
            model, "CPU", {"PERFORMANCE_HINT": "LATENCY", **FULL_PRECISION, **threads}
        )
        self.request = self.compiled.create_infer_request()

    def _exported(self) -> Path:
        # The user's own code may build another model for each size.
        is_own = overrides(self.benchmark, "model") or overrides(self.benchmark, "setup")
        values = {name: value for name, value in self.values.items() if is_own or name not in INPUT_OPTIONS}
        source = prepared.folder((type(self.benchmark), values), partial(export.export, self.benchmark))
        if not self.quantization:
            return source
        return prepared.folder((source, self.weights), partial(export.compress, source, self.weights))

    def _proof_of_weights(self, model: Any) -> dict[str, int]:
        layers = _weight_types(model)
        count = sum(layers[kind] for kind in WEIGHT_TYPES[self.weights])
        if not count:
            raise Unavailable(f"No weight of the exported model is {self.weights}.")
        constants = {f"{kind}_weights": number for kind, number in sorted(layers.items())}
        return {**constants, "quantized_layers": count} if self.quantization else constants

    def proof(self) -> dict[str, Any]:
        return {
            "device": "+".join(self.compiled.get_property("EXECUTION_DEVICES")).lower(),
            "dtype": self.compiled.get_property("INFERENCE_PRECISION_HINT").to_dtype().name,
            "threads": self.compiled.get_property("INFERENCE_NUM_THREADS"),
            **self.proof_of_model,
        }


class OpenVinoEmbedding(OpenVinoWorkload):
    def build(self, details: dict[str, Any]) -> None:
        ids, mask = self.benchmark._tokens(details["config"])
        self.arrays = [ids]
        self.work = (len(ids), "sequences")
        self.call = lambda: self.request.infer([ids, mask], share_inputs=True)[0]


class OpenVinoGeneration(OpenVinoWorkload, greedy.Greedy):
    def build(self, details: dict[str, Any]) -> None:
        def tokenize(folder: Path) -> None:
            ids = greedy.prompt_ids(self.benchmark, details["config"], details["vocabulary"])
            np.save(folder / PROMPT, ids)

        # A tokenizer would bring torch with it.
        folder = prepared.folder((type(self.benchmark), self.values, PROMPT), tokenize)
        self.prepare(np, np.load(folder / PROMPT), details["generation_config"], details["vocabulary"])

    def load(self) -> None:
        super().load()
        self.input_names = {name for port in self.compiled.inputs for name in port.get_names()}
        if not self.request.query_state():
            raise Unavailable("The exported model keeps no attention cache between tokens.")

    def generate(self, observe: Callable[[Any, Any], None]) -> None:
        """The model keeps its cache as state, so each step is given only the tokens that are new."""
        self.request.reset_state()
        history, rows, length = [self.prompt], len(self.prompt), 0
        for _ in range(self.benchmark.new_tokens):
            start, length = length, length + history[-1].shape[1]
            inputs = {
                "input_ids": history[-1],
                "attention_mask": np.ones((rows, length), np.int64),
                "position_ids": np.tile(np.arange(start, length, dtype=np.int64), (rows, 1)),
                "beam_idx": np.arange(rows, dtype=np.int32),
            }
            wanted = {name: value for name, value in inputs.items() if name in self.input_names}
            logits = self.request.infer(wanted, share_inputs=True, share_outputs=True)["logits"][:, -1]
            observe(*self.choose(logits, history))


def _weight_types(model: Any) -> Counter[str]:
    """By element type, the constants that hold a layer's weights: those that a product or a look-up reads."""
    constants = {}
    for op in model.get_ops():
        if (port := {"MatMul": 1, "Gather": 0}.get(op.get_type_name())) is not None:
            node = op.input_value(port).get_node()
            # Compressed weights are unpacked by a chain of ops, which leads back through each first input.
            while node.get_type_name() in ("Convert", "Subtract", "Multiply", "Reshape", "Transpose"):
                node = node.input_value(0).get_node()
            if node.get_type_name() == "Constant" and len(node.shape) > 1:
                constants[node.get_name()] = node.get_element_type().get_type_name()
    return Counter(constants.values())

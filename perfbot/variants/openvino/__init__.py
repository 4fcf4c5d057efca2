"""Intel's OpenVINO on the CPU, proven by the constants among the ops of the model that it compiled."""

from perfbot.benchmarks.model import ModelBenchmark
from perfbot.benchmarks.text_embedding import TextEmbedding
from perfbot.benchmarks.text_generation import TextGeneration
from perfbot.benchmarks.workload import Workload
from perfbot.errors import Unavailable
from perfbot.variants.backend import Backend


class OpenVinoBackend(Backend):
    name = "openvino"
    choices = {"weights": ("fp32", "int8", "int4")}
    installing = (
        "Install its own environment with `perfbot openvino`, and name it in the `interpreters` setting."
    )

    @property
    def weights(self) -> str:
        return self.options.get("weights", "fp32")

    def frameworks(self, benchmark: ModelBenchmark) -> list[str]:
        """Only the runtime: the rest is imported where a model is exported."""
        return ["openvino", "numpy"]

    def check(self, benchmark: ModelBenchmark) -> None:
        if not isinstance(benchmark, (TextGeneration, TextEmbedding)):
            raise Unavailable("The openvino variant runs text generation and embeddings only.")
        self.refuse_ignored(benchmark)
        if str(benchmark.dtype or "fp32").removeprefix("torch.") not in ("fp32", "float32"):
            raise Unavailable(f"The openvino variant computes in fp32, not in {benchmark.dtype}.")
        self.require(["openvino", "torch", "transformers"])
        if self.weights != "fp32":
            self.require(["nncf"])
        if isinstance(benchmark, TextGeneration):
            self.require(["optimum"])

    def workload(self, benchmark: ModelBenchmark) -> Workload:
        from perfbot.variants.openvino.workloads import OpenVinoEmbedding, OpenVinoGeneration

        kind = OpenVinoGeneration if isinstance(benchmark, TextGeneration) else OpenVinoEmbedding
        return kind(benchmark, self.weights)

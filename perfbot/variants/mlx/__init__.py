"""Apple's MLX: Metal on a Mac, the CPU build elsewhere. Proven by the arrays that it evaluated."""

import sys

from perfbot.benchmarks.model import ModelBenchmark
from perfbot.benchmarks.options import choice
from perfbot.benchmarks.text_embedding import TextEmbedding
from perfbot.benchmarks.text_generation import TextGeneration
from perfbot.benchmarks.workload import Workload
from perfbot.errors import Unavailable
from perfbot.variants.backend import Backend


class MlxBackend(Backend):
    name = "mlx"
    choices = {"dtype": ("fp32", "fp16", "bf16"), "weights": ("int8", "int4"), "compiled": ("compiled",)}
    # On Linux, plain `mlx` comes without the library that computes.
    packages = {"mlx": "mlx" if sys.platform == "darwin" else "'mlx[cpu]'", "mlx_lm": "mlx-lm"}

    def frameworks(self, benchmark: ModelBenchmark) -> list[str]:
        needed = ["mlx.core", "mlx.nn"]
        if isinstance(benchmark, TextGeneration):
            needed += ["mlx_lm", "transformers.models.auto.tokenization_auto"]
        if isinstance(benchmark, TextEmbedding):
            needed += ["numpy", "huggingface_hub"]
        # Random weights are drawn by torch, so that they equal eager's.
        return needed + (benchmark._frameworks() if getattr(benchmark, "random_weights", False) else [])

    def device_name(self, benchmark: ModelBenchmark) -> str:
        """Metal goes by torch's name for it, since both take the same GPU."""
        import mlx.core as mx

        wanted = "auto" if benchmark.device is None else str(benchmark.device)
        if wanted.startswith("cuda"):
            raise Unavailable(f"The mlx variant runs on Metal or on the CPU, not on {wanted}.")
        if choice("device", wanted, ("auto", "mps", "cpu")) != "cpu" and mx.metal.is_available():
            return "mps"
        if wanted == "mps":
            raise Unavailable("MLX finds no Metal device on this machine.")
        return "cpu"

    def check(self, benchmark: ModelBenchmark) -> None:
        super().check(benchmark)
        self.refuse_ignored(benchmark)

    def workload(self, benchmark: ModelBenchmark) -> Workload:
        from perfbot.variants.mlx import workloads

        arguments = benchmark, self.device_name(benchmark), self.options
        if isinstance(benchmark, TextGeneration):
            from perfbot.variants.mlx.generation import MlxGeneration

            return MlxGeneration(*arguments)
        if isinstance(benchmark, TextEmbedding):
            return workloads.MlxEmbedding(*arguments)
        if type(benchmark)._workload is ModelBenchmark._workload:
            return workloads.MlxModule(*arguments)
        raise Unavailable("The mlx variant runs text generation, embeddings and your own MLX modules only.")

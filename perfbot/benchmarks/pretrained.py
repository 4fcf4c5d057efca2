"""What the tasks that load a transformers model have in common."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perfbot.benchmarks import casting, hub
from perfbot.benchmarks.model import ModelBenchmark, TorchWorkload
from perfbot.benchmarks.options import torch_module


class Pretrained(ModelBenchmark):
    model_id: str | Path | None = None
    revision: str | None = None
    # For the `mlx` variants: a checkpoint that is already in MLX's format.
    mlx_model_id: str | Path | Mapping[str, str | Path] | None = None
    # Builds the model from its config alone, so that no weights are downloaded.
    random_weights: bool = False
    trust_remote_code: bool = False
    batch_size: int = 1
    _needs = {"a `model_id`": ["model_id", "model"]}

    def _frameworks(self) -> list[str]:
        return ["torch", "transformers.modeling_utils", "transformers.models.auto.modeling_auto"]

    def _comes_with(self, files: tuple[str, ...]) -> bool:
        """Whether `model_id` has any of these files. A model on the hub is taken to."""
        if self.model_id is None:
            return False
        folder = hub.find_folder(self.model_id)
        return not folder or any((folder / name).exists() for name in files)

    def _load_model(self, kind: Any) -> Any:
        from transformers import AutoConfig

        if self.random_weights:
            return hub.with_random_weights(
                kind, self._pretrained(AutoConfig), self._dtype(), self.trust_remote_code
            )
        return self._pretrained(kind, dtype=self._dtype())

    def _pretrained(self, kind: Any, **options: Any) -> Any:
        assert self.model_id
        return hub.load(
            kind.from_pretrained,
            self.model_id,
            self.revision,
            trust_remote_code=self.trust_remote_code,
            **options,
        )


class PretrainedWorkload(TorchWorkload):
    benchmark: Pretrained

    def build(self) -> None:
        """Sets `module`, on the device and in the benchmark's dtype."""
        from transformers.utils import logging

        logging.disable_progress_bar()
        benchmark = self.benchmark
        self.module = torch_module(benchmark.model()).to(self.device.name).eval()
        # Casting again would also cast the layers that loading kept in fp32 on purpose.
        if benchmark.dtype is not None and getattr(self.module, "dtype", None) != benchmark._dtype():
            casting.cast_weights(self.module, benchmark._dtype())

"""What the tasks that load a transformers model have in common."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perfbot.benchmarks import casting, hub
from perfbot.benchmarks.model import ModelBenchmark, TorchWorkload
from perfbot.benchmarks.options import torch_module, whole_number


class Pretrained(ModelBenchmark):
    model_id: str | Path | None = None
    revision: str | None = None
    # For the `mlx` variants: a checkpoint that is already in MLX's format.
    mlx_model_id: str | Path | Mapping[str, str | Path] | None = None
    # Builds the model from its config alone, so that no weights are downloaded.
    random_weights: bool = False
    trust_remote_code: bool = False
    batch_size: int = 1
    _needs = [["model_id", "model"]]

    def _frameworks(self) -> list[str]:
        return ["torch", "transformers.modeling_utils", "transformers.models.auto.modeling_auto"]

    def _load_model(self, kind: Any) -> Any:
        from transformers import AutoConfig

        if self.random_weights:
            config = self._pretrained(AutoConfig)
            return hub.with_random_weights(kind, config, self._dtype(), self.trust_remote_code)
        return self._pretrained(kind, dtype=self._dtype())

    def _pretrained(self, kind: Any, **options: Any) -> Any:
        assert self.model_id is not None
        options["trust_remote_code"] = self.trust_remote_code
        return hub.load(kind.from_pretrained, self.model_id, self.revision, **options)


class PretrainedWorkload(TorchWorkload):
    benchmark: Pretrained

    def load(self) -> None:
        from transformers.utils import logging

        logging.disable_progress_bar()
        whole_number("batch_size", self.benchmark.batch_size)
        super().load()

    def place(self, module: Any) -> None:
        """Make it `module`, on the device and in the benchmark's dtype."""
        self.module = torch_module(module).to(self.device.name).eval()
        dtype = self.benchmark._dtype()
        # Casting again would also cast the layers that loading kept in fp32 on purpose.
        if self.benchmark.dtype is not None and getattr(module, "dtype", None) != dtype:
            casting.cast_weights(module, dtype)

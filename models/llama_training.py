"""Trains a Llama on random tokens: a small one with random weights, or with `--set model_id=ID` a pretrained one."""

from typing import Any

import perfbot
from perfbot.benchmarks import hub


class LlamaTraining(perfbot.Training):
    variants = ["eager", "compiled"]
    model_id: str | None = None
    revision: str | None = None
    sequence_length = 64

    def model(self) -> Any:
        from transformers import AutoModelForCausalLM, LlamaConfig

        if self.model_id is not None:
            model = hub.load(
                AutoModelForCausalLM.from_pretrained, self.model_id, self.revision, dtype="float32"
            )
        else:
            sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
            model = AutoModelForCausalLM.from_config(
                LlamaConfig(vocab_size=1024, num_attention_heads=4, **sizes)
            )
        self.vocabulary = model.get_input_embeddings().num_embeddings
        return model

    def dataset(self) -> Any:
        shape = (self.steps * self.batch_size * (self.ranks or 1), self.sequence_length)
        rows = perfbot.random_tensor(shape, dtype="int64", values=(1, self.vocabulary - 1))
        return [{"input_ids": row, "labels": row} for row in rows]

"""Sentence embeddings: an encoder's last hidden states, averaged over each sequence's tokens."""

import math
from collections.abc import Mapping
from typing import Any

from perfbot.benchmarks.options import whole_number
from perfbot.benchmarks.pretrained import Pretrained, PretrainedWorkload
from perfbot.errors import BenchmarkError
from perfbot.runtime.seeds import SEED, seed_everything

DEFAULT_LENGTH = 256
# The lowest ids are padding and other special tokens, which some encoders give no position.
SPECIAL_TOKENS = 4
# These count positions from after the padding token's id.
OFFSET_POSITIONS = ("roberta", "xlm-roberta", "camembert", "mpnet")


class TextEmbedding(Pretrained):
    """Set `model_id`, or write `model`. The default dtype is fp16 on a GPU and fp32 on a CPU.

    `inputs` may return `input_ids` and `attention_mask`, as a tokenizer does. Otherwise the tokens are random.
    """

    # In tokens. The default is 256, or the most that the model takes if that is less.
    sequence_length: int | None = None

    def model(self) -> Any:
        """Loads `model_id`. Override it to build the encoder with your own code."""
        from transformers import AutoModel

        return self._load_model(AutoModel)

    def _tokens(self, config: Mapping[str, Any]) -> tuple[Any, Any]:
        """Token ids and their mask as NumPy arrays, the same for every backend."""
        import numpy as np

        seed_everything()
        if (given := self.inputs()) is not None:
            return _given_tokens(given)
        longest = config.get("max_position_embeddings") or math.inf
        if config.get("model_type") in OFFSET_POSITIONS:
            longest -= config.get("pad_token_id", 1) + 1
        length = min(DEFAULT_LENGTH, longest) if self.sequence_length is None else self.sequence_length
        shape = whole_number("batch_size", self.batch_size), whole_number("sequence_length", length)
        if length > longest:
            raise BenchmarkError(
                f"`sequence_length` is {length}, but the model takes {longest} at most. Lower it."
            )
        if not (vocabulary := config.get("vocab_size")):
            raise BenchmarkError("The model has no `config.vocab_size` to draw tokens from. Write `inputs`.")
        # RandomState's stream is the same in every release of NumPy, and so in every interpreter.
        lowest = min(SPECIAL_TOKENS, vocabulary - 1)
        ids = np.random.RandomState(SEED).randint(lowest, vocabulary, shape, np.int64)
        return ids, np.ones_like(ids)

    def _workload(self) -> PretrainedWorkload:
        return EmbeddingWorkload(self)


class EmbeddingWorkload(PretrainedWorkload):
    benchmark: TextEmbedding

    def build(self) -> None:
        import torch

        super().build()
        ids, mask = self.on_device([*map(torch.from_numpy, self.benchmark._tokens(config_of(self.module)))])
        self.arrays = [ids]
        self.work = (len(ids), "sequences")
        self.forward = self._embed
        self.call = lambda: self.forward(ids, mask)

    def compile(self, mode: str) -> None:
        import torch

        self.forward = torch.compile(self._embed, mode=mode)

    def _embed(self, ids: Any, mask: Any) -> Any:
        result = self.module(input_ids=ids, attention_mask=mask)
        states = result if hasattr(result, "shape") else result[0]
        if states.shape[:-1] != ids.shape:
            raise BenchmarkError(
                f"The model gave a tensor of shape {tuple(states.shape)}. Return one vector for each token."
            )
        # Scaling comes before the sum, which could overflow at 16 bits.
        weights = (mask / mask.sum(1, keepdim=True)).to(states.dtype)
        return (weights.unsqueeze(1) @ states).squeeze(1)


def config_of(module: Any) -> dict[str, Any]:
    config: Any = getattr(module, "config", None)
    return config.to_dict() if hasattr(config, "to_dict") else dict(getattr(config, "__dict__", {}))


def _given_tokens(given: Any) -> tuple[Any, Any]:
    import numpy as np

    try:
        ids = np.array(given["input_ids"], np.int64)
        mask = np.array(given.get("attention_mask", np.ones_like(ids)), np.int64)
        if ids.ndim == 2 and ids.size and mask.shape == ids.shape and mask.any(1).all():
            return ids, mask
    except (AttributeError, IndexError, KeyError, TypeError, ValueError):
        pass
    raise BenchmarkError(
        "`inputs` must return a dict with `input_ids` and `attention_mask`: rows of one length, none all padding. "
        "A tokenizer gives that with `padding=True`."
    )

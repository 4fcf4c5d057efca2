"""Tiny models whose weights are large enough for attention and positions to show in the output."""

import torch
from transformers import AutoConfig, AutoModel

import perfbot
from tests import tiny

SPREAD = 0.08


class Chat(perfbot.TextGeneration):
    new_tokens = 6


class Search(perfbot.TextEmbedding):
    batch_size = 2
    sequence_length = 12


class Padded(Search):
    def inputs(self):
        return {"input_ids": [[5, 6, 7, 8], [9, 10, 1, 1]], "attention_mask": [[1, 1, 1, 1], [1, 1, 0, 0]]}


def save_lively_llama(folder, **changes):
    return tiny.save_llama(folder, initializer_range=SPREAD, **changes)


def save_encoder(folder, model_type="bert"):
    sizes = {
        "hidden_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 32,
    }
    inner = {"hidden_dim" if model_type == "distilbert" else "intermediate_size": 128}
    config = AutoConfig.for_model(model_type, vocab_size=128, initializer_range=SPREAD, **sizes, **inner)
    torch.manual_seed(0)
    model = AutoModel.from_config(config)
    # Biases start at zero and norms at one, which would hide any mix-up between them.
    for weight in model.parameters():
        if weight.dim() == 1:
            weight.data += SPREAD * torch.randn_like(weight)
    model.save_pretrained(folder)
    return folder

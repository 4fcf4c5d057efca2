"""Tiny real models with random weights."""

import torch
from transformers import LlamaConfig, LlamaForCausalLM


def save_llama(folder, **changes):
    sizes = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    torch.manual_seed(0)
    config = LlamaConfig(**{**sizes, "num_attention_heads": 4, "num_key_value_heads": 2, **changes})
    LlamaForCausalLM(config).save_pretrained(folder)
    return folder

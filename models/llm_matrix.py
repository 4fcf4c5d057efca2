"""Model × attention × weights, from one class. Choose a part of it with `--subset`."""

import perfbot

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"]
UNQUANTIZED = ["eager", "fp16", "bf16"]
QUANTIZED = ["int8", "int4", "bnb_int8", "nf4"]


class LlmMatrix(perfbot.TextGeneration):
    """Only configs are downloaded. `--set model_id=...` takes any causal language model."""

    random_weights = True
    prompt_tokens = 32
    new_tokens = 16
    variants = [*UNQUANTIZED, *QUANTIZED]
    params = {"model_id": MODELS, "attention": ["eager", "sdpa"]}
    subsets = {
        "unquantized": {"variant": UNQUANTIZED},
        "quantized": {"variant": QUANTIZED},
        "torchao": {"variant": ["int8", "int4"]},
        "bitsandbytes": {"variant": ["bnb_int8", "nf4"]},
    }

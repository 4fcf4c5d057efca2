"""A Llama: greedy generation with the cache on."""

import perfbot


class Llama(perfbot.TextGeneration):
    """Subclass it, or pass `--set`, to change the model or any other option of TextGeneration."""

    model_id = "HuggingFaceTB/SmolLM2-135M-Instruct"
    variants = ["eager", "compiled", "kernelized"]
    subsets = {"quick": {"variant": ["eager", "kernelized"]}}

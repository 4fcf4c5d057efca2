"""Greedy generation with mlx-lm's models and caches."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx_lm import utils
from mlx_lm.models import gpt2
from mlx_lm.models.cache import KVCache, make_prompt_cache

from perfbot.benchmarks.text_generation import TextGeneration
from perfbot.errors import BenchmarkError, Unavailable
from perfbot.variants import greedy
from perfbot.variants.mlx.workloads import MlxWorkload

# As in mlx-lm: a long prompt goes in pieces, which bounds the memory that attention takes.
PREFILL_TOKENS = 2048
start_computing: Callable[[Any], None] = mx.async_eval


class FixedCache:
    """One layer's keys and values, in arrays of one shape at every step: one graph then serves every token."""

    def __init__(self, keys: Any, values: Any, offset: Any) -> None:
        self.keys, self.values, self.offset = keys, values, offset

    def update_and_fetch(self, keys: Any, values: Any) -> tuple[Any, Any]:
        self.keys = mx.slice_update(self.keys, keys, self.offset[None], axes=(2,))
        self.values = mx.slice_update(self.values, values, self.offset[None], axes=(2,))
        return self.keys, self.values

    def make_mask(self, length: int, return_array: bool = False, window_size: int | None = None) -> Any:
        ages = self.offset - mx.arange(self.keys.shape[2])[None]
        return (ages >= 0) & (ages < window_size) if window_size else ages >= 0


class MlxGeneration(greedy.Greedy, MlxWorkload):
    benchmark: TextGeneration

    def build(self) -> None:
        checkpoint = self.open(read)
        if not (vocabulary := checkpoint.config.get("text_config", checkpoint.config).get("vocab_size")):
            raise BenchmarkError("The model has no `args.vocab_size`. Give it one, as mlx-lm's models have.")
        self.fixed_step = self.maybe_compiled(self._fixed_step)
        if self.compiled and any(type(layer) is not KVCache for layer in make_prompt_cache(self.module)):
            raise Unavailable("This model has a rotating or recurrent cache, which mx.compile cannot follow.")
        ids = greedy.prompt_ids(self.benchmark, checkpoint.config, vocabulary)
        self.prepare(mx, ids, checkpoint.generation_config, vocabulary)
        if self.device.name != "cpu":
            # As mlx-lm does, so that the system cannot page the weights out between tokens.
            mx.set_wired_limit(int(mx.device_info()["max_recommended_working_set_size"]))

    def generate(self, observe: Callable[[Any, Any], None]) -> None:
        cache = make_prompt_cache(self.module)
        context = self.prompt[:, :-1]
        for start in range(0, context.shape[1], PREFILL_TOKENS):
            # Only the cache is evaluated, so these tokens' logits are never computed.
            self.module(context[:, start : start + PREFILL_TOKENS], cache=cache)
            mx.eval([layer.state for layer in cache])
        history = [self.prompt]

        def submit(logits: Any) -> tuple[Any, Any]:
            step = self.choose(logits[:, -1].astype(mx.float32), history)
            start_computing(step[0])
            return step

        def finish(step: tuple[Any, Any]) -> None:
            mx.eval(step[0])
            observe(*step)

        running = submit(self.module(self.prompt[:, -1:], cache=cache))
        decode = self._decoder(cache)
        for _ in range(self.benchmark.new_tokens - 1):
            # As in mlx-lm, a step is submitted before the last one is waited for, so the device never idles.
            following = submit(decode(history[-1]))
            finish(running)
            running = following
        finish(running)
        self.evaluated = len(history) - 1

    def _decoder(self, cache: list[Any]) -> Callable[[Any], Any]:
        if not self.compiled:
            return lambda token: self.module(token, cache=cache)
        length = self.prompt.shape[1]
        room = [(0, 0), (0, 0), (0, self.benchmark.new_tokens - 1), (0, 0)]
        state = [
            [mx.pad(part[:, :, :length], room) for part in (layer.keys, layer.values)] for layer in cache
        ]
        offsets = itertools.count(length)
        cache.clear()

        def decode(token: Any) -> Any:
            logits, state[:] = self.fixed_step(token, state, mx.array(next(offsets)))
            return logits

        return decode

    def _fixed_step(self, token: Any, state: list[Any], offset: Any) -> tuple[Any, list[Any]]:
        cache = [FixedCache(keys, values, offset) for keys, values in state]
        return self.module(token, cache=cache), [[layer.keys, layer.values] for layer in cache]


class Gpt2(gpt2.Model):
    """mlx-lm knows only the names in the first GPT-2 checkpoints, not those that transformers saves now."""

    def sanitize(self, weights: dict[str, Any]) -> dict[str, Any]:
        kept = {name: weight for name, weight in weights.items() if not name.endswith("masked_bias")}
        kept.pop("lm_head.weight", None)
        return super().sanitize({name.removeprefix("transformer."): weight for name, weight in kept.items()})


def read(folder: Path, config: dict[str, Any], trust_remote_code: bool) -> Any:
    options: dict[str, Any] = {
        "trust_remote_code": trust_remote_code,
        "model_config": _as_mlx_lm_reads(config),
    }
    if config.get("model_type") == "gpt2":
        options["get_model_classes"] = lambda config: (Gpt2, gpt2.ModelArgs)
    try:
        return utils.load_model(folder, lazy=True, **options)[0]
    except ValueError as error:
        if "not supported" not in str(error):
            raise
        raise Unavailable(f"mlx-lm has no {config.get('model_type')} model.") from None


def _as_mlx_lm_reads(config: dict[str, Any]) -> dict[str, Any]:
    """The older keys for what transformers 5 saves. Without them, mlx-lm would silently take its defaults."""
    older = {"n_ctx": config["n_positions"]} if "n_positions" in config else {}
    rope = config.get("rope_parameters") or {}
    if "rope_theta" in rope:
        older["rope_theta"] = rope["rope_theta"]
    if rope.get("rope_type", "default") != "default":
        older["rope_scaling"] = rope
    return {key: value for key, value in older.items() if config.get(key) is None}

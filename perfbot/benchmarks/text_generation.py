"""Greedy generation from a language model, causal or with an encoder, with the cache on."""

import contextlib
import importlib.util
import itertools
import math
import random
from typing import Any

from perfbot.benchmarks.options import choice, dtype_name, whole_number
from perfbot.benchmarks.pretrained import Pretrained, PretrainedWorkload
from perfbot.benchmarks.workload import Workload
from perfbot.errors import BenchmarkError, Unavailable
from perfbot.runtime import steps
from perfbot.runtime.outputs import Generation

SDPA_BACKENDS = {
    "sdpa_math": "MATH",
    "sdpa_flash": "FLASH_ATTENTION",
    "sdpa_efficient": "EFFICIENT_ATTENTION",
    "sdpa_cudnn": "CUDNN_ATTENTION",
}
ATTENTIONS = ("eager", "sdpa", *SDPA_BACKENDS, "flash_attention_2")
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.json")
# The length of the made-up prompt for a model that has no tokenizer.
FALLBACK_PROMPT_TOKENS = 16
BRIEF_TOKENS = 3
NOT_TEXT = (
    "The encoder of a {} model takes no text. For speech, subclass perfbot.SpeechToText; "
    "for anything else, perfbot.ModelBenchmark with a `call`."
)


class TextGeneration(Pretrained):
    """Set `model_id`, or write `model`. The default dtype is fp16 on a GPU and fp32 on a CPU."""

    prompt: str = "The history of computing begins long before the first computer. It"
    # A prompt of this many seeded random tokens, in place of `prompt`.
    prompt_tokens: int | None = None
    new_tokens: int = 100
    # eager, sdpa, flash_attention_2, or sdpa held to a backend: sdpa_math, sdpa_flash, sdpa_efficient, sdpa_cudnn.
    attention: str | None = None

    def model(self) -> Any:
        """Loads `model_id`. Override it to build the model with your own code."""
        from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

        config = self._pretrained(AutoConfig)
        if not getattr(config, "is_encoder_decoder", False):
            return self._load_model(AutoModelForCausalLM)
        # As a causal model, transformers would load its decoder alone, without a word.
        if type(config) not in AutoModelForSeq2SeqLM._model_mapping and not self.trust_remote_code:
            raise BenchmarkError(NOT_TEXT.format(config.model_type))
        return self._load_model(AutoModelForSeq2SeqLM)

    def tokenizer(self) -> Any:
        """The tokenizer of `model_id`, or None for a model that has none."""
        from transformers import AutoTokenizer

        return self._pretrained(AutoTokenizer) if self._comes_with(TOKENIZER_FILES) else None

    def generate_options(self) -> dict[str, Any]:
        """More arguments for `generate`, such as your own logits processors."""
        return {}

    def _prompt_ids(self, vocabulary: int) -> list[int]:
        if self.prompt_tokens is not None or (tokenizer := self.tokenizer()) is None:
            length = FALLBACK_PROMPT_TOKENS if self.prompt_tokens is None else self.prompt_tokens
            return random.Random(0).choices(range(vocabulary), k=whole_number("prompt_tokens", length))
        if ids := tokenizer(str(self.prompt))["input_ids"]:
            return ids
        raise BenchmarkError("`prompt` gives no tokens. Write a longer one, or set `prompt_tokens`.")

    def _frameworks(self) -> list[str]:
        return [
            *super()._frameworks(),
            "transformers.generation.utils",
            "transformers.models.auto.tokenization_auto",
        ]

    def _workload(self) -> "GenerationWorkload":
        return GenerationWorkload(self)


class GenerationWorkload(PretrainedWorkload):
    benchmark: TextGeneration
    # How many tokens the result has before the new ones. A decoder's own start shows in the first call.
    start: int | None = None
    # Whether the logits processors are called once for each token.
    marks_tokens = True

    def build(self) -> None:
        benchmark = self.benchmark
        whole_number("new_tokens", benchmark.new_tokens)
        whole_number("batch_size", benchmark.batch_size)
        super().build()
        module = self.module
        if not hasattr(module, "generate") or not hasattr(module, "get_input_embeddings"):
            raise BenchmarkError(
                f"`model` returned {type(module).__name__}. Return a model that has `generate` as in transformers, "
                "or subclass perfbot.ModelBenchmark and write `call`."
            )
        self.has_encoder = getattr(module.config, "is_encoder_decoder", False)
        self.precision = dtype_name(module.dtype)
        self._choose_attention(benchmark.attention)
        self.prompt, own_options = self.arguments()
        self.arrays = [self.prompt]
        self.options = {
            # Stopping at an end-of-text token would make a model that says less look faster.
            "min_new_tokens": benchmark.new_tokens,
            "max_new_tokens": benchmark.new_tokens,
            "do_sample": False,
            "num_beams": 1,
            "use_cache": True,
            # transformers compiles by itself on a GPU when the cache is static.
            "disable_compile": True,
            **own_options,
            **(extra := benchmark.generate_options()),
        }
        self.processors = list(self.options.pop("logits_processor", []))
        self.call = self._timed_generate
        # Other options, such as a draft model, need a whole call to show what they do.
        if not self.has_encoder and extra.keys() <= {"logits_processor"}:
            self.brief_call = self.second_call
        self.encoder_marks: list[Any] = []
        if self.has_encoder:
            encoder = self.module.get_encoder()
            for register in (encoder.register_forward_pre_hook, encoder.register_forward_hook):
                register(lambda *_: self.encoder_marks.append(self.device.mark()))

    def arguments(self) -> tuple[Any, dict[str, Any]]:
        """The first argument of `generate`, and the keywords that go with it."""
        import torch

        benchmark = self.benchmark
        if getattr(self.module, "main_input_name", "input_ids") != "input_ids":
            raise BenchmarkError(NOT_TEXT.format(self.module.config.model_type))
        ids = benchmark._prompt_ids(self.module.get_input_embeddings().num_embeddings)
        # Learned positions run out, which on a GPU would only show as a device-side assertion.
        most = getattr(self.module.config, "n_positions", math.inf)
        if not self.has_encoder and len(ids) + benchmark.new_tokens > most:
            raise BenchmarkError(
                f"The model takes {most} tokens at most, and the prompt has {len(ids)}. Lower `new_tokens`."
            )
        prompt = torch.tensor([ids] * benchmark.batch_size, device=self.device.name)
        options = {"attention_mask": torch.ones_like(prompt)}
        if self.has_encoder:
            return prompt, options
        self.start = len(ids)
        return prompt, {**options, "pad_token_id": 0}

    def compile(self, mode: str) -> None:
        import torch
        from transformers import CompileConfig

        if self.has_encoder:
            encoder = self.module.get_encoder()
            # The decoder's first CUDA graph would overwrite a result that the encoder's had left.
            plain = "max-autotune-no-cudagraphs" if mode.startswith("max-autotune") else "default"
            encoder.forward = torch.compile(encoder.forward, mode=plain)
        config = CompileConfig(mode=mode, fullgraph=False)
        # Without this, `generate` compiles nothing on a CPU.
        config._compile_all_devices = True
        self.options.update(cache_implementation="static", compile_config=config, disable_compile=False)
        self._reuse_static_cache()

    def _reuse_static_cache(self) -> None:
        """transformers makes one for each call. At another address, CUDA graphs would be recorded again, and timed."""
        if (prepare := getattr(self.module, "_prepare_static_cache", None)) is None:
            return
        caches: dict[str, Any] = {}

        def prepare_once(*arguments: Any, **options: Any) -> Any:
            key = str([one for one in (*arguments, *options.values()) if isinstance(one, int | str)])
            if key in caches:
                caches[key].reset()
            else:
                caches[key] = prepare(*arguments, **options)
            return caches[key]

        self.module._prepare_static_cache = prepare_once

    def checked_call(self) -> Generation:
        leaders = []

        def keep_leaders(ids: Any, scores: Any) -> Any:
            if self.start is None:
                self.start = ids.shape[1]
            leaders.append(scores.topk(min(Generation.LEADERS, scores.shape[-1])))
            steps.boundary()
            return scores

        try:
            tokens, _ = self._generate(keep_leaders)
        except RuntimeError as error:
            if self.benchmark.attention and lacks_attention_kernel(error):
                raise Unavailable(
                    f"{self.benchmark.attention} attention has no kernel for this model on {self.device.name}."
                ) from None
            raise
        self.work = (len(tokens) * self.benchmark.new_tokens, "tokens")
        # With a draft model or look-ahead, logits are also computed for tokens that are only proposed.
        self.marks_tokens = len(leaders) == tokens.shape[1]
        if not self.marks_tokens:
            tokens, scores = self._generate(None, output_scores=True, return_dict_in_generate=True)
            leaders.clear()
            for step in scores:
                keep_leaders(None, step)
        rows = range(len(tokens))
        return Generation(
            tokens=tokens.tolist(),
            leaders=[[step.indices[row].tolist() for step in leaders] for row in rows],
            scores=[[step.values[row].tolist() for step in leaders] for row in rows],
            is_sampled=bool(self.options["do_sample"]) or self.options["num_beams"] > 1,
        )

    def second_call(self) -> Generation:
        """Stops after a few tokens. A lower `max_new_tokens` would give a static cache another shape."""
        usual = self.options, self.marks_tokens
        self.options = {**self.options, "stopping_criteria": [self._has_enough]}
        try:
            return self.checked_call()
        finally:
            self.options, self.marks_tokens = usual

    def _has_enough(self, ids: Any, _: Any) -> bool:
        return ids.shape[1] - self.start >= BRIEF_TOKENS

    def output(self, result: Any) -> None:
        """Tokens alone cannot tell a near tie from a fault, so only `checked_call` is checked."""

    def proof(self) -> dict[str, Any]:
        attention = self.benchmark.attention or self.module.config._attn_implementation
        return super().proof() | {"attention": attention}

    def _choose_attention(self, attention: str | None) -> None:
        from torch.nn.attention import SDPBackend, sdpa_kernel

        if attention is None:
            return
        backend = SDPA_BACKENDS.get(choice("attention", attention, ATTENTIONS))
        implementation = "sdpa" if backend else attention
        if attention == "flash_attention_2":
            self._require_flash_attn()
        with contextlib.suppress(ValueError):
            self.module.set_attn_implementation(implementation)
        if self.module.config._attn_implementation != implementation:
            raise Unavailable(f"{type(self.module).__name__} cannot switch to {implementation} attention.")
        if backend:
            # With the others switched off, torch raises rather than falls back.
            self.held.enter_context(sdpa_kernel(getattr(SDPBackend, backend)))

    def _require_flash_attn(self) -> None:
        """transformers would put another kernel in its place."""
        if not self.device.name.startswith("cuda"):
            raise Unavailable(f"flash_attention_2 needs a CUDA device, and this is {self.device.name}.")
        if importlib.util.find_spec("flash_attn") is None:
            raise Unavailable("Needs flash_attn. Install it with `pip install flash-attn`.")

    def _generate(self, observer: Any, **more: Any) -> tuple[Any, Any]:
        """The new tokens, and their scores if those are asked for."""
        from transformers import LogitsProcessorList

        processors = LogitsProcessorList([*self.processors, observer] if observer else self.processors)
        self.encoder_marks.clear()
        result = self.module.generate(self.prompt, logits_processor=processors, **self.options | more)
        tokens = getattr(result, "sequences", result)[:, self.start :]
        if tokens.shape[1] != self.benchmark.new_tokens and self.options.get("stopping_criteria") != [
            self._has_enough
        ]:
            raise BenchmarkError(
                f"Generation gave {tokens.shape[1]} tokens, not {self.benchmark.new_tokens}. "
                "Remove whatever stops it early."
            )
        return tokens, getattr(result, "scores", None)

    def _timed_generate(self) -> Any:
        device, count = self.device, self.benchmark.new_tokens
        self.marks = [device.mark()]
        numbers = itertools.count(1)

        def mark_token(_: Any, scores: Any) -> Any:
            # Waiting for every token would change the generation, and hide a wait that a commit adds.
            if next(numbers) in (1, count) or not device.mark_stalls:
                self.marks.append(device.mark())
            steps.boundary()
            return scores

        tokens, _ = self._generate(mark_token if self.marks_tokens else None)
        if seconds := self.step_seconds():
            record_tokens(self, seconds, each=not device.mark_stalls)
        if marks := self.encoder_marks:
            self.record("encoder_latency", sum(map(device.seconds, marks[::2], marks[1::2])))
        return tokens


def lacks_attention_kernel(error: Exception) -> bool:
    return "No available kernel" in str(error) or "No viable backend" in str(error)


def record_tokens(workload: Workload, seconds: list[float], *, each: bool = True) -> None:
    """Takes the time of the first token, then that of `each` later one, or of them all."""
    first, *rest = seconds
    workload.record("time_to_first_token", first)
    if rest:
        workload.record("decode_latency", sum(rest))
    if rest and each:
        workload.record("per_token_latency", *rest)

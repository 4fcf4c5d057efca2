"""Transcription with a model such as Whisper: its encoder, then greedy generation."""

import math
from typing import Any

from perfbot.benchmarks.text_generation import GenerationWorkload, TextGeneration
from perfbot.errors import BenchmarkError
from perfbot.runtime.seeds import SEED, seed_everything

SAMPLING_RATE = 16_000
# Whisper's window. It would cut a longer recording off.
MOST_SECONDS = 30
EXTRACTOR_FILES = ("preprocessor_config.json", "processor_config.json")


class SpeechToText(TextGeneration):
    """Set `model_id`, or write `model`. Turning the audio into features is not timed.

    `inputs` may return the encoder's features, as a tensor or as a processor does.
    """

    new_tokens: int = 32
    # Of the made-up recording.
    audio_seconds: float = 10
    # For a multilingual model. With None it detects the language, which runs the encoder twice.
    language: str | None = "en"

    def model(self) -> Any:
        """Loads `model_id`. Override it to build the model with your own code."""
        from transformers import AutoConfig, AutoModelForSpeechSeq2Seq

        config = self._pretrained(AutoConfig)
        if type(config) not in AutoModelForSpeechSeq2Seq._model_mapping and not self.trust_remote_code:
            raise BenchmarkError(
                f"A {config.model_type} model does not generate text from speech. For text, subclass "
                "perfbot.TextGeneration; for a model of one pass, perfbot.ModelBenchmark."
            )
        return self._load_model(AutoModelForSpeechSeq2Seq)

    def audio(self) -> Any:
        """One recording, as samples at 16 kHz. The default is a seeded tone that glides, with noise."""
        import numpy as np

        seconds = self.audio_seconds
        if not isinstance(seconds, int | float) or not 0.1 <= seconds <= MOST_SECONDS:
            raise BenchmarkError(f"`audio_seconds` cannot be {seconds!r}. Give 0.1 to {MOST_SECONDS}.")
        time = np.arange(round(seconds * SAMPLING_RATE)) / SAMPLING_RATE
        tone = np.sin(math.tau * (220 * time + 30 * np.sin(math.tau * time)))
        return 0.2 * tone + 0.02 * np.random.RandomState(SEED).randn(len(time))

    def _features(self, config: Any) -> Any:
        import numpy as np
        from transformers import AutoFeatureExtractor, WhisperFeatureExtractor

        seed_everything()
        if (given := self.inputs()) is not None:
            return given
        audio = np.asarray(self.audio(), np.float32)
        if audio.ndim != 1 or not 0 < len(audio) <= MOST_SECONDS * SAMPLING_RATE:
            raise BenchmarkError(
                f"`audio` has the shape {audio.shape}. Return one channel of up to {MOST_SECONDS} s at 16 kHz."
            )
        options = {"sampling_rate": SAMPLING_RATE, "return_tensors": "pt"}
        if self._comes_with(EXTRACTOR_FILES):
            extractor = self._pretrained(AutoFeatureExtractor)
        elif config.model_type == "whisper":
            extractor = WhisperFeatureExtractor(feature_size=config.num_mel_bins)
            # Its convolutions halve the frames.
            options["max_length"] = 2 * config.max_source_positions * extractor.hop_length
        else:
            raise BenchmarkError("The model comes with no feature extractor. Write `inputs`.")
        return extractor([audio] * self.batch_size, **options)

    def _workload(self) -> GenerationWorkload:
        return SpeechWorkload(self)


class SpeechWorkload(GenerationWorkload):
    benchmark: SpeechToText

    def arguments(self) -> tuple[Any, dict[str, Any]]:
        module, name = self.module, self.module.main_input_name
        with self.untimed():
            features = self.benchmark._features(module.config)
        options = dict(features) if hasattr(features, "keys") else {name: features}
        if not hasattr(options.get(name), "is_floating_point"):
            raise BenchmarkError(f"`inputs` must return a tensor, or a dict with a tensor for `{name}`.")
        options = self.on_device(options, module.dtype)
        if module.config.model_type == "whisper":
            # Otherwise it would go on from a timestamp that it has made up, and strip tokens from the result.
            options["force_unique_generate_call"] = True
            if getattr(module.generation_config, "is_multilingual", False):
                options["language"] = self.benchmark.language
        return options.pop(name), options

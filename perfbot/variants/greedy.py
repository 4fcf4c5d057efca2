"""Greedy decoding as transformers does it, so that another backend's text can be checked against eager's."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from perfbot.benchmarks.options import whole_number
from perfbot.benchmarks.text_generation import TextGeneration, record_tokens
from perfbot.benchmarks.workload import Workload
from perfbot.errors import BenchmarkError
from perfbot.runtime import clock, steps
from perfbot.runtime.outputs import Generation


def prompt_ids(benchmark: TextGeneration, config: Mapping[str, Any], vocabulary: int) -> list[int]:
    whole_number("batch_size", benchmark.batch_size)
    ids = list(benchmark._prompt_ids(vocabulary))
    # Past the end of a table of learned positions, MLX would read whatever lies there.
    if len(ids) + whole_number("new_tokens", benchmark.new_tokens) > config.get("n_positions", math.inf):
        raise BenchmarkError(
            f"The prompt's {len(ids)} tokens and `new_tokens` exceed the model's {config['n_positions']}. Lower it."
        )
    return ids


class Greedy(Workload):
    """The checked and the timed form of a backend's own generation loop."""

    benchmark: TextGeneration

    def prepare(self, library: Any, ids: list[int], config: Mapping[str, Any], vocabulary: int) -> None:
        """`library` is numpy or mlx.core, and `config` is the model's generation config."""
        self.library = library
        self.prompt = library.array([ids] * self.benchmark.batch_size)
        self.arrays = [self.prompt]
        self.work = (len(self.prompt) * self.benchmark.new_tokens, "tokens")
        self.call = self.timed_generate
        self.penalty = config.get("repetition_penalty") or 1
        # The end of text is banned too, as a model that said less would look faster.
        ends = config.get("eos_token_id")
        banned = [*(ends if isinstance(ends, list) else [ends]), *(config.get("suppress_tokens") or ())]
        self.banned = [token for token in banned if token is not None and token < vocabulary]

    def choose(self, logits: Any, history: list[Any]) -> tuple[Any, Any]:
        """Add each row's next token to `history`, and return those tokens and the logits that chose them."""
        if self.penalty != 1:
            said = self.library.arange(len(logits))[:, None], self.library.concatenate(history, axis=1)
            scores = logits[said]
            logits[said] = self.library.where(scores < 0, scores * self.penalty, scores / self.penalty)
        for token in self.banned:
            logits[:, token] = -math.inf
        history.append(logits.argmax(-1, keepdims=True))
        return history[-1], logits

    def generate(self, observe: Callable[[Any, Any], None]) -> None:
        """Shows each step's tokens and logits to `observe` as soon as they have been computed."""
        raise NotImplementedError

    def timed_generate(self) -> None:
        # Not the device's marks, which would wait for the step that has just been submitted.
        marks = [clock.now() - clock.paused]

        def mark_token(*_: Any) -> None:
            marks.append(clock.now() - clock.paused)
            steps.boundary()

        self.generate(mark_token)
        record_tokens(self, [end - start for start, end in itertools.pairwise(marks)])

    def checked_call(self) -> Generation:
        rows = range(self.benchmark.batch_size)
        generation = Generation([[] for _ in rows], [[] for _ in rows], [[] for _ in rows])

        def keep_leaders(tokens: Any, logits: Any) -> None:
            steps.boundary()
            for row, scores in enumerate(np.asarray(logits)):
                # NaN would sort last, and hide.
                leaders = np.argsort(-np.nan_to_num(scores, nan=np.inf), kind="stable")[: Generation.LEADERS]
                generation.tokens[row].append(tokens[row].item())
                generation.leaders[row].append(leaders.tolist())
                generation.scores[row].append(scores[leaders].tolist())

        self.generate(keep_leaders)
        return generation

    def output(self, result: Any) -> None:
        """Tokens alone cannot tell a near tie from a fault, so only `checked_call` is checked."""

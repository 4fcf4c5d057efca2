"""One streamed chat completion, as OpenAI's protocol has it. `http.client` never goes through a proxy."""

import itertools
import json
from http.client import HTTPConnection, HTTPResponse
from typing import Any

from perfbot.errors import BenchmarkError
from perfbot.runtime import clock

HOST = "127.0.0.1"
# Servers differ in where they put a model's reasoning, which is generated like any other text.
TEXT_FIELDS = ("content", "reasoning_content", "reasoning")
# vLLM and SGLang end a request that they gave up with a `finish_reason` of its own.
UNFINISHED = (None, "abort", "error")


def ask(port: int, path: str, body: str | None = None) -> HTTPResponse:
    """It waits for as long as the controller does, which reports a timeout."""
    connection = HTTPConnection(HOST, port)
    connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
    return connection.getresponse()


class Completion:
    def __init__(self, port: int, body: dict[str, Any]) -> None:
        """Send the request, and time its answer to the end. Raises BenchmarkError if that is not whole."""
        # Of the chunks that hold text.
        self.texts: list[str] = []
        self.arrivals: list[float] = []
        usage: dict[str, Any] = {}
        finish_reason = None
        start = clock.now()
        response = ask(port, "/v1/chat/completions", json.dumps(body))
        if response.status != 200:
            raise BenchmarkError(f"HTTP {response.status}: {response.read().decode(errors='replace')}")
        for line in response:
            arrival = clock.now() - start
            field, _, data = line.decode().strip().partition(":")
            if data.strip() == "[DONE]":
                break
            chunk = json.loads(data) if field == "data" and data else {}
            # Some releases of llama.cpp send an error in a field of that name.
            if field == "error" or chunk.get("error"):
                raise BenchmarkError(f"The stream reports an error: {data}")
            usage = chunk.get("usage") or usage
            for choice in chunk.get("choices") or ():
                finish_reason = choice.get("finish_reason") or finish_reason
                if text := next(filter(None, map((choice.get("delta") or {}).get, TEXT_FIELDS)), None):
                    self.texts.append(text)
                    self.arrivals.append(arrival)
        self.seconds = clock.now() - start
        if finish_reason in UNFINISHED or not self.texts:
            raise BenchmarkError(
                f"The stream ended with `finish_reason` {finish_reason!r}, after {len(self.texts)} chunks of text."
            )
        self.text = "".join(self.texts)
        self.tokens = usage.get("completion_tokens") or len(self.texts)

    def token_gaps(self) -> list[float]:
        """Return the gaps between chunks of text, each divided by the tokens that such a chunk holds on average."""
        chunks = len(self.texts)
        # Tokens beyond one for each chunk are shared out by the length of the text.
        later_tokens = self.tokens - 1 - (self.tokens - chunks) * len(self.texts[0]) / len(self.text)
        return [
            (end - start) * (chunks - 1) / later_tokens for start, end in itertools.pairwise(self.arrivals)
        ]

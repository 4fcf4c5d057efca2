"""A server of chat completions under load."""

import contextlib
import socket
import subprocess
from concurrent.futures import Future, ThreadPoolExecutor, wait
from http.client import HTTPException
from typing import Any

from perfbot.benchmarks.chat_stream import HOST, Completion, ask
from perfbot.benchmarks.options import whole_number
from perfbot.benchmarks.program import Program, ProgramWorkload
from perfbot.errors import BenchmarkError
from perfbot.metrics import BUILT_IN, DECIDING_TIME, LATENCY, THROUGHPUT, MetricKind
from perfbot.runtime import clock, recording

POLL_SECONDS = 0.05
# For a server to end by itself, after SIGTERM or after it has dropped a connection.
ENDING_SECONDS = 1
# The client's threads blur a single time by about a millisecond.
FIRST_TOKEN = MetricKind("s", decides=True, floor=0.001)
TOKEN_RATE = MetricKind("tokens/s", higher_is_better=True, derived=True)
# Shorter answers would read as faster. Batching can change a text, and so its length, which the threshold allows for.
ANSWER_LENGTH = MetricKind("tokens", higher_is_better=True, decides=True, threshold=25.0)


class Server(Program):
    """Set `command`, with `{port}` in it. A call sends `concurrency` requests at once, and waits for them all."""

    model_id: Any = None
    prompt: str = "Write a long story about the history of computing."
    new_tokens: int = 100
    concurrency: int = 1
    # More fields for each request, such as {"ignore_eos": True}.
    request: dict[str, Any] = {}

    def _workload(self) -> ProgramWorkload:
        return ServerWorkload(self)


class ServerWorkload(ProgramWorkload):
    benchmark: Server
    times_loading = True
    requests_sent = 0

    def load(self) -> None:
        """A server that loads its model only for the first request shows that in `first_call`."""
        benchmark = self.benchmark
        whole_number("new_tokens", benchmark.new_tokens)
        self.clients = ThreadPoolExecutor(whole_number("concurrency", benchmark.concurrency))
        with socket.create_server((HOST, 0)) as unused:
            self.port = unused.getsockname()[1]
        if "{port" not in str(benchmark.command):
            raise BenchmarkError("`command` must tell the server where to listen. Add `{port}` to it.")
        self.start(port=self.port)
        self._results([self.clients.submit(self._wait_until_ready)])

    def checked_call(self) -> str:
        """Batching can change a text, so this request goes by itself."""
        return self._send(1)[0].text

    def output(self, result: None) -> str:
        return self.checked_call()

    def call(self) -> None:
        start = clock.now()
        completions = self._send(self.benchmark.concurrency)
        seconds = clock.now() - start
        tokens = sum(completion.tokens for completion in completions)
        recording.add(THROUGHPUT, TOKEN_RATE, [tokens / seconds])
        recording.add("tokens_per_request", ANSWER_LENGTH, [tokens / len(completions)])
        for completion in completions:
            recording.add(LATENCY, BUILT_IN[LATENCY], [completion.seconds])
            recording.add("time_to_first_token", FIRST_TOKEN, completion.arrivals[:1])
            recording.add("per_token_latency", DECIDING_TIME, completion.token_gaps())

    def close(self) -> None:
        """It gets a moment to clean up. The controller then kills whatever is left."""
        self.process.terminate()
        self._ends_within(ENDING_SECONDS)
        super().close()

    def _wait_until_ready(self) -> None:
        while True:
            with contextlib.suppress(OSError, HTTPException):
                health = ask(self.port, "/health").status
                # While it loads, llama.cpp may list its models already. Its /health then answers 503.
                if health < 300 or (health != 503 and ask(self.port, "/v1/models").status < 300):
                    return
            clock.sleep(POLL_SECONDS)

    def _ends_within(self, seconds: float) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)
        return self.process.returncode is not None

    def _send(self, count: int) -> list[Completion]:
        return self._results([self.clients.submit(Completion, self.port, self._body()) for _ in range(count)])

    def _results(self, requests: list[Future[Any]]) -> list[Any]:
        """Wait for them all, but only as long as the server lives and none has failed."""
        while True:
            done, pending = wait(requests, POLL_SECONDS)
            errors = list(filter(None, map(Future.exception, done)))
            # A child of a dead server may hold the connections open.
            if self._ends_within(ENDING_SECONDS if errors else 0):
                raise self.death()
            if errors:
                raise BenchmarkError(f"A request failed. {errors[0]}")
            if not pending:
                return [request.result() for request in requests]

    def _body(self) -> dict[str, Any]:
        benchmark = self.benchmark
        self.requests_sent += 1
        return {
            **({"model": str(benchmark.model_id)} if benchmark.model_id else {}),
            # The number comes first, so that no prefix cache has the prompt. Both sides count alike.
            "messages": [{"role": "user", "content": f"{self.requests_sent}. {benchmark.prompt}"}],
            "max_tokens": benchmark.new_tokens,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
            **benchmark.request,
        }

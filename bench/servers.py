"""Whether `perfbot.Server` finds a planted 10% between tokens in real servers, and passes equal code.

Usage: python -m bench.servers transformers|mlx [--planted 10 0] [--concurrency 1] [--new-tokens N] [--budget 180]
The first needs `pip install "transformers[serving]"`, and the second the extra `mlx`.
"""

import argparse

from bench.verdicts import compare
from perfbot.metrics import REQUEST_TIMES

BENCHMARK = """
import perfbot

class Serve(perfbot.Server):
    command = {command!r}
    model_id = "HuggingFaceTB/SmolLM2-135M-Instruct"
    new_tokens = {new_tokens}
    params = {{"concurrency": {concurrency}}}
"""
# Each side's `lib.py` is the server's own entry point. It follows each step between two tokens with a part of its time.
SLOWED = """
import functools, time

def slowed(step, is_between_tokens):
    @functools.wraps(step)
    def step_and_linger(*arguments, **options):
        start = time.perf_counter()
        result = step(*arguments, **options)
        end = start + (time.perf_counter() - start) * (1 + PLANTED / 100 * is_between_tokens(**options))
        while time.perf_counter() < end:
            pass
        return result

    return step_and_linger
"""
TRANSFORMERS = """
from transformers import LlamaForCausalLM
from transformers.cli.transformers import main

LlamaForCausalLM.forward = slowed(LlamaForCausalLM.forward, lambda input_ids, **_: input_ids.shape[1] == 1)
if __name__ == "__main__":
    main()
"""
MLX = """
import mlx.core as mx
from mlx_lm.generate import GenerationBatch
from mlx_lm.server import main

def finished_step(batch, step=GenerationBatch._step):
    result = step(batch)
    # Otherwise the lingering would hide behind the next token's work.
    mx.eval(batch._next_tokens)
    return result

GenerationBatch._step = slowed(finished_step, lambda: True)
if __name__ == "__main__":
    main()
"""
# The command, the entry point, and the default number of tokens. MLX is slow on a CPU.
SERVERS = {
    "transformers": ("python lib.py serve {model_id} --port {port} --dtype float32", TRANSFORMERS, 32),
    "mlx": ("python lib.py --model {model_id} --port {port}", MLX, 16),
}


def describe(case: dict) -> str:
    lines = [f"  {case['id']}: {case['outcome']} after {case['rounds']} rounds. {case['reason'] or ''}"]
    for name in (*REQUEST_TIMES, "throughput", "load_time", "peak_memory"):
        if metric := case["metrics"].get(name):
            ends = "{:+.1%} to {:+.1%}".format(*metric["interval"]) if metric["interval"] else "no interval"
            lines.append(
                f"    {name}: {metric['base']:.3g} {metric['unit']}, {metric['change']:+.1%} ({ends})"
            )
    return "\n".join([*lines, *case["warnings"]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", choices=SERVERS)
    parser.add_argument("--planted", type=float, nargs="+", default=[10, 0], help="in percent")
    parser.add_argument("--concurrency", type=int, nargs="+", default=[1])
    parser.add_argument("--new-tokens", type=int)
    parser.add_argument("--budget", type=float, default=180)
    arguments = parser.parse_args()
    command, entry_point, new_tokens = SERVERS[arguments.server]
    benchmark = BENCHMARK.format(
        command=command, new_tokens=arguments.new_tokens or new_tokens, concurrency=arguments.concurrency
    )
    for planted in arguments.planted:
        print(f"Planted: {planted:g}%", flush=True)
        sides = (f"PLANTED = {size!r}\n{SLOWED}{entry_point}" for size in (0, float(planted)))
        print(*map(describe, compare(benchmark, *sides, arguments.budget, None)), sep="\n", flush=True)

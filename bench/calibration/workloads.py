"""Repositories whose second commit slows each case by a known amount."""

import random
import subprocess
import textwrap
from pathlib import Path

# `work(case)` is PLANTED[case] percent slower than with 0: it repeats one unit 200 times, and twice more for each.
UNITS = """
def work(case):
    for _ in range(200 + round(2 * PLANTED[case])):
        unit()
"""
SOURCES = {
    "python": """
        def setup():
            pass

        def unit():
            total = 0
            for index in range(900):
                total += index * index % 7
    """,
    "numpy": """
        import numpy

        def setup():
            global values
            values = numpy.random.default_rng(0).random(3000)

        def unit():
            numpy.sort(numpy.exp(values) * values).cumsum()
    """,
    "torch": """
        import torch

        def setup():
            global layer, batch
            torch.set_num_threads(1)
            torch.set_grad_enabled(False)
            layer, batch = torch.nn.Linear(256, 256), torch.randn(16, 256)

        def unit():
            torch.nn.functional.gelu(layer(batch))
    """,
    # Generation has no equal units, so it spins for a part of the CPU time that it just took.
    "llama": """
        import time
        import torch
        from transformers import LlamaConfig, LlamaForCausalLM

        def setup():
            global model, prompt
            torch.set_num_threads(THREADS)
            torch.manual_seed(0)
            sizes = dict(hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4)
            model = LlamaForCausalLM(LlamaConfig(vocab_size=256, **sizes)).eval()
            prompt = torch.randint(3, 256, (1, 16))

        def work(case):
            start = time.thread_time()
            model.generate(prompt, min_new_tokens=8, max_new_tokens=8, do_sample=False, pad_token_id=0)
            end = start + (time.thread_time() - start) * (1 + PLANTED[case] / 100)
            while time.thread_time() < end:
                pass
    """,
}
# Calls of about a millisecond.
SOURCES["small-python"] = SOURCES["python"].replace("900", "90")
SOURCES["small-numpy"] = SOURCES["numpy"].replace("3000", "100")
# With torch's pool of spinning threads, which a neighbour upsets far more.
SOURCES["torch-2-threads"] = SOURCES["torch"].replace("threads(1)", "threads(2)").replace("(16,", "(64,")
SOURCES["llama-2-threads"] = SOURCES["llama"].replace("THREADS", "2")
SOURCES["llama"] = SOURCES["llama"].replace("THREADS", "1")


def git(folder: Path, *arguments: str) -> str:
    identity = ["-c", "user.name=perfbot", "-c", "user.email=perfbot@example.com"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def commit_pair(folder: Path, workload: str, planted: list[float], seed: int) -> None:
    """Adds base and head. Head also gains unrelated code, which moves memory about as a real change would."""
    chance = random.Random(seed)
    source = textwrap.dedent(SOURCES[workload])
    source += "" if "def work" in source else UNITS
    unrelated = f"TABLE = [str(index) for index in range({chance.randint(1, 3000)})]\n"
    unrelated += "".join(f"def helper_{index}(): return {index}\n" for index in range(chance.randint(1, 30)))
    for extra, changes in (("", [0.0] * len(planted)), (unrelated, planted)):
        (folder / "workload.py").write_text(f"{extra}PLANTED = {changes}\n{source}")
        git(folder, "add", "workload.py", "benchmarks")
        git(folder, "commit", "--quiet", "--allow-empty", "--message", "Change")

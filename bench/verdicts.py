"""How soon and how well a comparison decides on a real model, and on many small cases.

Usage: python -m bench.verdicts model|many|example [--budget SECONDS] [--beside FOLDER]
FOLDER holds another version of perfbot, such as an export of a release, which then gets the same repository and budget.
In the example it gets `--budget` instead of the default. Compile caches start empty.
"""

import argparse
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from bench.calibration.workloads import git
from perfbot.settings import Settings

EXAMPLE = Path(__file__).parents[1] / "examples" / "chatbot"
DEFAULT_BUDGET = Settings().budget
CALLS_ALLOWED = 75
PLANTED = (0, 5, 25)
MODEL = """
import perfbot, lib

class Chat(perfbot.TextGeneration):
    model_id = "HuggingFaceTB/SmolLM2-135M-Instruct"
    variants = ["eager"]
    new_tokens = 32
    params = {"case": [0, 1, 2]}

    def model(self):
        return lib.slowed(super().model(), self.case)
"""
# Each forward pass is followed by a part of the time that it took.
SLOWED = """
import time

def slowed(model, case):
    def begin(*_):
        model.began = time.perf_counter()

    def linger(*_):
        end = model.began + (time.perf_counter() - model.began) * (1 + PLANTED[case] / 100)
        while time.perf_counter() < end:
            pass

    model.register_forward_pre_hook(begin)
    model.register_forward_hook(linger)
    return model
"""
PLAIN_CALL = """
import statistics, timeit, torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
call = lambda: model.generate(torch.arange(5, 17)[None], min_new_tokens=32, max_new_tokens=32, do_sample=False)
print(statistics.median(timeit.repeat(call, number=1, repeat=5)))
"""
MANY = "import perfbot, lib\n@perfbot.benchmark(case=range(200))\ndef work(case): lib.work(case)\n"
LOOP = """
def work(case):
    for _ in range(11 if case in SLOWER else 10):
        for index in range(3000):
            index % 7
"""


def compare(benchmark: str, base: str, head: str, budget: float, version: Path | None) -> list[dict]:
    with tempfile.TemporaryDirectory() as name:
        sides = [Path(name, "base"), Path(name, "head")]
        for side, code in zip(sides, (base, head), strict=True):
            (side / "benchmarks").mkdir(parents=True)
            (side / "benchmarks" / "suite.py").write_text(benchmark)
            (side / "lib.py").write_text(code)
        return compare_folders(sides, budget, version)


def compare_folders(sides: list[Path], budget: float, version: Path | None) -> list[dict]:
    """Each is copied over the one before, and committed."""
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory() as cache:
        folder = Path(name)
        git(folder, "init", "--quiet")
        for side in sides:
            shutil.copytree(side, folder, dirs_exist_ok=True, copy_function=shutil.copy)
            git(folder, "add", "--all")
            git(folder, "commit", "--quiet", "--message", "Change")
        paths = os.pathsep.join(filter(None, (version and str(version), os.environ.get("PYTHONPATH"))))
        command = [sys.executable, "-m", "perfbot", "compare", "HEAD~1", "--format", "json"]
        start = time.monotonic()
        done = subprocess.run(
            [*command, "--budget", f"{budget:.0f}"],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": paths, "PERFBOT_CACHE_DIR": cache},
            stdout=subprocess.PIPE,
        )
        print(f"{version or 'This version'}: {time.monotonic() - start:.0f} s", flush=True)
        return json.loads(done.stdout)["cases"]


def describe(case: dict) -> str:
    interval = case["metrics"].get("latency", {}).get("interval")
    ends = "{:+.1%} to {:+.1%}".format(*interval) if interval else "no interval"
    causes = [cause["name"] for cause in case["causes"][:1]]
    return f"  {case['id']}: {case['outcome']}, {ends}, {case['rounds']} rounds {causes or ''}"


def model(versions: list[Path | None]) -> None:
    seconds = float(subprocess.check_output([sys.executable, "-c", PLAIN_CALL], stderr=subprocess.DEVNULL))
    print(f"A plain call takes {seconds:.2f} s. Planted: {PLANTED}")
    for version in versions:
        sides = (f"PLANTED = {planted}\n{SLOWED}" for planted in ((0, 0, 0), PLANTED))
        print(*map(describe, compare(MODEL, *sides, CALLS_ALLOWED * seconds, version)), sep="\n")


def many(versions: list[Path | None]) -> None:
    for version in versions:
        cases = compare(MANY, f"SLOWER = ()\n{LOOP}", f"SLOWER = (17, 140)\n{LOOP}", 300, version)
        print(" ", dict(Counter(case["outcome"] for case in cases)))
        print(*(describe(case) for case in cases if case["outcome"] in ("regressed", "improved")), sep="\n")


def example(versions: list[Path | None], budget: float) -> None:
    for version in versions:
        for case in compare_folders(
            [EXAMPLE / "before", EXAMPLE / "after"], budget if version else DEFAULT_BUDGET, version
        ):
            compiling = case["metrics"].get("compile_time", {}).get("base")
            print(describe(case), f"(a cold compile took {compiling:.0f} s)" if compiling else "", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("model", "many", "example"))
    parser.add_argument("--beside", type=Path)
    parser.add_argument("--budget", type=float, default=DEFAULT_BUDGET)
    arguments = parser.parse_args()
    run = {"model": model, "many": many, "example": functools.partial(example, budget=arguments.budget)}
    run[arguments.what]([None, *filter(None, [arguments.beside])])

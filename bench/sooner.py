"""The time from the command to its verdicts, in seconds and in plain calls.

Usage: python -m bench.sooner [-k PART] [--runs N] [--budget SECONDS] [--beside FOLDER] [--kornia CLONE]
FOLDER holds another version of perfbot, such as an export of a release. The two take turns on the same repository.
With a clone of kornia, it times that project's commit 229ac327e9 beside the bursty neighbour instead.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from bench.calibration import neighbour
from bench.calibration.workloads import git
from bench.verdicts import SLOWED, describe

SUITE = "benchmarks/suite.py"
RESNET = '{"model_type": "resnet"}'
MODEL = """
import perfbot, lib
from perfbot.models import minilm, resnet

class Case({base}):
    variants = ["eager"]
    params = subsets = {{}}
    {options}

    def model(self):
        return lib.slowed(super().model(), 0)
"""
MODELS = {
    "SmolLM2": (
        "perfbot.TextGeneration",
        "model_id = 'HuggingFaceTB/SmolLM2-135M-Instruct'; new_tokens = 32",
    ),
    "ResNet-50": ("resnet.ResNet", "model_id = 'resnet'; random_weights = True"),
    "MiniLM": ("minilm.MiniLM", "batch_size = 4; sequence_length = 128"),
}
# Their code is only compared with itself.
TASKS = {
    "Whisper": "whisper.Whisper",
    "training": "llama_training.LlamaTraining",
    "diffusion": "stable_diffusion.StableDiffusion",
}
TASK = """
from perfbot.models import {module}

class Case({base}):
    variants = ["eager"]
    subsets = {{}}
"""
PLAIN = "import perfbot, lib\n@perfbot.benchmark\ndef work(): lib.work()\n"
# Each call adds a byte to a file, so that the time outside calls can be worked out.
TALLIED = """
import os, perfbot, lib
tally = os.open(os.environ["TALLY"], os.O_WRONLY | os.O_APPEND)

@perfbot.benchmark
def work():
    os.write(tally, b".")
    lib.work()
"""
# Its list is scattered over the caches, which the extra work empties.
LOOP = """
import random
rows = random.Random(0).sample([[str(index)] for index in range(200_000)], 3000) if PLANTED[1] else []
ballast = bytearray(4_000_000) if PLANTED[1] else b""

def work():
    for _ in range(PLANTED[0]):
        ballast.find(1)
    return [row[0] for row in rows] if rows else sum(index % 7 for index in range(25_000))
"""
KORNIA = """
import torch, kornia.augmentation, perfbot
torch.set_num_threads(1)

class Brightness(perfbot.Benchmark):
    def setup(self):
        self.images = torch.rand(16, 3, 64, 64)
        self.change = self.build()

    def build(self):
        return kornia.augmentation.RandomBrightness((1.2, 1.2), p=1)

    def run(self):
        return self.change(self.images)

class Invert(Brightness):
    def build(self):
        return kornia.augmentation.RandomInvert(p=1)
"""
PLAIN_LOOP = "import lib, timeit; print(sorted(timeit.repeat(lib.work, number=20, repeat=9))[4] / 20)"


class Work(NamedTuple):
    # The files that both sides have, and each side's lib.py.
    files: dict[str, str]
    base: str
    head: str
    options: tuple[str, ...] = ()


def all_work() -> dict[str, Work]:
    work = {}
    for name, (base, options) in MODELS.items():
        files = {SUITE: MODEL.format(base=base, options=options), "resnet/config.json": RESNET}
        for percent in (0, 3, 1) if name == "SmolLM2" else (0, 3):
            sides = (f"PLANTED = [{planted}]\n{SLOWED}" for planted in (0, percent))
            threshold = ("--threshold", "0.5") if percent == 1 else ()
            work[f"{name} +{percent}%"] = Work(files, *sides, threshold)
    for name, base in TASKS.items():
        work[name] = Work({SUITE: TASK.format(module=base.partition(".")[0], base=base)}, "", "")
    for copies in (4, 40):
        sides = (f"PLANTED = {count}, True\n{LOOP}" for count in (0, copies))
        work[f"lopsided {copies}"] = Work({SUITE: PLAIN}, *sides)
    modules = {f"package/part_{index // 50}/module_{index}.py": "X = 0\n" * 100 for index in range(50_000)}
    for name, files in {
        "Python 1 ms": {SUITE: TALLIED},
        "50,000 files": {SUITE: PLAIN, **modules},
    }.items():
        work[name] = Work(files, *[f"PLANTED = 0, False\n{LOOP}"] * 2)
    return work


def compare(folder: Path, version: Path | None, *arguments: str) -> tuple[float, list[dict]]:
    """Nothing stored by an earlier run may help."""
    shutil.rmtree(folder / ".perfbot", ignore_errors=True)
    paths = os.pathsep.join(filter(None, (version and str(version), os.environ.get("PYTHONPATH"))))
    start = time.monotonic()
    done = subprocess.run(
        [sys.executable, "-m", "perfbot", "compare", *arguments, "--format", "json"],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": paths},
        capture_output=True,
    )
    if not done.stdout:
        sys.exit(done.stderr.decode())
    return time.monotonic() - start, json.loads(done.stdout)["cases"]


def time_work(name: str, work: Work, versions: list[Path | None], budget: str) -> None:
    with tempfile.TemporaryDirectory() as place, tempfile.NamedTemporaryFile() as tally:
        folder = Path(place)
        os.environ["TALLY"] = tally.name
        files = {**work.files, "perfbot.toml": "explain = false"}
        git(folder, "init", "--quiet")
        loops = []
        for code in (work.base, work.head):
            for path, text in {**files, "lib.py": code}.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_text(text)
            git(folder, "add", "--all")
            git(folder, "commit", "--quiet", "--allow-empty", "--message", "Change")
            if name.startswith("lopsided"):
                loops.append(float(subprocess.check_output([sys.executable, "-Bc", PLAIN_LOOP], cwd=folder)))
        for version in versions:
            tally.truncate(0)
            seconds, cases = compare(folder, version, "HEAD~1", "--budget", budget, *work.options)
            figures = [f"{seconds:.1f} s"]
            if latency := cases[0]["metrics"].get("latency"):
                base, head = latency["base"], latency["head"]
                figures.append(f"{seconds / base:.0f} calls of {base * 1e3:.3g} ms")
                if calls := os.path.getsize(tally.name):
                    figures.append(f"{seconds - calls * base:.1f} s outside calls")
                if loops:
                    figures.append(
                        f"{head / base:.1f} times against {loops[1] / loops[0]:.1f} in plain loops"
                    )
            heading = f"{name}, {version or 'this version'}: {', '.join(figures)}"
            print(heading, *map(describe, cases), sep="\n", flush=True)


def time_kornia(clone: Path, versions: list[Path | None], seed: int) -> None:
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        git(folder, "clone", "--quiet", "--shared", "--no-checkout", str(clone.absolute()), ".")
        git(folder, "checkout", "--quiet", "229ac327e9")
        (folder / "augment.py").write_text(KORNIA)
        (folder / "perfbot.toml").write_text('benchmarks = ["augment.py"]\nexplain = false')
        for version in versions:
            with neighbour.bursty(seed):
                seconds, cases = compare(
                    folder, version, "HEAD~1", "HEAD", "--benchmarks-from", ".", "--budget", "30"
                )
            print(f"kornia, {version or 'this version'}: {seconds:.0f} s", *map(describe, cases), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", action="append", help="Only the work whose name holds this. Repeatable.")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--budget", default="600")
    parser.add_argument("--beside", type=Path)
    parser.add_argument("--kornia", type=Path)
    arguments = parser.parse_args()
    versions = [None, *filter(None, [arguments.beside])]
    for run in range(arguments.runs):
        if arguments.kornia:
            time_kornia(arguments.kornia, versions, run)
            continue
        for name, work in all_work().items():
            if any(part in name for part in arguments.k or [""]):
                time_work(name, work, versions, arguments.budget)

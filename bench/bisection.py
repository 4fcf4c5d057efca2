"""How often does `perfbot bisect` name the commit that added 5%, beside a bursty neighbour?

Each run has 64 commits after the good one. The culprit and two commits that do not run are placed at random.
If the culprit's parent does not run, no measurement can tell the two apart: that run is right only if
perfbot names no commit and gives exactly the commits that cannot be told apart.

    python bench/bisection.py [--runs 20] [--seed 0] [--quiet-machine]
"""

import argparse
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from calibration import neighbour

COMMITS = 64
SLOWDOWN = 0.05
# About 2 ms.
ITERATIONS = 60_000
BENCHMARK = "import perfbot, lib\n\n@perfbot.benchmark()\ndef work():\n    lib.work()\n"
LIBRARY = "def work():\n    total = 0\n    for _ in range({iterations}):\n        total ^= 1\n"
BREAKAGES = ("def work(:\n", "def work():\n    raise RuntimeError('broken')\n")


def plant(root: Path, culprit: int, broken: list[int]) -> list[str]:
    def git(*arguments: str) -> str:
        identity = (
            "-c",
            "user.name=bench",
            "-c",
            "user.email=bench@example.com",
            "-c",
            "commit.gpgsign=false",
        )
        return subprocess.check_output(["git", *identity, *arguments], cwd=root, text=True)

    git("init", "--quiet")
    (root / "benchmarks").mkdir()
    (root / "benchmarks" / "work.py").write_text(BENCHMARK)
    for number in range(COMMITS + 1):
        iterations = round(ITERATIONS * (1 + SLOWDOWN * (number >= culprit)))
        code = BREAKAGES[broken.index(number)] if number in broken else LIBRARY.format(iterations=iterations)
        (root / "lib.py").write_text(f"{code}\nVERSION = {number}\n")
        git("add", "--all")
        git("commit", "--quiet", "--message", f"Commit {number}")
    return git("rev-list", "--reverse", "HEAD").split()


def trial(seed: int) -> str:
    chance = random.Random(seed)
    culprit = chance.randint(1, COMMITS)
    broken = chance.sample([number for number in range(1, COMMITS) if number != culprit], 2)
    alike = [culprit]
    while alike[0] - 1 in broken:
        alike.insert(0, alike[0] - 1)
    with tempfile.TemporaryDirectory() as folder:
        commits, start = plant(Path(folder), culprit, broken), time.monotonic()
        command = [sys.executable, "-m", "perfbot", "bisect", commits[0], commits[-1], "--format", "json"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if not done.stdout:
        print(f"seed {seed}: error\n{done.stderr}", flush=True)
        return "error"
    result = json.loads(done.stdout)
    named = [commits.index(commit) for commit in result["candidates"]]
    if result["commit"]:
        score = "right commit" if result["commit"] == commits[culprit] else "WRONG COMMIT"
    else:
        score = "right range, parent broken" if len(alike) > 1 and named == alike else "no commit named"
    print(
        f"seed {seed}: culprit {culprit}, broken {sorted(broken)}: {score} ({result['outcome']}), "
        f"{len(result['steps'])} steps, {len(result['skipped'])} skipped, "
        f"{sum(step['rounds'] for step in result['steps'])} rounds, {time.monotonic() - start:.0f} s, "
        f"load {os.getloadavg()[0]:.1f}",
        flush=True,
    )
    if not score.startswith("right"):
        print(done.stderr, result["reason"], flush=True)
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="of the first run")
    parser.add_argument("--quiet-machine", action="store_true", help="leave the neighbour out")
    given = parser.parse_args()
    scores: Counter[str] = Counter()
    for seed in range(given.seed, given.seed + given.runs):
        with contextlib.nullcontext() if given.quiet_machine else neighbour.bursty(seed):
            scores[trial(seed)] += 1
    for score, count in scores.most_common():
        print(f"{score}: {count} of {given.runs}")


if __name__ == "__main__":
    main()

"""Compares code of awkward kinds and suites of several sizes. Arguments choose among SCENARIOS; the default is all."""

import collections
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from bench.calibration.workloads import git

PERFBOT = str(Path(sys.executable).with_name("perfbot"))
BENCHMARK = "import perfbot, lib\n@perfbot.benchmark(case=range({}))\ndef work(case): lib.work()\n"
COMMON = """
import itertools, os, threading, time
calls = itertools.count(1)

def loop(steps):
    for index in range(steps): index % 7

def chatter():
    while True: loop(20_000); time.sleep(0.005)

def age():
    return time.time() - float(os.environ["STARTED"])
"""
WORK = "def work(): "
PLAIN = WORK + "loop(200_000)"
DRIFTING = WORK + "loop(int(200_000 * (1 + age() / 10)))"
# The number of cases, and the code of base and of head.
SCENARIOS = {
    "half-slower": (1, PLAIN, WORK + "loop(300_000)"),
    "sleep": (1, PLAIN, PLAIN + "; time.sleep(0.0003)"),
    "background-thread": (1, PLAIN, PLAIN + "\nthreading.Thread(target=chatter, daemon=True).start()"),
    "tenth-call": (1, PLAIN, PLAIN + "; next(calls) % 10 or time.sleep(0.005)"),
    "drift": (3, DRIFTING, DRIFTING),
    "microsecond": (1, WORK + "loop(50)", WORK + "loop(50); loop(50)"),
    "ten-seconds": (1, WORK + "time.sleep(10)", WORK + "time.sleep(10.5)"),
    **{f"{count}-slower": (count, WORK + "loop(20_000)", WORK + "loop(30_000)") for count in (20, 200)},
    **{f"{count}-same": (count, WORK + "loop(20_000)", WORK + "loop(20_000)") for count in (20, 200)},
}


def compare(cases: int, before: str, after: str) -> tuple[float, float, list[dict]]:
    """Seconds, the controller's peak memory in MB, and the cases."""
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile() as report:
        folder = Path(name)
        git(folder, "init", "--quiet")
        (folder / "benchmarks").mkdir()
        (folder / "benchmarks" / "work.py").write_text(BENCHMARK.format(cases))
        for code in (before, after):
            (folder / "lib.py").write_text(f"{COMMON}\n{code}\n")
            git(folder, "add", "--all")
            git(folder, "commit", "--quiet", "--allow-empty", "--message", "Change")
        start, peak = time.monotonic(), 0
        command = [PERFBOT, "compare", "HEAD~1", "--format", "json"]
        env = {**os.environ, "STARTED": str(time.time())}
        process = psutil.Popen(command, cwd=folder, env=env, stdout=report, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        report.seek(0)
        return time.monotonic() - start, peak / 1e6, json.load(report)["cases"]


if __name__ == "__main__":
    for name in sys.argv[1:] or SCENARIOS:
        seconds, megabytes, found = compare(*SCENARIOS[name])
        outcomes = collections.Counter(case["outcome"] for case in found)
        latency = found[0]["metrics"]["latency"]
        print(
            f"{name}: {', '.join(f'{count} {outcome}' for outcome, count in outcomes.items())} in {seconds:.1f} s and "
            f"{sum(case['rounds'] for case in found)} rounds, {megabytes:.0f} MB; "
            f"the first took {latency['base']:.4g} s and changed by {latency['change']:+.2%}",
            flush=True,
        )

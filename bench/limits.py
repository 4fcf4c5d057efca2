"""Times `--help`, one large slowdown, very short calls, and a suite of each size given: limits.py 20 200."""

import json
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
LIBRARY = "def work():\n    for index in range({}): index * index\n"


def compare(cases: int, before: int, after: int) -> tuple[float, float, list[dict]]:
    """Seconds, the controller's peak memory in MB, and the cases, for a loop of so many steps."""
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile() as report:
        folder = Path(name)
        git(folder, "init", "--quiet")
        (folder / "benchmarks").mkdir()
        (folder / "benchmarks" / "work.py").write_text(BENCHMARK.format(cases))
        for steps in (before, after):
            (folder / "lib.py").write_text(LIBRARY.format(steps))
            git(folder, "add", "--all")
            git(folder, "commit", "--quiet", "--message", "Change")
        start, peak = time.monotonic(), 0
        command = [PERFBOT, "compare", "HEAD~1", "--format", "json"]
        process = psutil.Popen(command, cwd=folder, stdout=report, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        report.seek(0)
        return time.monotonic() - start, peak / 1e6, json.load(report)["cases"]


if __name__ == "__main__":
    start = time.monotonic()
    subprocess.run([PERFBOT, "--help"], stdout=subprocess.DEVNULL, check=True)
    print(f"--help: {time.monotonic() - start:.2f} s", flush=True)
    for cases, before, after in [
        (1, 200_000, 300_000),
        (1, 60, 120),
        *((int(n), 20_000, 60_000) for n in sys.argv[1:]),
    ]:
        seconds, megabytes, found = compare(cases, before, after)
        caught = sum(case["outcome"] == "regressed" for case in found)
        latency = found[0]["metrics"]["latency"]
        print(
            f"{cases} cases, {before} to {after} steps: {caught} regressed in {seconds:.1f} s, {megabytes:.0f} MB; "
            f"the first took {latency['base']:.3g} s and changed by {latency['change']:+.1%}",
            flush=True,
        )

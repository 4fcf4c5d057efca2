"""Runs each tool on the last two commits of a repository."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from bench.calibration.workloads import git

BIN = Path(sys.executable).parent
SUITES = {
    "benchmarks/suite.py": """
import perfbot, workload

class Work(perfbot.Benchmark):
    params = {{"case": range({count})}}
    def setup(self): workload.setup()
    def run(self): workload.work(self.case)
""",
    "asv_benchmarks/__init__.py": "",
    "asv_benchmarks/suite.py": """
import workload

class Work:
    params = list(range({count}))
    def setup(self, case): workload.setup()
    def time_work(self, case): workload.work(case)
""",
    "test_suite.py": """
import pytest, workload

@pytest.mark.parametrize("case", range({count}))
def test_work(benchmark, case):
    workload.setup()
    benchmark(workload.work, case)
""",
}


@dataclass(frozen=True)
class Answer:
    """For one case. Only perfbot gives an interval for the change."""

    change: float | None
    verdict: str
    interval: tuple[float, float] | None = None


def prepare(folder: Path, count: int) -> None:
    git(folder, "init", "--quiet", "--initial-branch=main")
    for name, text in SUITES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text.format(count=count))
    (folder / "perfbot.toml").write_text("explain = false\n")
    packages = f"{{env_dir}}/lib/python{sysconfig.get_python_version()}/site-packages"
    copy = f"{{build_dir}}/workload.py {packages}"
    # Installing is one copy, so that asv's time is its measuring and not pip's.
    config = {
        **{"version": 1, "project": "workload", "repo": ".", "branches": ["main"]},
        **{"benchmark_dir": "asv_benchmarks", "environment_type": "virtualenv"},
        **{"build_command": [], "uninstall_command": []},
        "install_command": [f'python -c "import shutil, sys; shutil.copy(*sys.argv[1:])" {copy}'],
    }
    (folder / "asv.conf.json").write_text(json.dumps(config))


def perfbot(folder: Path, budget: float, threshold: float, base: str = "HEAD~1") -> list[Answer]:
    options = ["--budget", str(budget), "--threshold", str(threshold), "--format", "json"]
    cases = json.loads(_call(folder, BIN / "perfbot", "compare", base, "HEAD", *options))["cases"]
    latencies = [case["metrics"].get("latency", {}) for case in cases]
    return [
        Answer(latency.get("change"), case["outcome"], latency.get("interval"))
        for case, latency in zip(cases, latencies, strict=True)
    ]


def set_up_asv(folder: Path) -> None:
    """Builds its environment, outside its time."""
    _call(folder, BIN / "asv", "machine", "--yes")
    _call(folder, BIN / "asv", "setup")
    # The same numpy and torch as the other tools have.
    for packages in folder.glob("env/*/lib/python*/site-packages"):
        (packages / "frameworks.pth").write_text(sysconfig.get_path("purelib"))


def asv(folder: Path, threshold: float) -> list[Answer]:
    shutil.rmtree(folder / "results", ignore_errors=True)
    tuning = [
        "--factor",
        str(1 + threshold / 100),
        "-a",
        "rounds=10",
        "-a",
        "repeat=3",
        "--interleave-rounds",
    ]
    printed = _call(folder, BIN / "asv", "continuous", *tuning, "HEAD~1", "HEAD")
    marks = {int(case): mark for mark, case in re.findall(r"^\| ([+-]) .*time_work\((\d+)\)", printed, re.M)}

    def medians(revision: str) -> list[float]:
        file = next(folder.glob(f"results/*/{git(folder, 'rev-parse', revision)[:8]}*.json"), None)
        if file is None:
            sys.exit(f"asv gave no results:\n{printed}")
        return json.loads(file.read_text())["results"]["suite.Work.time_work"][0]

    verdicts = {"+": "regressed", "-": "improved", None: "unchanged"}
    pairs = enumerate(zip(medians("HEAD~1"), medians("HEAD"), strict=True))
    return [Answer(head / base - 1, verdicts[marks.get(case)]) for case, (base, head) in pairs]


def pytest_benchmark(folder: Path, threshold: float) -> list[Answer]:
    """Its defaults, judged as `--benchmark-compare-fail=median:2%` does."""

    def medians(revision: str) -> list[float]:
        git(folder, "checkout", "--quiet", revision, "--", "workload.py")
        _call(folder, sys.executable, "-B", "-m", "pytest", "test_suite.py", "--benchmark-json=pytest.json")
        return [
            one["stats"]["median"] for one in json.loads((folder / "pytest.json").read_text())["benchmarks"]
        ]

    changes = [head / base - 1 for base, head in zip(medians("HEAD~1"), medians("HEAD"), strict=True)]
    return [Answer(change, "regressed" if change > threshold / 100 else "unchanged") for change in changes]


def _call(folder: Path, *command: str | Path) -> str:
    env = dict(os.environ)
    # asv keeps its description of the machine in the home folder.
    env.update({"HOME": str(folder)} if str(command[0]).endswith("asv") else {})
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(f"{command} failed:\n{done.stderr}")
    return done.stdout

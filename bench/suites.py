"""The time to a verdict on an asv suite with an expensive `setup`, a pytest suite, and with `--counts-only`.

Usage: python -m bench.suites [-k PART] [--runs N] [--budget SECONDS] [--beside FOLDER]
FOLDER holds another version of perfbot, such as an export of a release. Both sides have equal code.
"""

import argparse
import resource
import tempfile
from collections import Counter
from pathlib import Path

from bench.calibration.workloads import git
from bench.sooner import compare

LIBRARY = """
def note(event):
    with open({log!r}, "a") as log:
        print(event, file=log)

def build(count):
    note("set-ups")
    return sorted(str(index) for index in range(count))[:30_000]

def work(words):
    return len("".join(sorted(words, key=hash)))

note("imports")
"""
ASV = """
import lib

class Words:
    def setup(self):
        self.words = lib.build(1_500_000)

    def time_work(self):
        lib.work(self.words)
"""
PYTEST = """
import pytest, lib

@pytest.mark.parametrize("count", [10, 100, 1000, 10_000])
def test_work(benchmark, count):
    assert benchmark(lib.work, lib.build(count))
"""
COUNTS = """
import perfbot, lib
from transformers import AutoConfig, AutoModelForCausalLM

class Llama(perfbot.TextGeneration):
    variants = ["eager", "compiled"]
    new_tokens = 4

    def model(self):
        lib.note("set-ups")
        sizes = {"num_hidden_layers": 2, "hidden_size": 128, "intermediate_size": 256, "vocab_size": 1000}
        return AutoModelForCausalLM.from_config(AutoConfig.for_model("llama", **sizes))
"""
# The benchmark's file, its code, the setting that names it, and the options of `compare`.
WORK = {
    "asv": ("suite/words.py", ASV, 'asv = "suite"', ()),
    "pytest": ("tests/test_words.py", PYTEST, 'pytest = "tests"', ()),
    "counts": ("benchmarks/llama.py", COUNTS, "", ("--counts-only",)),
}


def cpu_seconds() -> float:
    """Of the commands that have ended, without the forks that were killed with their interpreters."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_work(name: str, versions: list[Path | None], budget: str) -> None:
    path, code, setting, options = WORK[name]
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place, "project")
        log = Path(place, "log")
        (folder / path).parent.mkdir(parents=True)
        (folder / path).write_text(code)
        (folder / "lib.py").write_text(LIBRARY.format(log=str(log)))
        (folder / "perfbot.toml").write_text(f"{setting}\nexplain = false")
        git(folder, "init", "--quiet")
        git(folder, "add", "--all")
        for _ in range(2):
            git(folder, "commit", "--quiet", "--allow-empty", "--message", "Change")
        for version in versions:
            log.write_text("")
            start = cpu_seconds()
            seconds, cases = compare(folder, version, "HEAD~1", "--budget", budget, *options)
            events = ", ".join(
                f"{count} {event}" for event, count in Counter(log.read_text().split()).items()
            )
            verdicts = ", ".join(f"{case['outcome']} in {case['rounds']} rounds" for case in cases)
            cost = f"{seconds:.1f} s, {cpu_seconds() - start:.1f} s of CPU, {events}"
            print(f"{name}, {version or 'this version'}: {cost}; {verdicts}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="Only the work whose name holds this.")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--budget", default="600")
    parser.add_argument("--beside", type=Path)
    arguments = parser.parse_args()
    for _ in range(arguments.runs):
        for name in WORK:
            if arguments.k in name:
                time_work(name, [None, *filter(None, [arguments.beside])], arguments.budget)

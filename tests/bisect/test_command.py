"""`perfbot bisect` on real repositories."""

import signal
import subprocess

import pytest

from perfbot.bisect import lineage
from perfbot.git import Repository
from tests.bisect.support import BENCHMARK, FAST, SETTINGS, SLOW, library
from tests.github.support import invoke
from tests.support import PERFBOT, heed_ctrl_c


def history(project, *libraries):
    project.write({"benchmarks/bench.py": BENCHMARK, "perfbot.toml": SETTINGS})
    return [project.commit({"lib.py": code}) for code in libraries]


def bisect(project, *arguments):
    return invoke(project.root, "bisect", *arguments, "--format", "json")


@pytest.mark.long
def test_bads_benchmarks_drive_every_step_and_the_users_clone_is_left_alone(project):
    good = project.commit({"lib.py": FAST, "perfbot.toml": SETTINGS})
    project.commit({"benchmarks/bench.py": BENCHMARK.replace("lib.work()", "__import__('time').sleep(0.05)")})
    culprit = project.commit({"lib.py": SLOW}, "Wait for @everyone")
    project.commit({"benchmarks/bench.py": BENCHMARK.replace("target", "old"), "benchmarks/x.py": "1 / 0"})
    bad = project.commit({"benchmarks/bench.py": BENCHMARK, "benchmarks/x.py": None})
    project.write({"lib.py": "unfinished ("})

    def state():
        return project.git("status", "--porcelain"), project.git("count-objects"), project.git("reflog")

    before = state()
    done = bisect(project, good, bad)
    assert (done.status, done.json["commit"], done.json["case"]) == (1, culprit, "target")
    assert (done.json["skipped"], done.json["steps"][-1]["purpose"]) == ([], "confirm")
    assert done.json["steps"][-1]["base"] == project.git("rev-parse", f"{culprit}^")
    assert state() == before
    assert not list(project.root.glob(".perfbot/*/*.json"))


@pytest.mark.long
def test_a_culprit_behind_commits_that_do_not_run_is_only_narrowed(project):
    commits = history(project, FAST, "def work(:", library(0.001, result=2), SLOW)
    done = bisect(project, commits[0], "HEAD")
    assert (done.status, done.json["commit"], done.json["outcome"]) == (1, None, "narrowed")
    assert (done.json["candidates"], done.json["skipped"]) == (commits[1:], commits[1:3])
    assert all(commit[:8] in done.json["reason"] for commit in commits[1:])


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
@pytest.mark.long
def test_it_resumes(project, ending, status):
    commits = history(project, FAST, SLOW)
    command = [*PERFBOT, "bisect", *commits]
    with subprocess.Popen(
        command, cwd=project.root, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c
    ) as process:
        first = next(line for line in process.stderr if line.startswith("Step 1"))
        process.send_signal(ending)
        process.stderr.read()
    assert process.returncode == status
    done = bisect(project, *commits)
    assert done.json["commit"] == commits[1]
    assert "Resuming after step 1" in done.err and first in done.err and "Comparing" not in done.err


@pytest.mark.long
def test_no_regression(project):
    done = invoke(project.root, "bisect", *history(project, SLOW, FAST))
    assert done.status == 0 and "There is no regression" in done.out and "faster" in done.out


def test_ends_that_do_not_run(project):
    commits = history(project, "import missing", FAST, "def work(): 1 / 0")
    done = bisect(project, commits[0], commits[1])
    assert done.status == 2 and "cannot be compared" in done.err and "missing" in done.err
    done = bisect(project, commits[1], commits[2])
    assert (done.status, done.json["commit"]) == (3, None)
    assert "ZeroDivisionError" in done.json["steps"][0]["reason"]
    assert not list(project.root.glob(".perfbot/*/*.json"))


@pytest.fixture
def branched(project):
    """main is first, second, merge, last; the merge brought `side`."""
    named = {"first": project.commit(), "second": project.commit(message="Second")}
    project.git("switch", "--quiet", "--create", "side", named["first"])
    named["side"] = project.commit(message="Side")
    project.git("switch", "--quiet", "main")
    project.git("merge", "--quiet", "--no-ff", "--no-edit", "side")
    return {**named, "merge": project.git("rev-parse", "HEAD"), "last": project.commit()}


@pytest.mark.parametrize("names", [("first", "second", "merge", "last"), ("side", "merge", "last")])
def test_the_path_follows_first_parents_wherever_they_lead_to_good(project, branched, names):
    commits = [branched[name] for name in names]
    assert lineage.path(Repository(project.root), commits[0], commits[-1]) == commits


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("last", "main"), "the same commit"),
        (("last", "first"), "older commit first"),
        (("side", "second"), "not an ancestor"),
        (("nowhere", "last"), "Unknown revision"),
        (("first", "last", "--metric", "latncy"), "Did you mean 'latency'?"),
    ],
)
def test_bad_arguments(project, branched, arguments, message):
    done = bisect(project, *(branched.get(word, word) for word in arguments))
    assert (done.status, done.out) == (2, "") and message in done.err

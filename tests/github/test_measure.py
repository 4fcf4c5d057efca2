"""The measure job with the real comparison, handing over to the report job."""

import json
import shutil
import sys

import pytest
import yaml

from tests.support import ROOT, Project

BENCHMARK = """
    import time, perfbot, library

    @perfbot.benchmark()
    def wait():
        time.sleep(library.DELAY)
"""


def dispatch(world, **inputs):
    world.over_http = True
    world.plan("workflow_dispatch", {"inputs": inputs})
    return measure_and_report(world)


def measure_and_report(world):
    options = ("--plan", world.outputs["plan"], "--folder", world.folder / "results")
    world.job("workflow_dispatch", {}, "fetch", *options[:2], token="read-token")
    shard = ("--shard", 1, "--python", sys.executable)
    # With the token, as in a workflow that sets it for the whole job.
    measured = world.step("workflow_dispatch", {}, "measure", *options, *shard, token="read-token")
    reported = world.job("workflow_dispatch", {}, "report", *options, "--result", "success")
    assert reported.status == 0, reported.err
    return measured


@pytest.mark.long
def test_a_backfill_measures_commits_from_before_the_first_benchmark(world):
    fast = world.push({"benchmarks/first.py": None, "library.py": "DELAY = 0.002"})
    slow = world.push({"library.py": "DELAY = 0.02"})
    world.push({"benchmarks/wait.py": BENCHMARK, "perfbot.toml": "threshold = 200"})
    # The job stays green, although it found a slowdown.
    assert dispatch(world, backfill=f"{fast}..{slow}").status == 0
    stored = {run["commit"]: run for run in world.stored()}
    assert (stored[slow]["base"], stored[fast]["head"], len(stored)) == (fast, slow, 2)
    assert stored[slow]["cases"][0]["metrics"]["latency"]["paired"]["verdict"] == "regressed"
    again = world.plan("workflow_dispatch", {"inputs": {"backfill": f"{fast}..main"}})
    assert [pair.base for pair in again.pairs] == [slow]


@pytest.mark.long
def test_an_intended_change_of_output_is_accepted_for_the_commit_that_was_seen(world):
    benchmark = BENCHMARK.replace("()", "(iterations=10)", 1) + "        return library.ANSWER"
    files = {"benchmarks/first.py": benchmark, "library.py": "DELAY = 0.005; ANSWER = 1"}
    before = world.push({**files, "perfbot.toml": "threshold = 200"})
    pull = world.propose({"library.py": "DELAY = 0.005; ANSWER = 2"})
    head = pull["head"]["sha"]
    dispatch(world, pull_request="1")
    assert world.github.status(head)[0] == "failure" and "/perfbot accept-output" in world.github.comment
    world.say("/perfbot accept-output", "visitor")
    assert "nothing to accept" in world.say("/perfbot accept-output", at="2020-01-01T00:00:00Z").err
    assert not world.github.dispatches
    world.say("/perfbot accept-output the old answer was wrong")
    (started,) = world.github.dispatches
    shutil.rmtree(world.folder / "results")
    dispatch(world, **started["inputs"])
    assert world.github.status(head)[0] == "success"
    comment, _refusal = world.github.bodies()
    assert "by `maintainer`" in comment and "**Accepted change of output in** `wait`" in comment

    merged = world.push({"library.py": "DELAY = 0.005; ANSWER = 2"})
    world.github.merged[merged] = [1]
    push = {"ref": "refs/heads/main", "before": before, "after": merged}
    assert world.plan("push", push).accepted_outputs == (merged,)
    later = world.propose({"library.py": "DELAY = 0.005; ANSWER = 3"})
    assert not world.plan("pull_request", {"pull_request": later}).accepted_outputs
    assert "nothing to accept" in world.say("/perfbot accept-output").err


def test_deleting_every_benchmark_needs_accepting(world):
    pull = world.propose({"benchmarks/first.py": None})
    dispatch(world, pull_request="1")
    assert world.github.status(pull["head"]["sha"])[0] == "failure" and "2 removed" in world.github.comment
    world.say("/perfbot accept")
    assert world.github.status(pull["head"]["sha"])[0] == "success"


def test_an_error_of_the_comparison_fails_the_job_and_reaches_the_comment(world):
    head = world.propose()["head"]["sha"]
    assert dispatch(world, pull_request="1", filter="--no such case").status == 2
    error = json.loads((world.folder / f"results/{head}.json").read_text())["error"]
    assert "--no such case" in error and "such case" in world.github.comment
    assert world.stored() == []


def test_the_step_that_measures_has_no_token():
    steps = yaml.safe_load((ROOT / ".github/actions/measure/action.yml").read_text())["runs"]["steps"]
    (step,) = (one for one in steps if "github measure" in one.get("run", ""))
    assert "token" not in str(step).lower()


def test_each_sides_submodules_are_fetched(world, tmp_path, monkeypatch):
    for name, value in {"COUNT": "1", "KEY_0": "protocol.file.allow", "VALUE_0": "always"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    library = Project(tmp_path / "library")
    pinned = library.commit({"kernel.py": "FAST = True"})
    world.clone.git("switch", "--quiet", "--create", "feature")
    world.clone.git("submodule", "--quiet", "add", library.root.as_uri(), "vendored")
    head = world.clone.commit()
    world.clone.git("push", "--quiet", "origin", "feature")
    world.plan("workflow_dispatch", {"inputs": {"revision": head}})
    assert world.job("workflow_dispatch", {}, "fetch", "--plan", world.outputs["plan"]).status == 0
    assert world.checkout.git("rev-parse", "HEAD") == world.first
    assert world.checkout.git("-C", "vendored", "show", f"{pinned}:kernel.py") == "FAST = True"


def test_the_fetch_brings_tags_and_checks_out_only_the_approved_commits_environment(world):
    world.clone.git("push", "--quiet", "origin", f"{world.first}:refs/tags/v1")
    head = world.propose(repository="stranger/models")["head"]["sha"]
    world.push({"later.py": ""})
    world.plan("workflow_dispatch", {"inputs": {"pull_request": "1"}})
    fetch = ("fetch", "--plan", world.outputs["plan"])
    unapproved = world.clone.git("commit-tree", "-p", head, "-m", "Later", f"{head}^{{tree}}")
    for merged in (head, unapproved):
        merge = world.clone.git(
            "commit-tree", "-p", "main", "-p", merged, "-m", "Merge", f"{merged}^{{tree}}"
        )
        world.clone.git("push", "--quiet", "--force", "origin", f"{merge}:refs/pull/1/merge")
        assert world.job("workflow_dispatch", {}, *fetch).status == 0
        assert world.checkout.git("rev-parse", "HEAD") == (merge if merged == head else head)
    assert world.checkout.git("describe", "--tags", head).startswith("v1-1-g")


def test_a_forks_code_never_sees_a_token(world, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "the-runners-own")
    seen = tmp_path / "seen"
    spy = f"import os\nDELAY = 0\nprint(dict(os.environ), file=open({str(seen)!r}, 'a'), flush=True)"
    build = json.dumps(f"env >> {seen}")
    settings = f"threshold = 200\nbuild = {build}"
    world.push({"benchmarks/first.py": BENCHMARK, "library.py": "DELAY = 0", "perfbot.toml": settings})
    world.propose({"library.py": spy}, repository="stranger/models")
    assert dispatch(world, pull_request="1").status == 0
    environments = seen.read_text()
    assert "'PERFBOT_WORKER'" in environments and "PERFBOT_WORKER=" in environments
    assert "read-token" not in environments and "extraheader" not in environments
    assert "the-runners-own" not in environments


@pytest.mark.long
def test_a_pull_request_is_judged_by_the_trace_that_the_push_of_its_base_stored(world, tmp_path):
    loads = tmp_path / "loads"
    benchmark = f"import perfbot\n@perfbot.benchmark(iterations=1)\ndef case():\n    open({str(loads)!r}, 'w').close()"
    before = world.push(
        {"benchmarks/first.py": benchmark, "perfbot.toml": "affected = true\nthreshold = 900"}
    )
    base = world.push({"README.md": "One."})
    world.plan("push", {"before": before, "after": base, "ref": "refs/heads/main"})
    measure_and_report(world)
    stored = {run["commit"]: run for run in world.stored()}
    assert stored[base]["cases"][0]["outcome"] == "ok" and "case" in stored[base]["traces"]

    loads.unlink()
    pull = world.propose({"README.md": "Two."})
    dispatch(world, pull_request="1")
    assert not loads.exists() and "Left out 1 of 1 case as unaffected" in world.github.comment
    assert world.github.status(pull["head"]["sha"])[0] == "success"

"""Other packages or another interpreter for one side: by comment, by a manual run and every night."""

import json
import shlex

import pytest

from perfbot import settings
from perfbot.errors import PerfbotError
from perfbot.github import machines
from perfbot.github.jobs.dispatch import parse_inputs
from perfbot.github.jobs.plan import CommitPair
from perfbot.store import Store
from tests.github.support import case, invoke, outside_code
from tests.github.test_measure import measure_and_report
from tests.support import wheel

SLOW, STEADY = [case("Sort", 0.12)], [case("Sort")]


@pytest.mark.parametrize(
    "text",
    [
        "--pre",
        "-r x.txt",
        "torch --index-url x",
        "torch\t-e .",
        "a\n--pre",
        "a \\",
        "a @ file:///${HF_TOKEN}",
        ">=2",
        "",
    ],
)
def test_a_requirement_is_never_an_option_or_a_variable(text):
    with pytest.raises(PerfbotError):
        parse_inputs({"base_with": [text]})
    with pytest.raises(PerfbotError, match="is not a requirement"):
        settings.parse(
            {"perfbot.toml": f"github.machines.mac.nightly_with = {json.dumps(text)}".encode()}.get
        )


def test_a_comment_passes_requirements_as_text_and_only_with_write_access(world):
    pull = world.propose()
    pull["head"]["repo"]["pushed_at"] = "2025-01-01T00:00:00Z"
    wanted = ["flash-attn>=2; python_version < '3.14'", "a$(b)"]
    command = "/perfbot run --machine cuda --base-python '/opt/a b/python'" + "".join(
        f" --head-with {shlex.quote(text)}" for text in wanted
    )
    world.say(command, "visitor")
    assert world.say("/perfbot run --head-with '--index-url @octocat'").status == 2
    assert "not a requirement" in world.github.comment and "@octocat" not in outside_code(
        world.github.comment
    )
    assert not world.github.dispatches
    world.say(command)
    (started,) = world.github.dispatches
    planned = world.plan("workflow_dispatch", started, token="write-token")
    assert (planned.options["head_with"], planned.options["base_python"]) == (wanted, "/opt/a b/python")
    assert planned.pairs == (CommitPair(world.first, pull["head"]["sha"]),)
    assert planned.group != "1" and not world.github.statuses


@pytest.mark.long
def test_another_stack_neither_clears_nor_excuses_the_pull_requests_own_slowdown(world):
    pull = world.propose()
    world.check(pull, SLOW)
    world.dispatch(STEADY, pull_request="1", base_with="torch==2.8")
    assert [one["state"] for one in world.github.statuses] == [
        "failure"
    ] and "12% slower" in world.github.comment
    world.dispatch([case("Sort", 0.5)], pull_request="1", head_with="torch==2.14")
    world.say("/perfbot accept")
    assert world.github.status(pull["head"]["sha"])[0] == "success"
    assert world.check(world.propose(), [case("Sort", 0.4)])[0] == "failure"


@pytest.mark.long
def test_the_night_tells_the_issue_only_when_other_cases_are_slower_or_nothing_ran(world):
    github, text = world.github, 'issues = true\n[github.machines.cuda]\nnightly_with = "torch >= 3"'
    options = settings.parse({"perfbot.toml": b"github.nightly_with = 'torch'"}.get).github
    assert "a schedule" in machines.missing_triggers(world.clone.root, "cuda", options)[0]
    tip = world.configure(text, "--pages")
    assert world.job("schedule", {}, "nightly").status == 0
    assert [one["inputs"]["nightly"] for one in github.dispatches] == ["with", "watch", "watch"]
    planned = world.dispatch(STEADY, nightly="with")
    assert (planned.pairs, planned.options["head_with"]) == ((CommitPair(tip, tip),), ["torch >= 3"])
    assert "unchanged" in world.summary and not github.issues
    for change in (0.12, 0.14):
        world.report_dispatch(planned, [case("Sort", change)])
    (issue,) = github.issues
    assert "with `torch >= 3`" in issue["body"] and "12% slower" in issue["body"] and not github.comments
    world.report_dispatch(planned, [*SLOW, case("Other", outcome="failed", reason="Boom.")])
    world.report_dispatch(planned, None, "failure")
    failed, missing = github.bodies()
    assert "Boom." in failed and "the job failed" in missing
    assert not github.statuses and len(github.dispatches) == 3
    done = world.job("workflow_dispatch", {"inputs": {"nightly": "with"}}, "plan", "--machine", "mac")
    assert done.status == 2 and "mac has no `nightly_with`" in done.err


@pytest.mark.long
def test_a_manual_run_installs_the_requirement_and_stays_out_of_trends(world, tmp_path, monkeypatch):
    monkeypatch.setenv("PERFBOT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    for version, delay in (("1.0", 0.002), ("2.0", 0.05)):
        wheel(tmp_path / "wheels", "pace", version, f"DELAY = {delay}")
    benchmark = "import time, perfbot, pace\n@perfbot.benchmark\ndef wait():\n    time.sleep(pace.DELAY)"
    world.push({"benchmarks/first.py": benchmark, "perfbot.toml": "threshold = 200\nexplain = false"})
    options = (
        "--repo",
        "acme/models",
        "--machine",
        "cuda",
        "--base-with",
        "pace==1.0",
        "--head-with",
        "pace >= 2",
    )
    assert invoke(world.clone.root, "github", "dispatch", *options).status == 0
    world.plan("workflow_dispatch", world.github.dispatches[0])
    assert measure_and_report(world).status == 0
    assert "times slower" in world.summary and "pace 1.0 → 2.0" in world.summary
    invoke(world.clone.root, "sync")
    assert [(run.source, run.overridden) for run in Store(world.clone.root).runs()] == [
        ("dispatch", True)
    ] * 2

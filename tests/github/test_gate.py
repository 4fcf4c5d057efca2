"""What may turn a pull request's status green, and what may not."""

import json
import os
import random
import shutil
import subprocess

import pytest

from perfbot.github.jobs import report
from tests.github.standin import NAME
from tests.github.support import case, invoke

SLOW, STEADY = [case("Sort", 0.12)], [case("Sort")]
UNCHECKED = [case("Sort", outcome="inconclusive", reason="Base failed in round 2.")]
BOUNDED = [{**case("Sort", 0.015), "outcome": "inconclusive"}]
BOUNDED[0]["metrics"]["latency"]["verdict"] = "inconclusive"


def test_a_run_without_a_verdict_never_replaces_one_with_a_verdict(world):
    pull = world.propose()
    assert world.check(pull, UNCHECKED) == ("error", "Not checked: Sort could not be settled")
    assert world.check(pull, BOUNDED)[0] == "success"
    assert world.check(pull, None)[0] == "success"
    assert world.check(pull, SLOW)[0] == "failure"
    for cases in (UNCHECKED, BOUNDED, None):
        assert world.check(pull, cases)[0] == "failure" and "12% slower" in world.github.comment
    assert world.check(pull, STEADY)[0] == "success"


def test_accepting_what_was_not_checked_covers_that_commit_only(world):
    pull = world.propose()
    world.check(pull, UNCHECKED)
    world.say("/perfbot accept")
    assert world.check(pull, UNCHECKED)[1].startswith("Accepted by maintainer")
    assert world.check(world.propose(), UNCHECKED)[0] == "error"


def test_a_variant_that_ran_on_the_default_branch_may_not_vanish(world):
    commit = world.push()
    planned = world.plan("push", {"ref": "refs/heads/main", "before": world.first, "after": commit})
    event = world.workflow_run("push", commit, "main")
    world.job("workflow_run", event, "report", "--folder", world.artifacts(planned, STEADY))
    pull, cases = world.propose(), [case("Other"), case("Sort", outcome="skipped", reason="No GPU.")]
    assert world.check(pull, cases) == ("error", "Not checked: Sort no longer runs")
    assert "No GPU." in world.github.comment
    assert world.check(pull, cases, machine="mac")[0] == "success"


def test_no_label_clears_a_standing_failure(world):
    pull = world.propose()
    world.check(pull, SLOW)
    pull["labels"] = [{"name": "skip-perfbot"}]
    assert world.check(pull, None) == ("failure", "Action needed: Sort is 12% slower")
    assert world.check(world.propose(draft=True), None)[0] == "pending"
    state, description = world.check(world.propose(labels=["skip-perfbot"]), None)
    assert state == "failure" and "A label does not clear" in description
    assert "12% slower" in world.github.comment


def test_only_write_access_skips_by_label(world):
    pull = world.propose(labels=["skip-perfbot"])
    for login, state in (("visitor", "pending"), ("maintainer", "success")):
        world.github.events.append(
            {"event": "labeled", "label": {"name": "skip-perfbot"}, "actor": {"login": login}}
        )
        assert world.check(pull, None)[0] == state


def test_two_pull_requests_at_one_commit_cannot_pass_each_other(world):
    first = world.propose()
    second = world.github.open_pull(2, first["head"]["sha"], world.first, branch="twin")
    world.check(second, SLOW)
    world.check(first, SLOW)
    world.say("/perfbot accept")
    state, description = world.github.status(first["head"]["sha"])
    assert state == "failure" and description.startswith("#2 has the same commit")
    second["state"] = "closed"
    assert world.check(first, SLOW)[0] == "success"


def test_a_fork_waits_for_a_command_before_a_self_hosted_runner(world):
    invoke(world.clone.root, "init", "--runner", "hosted")
    world.push()
    pull = world.propose(repository="stranger/models")
    world.plan("pull_request", {"pull_request": pull}, "hosted")
    assert (world.outputs["measure"], world.outputs["trusted"]) == ("true", "false")
    # With results, as if it had edited its workflow.
    state, description = world.check(pull, STEADY)
    assert state == "pending" and "/perfbot run" in description and not world.stored()
    planned = world.plan("pull_request", {"pull_request": pull})
    assert world.outputs["measure"] == "false" and planned.skip
    world.dispatch(STEADY, pull_request="1", revision=pull["head"]["sha"])
    assert world.check(pull, None)[0] == "success"


def test_a_forks_commit_is_never_trusted_with_a_secret(world):
    own = world.propose(number=2)["head"]["sha"]
    world.clone.git("push", "--quiet", "origin", f"{own}:refs/heads/feature")
    theirs = world.propose(repository="stranger/models")["head"]["sha"]
    for inputs, trusted in (
        ({"pull_request": "2"}, True),
        ({"revision": own}, True),
        ({"pull_request": "1"}, False),
        ({"pull_request": "2", "revision": theirs}, False),
        ({"bisect": f"main..{theirs}"}, False),
    ):
        world.plan("workflow_dispatch", {"inputs": inputs})
        assert world.outputs["trusted"] == json.dumps(trusted), inputs


def test_a_run_that_waits_for_approval_is_pending_and_then_reported(world):
    pull = world.propose()
    state, description = world.check(pull, None, conclusion="action_required")
    assert state == "pending" and "approve" in description and not world.github.comments
    assert world.check(pull, SLOW)[0] == "failure"
    assert world.check(pull, None, conclusion="action_required")[0] == "failure"


@pytest.mark.parametrize("name", ["workflow_dispatch", "schedule"])
def test_a_run_that_reports_for_itself_is_left_alone(world, name):
    done = world.job(
        "workflow_run", world.workflow_run(name, world.first, "main"), "report", "--folder", "none"
    )
    assert done.status == 0 and not world.github.statuses


def test_what_a_pull_request_stores_is_capped_and_its_verdict_is_not(world, monkeypatch):
    monkeypatch.setattr(report, "MAX_PULL_BYTES", 2500)

    def check(**metric):
        pull = world.propose()
        planned = world.plan("pull_request", {"pull_request": pull})
        latency = {"unit": "s", "value": random.random(), **metric}
        runs = [{"id": "Sort", "benchmark": "Sort", "outcome": "ok", "metrics": {"latency": latency}}]
        world.report(pull, world.artifacts(planned, SLOW, cases=runs))
        assert world.github.status(pull["head"]["sha"])[0] == "failure"
        return len(world.stored())

    assert check(unit="x" * report.MAX_REPORT_BYTES) == 0 and "not kept" in world.github.comment
    assert check(samples=[[0.123456789] * 200_000]) == 2 and "0.123456789" not in str(world.stored())
    assert check() == 2


@pytest.mark.parametrize(
    ("private", "site_is_public", "setting", "status"),
    [
        (True, True, "", 2),
        (True, None, "", 2),
        (True, False, "", 0),
        (False, True, "", 0),
        (True, True, "public_pages = true", 0),
    ],
)
def test_a_private_repository_gets_no_public_site_unasked(world, private, site_is_public, setting, status):
    world.push({"perfbot.toml": f"[github]\n{setting}"})
    world.repository["private"], world.github.site = private, {"public": site_is_public}
    done = world.job("workflow_run", {}, "pages")
    assert done.status == status and ("public_pages" in done.err) == bool(status)


def test_a_site_that_a_branch_publishes_is_not_replaced(world):
    world.repository["private"], world.github.site = False, {"public": True, "build_type": "legacy"}
    assert "would replace the Pages site" in world.job("workflow_run", {}, "pages").err


def head_in(name):
    return {"pull_request": {"head": {"repo": name and {"full_name": name}}}}


@pytest.mark.parametrize(
    ("name", "event", "runs"),
    [
        ("pull_request", head_in(NAME.upper()), True),
        ("workflow_dispatch", {"inputs": {"pull_request": "1"}}, True),
        ("pull_request", head_in("stranger/models"), False),
        ("pull_request_review", head_in("stranger/models"), False),
        ("pull_request_target", head_in(None), False),
        ("workflow_run", {"workflow_run": {"head_repository": {"full_name": "stranger/models"}}}, False),
        ("pull_request", {}, False),
    ],
)
def test_the_hook_ends_a_forks_job_before_any_step(tmp_path, name, event, runs):
    (tmp_path / "hook.sh").write_text(invoke(tmp_path, "github", "hook").out)
    (tmp_path / "event.json").write_text(json.dumps(event))
    # A shell by that name stands in for the runner's worker, and goes on to a step whatever the hook's status.
    # It is a link, as macOS kills a copy of a system program.
    (tmp_path / "Runner.Worker").symlink_to(shutil.which("bash"))
    job = {"GITHUB_EVENT_NAME": name, "GITHUB_EVENT_PATH": "event.json", "GITHUB_REPOSITORY": NAME}
    done = subprocess.run(
        ["./Runner.Worker", "-c", "bash -e hook.sh; echo step after $?"],
        cwd=tmp_path,
        env={**os.environ, **job},
        capture_output=True,
        text=True,
    )
    assert (
        done.stdout == "step after 0\n"
        if runs
        else "step" not in done.stdout and "/perfbot run" in done.stdout
    )


def test_a_name_never_becomes_a_workflow_command(project):
    names = ["::error::broken", "a ##[error]b"]
    rows = "".join(f"{project.commit()},{name},10,ms\n" for name in names)
    project.write({"h.csv": f"commit,benchmark,value,unit\n{rows}"})
    assert invoke(project.root, "import", "h.csv").status == 0
    query = ("sql", "select benchmark from results order by 1")
    for arguments in (query, ("trend",), ("import", "no\n  ::error::file")):
        done = invoke(project.root, *arguments, GITHUB_ACTIONS="true")
        lines = (done.out + done.err).splitlines()
        assert any("error::" in line for line in lines)
        assert not any(line.lstrip().startswith("::") or "##[" in line for line in lines)
    as_json = invoke(project.root, *query, "--format", "json", GITHUB_ACTIONS="true").json
    assert [row["benchmark"] for row in as_json] == names

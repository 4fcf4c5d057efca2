"""The status between a request and its result, the jobs that end early, and who is notified."""

import pytest

from perfbot.records import timestamp
from tests.github.support import case

SLOW, STEADY = [case("Sort", 0.12)], [case("Sort")]
WAITING = ("pending", "Waiting for a result from a runner with the labels self-hosted, linux, cuda.")
WORKFLOW = ".github/workflows/perfbot-measure-cuda.yml"


def happens(world, pull, action, label=None):
    """Plans for an event of one of the repository's own branches. Returns the group that it stops."""
    event = {"action": action, "pull_request": pull, "label": label and {"name": label}}
    world.planned = world.plan("pull_request", event, token="plan-token")
    return world.outputs.get("stop")


def test_asking_for_a_measurement_ends_a_green_skip_and_another_label_changes_nothing(world):
    world.configure('labels = ["gpu"]')
    pull = world.propose()
    assert world.check(pull, None)[0] == "success"
    happens(world, pull, "labeled", "docs")
    assert len(world.github.statuses) == 1
    pull["labels"] = [{"name": "gpu"}]
    happens(world, pull, "labeled", "gpu")
    assert world.github.status(pull["head"]["sha"]) == WAITING
    assert world.github.statuses[-1]["target_url"].endswith("/actions/runs/77")


@pytest.mark.long
def test_a_forks_run_on_a_hosted_machine_is_pending_when_requested_unless_it_has_a_result(world):
    world.configure('comment = "changes"', "--runner", "hosted")
    pull = world.propose(repository="stranger/models")
    event = world.workflow_run(
        "pull_request",
        pull["head"]["sha"],
        "feature",
        repository="stranger/models",
        machine="hosted",
        conclusion=None,
    )

    def requested():
        assert (
            world.job("workflow_run", {**event, "action": "requested"}, "report", "--folder", "none").status
            == 0
        )
        return world.github.status(pull["head"]["sha"], "perfbot/hosted")[0]

    assert requested() == "pending"
    world.check(pull, STEADY, machine="hosted")
    assert requested() == "success"


def test_a_pull_requests_jobs_share_a_group_that_closing_or_skipping_stops(world):
    pull = world.propose()
    assert (happens(world, pull, "synchronize"), world.outputs["group"]) == (None, "1")
    groups = [
        world.plan("workflow_dispatch", {"inputs": {"pull_request": "1", "filter": k}}).group
        for k in ("", "a", "a", "b")
    ]
    assert groups[0] == "1" and groups[1] == groups[2] and len(set(groups)) == 3
    pull["draft"] = True
    assert happens(world, pull, "converted_to_draft") == "1"
    pull["state"] = "closed"
    assert (happens(world, pull, "closed"), world.outputs["measure"]) == ("1", "false")
    fork = world.propose(number=2, repository="stranger/models")
    assert (happens(world, fork, "synchronize"), happens(world, fork, "reopened")) == ("2", None)


def test_a_dropped_merge_group_is_stopped_and_not_reported(world):
    pull = world.propose()
    event, branch = world.enqueue(pull)
    head = event["merge_group"]["head_sha"]
    assert world.plan("merge_group", event, token="plan-token").group == "queue-1"
    assert happens(world, pull, "dequeued") is None
    world.clone.git("push", "--quiet", "origin", f":refs/heads/{branch}", f"{head}:refs/kept/1")
    assert happens(world, pull, "dequeued") == "queue-1"
    assert world.plan("merge_group", event) is None
    ended = world.workflow_run("merge_group", head, branch, conclusion="cancelled")
    assert world.job("workflow_run", ended, "report", "--folder", "none").status == 0
    assert world.github.status(head) == WAITING and not world.github.comments


def test_a_job_that_was_overtaken_while_it_waited_measures_nothing(world):
    world.plan("pull_request", {"pull_request": world.propose()})
    fetch = ("fetch", "--plan", world.outputs["plan"])
    assert world.job("pull_request", {}, *fetch).status == 0 and "overtaken" not in world.outputs
    world.propose()
    assert world.job("pull_request", {}, *fetch).status == 0 and world.outputs["overtaken"] == "true"


@pytest.mark.parametrize("cause", ["twin", "command", "push", "closing"])
def test_a_run_that_was_cancelled_for_a_reason_raises_no_alarm(world, cause):
    pull = world.propose()
    head = pull["head"]["sha"]
    happens(world, pull, "opened")
    other = {"path": WORKFLOW, "html_url": world.github.statuses[-1]["target_url"]}
    if cause == "twin":
        world.github.runs = [{**other, "event": "pull_request", "head_sha": head, "html_url": "twin"}]
    elif cause == "command":
        world.github.runs = [{**other, "event": "workflow_dispatch", "head_sha": world.first}]
    elif cause == "push":
        world.propose()
    else:
        pull["state"] = "closed"
    assert world.report(pull, world.folder / "none", conclusion="cancelled").status == 0
    assert world.github.status(head) == WAITING and not world.github.comments


@pytest.mark.long
def test_a_command_that_a_skip_label_ended_leaves_the_skip(world):
    pull = world.propose(labels=["skip-perfbot"])
    planned = world.plan("workflow_dispatch", {"inputs": {"pull_request": "1"}})
    world.check(pull, None)
    ended = {
        "event": "pull_request",
        "path": WORKFLOW,
        "head_sha": pull["head"]["sha"],
        "conclusion": "success",
    }
    world.github.runs = [{**ended, "updated_at": timestamp()}]
    world.report_dispatch(planned, None, "cancelled")
    assert world.github.status(pull["head"]["sha"])[0] == "success" and not world.github.comments
    world.github.runs = [{**ended, "updated_at": "2020-01-01T00:00:00Z"}]
    world.report_dispatch(planned, None, "cancelled")
    assert world.github.status(pull["head"]["sha"])[0] == "error"


def test_a_runner_that_never_came_is_named(world):
    state, description = world.check(
        world.propose(), None, conclusion="cancelled", run_started_at="2020-01-01T00:00:00Z"
    )
    assert state == "error" and "no runner with the labels self-hosted, linux, cuda took" in description
    assert "no runner" in world.github.comment


@pytest.mark.parametrize("token", ["write-token", "no-actions-token"])
def test_a_base_that_moved_is_measured_again_or_says_so(world, token):
    parent = world.propose()["head"]["sha"]
    pull = world.propose({"child.py": ""})
    pull["base"]["sha"] = parent
    folder = world.artifacts(world.plan("pull_request", {"pull_request": pull}), STEADY)
    pull["base"]["sha"] = world.push()
    assert world.report(pull, folder, token=token).status == 0
    state, description = world.github.status(pull["head"]["sha"])
    assert state == "pending" and not world.github.comments and not world.stored()
    assert bool(world.github.dispatches) == (token == "write-token") == ("base moved" not in description)


@pytest.mark.long
def test_only_a_turn_to_red_makes_a_new_comment_and_it_keeps_the_rest(world):
    pull = world.propose()
    world.check(pull, STEADY, machine="mac")
    ids = []
    for cases in (STEADY, SLOW, SLOW, STEADY, SLOW):
        world.check(world.propose(), cases)
        ids.append(world.github.comments[0]["id"])
    assert ids == [1, 2, 2, 2, 3] and "`mac`" in world.github.comment and "12% slower" in world.github.comment


@pytest.mark.long
def test_with_changes_only_a_pass_gets_its_status_alone_even_beside_a_twin(world):
    world.configure('comment = "changes"')
    pull = world.propose()
    twin = world.github.open_pull(2, pull["head"]["sha"], pull["base"]["sha"], branch="twin")
    assert world.check(twin, STEADY)[0] == world.check(pull, STEADY)[0] == "success"
    assert not world.github.comments
    world.check(world.propose(), [case("Sort", -0.2)])
    assert "20% faster" in world.github.comment
    world.check(world.propose(), STEADY)
    assert "20% faster" not in world.github.comment


@pytest.mark.long
def test_a_merge_group_reuses_only_a_verdict(world):
    world.configure('merge_queue = "reuse"')
    pull = world.propose()
    event, branch = world.enqueue(pull)
    head = event["merge_group"]["head_sha"]
    assert not world.plan("merge_group", event).skip
    for cases, state in ((SLOW, "failure"), (STEADY, "success")):
        world.check(pull, cases)
        assert world.plan("merge_group", event).skip and world.outputs["measure"] == "false"
        world.job(
            "workflow_run", world.workflow_run("merge_group", head, branch), "report", "--folder", "none"
        )
        assert world.github.status(head)[0] == state


def test_a_forks_commit_starts_unasked_only_if_everyone_behind_it_can_write(world):
    world.github.access["colleague"] = "write"

    def starts(
        author="colleague", owner="colleague", pushers=("colleague",), labeller="maintainer", **activity
    ):
        pull = world.github.open_pull(
            1, head, world.first, repository=f"{owner}/models", user={"login": author}
        )
        commits = [f"{number:040}" for number in range(len(pushers) - 1)] + [head, head]
        runs = [
            {"head_sha": commit, "actor": {"login": login}, "head_repository": pull["head"]["repo"]}
            for commit, login in zip(commits, (*pushers, labeller), strict=True)
        ]
        world.github.runs, world.github.dispatches = runs[::-1], []
        world.github.activity = {f"{owner}/models": activity.get("unrecorded")}
        assert world.report(pull, world.folder / "none", actor={"login": labeller}).status == 0
        assert world.github.status(head)[0] == "pending"
        return [one["inputs"] for one in world.github.dispatches]

    head = world.propose()["head"]["sha"]
    assert starts(labeller="visitor") == [{"revision": head, "pull_request": "1"}]
    assert not starts(author="visitor") and not starts(owner="visitor")
    # A maintainer's label on a stranger's push, and "Update branch" on top of one.
    assert not starts(pushers=["visitor"]) and not starts(pushers=["visitor", "maintainer"])
    assert not starts(unrecorded=["maintainer", "visitor"])

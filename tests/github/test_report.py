"""The report job, on artifacts made by hand."""

import json
import re
from functools import reduce
from operator import getitem

import pytest
from msgspec.structs import replace

from perfbot.github.jobs import artifact
from perfbot.github.jobs.plan import CommitPair
from tests.github.support import case, outside_code

SLOW, STEADY = [case("Sort", 0.12)], [case("Sort")]


def test_a_forks_pull_request_gets_a_comment_a_status_and_stored_runs(world):
    world.over_http = world.partial = True
    for name in ("cuda", "mac"):
        path = f".github/workflows/perfbot-measure-{name}.yml"
        hosted = re.sub("runs-on: .*", "runs-on: ubuntu-latest", (world.clone.root / path).read_text())
        world.first = world.push({path: hosted})
    world.propose(number=2, repository="stranger/other", branch="main")
    pull = world.propose(repository="stranger/models", branch="main")
    state, description = world.check(pull, SLOW)
    assert world.done.status == 0
    assert state == "failure" and "Sort is 12% slower" in description
    assert "12% slower" in world.github.comment and "12% slower" in world.summary
    assert world.github.comments[0]["issue_url"].endswith("/1")
    stored = {(run["commit"], run["source"], run["branch"]) for run in world.stored()}
    assert stored == {(commit, "pull_request", "pull/1") for commit in (world.first, pull["head"]["sha"])}
    assert world.check(pull, STEADY, machine="mac")[0] == "success"
    assert "12% slower" in world.github.comment and "`mac`" in world.github.comment


@pytest.mark.parametrize(
    ("cases", "state"),
    [
        ([case("A", -0.2), case("B", outcome="new", reason="New.")], "success"),
        ([case("A"), case("B", outcome="removed", reason="Gone.")], "failure"),
        ([case("A"), case("B", outcome="wrong_output", reason="Differs.")], "failure"),
        ([case("A", outcome="skipped", reason="No GPU.")], "error"),
    ],
)
def test_the_status_carries_the_verdict(world, cases, state):
    assert world.check(world.propose(), cases)[0] == state


def test_shards_make_one_report_and_a_lost_one_is_never_green(world):
    world.push({"perfbot.toml": "[github]\nshards = 3"})
    pull = world.propose()
    assert world.check(pull, [case("A")], [], [case("C")])[0] == "success"
    assert "2 cases unchanged" in world.github.comment
    assert world.check(world.propose(), [case("A")], None, [case("C")], conclusion="failure")[0] == "error"
    assert "No result from shard 2 of 3 on cuda: the job failed" in world.github.comment


@pytest.mark.parametrize(
    ("conclusion", "words"),
    [("cancelled", "was cancelled"), ("timed_out", "timed out"), ("success", "uploaded nothing")],
)
def test_a_machine_that_gave_nothing_is_named(world, conclusion, words):
    state, description = world.check(world.propose(), None, conclusion=conclusion)
    assert state == "error" and words in description
    assert f"No result from cuda: the job {words}" in world.github.comment


def test_the_measure_jobs_error_is_shown_as_text(world):
    pull = world.propose()
    planned = world.plan("pull_request", {"pull_request": pull})
    artifact.write(world.folder / "up" / artifact.MANIFEST, artifact.Manifest(planned, 1))
    artifact.write(
        world.folder / f"up/{pull['head']['sha']}.json", artifact.Entry(error="Ask @octocat <b>now</b>")
    )
    world.report(pull, world.folder / "up", conclusion="failure")
    assert "@octocat" in world.github.comment and "@octocat" not in outside_code(world.github.comment)


def test_a_run_that_a_push_overtook_leaves_the_newer_result(world):
    old = world.propose()
    late = world.artifacts(world.plan("pull_request", {"pull_request": old}), SLOW)
    new = world.propose()
    world.report(old, world.folder / "nothing", conclusion="cancelled")
    assert not world.github.comments
    world.check(new, STEADY)
    before = world.github.comment
    world.report(old, late)
    assert world.github.comment == before
    assert world.github.status(new["head"]["sha"])[0] == "success"
    assert world.github.status(old["head"]["sha"])[0] == "failure"


def test_an_earlier_run_of_the_same_commit_does_not_turn_the_status_green(world):
    pull = world.propose()
    world.check(pull, SLOW)
    assert world.check(pull, STEADY, run_started_at="2020-01-01T00:00:00Z")[0] == "failure"


ENTRY = "?" * 40 + ".json"


def edit(name, *keys, **changes):
    def tamper(folder):
        (path,) = folder.rglob(name)
        content = json.loads(path.read_text())
        reduce(getitem, keys, content).update(changes)
        path.write_text(json.dumps(content))

    return tamper


def enlarge(folder):
    with (folder / "padding").open("wb") as file:
        file.truncate(artifact.MAX_FILE_BYTES + 1)


TAMPERING = {
    "it is malformed": lambda folder: next(folder.rglob(ENTRY)).write_text('{"runs": ['),
    "it is malformed (": lambda folder: next(folder.rglob("manifest.json")).write_text("[" * 100_000),
    "it is over the limit": enlarge,
    "it holds something other": lambda folder: (folder / "link").symlink_to(folder / "perfbot-shard-1"),
    "it lacks the run": edit(ENTRY, runs=[]),
    "it claims another commit": edit(ENTRY, "comparison", head="f" * 40),
    "it claims another commit.": edit(ENTRY, "runs", 1, commit="f" * 40),
    "it claims another machine": edit(ENTRY, "runs", 0, machine={"name": "mac"}),
    "it claims another format": edit(ENTRY, "runs", 0, format=2),
    "it claims another shard": edit(ENTRY, "comparison", shard=[1, 2]),
    "it claims another stack": edit(ENTRY, "comparison", stacks={"base_with": ["slow"]}),
    "its shards do not fit": edit("manifest.json", shard=2),
    "it measured something other": edit(ENTRY, "comparison", overrides={"size": 1}),
}


def assert_refused(world, done, pull, reason):
    assert done.status == 2 and f"refused, and nothing stored: {reason}" in done.err
    assert world.data_files() == []
    assert world.github.status(pull["head"]["sha"])[0] == "error"
    assert "refused" in world.github.comment and "unchanged" not in world.github.comment


@pytest.mark.parametrize("reason", TAMPERING)
def test_a_bad_artifact_is_refused_and_nothing_is_stored(world, reason):
    pull = world.propose()
    folder = world.artifacts(world.plan("pull_request", {"pull_request": pull}), STEADY)
    TAMPERING[reason](folder)
    assert_refused(world, world.report(pull, folder), pull, reason)


@pytest.mark.parametrize("claim", ["pull request", "commit", "event"])
def test_an_artifact_that_agrees_with_itself_but_not_with_the_event_is_refused(world, claim):
    world.propose(number=2, branch="other")
    pull = world.propose()
    head = pull["head"]["sha"]
    lie = {
        "pull request": {"pull_request": 2},
        "commit": {"pairs": (CommitPair(head, head),)},
        "event": {"source": "push"},
    }
    planned = replace(world.plan("pull_request", {"pull_request": pull}), **lie[claim])
    assert_refused(
        world, world.report(pull, world.artifacts(planned, STEADY)), pull, f"it claims another {claim}"
    )
    assert world.github.comments[0]["issue_url"].endswith("/1")


def test_a_pull_requests_runs_cannot_pose_as_history_and_are_stored_once(world):
    pull = world.propose()
    planned = world.plan("pull_request", {"pull_request": pull})
    folder = world.artifacts(
        planned, STEADY, source="push", branch="main", committed_at="2999-01-01T00:00:00Z"
    )
    world.report(pull, folder)
    world.report(pull, folder)
    assert [(run["source"], run["branch"]) for run in world.stored()] == [("pull_request", "pull/1")] * 2
    assert all(run["committed_at"] < "2999" for run in world.stored())


def test_a_workflow_that_only_borrowed_the_name_is_not_reported(world):
    done = world.report(world.propose(), world.folder / "nothing", machine="cudo")
    assert done.status == 2 and "no measure workflow" in done.err
    assert not world.github.statuses and not world.github.comments


@pytest.mark.parametrize(
    ("token", "permission"),
    [
        ("no-comments-token", "pull-requests: write"),
        ("no-contents-token", "contents: write"),
        ("no-statuses-token", "statuses: write"),
    ],
)
def test_a_missing_permission_is_named_and_costs_only_its_own_output(world, token, permission):
    world.over_http = True
    status = world.check(world.propose(), SLOW, token=token)
    assert world.done.status == 2 and f"`{permission}`" in world.done.err
    assert "12% slower" in world.summary
    assert [bool(world.github.comments), bool(world.stored()), bool(status)].count(True) == 2


def test_a_skipped_run_still_posts_its_status_and_no_comment(world):
    assert world.check(world.propose(labels=["skip-perfbot"]), None)[0] == "success"
    assert world.check(world.propose(draft=True), None)[0] == "pending"
    assert not world.github.comments


@pytest.mark.parametrize(("note", "states"), [(artifact.IDLE, []), (artifact.SKIPPED, ["pending"])])
def test_the_plan_jobs_note_raises_no_alarm_and_cannot_turn_the_status_green(world, note, states):
    (world.folder / "notes").mkdir()
    (world.folder / "notes" / note).touch()
    assert world.report(world.propose(), world.folder / "notes").status == 0
    assert [one["state"] for one in world.github.statuses] == states and not world.github.comments


def test_a_run_that_its_twin_cancelled_does_not_hide_the_twins_result(world):
    pull = world.propose()
    assert world.check(pull, None, conclusion="cancelled")[0] == "error"
    assert world.check(pull, SLOW, run_started_at="2020-01-01T00:00:00Z")[0] == "failure"
    assert world.check(pull, None, conclusion="cancelled")[0] == "failure"


def test_settings_can_keep_pull_requests_off_the_data_branch_and_a_broken_template_costs_nothing(world):
    world.push({"perfbot.toml": 'template = "gone.j2"\n[github]\nstore_pull_requests = false'})
    assert world.check(world.propose(), STEADY)[0] == "success"
    assert world.stored() == [] and "Cannot read the template" in world.github.comment


def report_push(world, before, after, cases, **fields):
    world.pushed(before, after, cases, **fields)
    return world.done


def test_a_push_stores_each_commit_and_feeds_the_next_comments_history(world):
    commits = [world.push() for _ in range(4)]
    assert report_push(world, world.first, commits[-1], STEADY).status == 0
    assert {run["commit"] for run in world.stored()} == {world.first, *commits}
    assert {(run["source"], run["branch"]) for run in world.stored()} == {("push", "main")}
    assert all(world.github.status(commit, "perfbot/cuda (push)")[0] == "success" for commit in commits)
    assert not world.github.comments
    world.check(world.propose(), SLOW)
    assert any(bar in world.github.comment for bar in "▁▂▃▄▅▆▇█")


def test_only_the_default_branchs_own_commits_enter_history(world):
    commit, stray = world.push(), world.propose()["head"]["sha"]
    assert report_push(world, world.first, commit, STEADY, repository="stranger/models").status == 2
    planned = world.plan("push", {"ref": "refs/heads/main", "before": world.first, "after": commit})
    folder = world.artifacts(replace(planned, pairs=(CommitPair(commit, stray),)), STEADY)
    for head, reason in ((stray, "not on the first-parent chain"), (commit, "claims another commit")):
        done = world.job(
            "workflow_run", world.workflow_run("push", head, "main"), "report", "--folder", folder
        )
        assert done.status == 2 and reason in done.err
    assert world.data_files() == []


def test_an_acceptance_follows_the_pull_request_into_the_merge_queue_and_onto_main(world):
    pull = world.propose()
    world.check(pull, SLOW)
    world.say("/perfbot accept")
    world.clone.git("switch", "--quiet", "main")
    merged = world.clone.commit({"code.py": "MERGED = 1"})
    branch = f"gh-readonly-queue/main/pr-1-{world.first}"
    world.clone.git("push", "--quiet", "origin", f"HEAD:refs/heads/{branch}")
    group = {"head_sha": merged, "base_sha": world.first, "head_ref": f"refs/heads/{branch}"}
    planned = world.plan("merge_group", {"merge_group": group})

    def queue(cases):
        event = world.workflow_run("merge_group", merged, branch)
        world.job("workflow_run", event, "report", "--folder", world.artifacts(planned, cases))
        return world.github.status(merged)[0]

    assert queue(SLOW) == "success" and "merge queue" not in world.github.comment
    assert queue([case("Sort", 0.5)]) == "failure" and "merge queue" in world.github.comment
    assert world.github.status(pull["head"]["sha"])[0] == "success"
    world.clone.git("push", "--quiet", "origin", "main")
    world.github.merged[merged] = [1]
    report_push(world, world.first, merged, SLOW)
    assert world.github.status(merged, "perfbot/cuda (push)")[1].startswith("Accepted by maintainer")


def test_a_narrowed_dispatch_cannot_turn_the_check_green_but_a_whole_one_can(world):
    pull = world.propose()
    world.check(pull, SLOW)
    world.dispatch([case("Other", -0.3)], pull_request="1", set="size=[1,2]")
    assert "12% slower" in world.github.comment and "Other" in world.github.comment
    assert world.github.status(pull["head"]["sha"])[0] == "failure"
    world.dispatch(STEADY, pull_request="1")
    assert world.github.status(pull["head"]["sha"])[0] == "success"


def test_a_backfill_enters_history_and_a_plain_dispatch_does_not(world):
    commits = [world.push(), world.push()]
    world.dispatch(SLOW)
    assert {run["source"] for run in world.stored()} == {"dispatch"} and "12% slower" in world.summary
    world.dispatch(STEADY, backfill=f"{world.first}..main")
    assert {run["commit"] for run in world.stored() if run["source"] == "backfill"} == {world.first, *commits}
    assert not world.github.statuses and not world.github.comments

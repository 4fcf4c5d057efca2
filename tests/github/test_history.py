"""Which commits of which branches enter history, by push or by night, and the issue that tells of them."""

import pytest

from perfbot.github.jobs.plan import CommitPair
from tests.github.support import case

pytestmark = pytest.mark.long

SLOW, STEADY = [case("Sort", 0.12)], [case("Sort")]


def heads(planned):
    return [pair.head for pair in planned.pairs]


def test_a_push_fills_the_holes_behind_it_but_leaves_those_that_another_run_has(world):
    world.partial = True
    stored = world.push()
    world.pushed(world.first, stored, STEADY)
    waiting, lost, unseen, tip = (world.push() for _ in range(4))
    path = ".github/workflows/perfbot-measure-cuda.yml"
    world.github.runs = [{"path": path, "head_sha": lost, "conclusion": "cancelled"}]
    assert heads(world.pushed(unseen, tip)) == [tip, unseen, lost, waiting]
    world.github.runs.append({"path": path, "head_sha": waiting})
    assert heads(world.pushed(unseen, tip, conclusion="cancelled")) == [tip, unseen, lost]
    assert {world.github.status(one, "perfbot/cuda (push)")[0] for one in (tip, unseen, lost)} == {"error"}
    assert f"--backfill {waiting[:12]}..{tip[:12]}" in world.summary


def test_the_newest_commit_is_compared_across_the_gap_with_what_was_accepted_there(world):
    stored = world.configure('push = "newest"')
    world.pushed(world.first, stored, STEADY)
    world.check(world.propose(), SLOW)
    world.say("/perfbot accept")
    merged, tip = world.push(), world.push()
    world.github.merged[merged] = [1]
    assert world.pushed(stored, merged) is None
    assert world.pushed(merged, tip, SLOW).pairs == (CommitPair(stored, tip),)
    assert world.github.status(tip, "perfbot/cuda (push)")[1].startswith("Accepted by maintainer")
    assert {run["commit"] for run in world.stored() if run["source"] == "push"} == {world.first, stored, tip}


def test_a_release_branch_has_a_history_of_its_own(world):
    start = world.configure('branches = "release/*"')
    fix = world.clone.commit({"fix.py": ""})
    world.clone.git("push", "--quiet", "origin", "HEAD:refs/heads/release/1", "HEAD:refs/heads/other")
    assert heads(world.pushed(start, fix, STEADY, branch="release/1")) == [fix]
    assert {(run["source"], run["branch"]) for run in world.stored()} == {("push", "release/1")}
    assert world.plan("workflow_dispatch", {"inputs": {"backfill": f"{start}..{fix}"}}).branch == "release/1"
    done = world.job(
        "push", {"ref": "refs/heads/other", "before": start, "after": fix}, "plan", "--machine", "cuda"
    )
    assert done.status == 2 and "`branches`" in done.err


def test_a_missing_trigger_is_reported(world):
    tip = world.push({"perfbot.toml": '[github]\npush = "nightly"\ncomment = "changes"'})
    assert world.pushed(world.first, tip) is None and "Run `perfbot init`" in world.summary
    world.check(world.propose(), STEADY)
    assert "need a schedule" in world.github.comment


def test_the_night_measures_what_is_new_and_tells_one_issue_each_piece_of_news_once(world):
    github = world.github
    stored = world.configure('issues = true\n[github.machines.cuda]\npush = "nightly"', "--pages")
    assert world.pushed(world.first, stored) is None
    assert world.job("schedule", {}, "nightly").status == 0
    night, *watches = (one["inputs"] for one in github.dispatches)
    assert (night, watches) == ({"revision": "main", "nightly": "push"}, [{"nightly": "watch"}] * 2)
    world.dispatch(STEADY, **night)
    assert github.dispatches[-1]["workflow"] == "perfbot.yml" and not github.issues
    assert not world.plan("workflow_dispatch", {"inputs": night}).pairs and world.outputs["report"] == "false"

    _, tip = world.push(), world.push()
    assert world.dispatch(SLOW, **night).pairs == (CommitPair(stored, tip),)
    assert github.dispatches[-2]["inputs"] == {"nightly": "watch"}
    assert "12% slower" in github.issues[0]["body"] and not github.comments
    world.push()
    planned = world.plan("workflow_dispatch", {"inputs": night})
    for _ in range(2):
        world.report_dispatch(planned, None, "failure")
    assert len(github.issues) == 1 and "the job failed" in github.comment
    github.issues[0]["state"] = "closed"
    world.report_dispatch(planned, None, "failure")
    assert len(github.issues) == 2

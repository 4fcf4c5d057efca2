"""The watch's jobs and the manual bisection, against the GitHub stand-in."""

import json
import os

import msgspec
import pytest

from perfbot.bisect.records import Bisection
from perfbot.github import actions
from perfbot.github.jobs import artifact, leads, watch
from perfbot.github.jobs.plan import Lead, parse
from perfbot.github.jobs.watch import body
from perfbot.history.records import ChangePoint, Series
from perfbot.report.bisect import render
from perfbot.settings import Settings
from tests.bisect.support import FAST, SETTINGS, SLOW
from tests.bisect.watching import SIZED_BENCHMARK, merged, step
from tests.github.standin import Fault
from tests.github.support import case, outside_code

METRIC = {"unit": "s", "change": 0.1, "interval": [0.09, 0.11], "verdict": "regressed"}


def plan(world, machine="cuda"):
    done = world.job(
        "workflow_dispatch",
        {"inputs": {"nightly": "watch"}},
        "plan",
        "--machine",
        machine,
        token="read-token",
    )
    assert done.status == 0, done.err
    world.planned = world.outputs["plan"]
    found = parse(world.planned).leads
    assert world.outputs["measure"] == json.dumps(bool(found))
    return found


def result(lead, **fields):
    found = {
        "outcome": "found",
        "commit": lead.head,
        "candidates": [lead.head],
        "reason": "",
        "machine": "cuda",
    }
    about = {"good": lead.base, "bad": lead.head, "case": lead.cases[0], "metric": "latency", "total": METRIC}
    return msgspec.convert({**found, **about, **fields}, Bisection)


def tell(world, *results, token="write-token"):
    for number, one in enumerate(results):
        artifact.write(world.folder / f"handed/{number}.json", artifact.Entry(bisection=one))
    return world.job(
        "schedule", {}, "report", "--plan", world.planned, "--folder", world.folder / "handed", token=token
    )


@pytest.fixture
def lead(world):
    """A step in a range of two commits, which came from two pull requests."""
    world.commits = [world.push(), world.push()]
    step(world, world.first, world.commits[1])
    merged(world, 1, world.commits[0])
    merged(world, 2, world.commits[1])
    (found,) = plan(world)
    return found


def told(github):
    return [int(comment["issue_url"].rsplit("/", 1)[1]) for comment in github.comments]


@pytest.mark.long
def test_a_real_step_is_confirmed_bisected_and_told_and_a_false_one_raises_nothing(world, github):
    good = world.push({"benchmarks/first.py": SIZED_BENCHMARK, "lib.py": FAST, "perfbot.toml": SETTINGS})
    culprit, bad, later = world.push({"lib.py": SLOW}), world.push(), world.push()
    step(world, good, bad)
    step(world, bad, later)
    for number, commit in enumerate((culprit, bad, later), 1):
        merged(world, number, commit)
    assert {(one.base, one.head) for one in plan(world)} == {(good, bad), (bad, later)}
    folder = world.folder / "handed"
    world.job("schedule", {}, "fetch", "--plan", world.planned, token="read-token")
    done = world.step(
        "schedule", {}, "measure", "--shard", 1, "--plan", world.planned, "--folder", folder, token=""
    )
    assert done.status == 0 and f"{culprit[:8]} is the cause" in world.summary
    assert not github.requests
    assert tell(world).status == 0
    assert told(github) == [1] and culprit in github.comment and "slower" in github.comment
    assert "did not confirm" in world.summary and not github.statuses
    assert not plan(world)


def test_only_a_recent_step_is_a_lead(world):
    commit = world.push()
    step(world, world.first, commit, name="old", days_ago=leads.RECENT_DAYS + 2)
    recent_case = step(world, world.first, commit, name="recent", days_ago=leads.RECENT_DAYS - 2)
    assert [lead.cases for lead in plan(world)] == [(recent_case,)]


@pytest.mark.long
def test_a_manual_bisection_reports_in_the_summary(world):
    good = world.push({"benchmarks/first.py": SIZED_BENCHMARK, "lib.py": FAST, "perfbot.toml": SETTINGS})
    culprit = world.push({"lib.py": SLOW})

    def dispatch(**inputs):
        world.plan("workflow_dispatch", {"inputs": inputs})
        assert world.outputs["report"] == "false"
        planned = ("--plan", world.outputs["plan"])
        world.job("workflow_dispatch", {}, "fetch", *planned, token="read-token")
        return world.step(
            "workflow_dispatch", {}, "measure", *planned, "--shard", 1, "--folder", world.folder, token=""
        )

    assert dispatch(bisect=f"{good}..", filter="target").status == 0
    assert f"{culprit[:8]} is the cause" in world.summary
    assert dispatch(bisect=f"{culprit}..main").status == 2 and "the same commit" in world.summary


def test_it_is_told_once_despite_a_lost_reply_a_failed_push_and_a_rerun(world, github, lead):
    github.add_comment(2, body(result(lead)), "visitor")
    github.faults.append(Fault("POST", "/comments", 502, after=True))
    world.over_http = True
    assert tell(world, result(lead), token="no-contents-token").status == 2
    assert tell(world).status == 0
    assert lead.head in github.comment and told(github) == [2, 2]
    github.comments.clear()
    assert tell(world).status == 0 and not github.comments


def test_a_second_case_with_the_same_culprit_adds_no_comment(world, github, lead):
    tell(world, result(lead), token="personal-token")
    step(world, lead.base, lead.head, name="other")
    (second,) = plan(world)
    assert tell(world, result(second), token="personal-token").status == 0
    assert told(github) == [2] and not plan(world)


def test_the_machines_issue_hears_of_a_missing_runner_and_of_a_culprit(world, github, lead):
    world.configure("issues = true")
    for results in ((), (), (result(lead),)):
        assert tell(world, *results).status == 0
    (issue,) = github.issues
    assert "got no result" in issue["body"] and told(github) == [issue["number"], 2]
    assert "#2 made" in github.comments[0]["body"]


def test_a_range_is_told_to_its_pull_requests_without_blame(world, github, lead):
    tell(world, result(lead, outcome="narrowed", commit=None, candidates=world.commits))
    assert told(github) == [1, 2] and all("may have" in text for text in github.bodies())


def test_a_commit_with_no_pull_request_gets_a_status(world, github, lead):
    github.merged.clear()
    tell(world, result(lead))
    state, description = github.status(lead.head, "perfbot/cuda (watch)")
    assert state == "failure" and "10% slower" in description and not github.comments


def test_an_accepted_slowdown_is_not_raised_again(world, github):
    pull = world.propose()
    world.check(pull, [case("target[size=1]", 0.1)])
    world.say("/perfbot accept")
    commit = world.push()
    github.merged[commit] = [1]
    step(world, world.first, commit)
    (lead,) = plan(world)
    before = github.bodies()
    assert tell(world, result(lead)).status == 0
    assert github.bodies() == before and "accepted" in world.summary


def test_what_never_arrived_waits_and_what_keeps_failing_is_dropped(world, github, lead, monkeypatch):
    assert tell(world).status == 0 and plan(world) == (lead,)
    artifact.write(
        world.folder / "handed/0.json", artifact.Entry(error="No module named torch\n::error::forged")
    )
    for run in range(leads.MOST_ATTEMPTS):
        assert plan(world) == (lead,)
        monkeypatch.setattr(
            actions,
            "variable",
            lambda name, run=run: str(run) if name == "GITHUB_RUN_ID" else os.environ[name],
        )
        done = tell(world)
        assert done.status == 2 and "torch" in done.err and "\n::error" not in done.err
    assert not plan(world)
    assert not github.comments


def test_a_forged_result_is_refused(world, github, lead):
    forgeries = [
        {"good": world.commits[0]},
        {"machine": "mac"},
        {"case": "@everyone"},
        {"metric": "@everyone"},
        {"commit": world.first, "candidates": [world.first]},
        {"commit": world.commits[0]},
        {"total": None},
    ]
    files = [msgspec.json.encode(artifact.Entry(bisection=result(lead, **fields))) for fields in forgeries]
    (world.folder / "handed").mkdir()
    for data in (*files, b"", b"[" * 10**5, b"{}" + b" " * watch.MAX_FILE_BYTES):
        (world.folder / "handed/0.json").write_bytes(data)
        done = world.step(
            "schedule",
            {},
            "report",
            "--plan",
            world.planned,
            "--folder",
            world.folder / "handed",
            token="write-token",
        )
        assert done.status == 2 and "refused" in done.err
    assert not github.comments and not github.statuses


def test_users_text_stays_text():
    text = "`@everyone` #1 <img src=x> | <!-- perfbot:watch"
    lead = Lead("a" * 40, "b" * 40, ((text, "latency"),))
    shift = {"base": lead.base, "head": lead.head, "commits": 1, "subject": text, "metric": METRIC}
    steps = [
        {
            "purpose": "search",
            "base": lead.base,
            "head": lead.head,
            "reason": text,
            "metric": None,
            "rounds": 0,
            "seconds": 0,
        }
    ]
    found = result(lead, reason=f"{text} Forged.", shifts=[shift], steps=steps, warnings=[text])
    for markdown in (body(found), render(found, "markdown")):
        assert "everyone" in markdown
        assert not any(sign in outside_code(markdown) for sign in ("@everyone", "#1", "<img"))
    assert "Forged" not in body(found)


CHAIN = [f"{number:040x}" for number in range(20)]


def series(
    at, previous=None, name="a", metric="latency", machine="cuda", change=0.1, likely=None, evidence="history"
):
    point = ChangePoint(
        **{
            "commit": CHAIN[at],
            "previous": CHAIN[previous or at - 1],
            "change": change,
            "index": 1,
            "date": "",
        },
        **{"before": 1, "after": 1 + change, "unmeasured": 0, "evidence": evidence},
        verdict="regressed" if change > 0 else "improved",
        likely_range=likely and (CHAIN[likely[0]], CHAIN[likely[1]]),
    )
    identity = {"id": name, "benchmark": name, "variant": None, "params": {}, "metric": metric}
    return Series(**identity, machine=machine, unit="s", higher_is_better=False, points=(), changes=(point,))


def choose(*history, files=()):
    return leads.choose("cuda", history, CHAIN, files, Settings())


def test_only_this_machines_regressions_in_deciding_metrics_are_leads():
    others = [{"machine": "mac"}, {"change": -0.1}, {"metric": "energy"}, {"change": 0.006}]
    assert not choose(*(series(5, **fields) for fields in others))


def test_a_recorded_metric_is_a_lead_and_an_imported_one_is_not():
    recorded = [
        series(5, metric=name, evidence="paired") for name in ("request", "request.p50", "request.p99")
    ]
    (lead,) = choose(*recorded, series(5, metric="mfu"))
    assert lead.series == (("a", "request"), ("a", "request.p99"))


def test_one_commit_is_one_lead_and_the_worst_come_first():
    history = [series(5, name="a"), series(5, name="b", change=0.5), series(9, 6, "a", change=0.3)]
    history += [series(9, 6, "b", change=0.2), series(15, change=0.03)]
    found = [(CHAIN.index(lead.head), lead.cases) for lead in choose(*history)]
    assert found == [(5, ("b", "a")), (9, ("a",)), (9, ("b",))]


def test_a_change_point_that_moves_within_its_examined_range_is_not_new():
    (lead,) = choose(series(8, likely=(5, 10)))
    files = leads.paths("cuda", lead)
    assert (lead.base, lead.head) == (CHAIN[5], CHAIN[10])
    assert not choose(series(6), series(10), files=files)
    assert len(choose(series(5), series(11), series(8, name="b"), files=files)) == 3

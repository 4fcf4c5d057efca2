"""`/perfbot accept`, `/perfbot run` and `perfbot github dispatch`."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfbot.errors import PerfbotError
from perfbot.github.comment import findings
from perfbot.github.jobs import commands
from perfbot.records import Comparison
from tests.github.standin import NAME, Fault
from tests.github.support import case, comparison, invoke

SLOW = [case("Sort", 0.12)]


def test_accepting_turns_the_status_green_until_a_different_slowdown_comes(world):
    pull = world.propose()
    world.check(pull, SLOW)
    world.check(pull, [case("Sort"), case("Gone", outcome="removed", reason="Deleted.")], machine="mac")
    assert world.say("/perfbot accept we need the extra check").status == 0
    for machine in ("cuda", "mac"):
        state, description = world.github.status(pull["head"]["sha"], f"perfbot/{machine}")
        assert state == "success" and description.startswith("Accepted by maintainer")
    assert "**Accepted** by `maintainer`" in world.github.comment
    assert world.check(world.propose(), [case("Sort", 0.13)])[0] == "success"
    assert world.check(world.propose(), [*SLOW, case("Other", 0.05)])[0] == "failure"
    assert world.check(world.propose(), [case("Sort", 0.4)])[0] == "failure"
    assert world.check(world.propose(), SLOW, machine="mac")[0] == "failure"


def test_accepting_does_not_cover_a_failure_or_a_lost_shard(world):
    world.push({"perfbot.toml": "[github.machines.mac]\nshards = 2"})
    pull = world.propose()
    world.check(pull, [*SLOW, case("Broken", outcome="failed", reason="Boom.")])
    world.check(pull, SLOW, None, machine="mac")
    world.say("/perfbot accept")
    assert {one["state"] for one in world.github.statuses} == {"failure"}


def test_only_what_was_reported_for_the_head_before_asking_can_be_accepted(world):
    world.check(world.propose(), SLOW)
    assert "nothing to accept" in world.say("/perfbot accept", at="2020-01-01T00:00:00Z").err
    world.propose()
    assert "nothing to accept" in world.say("/perfbot accept").err
    assert [one["state"] for one in world.github.statuses] == ["failure"]
    assert "nothing to accept" in world.github.comments[-1]["body"]


def test_people_without_write_access_are_ignored(world):
    world.check(world.propose(), SLOW)
    for login, text in (("visitor", "/perfbot accept"), ("stranger", "/perfbot run")):
        assert world.say(text, login).status == 0
    assert len(world.github.statuses) == len(world.github.bodies()) == 1 and not world.github.dispatches


def test_run_dispatches_the_head_on_every_machine(world):
    pull = world.propose()
    pull["head"]["repo"]["pushed_at"] = "2025-01-01T00:00:00Z"
    assert world.say('/perfbot run -k "size=10, $(x)" --set n=1 --set="text=a b"').status == 0
    inputs = {
        "revision": pull["head"]["sha"],
        "pull_request": "1",
        "filter": "size=10, $(x)",
        "set": "n=1 'text=a b'",
    }
    assert world.github.dispatches == [
        {"workflow": f"perfbot-measure-{machine}.yml", "ref": "main", "inputs": inputs}
        for machine in ("cuda", "mac")
    ]
    assert world.github.reactions == [(1, "+1")]


def test_run_takes_machines_and_is_pending_at_once(world):
    pull = world.propose(labels=["skip-perfbot"])
    pull["head"]["repo"]["pushed_at"] = "2025-01-01T00:00:00Z"
    assert "Did you mean 'cuda'?" in world.say("/perfbot run --machine mac --machine cude").err
    assert not world.github.dispatches
    assert world.say("/perfbot run --machine mac").status == 0
    assert [one["workflow"] for one in world.github.dispatches] == ["perfbot-measure-mac.yml"]
    assert [(one["context"], one["state"]) for one in world.github.statuses] == [("perfbot/mac", "pending")]


def test_run_never_measures_a_commit_that_was_pushed_after_asking(world):
    seen, sneaked = (world.propose(repository="fork/models")["head"] for _ in range(2))
    sneaked["repo"]["pushed_at"] = "2025-01-01T12:00:01Z"
    assert "ask again" in world.say("/perfbot run", at="2025-01-01T12:00:00Z").err
    assert not world.github.dispatches
    world.github.runs = [
        {"head_sha": sha, "created_at": f"2025-01-01T{time}Z", "head_repository": {"full_name": name}}
        for sha, time, name in (
            (sneaked["sha"], "12:00:02", "fork/models"),
            ("e" * 40, "11:30:00", "another/models"),
            (seen["sha"], "11:00:00", "fork/models"),
            ("d" * 40, "10:00:00", "fork/models"),
        )
    ]
    world.say("/perfbot run", at="2025-01-01T12:00:00Z")
    assert {one["inputs"]["revision"] for one in world.github.dispatches} == {seen["sha"]}


def test_a_mistyped_command_gets_an_answer(world):
    world.propose()
    assert world.say("/perfbot rnu").status == 2
    assert "`-k TEXT`" in world.github.comment


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/perfbot run\r\nplease", ("run", {})),
        (
            "/PerfBot  Run -k “a b” —set n=2 —machine mac",
            ("run", {"filter": "a b", "set": ["n=2"], "machine": ["mac"]}),
        ),
        ("/perfbot accept: it's fine", ("accept", {})),
        ("> /perfbot accept", None),
        ("/perfbots run", None),
    ],
)
def test_commands_as_people_type_them(text, expected):
    command = commands.parse(text)
    assert (
        command and (command[0], {name: value for name, value in command[1].items() if value})
    ) == expected


@given(st.text())
def test_any_text_is_a_command_or_a_clear_refusal(text):
    try:
        assert commands.parse(f"/perfbot run {text}")[0] == "run"
    except PerfbotError as error:
        assert commands.USAGE in str(error)


@given(st.floats(0.03, 5), st.floats(0.03, 5))
def test_an_acceptance_covers_what_is_no_worse_and_nothing_much_worse(accepted, later):
    def found(change):
        return findings.of([msgspec.convert(comparison("a" * 40, "b" * 40, [case("A", change)]), Comparison)])

    covered = findings.covered(found(later), found(accepted))
    assert covered or later > accepted
    assert not covered or (1 + later) / (1 + accepted) < 1.05


def test_dispatch_from_a_terminal(world):
    world.clone.git("remote", "set-url", "origin", f"git@example.com:{NAME}.git")
    options = (
        "HEAD --base v1 --pr 3 -k Llama --model-id org/m --variant eager --variant mlx --budget 90 --set n=2"
    )
    done = invoke(world.clone.root, "github", "dispatch", *options.split(), "--machine", "mac")
    assert done.status == 0 and "perfbot-measure-mac.yml" in done.out
    inputs = {
        "revision": world.first,
        "base": "v1",
        "pull_request": "3",
        "filter": "Llama",
        "model_id": "org/m",
    }
    inputs |= {"variants": "eager mlx", "budget": "90.0", "set": "n=2"}
    assert world.github.dispatches == [
        {"workflow": "perfbot-measure-mac.yml", "ref": "main", "inputs": inputs}
    ]


@pytest.mark.parametrize(
    ("options", "token", "message"),
    [
        ("--machine cude", "write-token", "Did you mean 'cuda'?"),
        ("--budget soon", "write-token", "`budget`"),
        ("--set size", "write-token", "KEY=VALUE"),
        ("--backfill v1", "write-token", "OLD..NEW"),
        ("--backfill a..b --pr 1", "write-token", "A backfill takes no"),
        ("--bisect a..b --head-with torch", "write-token", "A bisect takes no `head_with`"),
        ("--head-with=--pre", "write-token", "is not a requirement"),
        ("", "read-token", "`actions: write`"),
    ],
)
def test_a_dispatch_that_cannot_start_says_why(world, options, token, message):
    done = invoke(
        world.clone.root, "github", "dispatch", *options.split(), GITHUB_TOKEN=token, GITHUB_REPOSITORY=NAME
    )
    assert done.status == 2 and message in done.err and not world.github.dispatches


def test_a_dispatch_whose_reply_is_lost_is_not_started_twice(github, tmp_path):
    github.faults.append(Fault("POST", "/dispatches", 502, after=True))
    assert invoke(tmp_path, "github", "dispatch", "--repo", NAME, "--machine", "cuda").status == 2
    assert len(github.dispatches) == 1

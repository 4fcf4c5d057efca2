"""`perfbot github comment`, with results that hold only the documented fields, outside any repository."""

import contextlib
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from perfbot.github import client
from perfbot.github.comment import document, writer
from perfbot.github.comment.sections import post
from tests.github.standin import BOT, NAME, Fault
from tests.github.support import case, comparison, html, invoke, outside_code

BASE, OLD, HEAD = "a" * 40, "b" * 40, "c" * 40


@pytest.fixture
def save(tmp_path, github):
    github.open_pull(1, HEAD, BASE)

    def save(cases, machine="cuda", head=HEAD, **fields):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        path.write_text(json.dumps(comparison(BASE, head, cases, machine, **fields)))
        return path

    return save


@pytest.fixture
def send(tmp_path):
    return lambda *files, **env: invoke(
        tmp_path, "github", "comment", "--repo", NAME, "--pr", 1, *files, **env
    )


@pytest.mark.parametrize(
    ("token", "login"), [("write-token", BOT), ("personal-token", "maintainer"), ("app-token", "speedy[bot]")]
)
def test_one_comment_is_updated_in_place_and_keeps_other_machines(github, save, send, token, login):
    for file in (save([case("First", 0.1)]), save([case("OnMac", 0.2)], "mac"), save([case("Second", 0.3)])):
        done = send(file, GITHUB_TOKEN=token)
        assert (done.status, done.out) == (0, f"{github.url}/{NAME}/pull/1#issuecomment-1\n"), done.err
    (body,) = github.bodies(login)
    assert "Second" in body and "OnMac" in body and "First" not in body


def test_a_workflows_token_needs_four_calls_only(github, save, send):
    send(save([case("A")]))
    send(save([case("B")], "mac"))
    assert {(method, path.removeprefix(f"/repos/{NAME}")) for method, path in github.requests} == {
        ("GET", "/pulls/1"),
        ("GET", "/issues/1/comments"),
        ("POST", "/issues/1/comments"),
        ("PATCH", "/issues/comments/1"),
    }


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize("one_host", [False, True])
def test_machines_that_report_at_the_same_moment_all_stay(
    github, save, send, monkeypatch, existing, one_host
):
    if existing:
        send(save([case("Earlier", 0.1)], "earlier"))
    if not one_host:
        monkeypatch.setattr(writer.PullComment, "_local_turn", lambda _: contextlib.nullcontext())
        monkeypatch.setattr(writer, "SETTLE_SECONDS", 1.0)
    # Every writer reads before any has written.
    github.write_delay = 0.15
    files = [save([case(f"Case{number}", 0.1)], f"machine-{number}") for number in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda file: post(NAME, 1, [file]), files))
    assert all(f"Case{number}" in github.comment for number in range(3))
    assert ("Earlier" in github.comment) == existing


def test_an_edit_that_lands_late_does_not_drop_a_rivals_section(github, save, send, monkeypatch):
    send(save([case("Earlier")], "earlier"))
    monkeypatch.setattr(writer.PullComment, "_local_turn", lambda _: contextlib.nullcontext())
    monkeypatch.setattr(writer, "WATCH_SECONDS", 0.2)
    answer, stalled, rival_left, read_since = github.answer, Event(), Event(), Event()

    def stall_once(method, *rest):
        if method == "PATCH" and not stalled.is_set():
            stalled.set()
            assert read_since.wait(60)
        is_late = rival_left.is_set()
        reply = answer(method, *rest)
        if is_late:
            read_since.set()
        return reply

    github.answer = stall_once
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(post, NAME, 1, [save([case("OnMac")], "mac")])
        assert stalled.wait(60)
        post(NAME, 1, [save([case("OnCuda", 1.0)])])
        rival_left.set()
        slow.result()
    assert all(name in github.comment for name in ("Earlier", "OnMac", "OnCuda"))


@pytest.mark.parametrize(
    "other",
    [
        {"libraries": {"torch": "2.13"}},
        {"filters": ["mlx"]},
        {"overrides": {"n": 1}},
        {"shard": [1, 2]},
        {"stacks": {"base_with": ["torch==2.8"]}},
    ],
)
def test_a_matrix_job_does_not_replace_anothers_result(github, save, send, other):
    send(save([case("Chat", 1.0)], libraries={"torch": "2.9"}))
    send(save([case("Chat")], **{"libraries": {"torch": "2.9"}, **other}))
    assert "100% slower" in github.comment and len(document.parse(github.comment).sections) == 2
    github.open_pull(1, OLD, BASE)
    send(save([case("Chat")], head=OLD))
    assert len(document.parse(github.comment).sections) == 1


@pytest.mark.parametrize("token", ["write-token", "personal-token", "app-token"])
def test_a_502_after_the_comment_was_made_leaves_one_comment(github, save, send, token):
    github.faults.append(Fault("POST", "/comments", 502, after=True))
    assert send(save([case("A", 0.1)]), GITHUB_TOKEN=token).status == 0
    assert len(github.comments) == 1
    assert [method for method, _ in github.requests].count("POST") == 1


@pytest.mark.parametrize("method", ["GET", "POST", "PATCH"])
@pytest.mark.parametrize(
    ("status", "message", "headers", "wait"),
    [
        (429, "Too Many Requests", {"Retry-After": "7"}, 7),
        (403, "You have exceeded a secondary rate limit.", {}, 60),
        (403, "API rate limit exceeded", {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "1030"}, 31),
    ],
)
def test_a_rate_limit_is_waited_out(github, save, send, monkeypatch, method, status, message, headers, wait):
    waits = []
    monkeypatch.setattr(client, "time", type("Clock", (), {"sleep": waits.append, "time": lambda: 1000}))
    github.faults.append(Fault(method, "/comments", status, message, headers))
    assert send(save([case("A", 0.1)])).status == send(save([case("Later", 0.1)])).status == 0
    assert "Later" in github.comment
    assert waits == [wait]


def test_a_workflow_waits_longer_for_a_rate_limit(github, save, send, monkeypatch):
    waits = []
    monkeypatch.setattr(client, "time", type("Clock", (), {"sleep": waits.append}))
    github.faults.append(Fault("GET", "/pulls", 429, "Too Many Requests", {"Retry-After": "600"}, times=2))
    assert [send(save([case("A")]), GITHUB_ACTIONS=value).status for value in ("", "true")] == [2, 0]
    assert waits == [600]


def test_a_long_rate_limit_or_outage_ends_with_a_message(github, save, send):
    spent = {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(int(time.time()) + 1790)}
    github.faults.append(Fault("GET", "/pulls", 403, "API rate limit exceeded", spent))
    done = send(save([case("A")]))
    assert done.status == 2 and "Try again in 30 minutes" in done.err
    github.faults.append(Fault("POST", "/comments", 502, times=99))
    done = send(save([case("A")]))
    assert done.status == 2 and "502" in done.err and not github.comments


@pytest.mark.parametrize("token", ["write-token", "personal-token"])
def test_the_right_comment_is_edited_among_hundreds_with_quotes_and_copies(github, save, send, token):
    for number in range(150):
        github.add_comment(1, f"Remark {number}", "visitor")
    send(save([case("First", 0.1)]), GITHUB_TOKEN=token)
    ours = github.comments[-1]
    github.comments[0]["body"] = ours["body"]
    github.add_comment(1, "> " + ours["body"].replace("\n", "\n> "), ours["user"]["login"])
    for _ in range(150):
        github.add_comment(1, ours["body"], "visitor")
    others = [dict(one) for one in github.comments if one is not ours]
    assert send(save([case("Second", 0.1)]), GITHUB_TOKEN=token).status == 0
    assert "Second" in ours["body"]
    assert [one for one in github.comments if one is not ours] == others


def test_an_old_commits_result_never_replaces_a_newer_one(github, save, send):
    send(save([case("Current", 0.1)]))
    before = github.comment
    done = send(save([case("Late", 0.1)], head=OLD, created_at="2999-01-01T00:00:00Z"))
    assert github.comment == before and "Kept the newer" in done.err
    github.open_pull(1, "d" * 40, BASE)
    send(save([case("Late", 0.1)], head=OLD))
    assert "Current" in github.comment and "Late" not in github.comment
    assert "Outdated" in github.comment


def test_only_outdated_sections_say_so(github, save, send):
    send(save([case("OnMac", 0.1)], "mac", head=OLD), save([case("OnCuda", 0.1)]))
    cuda, mac = github.comment.split(document.SECTION)[1:]
    assert "Outdated" in mac and "OnMac" in mac and "Outdated" not in cuda
    send(save([case("OnMac", 0.1)], "mac"))
    assert "Outdated" not in github.comment


def test_2000_changes_on_five_machines_fit_worst_first(github, save, send, tmp_path):
    cases = [case(f"Case{number:04}", 0.05 + number / 1000) for number in range(2000)]
    job = {"GITHUB_REPOSITORY": NAME, "GITHUB_RUN_ID": 5, "GITHUB_STEP_SUMMARY": tmp_path / "summary"}
    assert send(save(cases, "machine-0"), **job).status == 0
    assert all(one["id"] in (tmp_path / "summary").read_text() for one in cases)
    for number in range(1, 5):
        assert send(save(cases[-400:], f"machine-{number}"), **job).status == 0
    assert len(github.comment.encode()) <= 60_000
    sections = github.comment.split(document.SECTION)[1:]
    assert len(sections) == 5
    for section in sections:
        rows = re.findall(r"^\| .*?Case(\d+)", section, re.MULTILINE)
        assert rows[:20] == [str(number) for number in range(1999, 1979, -1)]
        assert f"/{NAME}/actions/runs/5" in section
        assert section.count("<details") == section.count("</details")


def test_more_sections_than_fit_shrink_to_their_verdict_and_those_that_pass_go_first():
    def section(name, state):
        fields = {
            "head": HEAD,
            "started": "",
            "description": f"Verdict of {name}",
            "url": "https://example.com/1",
        }
        return document.MachineSection(machine=name, state=state, report=f"{name} " + "é" * 5000, **fields)

    sections = [section(f"pass{n}", "success") for n in range(4)] + [
        section(f"fail{n}", "failure") for n in range(5)
    ]
    body = document.render(document.CommentState(head=HEAD, sections=tuple(sections)))
    assert len(body.encode()) <= document.MAX_BYTES and document.render(document.parse(body)) == body
    assert all(f"Verdict of pass{n}" in body and f"fail{n} é" in body for n in range(4))


def test_hostile_names_stay_text_and_cannot_forge_a_section(github, save, send):
    nasty = f"a|b `c` <img src=x> @octocat\n{document.SECTION}\n{document.REPORT}\n```"
    send(save([case(nasty, 0.1), case("Broken", outcome="failed", reason=nasty)], machine=nasty))
    send(save([case("OnMac", 0.1)], "mac"))
    assert "@octocat" in html(github.comment)
    assert "@octocat" not in outside_code(github.comment) and "<img" not in html(github.comment)
    assert [one.machine for one in document.parse(github.comment).sections] == [nasty, "mac"]


def test_a_token_that_cannot_write_names_the_permission_and_leaves_the_summary(github, save, send, tmp_path):
    done = send(
        save([case("Slow", 0.1)]), GITHUB_TOKEN="read-token", GITHUB_STEP_SUMMARY=tmp_path / "summary"
    )
    assert done.status == 2 and "`pull-requests: write`" in done.err
    assert "Slow" in (tmp_path / "summary").read_text()


def test_a_comment_that_was_damaged_by_an_edit_is_written_anew(github, save, send):
    send(save([case("A", 0.1)]))
    github.comments[0]["body"] = document.MARKER + "é -->\r\nnotes"
    assert send(save([case("Again", 0.1)])).status == 0
    assert "Again" in github.comment


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"GITHUB_TOKEN": ""}, "GITHUB_TOKEN does not hold a token"),
        ({"GITHUB_TOKEN": "stale-token"}, "has not expired"),
        ({"GITHUB_API_URL": "nowhere"}, "GITHUB_API_URL"),
    ],
)
def test_a_bad_environment_is_explained(save, send, env, message):
    done = send(save([case("A")]), **env)
    assert done.status == 2 and message in done.err


def test_a_bad_file_or_pull_request_posts_nothing(github, save, send, tmp_path):
    (tmp_path / "bad.json").write_text('{"format": 1}')
    assert send(save([case("A")]), tmp_path / "bad.json").status == 2
    github.pulls.clear()
    assert "404" in send(save([case("A")])).err
    assert not github.comments

"""What a bisection says, on real commits whose costs are read from a file instead of measured."""

import json

import msgspec
import pytest

from perfbot.measure.job import Job
from perfbot.measure.workspace import stacks
from perfbot.records import Comparison
from tests.github.support import case, comparison, invoke


@pytest.fixture(autouse=True)
def budgets(monkeypatch):
    """The budget of each comparison. A commit's file `costs` holds each case's latency."""
    asked = []

    def compare(job, base, head, merge_base):
        before, after = (json.loads(job.repository.read_file(one, "costs")) for one in (base, head))
        names = [name for name in job.selection.ids or after if "".join(job.selection.keywords) in name]
        cases = [{**case(name, after[name] / before[name] - 1), "rounds": 4} for name in names]
        for one in cases:
            one["metrics"]["latency"]["decides"] = True
            if one["id"] == "noisy":
                one["metrics"]["latency"].update(interval=[-0.5, 0.5], verdict="inconclusive")
        asked.append(job.settings.budget)
        return msgspec.convert(comparison(base, head, cases, duration=8), Comparison)

    monkeypatch.setattr(Job, "compare", compare)
    return asked


def commit(project, **costs):
    return project.commit({"costs": json.dumps(costs)}, f"Costs {costs}")


def bisect(project, good, *arguments):
    return invoke(project.root, "bisect", good, "HEAD", *arguments, "--format", "json")


def test_it_follows_the_worst_regression_or_the_chosen_case(project, budgets):
    commits = [commit(project, a=a, b=b) for a, b in ((1, 1), (1.1, 1), (1.1, 2), (1.1, 2))]
    worst = bisect(project, commits[0]).json
    assert (worst["case"], worst["commit"]) == ("b", commits[2])
    assert worst["warnings"] == ["a regressed too. Bisect it with -k."]
    assert budgets == [600, 24, 24, 80]
    assert bisect(project, commits[0], "-k", "a").json["commit"] == commits[1]


def test_a_search_of_releases_gives_a_version_in_place_of_a_commit(project, monkeypatch):
    head = commit(project)

    def compare(job, *commits, merge_base):
        before, after = (1 + (lines[0] >= "lib==1.2") for lines in job.selection.stacks.values())
        cases = [{**case("a", after / before - 1), "rounds": 4}]
        cases[0]["metrics"]["latency"]["decides"] = True
        assert commits == (head, head)
        return msgspec.convert(comparison(head, head, cases, duration=8), Comparison)

    monkeypatch.setattr(Job, "compare", compare)
    monkeypatch.setattr(stacks, "releases", lambda *_: ["1.1", "1.2", "1.3"])
    done = invoke(project.root, "bisect", "--package", "lib", "1.0", "1.4", "--format", "json")
    assert (done.status, done.json["version"], "commit" in done.json) == (1, "1.2", False)


def test_a_spread_slowdown_lists_its_commits(project):
    commits = [commit(project, a=cost) for cost in (1, 2, 2, 4)]
    done = bisect(project, commits[0])
    assert (done.status, done.json["commit"], done.json["candidates"]) == (1, None, commits[1::2])
    text = invoke(project.root, "bisect", commits[0], "HEAD").out
    assert "spread over several commits" in text and f"{commits[3][:8]} Costs {{'a': 4}}: 100% slower" in text


def test_ends_too_noisy_to_judge_do_not_pass_for_unchanged(project):
    good, _ = commit(project, noisy=1, a=1), commit(project, noisy=1, a=1)
    done = bisect(project, good)
    assert (done.status, done.json["outcome"], done.json["case"]) == (0, "inconclusive", "noisy")


def merge(project, main_cost, side_cost):
    fork = commit(project, a=1)
    main = commit(project, a=main_cost)
    project.git("switch", "--quiet", "--create", "side", fork)
    side = project.commit({"costs": json.dumps({"a": side_cost})}, "Side")
    project.git("switch", "--quiet", "main")
    project.git("merge", "--quiet", "--no-edit", "side")
    return fork, main, side, project.git("rev-parse", "HEAD")


def test_a_merge_is_named_with_the_way_into_its_branch(project):
    fork, _, side, merged = merge(project, 1, 2)
    found = bisect(project, fork).json
    assert found["commit"] == merged and f"perfbot bisect {fork[:12]} {side[:12]}" in found["reason"]


def test_a_merge_is_not_blamed_for_what_good_merely_lacked(project):
    _, main, side, merged = merge(project, 2, 1)
    found = bisect(project, side).json
    assert (found["commit"], found["outcome"], found["candidates"]) == (None, "narrowed", [main, merged])


def test_damaged_or_unwanted_steps_are_measured_again(project, budgets, monkeypatch):
    commits, measure = [commit(project, a=cost) for cost in (1, 1, 2)], Job.compare

    def interrupted(job, *pair, merge_base):
        return msgspec.structs.replace(measure(job, *pair, merge_base), interrupted=bool(job.selection.ids))

    def comparisons_after_interruption(*arguments, damage=None):
        with monkeypatch.context() as patch:
            patch.setattr(Job, "compare", interrupted)
            assert bisect(project, commits[0]).status == 130
        (saved,) = project.root.glob(".perfbot/bisect/*")
        saved.write_bytes(damage or saved.read_bytes())
        budgets.clear()
        assert bisect(project, commits[0], *arguments).json["commit"] == commits[2]
        return len(budgets)

    assert comparisons_after_interruption("--budget", "900") == 2
    assert comparisons_after_interruption("--restart") == 3
    assert comparisons_after_interruption(damage=b'[["ends", {"base": "\xff') == 3
    assert comparisons_after_interruption("--threshold", "5") == 3

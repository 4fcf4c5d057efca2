"""The plan job, in a checkout of depth 1."""

import pytest

from perfbot.github.jobs.plan import CommitPair
from tests.github.support import case


def pushed(world, before, after):
    return world.plan("push", {"ref": "refs/heads/main", "before": before, "after": after})


def test_a_pull_request_is_paired_with_its_real_merge_base(world):
    pull = world.propose()
    pull["base"]["sha"] = [world.push() for _ in range(3)][-1]
    assert world.plan("pull_request", {"pull_request": pull}).pairs == (
        CommitPair(world.first, pull["head"]["sha"]),
    )
    assert (world.outputs["measure"], world.outputs["shards"]) == ("true", "[1]")


@pytest.mark.parametrize(
    ("settings", "changed", "fields", "measured"),
    [
        ('paths = ["src"]', "src/deep/a.py", {}, True),
        ('paths = ["/src/**"]', "src/a.py", {}, True),
        ('paths = ["src/**/"]', "src/a.py", {}, True),
        ('paths = ["/./src"]', "src/a.py", {}, True),
        ('paths = ["src/**"]', "docs/a.py", {}, False),
        ('paths = ["src/**"]', "benchmarks/first.py", {}, True),
        ('paths = ["src/**"]', "requirements.txt", {}, True),
        ('ignore_paths = ["**/*.md"]', "README.md", {}, False),
        ('ignore_paths = ["**/*.md"]', "a.py", {}, True),
        ("", "a.py", {"draft": True}, False),
        ("drafts = true", "a.py", {"draft": True}, True),
        ("", "a.py", {"labels": ["Skip-Perfbot"]}, False),
        ('[github.machines.cuda]\nlabels = ["gpu"]', "a.py", {}, False),
        ('[github.machines.cuda]\nlabels = ["gpu"]', "a.py", {"labels": ["gpu"]}, True),
        ('[github.machines.mac]\nlabels = ["mac"]', "a.py", {}, True),
    ],
)
def test_paths_drafts_and_labels_spare_the_machine(world, settings, changed, fields, measured):
    world.push({"perfbot.toml": f"[github]\n{settings}"})
    planned = world.plan("pull_request", {"pull_request": world.propose({changed: "# changed"}, **fields)})
    assert (planned.skip is None, world.outputs["measure"] == "true") == (measured, measured)


def test_a_pull_request_cannot_set_its_own_rules(world):
    pull = world.propose({"perfbot.toml": '[github]\nignore_paths = ["**"]\nshards = 9'})
    planned = world.plan("pull_request", {"pull_request": pull})
    assert (planned.skip, planned.shards) == (None, 1)


def test_an_unrelated_label_or_an_overtaken_commit_starts_nothing(world):
    old, new = world.propose(), world.propose()
    for pull, label, note in (
        (new, "docs", "idle"),
        (new, "skip-perfbot", ""),
        (old, "skip-perfbot", "idle"),
    ):
        event = {"action": "unlabeled", "label": {"name": label}, "pull_request": pull}
        world.job("pull_request", event, "plan", "--machine", "cuda")
        assert (world.outputs["note"], world.outputs["measure"]) == (note, "false" if note else "true")


def test_each_machine_and_event_has_its_own_subset(world):
    settings = """
        [github]
        subset = { pull_request = "quick", push = "wide" }
        [github.machines.mac]
        subset.pull_request = "mlx"
        shards = 2
    """
    tip, event = world.push({"perfbot.toml": settings}), {"pull_request": world.propose()}
    assert world.plan("pull_request", event).options["subset"] == "quick"
    assert (world.plan("pull_request", event, "mac").options["subset"], world.outputs["shards"]) == (
        "mlx",
        "[1,2]",
    )
    assert pushed(world, world.first, tip).options["subset"] == "wide"
    assert world.plan("workflow_dispatch", {"inputs": {"pull_request": "#1"}}).options["subset"] == "quick"
    assert (
        world.plan("workflow_dispatch", {"inputs": {"pull_request": "1", "filter": "x"}}).options["subset"]
        is None
    )


def test_a_mistyped_machine_in_the_settings_is_an_error(world):
    world.push({"perfbot.toml": "[github.machines.mca]\nshards = 2"})
    done = world.job("pull_request", {"pull_request": world.propose()}, "plan", "--machine", "cuda")
    assert done.status == 2 and "Did you mean 'mac'?" in done.err


def test_a_push_pairs_each_first_parent_commit_up_to_the_limit(world):
    one = world.push({"perfbot.toml": "[github]\npush_limit = 2"})
    side = world.propose({"side.py": "x = 1"})["head"]["sha"]
    two = world.push()
    world.clone.git("merge", "--quiet", "--no-ff", "--no-edit", side)
    merge, last = world.clone.git("rev-parse", "HEAD"), world.push()
    planned = pushed(world, world.first, last)
    assert planned.pairs == (CommitPair(merge, last), CommitPair(two, merge))
    assert f"--backfill {world.first[:12]}..{two[:12]}" in planned.notices[0]
    rest = world.plan("workflow_dispatch", {"inputs": {"backfill": f"{world.first[:12]}..{two[:12]}"}})
    assert (rest.source, rest.pairs) == ("backfill", (CommitPair(one, two), CommitPair(world.first, one)))


@pytest.mark.parametrize("before", ["0" * 40, "f" * 40])
def test_a_new_branch_or_a_lost_before_takes_the_newest_commits(world, before):
    tip = world.push()
    assert pushed(world, before, tip).pairs == (
        CommitPair(world.first, tip),
        CommitPair(world.first, world.first),
    )


def test_a_force_push_takes_the_commits_that_are_new(world):
    stored = world.push()
    world.pushed(world.first, stored, [case("Sort")])
    dropped = world.propose()["head"]["sha"]
    tip = world.push()
    assert pushed(world, dropped, tip).pairs == (CommitPair(stored, tip),)


def test_dispatch_inputs(world):
    second, tip = world.push(), world.push()
    world.clone.git("push", "--quiet", "origin", f"{world.first}:refs/tags/v1")

    def planned(**inputs):
        return world.plan("workflow_dispatch", {"inputs": {"machine": "cuda", "revision": "", **inputs}})

    assert planned().pairs == (CommitPair(second, tip),)
    assert planned(revision="main~1").pairs == (CommitPair(world.first, second),)
    side = world.propose()["head"]["sha"]
    world.clone.git("push", "--quiet", "origin", f"{side}:refs/heads/side")
    assert planned(revision="side").pairs == planned(revision=side[:9]).pairs == (CommitPair(tip, side),)
    assert planned(revision="v1", base="main").pairs == (CommitPair(tip, world.first),)
    full = planned(base="v1", filter=" a b ", model_id="org/m", set="n=2", variants="eager, mlx", budget="60")
    assert full.pairs == (CommitPair(world.first, tip),)
    assert full.options_of(1) == {
        **{
            "machine": "cuda",
            "source": "dispatch",
            "branch": None,
            "shard": None,
            "subset": None,
            "budget": 60,
        },
        **{"keyword": "a b", "overrides": {"n": 2, "model_id": "org/m"}, "variant": ["eager", "mlx"]},
    }


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"revision": "--upload-pack=x"}, "Unknown revision"),
        ({"pull_request": "9"}, "404"),
        ({"budget": "-1"}, "`budget`"),
        ({"backfill": "main..main~1"}, "not a first-parent ancestor"),
        ({"backfill": "main~2..main"}, "backfill_limit is 1"),
    ],
)
def test_bad_dispatch_inputs_never_reach_the_machine(world, inputs, message):
    world.push({"perfbot.toml": "[github]\nbackfill_limit = 1"})
    world.push()
    done = world.job("workflow_dispatch", {"inputs": inputs}, "plan", "--machine", "cuda")
    assert done.status == 2 and message in done.err and not world.outputs

"""A night, its watch and a bisection on request, under act against the stand-in. `.ci/act` runs these."""

from tests.bisect.support import FAST, SLOW
from tests.bisect.watching import SIZED_BENCHMARK, merged
from tests.github.support import case, invoke
from tests.github.test_workflows import MACHINE, Actions, pytestmark, runner

__all__ = ["pytestmark", "runner"]


def test_a_night_with_its_watch_and_issue_and_a_manual_bisection(tmp_path, github, runner):
    world = Actions(tmp_path, github, runner, '[github]\npush = "nightly"\nissues = true')
    invoke(world.clone.root, "init")
    good = world.push({"benchmarks/first.py": SIZED_BENCHMARK, "lib.py": FAST})
    world.dispatch([case("Sort")], nightly="push")
    culprit = world.push({"lib.py": SLOW})
    merged(world, 1, culprit)
    world.push()
    world.act("perfbot-nightly", "schedule", {}, "write-token")
    night, watch = github.dispatches
    world.act(MACHINE, "workflow_dispatch", night, "write-token")
    assert "slower" in github.issues[0]["body"] and github.dispatches[-1] == watch
    world.act(MACHINE, "workflow_dispatch", watch, "write-token")
    assert [culprit in body for body in github.bodies()] == [True, True], world.log
    world.act(MACHINE, "workflow_dispatch", watch, "read-token")
    assert "no new change point" in world.log and "Searching" not in world.log
    world.act(MACHINE, "workflow_dispatch", {"inputs": {"bisect": f"{good}..main"}}, "read-token")
    assert f"{culprit[:8]} is the cause" in world.log

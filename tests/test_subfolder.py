"""A project in a subfolder of a larger repository."""

import pytest
import yaml

from perfbot import settings
from perfbot.errors import PerfbotError
from tests.github.conftest import github, world  # noqa: F401
from tests.github.support import SOURCE, case, invoke
from tests.support import Project

BENCHMARK = """
    import pathlib, perfbot, ranker

    @perfbot.benchmark
    def rank():
        return ranker.rank(), pathlib.Path("built").read_text()
"""


@pytest.mark.long
def test_it_runs_in_its_folder_with_its_settings_and_each_sides_siblings(project):
    project.commit(
        {
            "perfbot.toml": "not even TOML",
            "libs/common/shared.py": "import time\ndef wait():\n    time.sleep(0.001)\n",
            "libs/ranker/pyproject.toml": '[tool.perfbot]\npaths = ["src", "../common"]\nbuild = "ls src > built"',
            "libs/ranker/src/ranker.py": "import shared\ndef rank():\n    shared.wait()\n",
            "libs/ranker/benchmarks/rank.py": BENCHMARK,
        }
    )
    project.commit({"libs/common/shared.py": "import time\ndef wait():\n    time.sleep(0.02)\n"})
    project.write({"perfbot.toml": None})
    assert "libs/ranker has settings of its own" in project.perfbot("list").err
    project.git("checkout", ".")
    inside = Project(project.root / "libs/ranker/src", init=False)
    found = inside.compare().cases["rank"]
    assert found["outcome"] == "regressed" and found["causes"][0]["file"] == "libs/common/shared.py"
    assert len(inside.sql("select * from runs")) == 2
    assert [path.parent.name for path in project.root.rglob(".perfbot")] == ["ranker"]


@pytest.mark.parametrize("line", ['paths = ["../.."]', 'benchmarks = ["../other"]', 'data = ["/etc"]'])
def test_its_paths_have_limits(project, line):
    project.write({"ranker/perfbot.toml": line})
    with pytest.raises(PerfbotError, match="outside the"):
        settings.load(project.root / "ranker")


def test_a_second_project_gets_its_own_machine_filters_and_data_branch(world):  # noqa: F811
    world.clone.write({"libs/my ranker/perfbot.toml": '[github]\npaths = ["**", "/common/**"]'})
    folder = world.clone.root / "libs/my ranker"
    assert "another project" in invoke(folder, "init", "--runner", "cuda").err
    assert "wrote libs/my ranker/benchmarks/first.py" in invoke(folder, "init").out
    world.push()
    outside = world.propose({"code.py": "X = 1"})
    assert world.plan("pull_request", {"pull_request": outside}, "hosted").skip.kind == "paths"
    assert not world.plan("pull_request", {"pull_request": outside}, "cuda").skip
    pull = world.propose({"common/code.py": "X = 1"})
    assert world.check(pull, [case("Sort", 0.12)], machine="hosted")[0] == "failure"
    assert world.origin.git("branch", "--list", "perfbot-data*") == "perfbot-data-libs-my-ranker"
    world.say("/perfbot accept")
    assert world.github.status(pull["head"]["sha"], "perfbot/hosted")[0] == "success"


def test_init_starts_a_project_where_a_package_is(project):
    project.commit({"libs/ranker/pyproject.toml": "", "libs/ranker/src/ranker.py": ""})
    for _ in range(2):
        assert invoke(project.root / "libs/ranker/src", "init", "--pages", "--source", SOURCE).status == 0
    assert [path.parent.name for path in project.root.rglob("perfbot.toml")] == ["ranker"]
    measure, shared = (
        yaml.safe_load(path.read_text())["jobs"] for path in sorted(project.root.glob(".github/workflows/*"))
    )
    assert measure["measure"]["defaults"]["run"]["working-directory"] == "libs/ranker"
    assert shared["pages"]["with"] == {"project": "libs/ranker"}

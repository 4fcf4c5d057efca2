import subprocess
import sys

import pytest

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.measure.workspace import checkout
from tests.measure.plain import BENCHMARKS, LOOSE, sleeper
from tests.support import Project

FINDER = """
import importlib.util, sys

class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "lib":
            return importlib.util.spec_from_file_location(name, {file!r})

sys.meta_path.insert(0, Finder)
"""


def environment(folder):
    """An interpreter with nothing installed, not even perfbot."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder / "bin" / "python", next(folder.glob("lib/*/site-packages"))


@pytest.fixture
def nested(project):
    """Its code lies where no default import root reaches."""
    files = {"benchmarks/bench.py": BENCHMARKS, ".gitignore": "env/\n", "perfbot.toml": "explain = false"}
    project.commit({**files, "python/lib/__init__.py": sleeper(0.001)})
    project.commit({"python/lib/__init__.py": sleeper(0.01)})
    return project


@pytest.mark.parametrize("kind", ["path", "import hook"])
@pytest.mark.long
def test_an_editable_install_does_not_measure_the_same_code_twice(nested, kind):
    python, packages = environment(nested.root / "env")
    (packages / "finder.py").write_text(FINDER.format(file=str(nested.root / "python/lib/__init__.py")))
    (packages / "project.pth").write_text(str(nested.root / "python") if kind == "path" else "import finder")
    assert (
        nested.compare(*LOOSE, "--python", python, "-k", "target").cases["target"]["outcome"] == "regressed"
    )


def test_a_child_gets_the_code_that_an_import_hook_leads_to(nested, tmp_path):
    python, packages = environment(tmp_path / "env")
    finder = FINDER.format(file=str(nested.root / "python/lib/__init__.py")).replace("insert(0, ", "append(")
    origin = f'{{"url": "{nested.root.as_uri()}", "dir_info": {{"editable": true}}}}'
    record = {"lib-1.dist-info/direct_url.json": origin, "lib-1.dist-info/top_level.txt": "lib"}
    Project(packages, init=False).write({"finder.py": finder, "project.pth": "import finder", **record})
    benchmark = """
        import os, perfbot, subprocess, sys

        @perfbot.benchmark
        def child():
            code = "import lib; print(lib.__file__)"
            assert subprocess.check_output([sys.executable, "-c", code], text=True).startswith(os.getcwd())
    """
    nested.commit({"benchmarks/bench.py": benchmark})
    assert nested.perfbot("run", "--python", python, "--counts-only").status == 0


def test_an_installed_copy_is_refused(nested, tmp_path):
    python, packages = environment(tmp_path / "env")
    (packages / "lib.py").write_text(sleeper(0.01))
    (info := packages / "lib-1.dist-info").mkdir()
    (info / "RECORD").write_text("lib.py,,\n")
    (info / "direct_url.json").write_text(f'{{"url": "{nested.root.as_uri()}", "dir_info": {{}}}}')
    case = nested.compare("--python", python, "-k", "target").cases["target"]
    assert case["outcome"] == "failed"
    assert "`paths`" in case["reason"]


def test_workers_use_the_controllers_perfbot_whatever_the_checkout_holds(project):
    project.commit(
        {"benchmarks/bench.py": BENCHMARKS, "lib.py": sleeper(0), "perfbot.py": "raise SystemExit"}
    )
    assert project.perfbot("run", "-k", "target").status == 0


@pytest.fixture
def forked(project):
    """`feature` left `main` 60 commits ago, and both have moved on."""
    fork = project.commit({"benchmarks/bench.py": BENCHMARKS, "lib.py": sleeper(0.001)})
    project.git("branch", "feature")
    for _ in range(60):
        project.git("commit", "--allow-empty", "--message", "More")
    project.commit({"lib.py": sleeper(0.02)})
    project.git("switch", "feature")
    project.commit({"notes.txt": "one"})
    project.commit({"notes.txt": "two"})
    return fork


def shallow_clone(project, tmp_path):
    project.git("clone", "--depth=1", "--branch=feature", project.root.as_uri(), str(tmp_path / "clone"))
    return Project(tmp_path / "clone", init=False)


@pytest.mark.long
def test_the_merge_base_is_used_when_the_base_branch_has_moved_on(project, forked):
    arguments = ("compare", "main", "--format", "json", "-k", "target", *LOOSE)
    result = project.perfbot(*arguments)
    assert (result.json["base"], result.cases["target"]["outcome"]) == (forked, "unchanged")
    assert project.perfbot(*arguments, "--no-merge-base").cases["target"]["outcome"] == "improved"


@pytest.mark.parametrize("base", ["main", "origin/main", "by id", "HEAD~2"])
def test_a_shallow_clone_fetches_what_the_merge_base_needs(project, forked, tmp_path, base):
    repository = Repository(shallow_clone(project, tmp_path).root)
    base = project.git("rev-parse", "main") if base == "by id" else base
    assert repository.merge_base(repository.resolve(base), repository.resolve("HEAD")) == forked


def test_a_shallow_clone_that_cannot_fetch_says_what_to_do(project, forked, tmp_path):
    clone = shallow_clone(project, tmp_path)
    repository = Repository(clone.root)
    base = repository.resolve("main")
    clone.git("remote", "set-url", "origin", str(tmp_path / "gone"))
    with pytest.raises(PerfbotError, match="git fetch --unshallow"):
        repository.merge_base(base, repository.resolve("HEAD"))


def test_a_checkout_holds_the_submodules_of_its_own_commit(project, tmp_path):
    inner = Project(tmp_path / "inner")
    inner.commit({"version": "1"})
    project.git("-c", "protocol.file.allow=always", "submodule", "add", str(inner.root), "vendor")
    first = project.commit()
    Project(project.root / "vendor", init=False).commit({"version": "2"})
    project.commit()
    assert checkout.export(Repository(project.root), first, tmp_path / "copy") == []
    assert (tmp_path / "copy" / "vendor" / "version").read_text() == "1"

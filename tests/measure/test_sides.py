"""A side holds its own commit's code and data, or says what it lacks."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

import perfbot
from perfbot.errors import BenchmarkError, PerfbotError
from perfbot.git import Repository
from perfbot.measure.process import home, output
from perfbot.measure.workspace import checkout, sides
from perfbot.runtime import imports, missing_data
from perfbot.settings import Settings
from tests.measure.test_checkouts import environment
from tests.support import Project

BENCHMARK = "import perfbot\n@perfbot.benchmark\ndef b(): pass\n"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 10\n"


def check_out(project, name="head", commit="HEAD", **settings):
    repository = Repository(project.root)
    commit = commit and repository.resolve(commit)
    return sides.check_out(repository, Settings(**settings), name, commit, project.root.parent / "sides")


def test_links_stay_on_their_side_or_still_arrive(project):
    (project.root.parent / "outside").write_text("outside")
    links = {"absolute": project.root / "code", "around": "../project/code", "out": "../outside"}
    for name, target in {**links, "ignored": project.root / "data"}.items():
        (project.root / name).symlink_to(target)
    project.commit({"code": "old", "data": "data", ".gitignore": "/data"})
    project.commit({"code": "new"})
    folder = check_out(project, "base", "HEAD~1").folder
    assert [(folder / name).read_text() for name in (*links, "ignored")] == ["old", "old", "outside", "data"]


@pytest.mark.parametrize(
    ("name", "is_shared"),
    [
        *((name, True) for name in ("perf/bench.py", "perf/conftest.py", "asv/benchmarks/common.py")),
        *((name, True) for name in ("benchmarks/_sizes.py", "benchmarks/_a/b.py", "pkg/tests/data.json")),
        *(
            (name, False)
            for name in ("perf/_core.py", "performer/kernel.cu", "benchlib/_core.py", "asv/a.py")
        ),
        *((name, False) for name in ("benchmarks/model.py", "benchmarks/lib/__init__.py", "tests.py")),
    ],
)
def test_base_takes_only_benchmarks_and_their_marked_helpers_from_head(name, is_shared):
    assert sides.drives_both_sides(name, ["perf/bench.py"], Settings(asv=("asv",))) == is_shared


def test_a_donor_gives_its_benchmarks_and_what_the_side_lacks(project):
    project.commit({"lib/bench.py": BENCHMARK, "lib/core.py": "old", "lib/gone.py": BENCHMARK})
    project.commit(
        {"lib/bench.py": f"{BENCHMARK}#", "lib/core.py": "new", "lib/gone.py": None, "lib/new.py": ""}
    )
    side = check_out(project, "base", "HEAD~1")
    sides.donate_benchmarks(side, check_out(project), Settings(benchmarks=("lib",)))
    found = {file.name: file.read_text() for file in (side.folder / "lib").iterdir()}
    assert found == {"bench.py": f"{BENCHMARK}#", "core.py": "old", "new.py": ""}


@pytest.mark.long
def test_each_side_has_its_own_build_home_and_children(project, tmp_path):
    """Every way to the other side's value, or to the working tree's, fails an assertion."""
    (tmp_path / "home/.cache/lib").mkdir(parents=True)
    python, packages = environment(tmp_path / "env")
    (packages / "editable.pth").write_text(str(project.root / "src"))
    benchmark = f"""
        import os, pathlib, subprocess, sys, time, perfbot, tool

        class Own(perfbot.Benchmark):
            params = {{"path": [{str(tmp_path / "home/a")!r} + os.path.expanduser("~").replace("/", " /", 1)]}}

            def setup(self):
                assert (pathlib.Path.home() / ".cache/lib/plan").read_text().strip() == tool.SIDE
                code = f"import os, tool; assert (tool.SIDE, os.environ['HOME']) == {{tool.SIDE, os.environ['HOME']}}"
                subprocess.run([sys.executable, "-I", "-c", code], env={{}}, check=True)

            def run(self): time.sleep(0.001)
    """
    for side in ("base", "head"):
        settings = f'build = "echo {side} > ~/.cache/lib/plan"\nexplain = false'
        project.commit(
            {"perfbot.toml": settings, "src/tool.py": f"SIDE = {side!r}", "benchmarks/own.py": benchmark}
        )
    env = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": ""}
    case = project.compare("--python", python, "--threshold", "1000", env=env).cases["Own[path=~/a ~]"]
    assert (case["outcome"], case["reason"]) == ("unchanged", None)
    assert not list((tmp_path / "home/.cache/lib").iterdir())


@pytest.fixture
def real_home(tmp_path, monkeypatch):
    for name in ("XDG_CACHE_HOME", "HF_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "real"))
    return Project(tmp_path / "real", init=False)


def test_a_sides_home_reads_the_real_one_and_writes_only_to_shared_folders(real_home, tmp_path, monkeypatch):
    own = [".lib/a/b/plan", ".cache/lib/1/plan", ".local/share/lib/plan", "data/plan", ".large/plan"]
    shared = [".cache/huggingface/hub/model", ".cache/mine/set", ".config/lib/token"]
    real_home.write(dict.fromkeys([*own, *shared], "old"))
    real_home.write({f".large/many/{number}": "" for number in range(home.MOST_ENTRIES)})
    (real_home.root / ".config/lib/token").chmod(0o600)
    (real_home.root / ".lib/loop").symlink_to("loop")
    for name in ("XDG_STATE_HOME", "NUMBA_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "elsewhere"))
    Project(tmp_path / "elsewhere", init=False).write({"plan": "old"})
    moved = home.Home([real_home.root / ".cache/mine"]).environment(tmp_path / "own")
    files = [Path(moved["HOME"], name) for name in (*own, *shared)]
    for file in (*files, Path(moved["XDG_STATE_HOME"], "plan")):
        assert file.read_text() == "old"
        file.write_text("new")
        file.with_name("made").touch()
    assert [(real_home.root / name).read_text() for name in (*own, *shared)] == ["old"] * 5 + ["new"] * 3
    assert {file.parent.name for file in real_home.root.rglob("made")} == {"hub", "mine"}
    assert [file.read_text() for file in (tmp_path / "elsewhere").iterdir()] == ["old"]
    assert Path(moved["NUMBA_CACHE_DIR"]).is_relative_to(tmp_path / "own")
    assert (tmp_path / "own/.large/many").is_symlink()
    assert moved["HF_HOME"] == str(real_home.root / ".cache/huggingface")


def test_a_sides_package_comes_first_even_if_a_pth_file_leads_to_it(tmp_path):
    Project(tmp_path, init=False).write({"layer/a.pth": "inner", "layer/inner/click.py": "print('own')"})
    code = "from perfbot.runtime import imports; imports.isolate('/none', '/none', '.', [], ['layer']); import click"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "own\n"


def test_edits_in_a_submodule_count_whatever_git_is_told_to_ignore(project, tmp_path):
    Project(tmp_path / "inner").commit({"version": "1"})
    project.git("-c", "protocol.file.allow=always", "submodule", "add", str(tmp_path / "inner"), "vendor")
    project.git("config", "--file", ".gitmodules", "submodule.vendor.ignore", "all")
    project.commit()
    project.write({"vendor/__pycache__/a.pyc": ""})
    assert checkout.changed_files(Repository(project.root)) == []
    project.write({"vendor/version": "2"})
    assert (check_out(project, commit=None).folder / "vendor/version").read_text() == "2"


@pytest.fixture
def first_call(project, monkeypatch):
    """Runs code in a checkout as a worker's first call. The user's tree has data that git does not give it."""
    project.commit({".gitattributes": "*.bin filter=lfs", "weights.bin": POINTER, "kept/.gitkeep": ""})
    project.commit(
        {".gitignore": "data/\nnowhere/\nsaved/\n*.jpg", "data/a": "", "saved/a": "", "kept/a.jpg": ""}
    )
    for key, value in {"required": "true", "smudge": "false", "clean": "cat"}.items():
        project.git("config", f"filter.lfs.{key}", value)

    def first_call(code, seconds, **settings):
        folder = check_out(project, **settings).folder
        monkeypatch.setattr(imports, "checkout", folder)
        monkeypatch.setattr(imports, "user_root", project.root)
        monkeypatch.chdir(folder)
        before = os.stat
        missing_data.watch()
        try:
            exec(f"import glob, os\n{code}", {"Path": Path})
        finally:
            missing_data.check(seconds)
        assert os.stat is before

    return first_call


@pytest.mark.parametrize(
    ("code", "seconds", "message"),
    [
        ("glob.glob('data/*')", 1, r"data/\* and found nothing.*under `data`"),
        ("list(Path('kept').rglob('*.jpg'))", 1, "under `data`"),
        ("list(os.walk('data'))", 1, "under `data`"),
        ("os.path.exists('data/a')", 0, "under `data`"),
        ("glob.glob('nowhere/*')", 0, "git ignores it"),
        ("glob.glob('*.bin')", 1, "Git LFS"),
    ],
)
def test_a_call_that_misses_its_data_fails(first_call, code, seconds, message):
    with pytest.raises(BenchmarkError, match=message):
        first_call(code, seconds)


def test_looking_for_what_is_optional_or_linked_is_fine(first_call):
    code = "os.path.exists('saved/a'); os.mkdir('saved'); os.listdir('saved'); glob.glob('nowhere/*')"
    first_call(f"{code}; assert glob.glob('data/*') and glob.glob('kept/*.jpg')", 1, data=("data", "kept"))


def test_the_watch_changes_nothing_that_the_code_can_do(first_call):
    code = """
import pickle, shutil
class Files:
    names = os.listdir
assert Files().names('kept') == pickle.loads(pickle.dumps(os.listdir))('kept')
os.symlink('kept', 'link')
shutil.copy2('link', 'copy', follow_symlinks=False)
"""
    first_call(code, 1, data=("kept",))


def test_a_full_disk_is_not_the_codes_failure(project):
    output.check_room("ValueError: no", project.root)
    code = f"{BENCHMARK[:-5]}raise OSError({errno.ENOSPC}, {os.strerror(errno.ENOSPC)!r})"
    project.commit({"benchmarks/b.py": code})
    with pytest.raises(PerfbotError, match="disk is full"):
        perfbot.run(root=project.root)

"""One commit on two stacks, with wheels made here and no index."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import perfbot
from perfbot import api
from perfbot.bisect import lineage
from perfbot.errors import PerfbotError
from perfbot.measure import keeping
from perfbot.store import Store
from tests.environments.test_environments import FAST, SLOW
from tests.support import PERFBOT, wheel
from tests.test_docs import blocks

BENCHMARK = "import perfbot, {0}\n\n@perfbot.benchmark\ndef use():\n    return {0}.work()\n"


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFBOT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    wheel(tmp_path / "wheels", "tinylib", "1.0", FAST)
    wheel(tmp_path / "wheels", "tinylib", "2.0", SLOW)
    return tmp_path / "wheels"


@pytest.mark.long
def test_a_requirement_overrides_the_pin_and_the_runs_stay_apart(project):
    files = {"requirements.txt": "tinylib==1.0", "perfbot.toml": "affected = true"}
    project.commit({"benchmarks/use.py": BENCHMARK.format("tinylib"), **files})
    result = project.perfbot("compare", "HEAD", "--head-with", "tinylib==2.0", "--format", "json")
    case = result.cases["use"]
    assert (result.status, case["outcome"], case["causes"][0]["file"]) == (1, "regressed", "tinylib.py")
    assert (result.json["base_libraries"], result.json["libraries"]["tinylib"]) == ({"tinylib": "1.0"}, "2.0")
    assert result.json["warnings"] == ["--head-with overrides the project's requirement tinylib==1.0."]
    store = Store(project.root)
    assert [run.overridden for run in store.runs()] == [True, True]
    assert keeping.last_comparison(store, result.json["machine"]["name"], "local") is None
    assert not perfbot.trend(project.root).series
    (project.root.parent / "result.json").write_text(result.out)
    report = project.perfbot("report", "../result.json", "--format", "markdown").out
    assert "tinylib 1.0 → 2.0" in report and "--head-with=tinylib==2.0" in report


@pytest.mark.long
def test_two_interpreters_and_the_cause_of_a_speed_up(project, wheels, tmp_path):
    for name, version in {"old": "2.0", "new": "1.0"}.items():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / name], check=True)
        packages = next((tmp_path / name).glob("lib/*/site-packages"))
        zipfile.ZipFile(wheels / f"tinylib-{version}-py3-none-any.whl").extractall(packages)
    project.commit({"benchmarks/use.py": BENCHMARK.format("tinylib")})
    result = perfbot.compare(
        "HEAD",
        root=project.root,
        base_python=tmp_path / "old/bin/python",
        head_python=tmp_path / "new/bin/python",
    )
    (case,) = result.cases
    assert (case.outcome, result.base_libraries, result.warnings) == ("improved", {"tinylib": "2.0"}, ())
    assert (case.causes[0].name, case.causes[0].file, case.causes[0].saved) == ("work", "tinylib.py", True)


@pytest.mark.long
def test_a_stack_that_fails_or_changes_nothing_never_passes_in_silence(project, wheels):
    wheel(wheels, "needy", "1.0", requires=["tinylib>=2"])
    project.commit({"benchmarks/use.py": BENCHMARK.format("tinylib"), "requirements.txt": "tinylib==1.0"})

    def compare(requirement):
        return perfbot.compare("HEAD", root=project.root, head_with=requirement, threshold=300)

    for requirement, words in {"tinylib==9": "No matching distribution", "needy": "conflict"}.items():
        (case,) = compare(requirement).cases
        assert (case.outcome, case.side) == ("failed", "head") and words in case.reason
    with pytest.raises(PerfbotError, match="The two stacks do not differ"):
        compare("tinylib<2")
    wheel(wheels, "unused", "1.0")
    assert "No case was seen to import a package that differs" in compare("unused").warnings[0]


@pytest.mark.long
def test_a_loose_requirement_follows_a_branch_past_the_cache_and_the_lock(project, tmp_path):
    library = type(project)(tmp_path / "library")
    backend = f"""
        import shutil
        def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
            name = open("wheel.txt").read()
            shutil.copy({str(tmp_path / "wheels")!r} + "/" + name, wheel_directory)
            return name
    """
    settings = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    library.write({"backend.py": backend, "pyproject.toml": settings})
    lock = '[[package]]\nname = "tinylib"\nversion = "1.0"\n'
    pyproject = '[project]\nname = "app"\nversion = "1"\ndependencies = ["tinylib"]'
    project.commit(
        {"benchmarks/use.py": BENCHMARK.format("tinylib"), "pyproject.toml": pyproject, "uv.lock": lock}
    )
    wheel(tmp_path / "wheels", "tinylib", "3.0", SLOW)
    for version in ("2.0", "3.0"):
        library.commit({"wheel.txt": f"tinylib-{version}-py3-none-any.whl"})
        options = {"head_with": f"git+file://localhost{library.root}"}
        with api.open_job(project.root, options, api.Options) as job, job.set_up("HEAD", "HEAD") as space:
            assert space.head.failure is None
            assert [side.moved_packages for side in space.sides] == [{"tinylib": "1.0"}, {"tinylib": version}]


def test_releases_are_those_of_pips_settings_and_the_projects_files(project, wheels):
    for version in ("0.9", "1.5rc1", "1.10", "1.10+cpu", "3.0"):
        wheel(wheels, "tinylib", version)
    wheel(project.root / "private", "tinylib", "1.2")
    project.commit({"requirements.txt": "-f private\ntinylib==1.0"})
    with api.open_job(project.root, {}) as job:
        assert lineage.releases(job, "TinyLib", "1.0", "2.0") == ["1.0", "1.2", "1.10", "2.0"]
        for arguments, words in {("a b", "1", "2"): "two versions", ("a", "2.0", "2"): "not older"}.items():
            with pytest.raises(PerfbotError, match=words):
                lineage.releases(job, *arguments)


@pytest.mark.long
def test_the_recipe_with_a_release_that_cannot_be_installed(project, wheels):
    for version in ("4.53.0", "4.53.2", "4.54.0", "4.54.1"):
        wheel(wheels, "transformers", version, SLOW if version > "4.54" else FAST)
    wheel(wheels, "transformers", "4.53.1", FAST, ["missing"])
    wheel(wheels, "transformers", "4.53.1.post1", FAST, ["missing"])
    project.commit({"benchmarks/use.py": BENCHMARK.format("transformers")})
    env = {**os.environ, "PATH": f"{Path(PERFBOT[0]).parent}{os.pathsep}{os.environ['PATH']}"}
    compare, bisect, explain = (
        subprocess.run(block, shell=True, cwd=project.root, env=env, capture_output=True, text=True)
        for block in blocks("stacks.md", "sh")
    )
    assert (compare.returncode, bisect.returncode, explain.returncode) == (1, 1, 0)
    assert "transformers 4.53.0 → 4.54.1" in compare.stdout and "transformers.py:2" in explain.stdout
    assert "transformers 4.54.0 is the cause. Against 4.53.2" in bisect.stdout
    assert "Skipped: 4.53.1.post1" in bisect.stdout


@pytest.mark.long
def test_a_program_on_another_python_is_noticed(project, tmp_path):
    (tmp_path / "python").symlink_to(sys.executable)
    benchmark = "import perfbot\nclass Run(perfbot.Command):\n    command = '{how}'\n"
    benchmark += "    params = {'how': ['./side', './other']}"
    project.write(
        {
            "benchmarks/run.py": benchmark,
            "side": """#!/usr/bin/env python\nimport tinylib; print('{"a_ms": 1}')""",
            "other": f"""#!{tmp_path}/python\nprint('{{"a_ms": 1}}')""",
        }
    )
    for name in ("side", "other"):
        (project.root / name).chmod(0o755)
    project.commit()
    result = perfbot.compare("HEAD", root=project.root, base_with="tinylib==1.0", head_with="tinylib==2.0")
    warnings = {case.params["how"]: case.warnings for case in result.cases}
    assert not result.warnings and not warnings["./side"] and "not on this side's" in warnings["./other"][0]

    # There, both sides would run the same packages, and pass whatever the chosen interpreter has.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "new"], check=True)
    result = perfbot.compare(
        "HEAD", root=project.root, head_python=tmp_path / "new/bin/python", keyword="other"
    )
    assert result.cases[0].outcome == "failed" and "not on this side's" in result.cases[0].reason

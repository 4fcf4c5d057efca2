"""Each side on its own packages, with wheels made here and no index."""

import os
import subprocess
import sys
import zipfile

import psutil
import pytest

from tests.support import wheel

SETTINGS = 'requirements = ["requirements.txt"]\nexplain = false\n'
BENCHMARK = """
    import perfbot, tinylib

    @perfbot.benchmark()
    def use():
        return tinylib.work()
"""
FAST = "import time\ndef work():\n    time.sleep(0.001)\n"
SLOW = "import time\ndef work():\n    time.sleep(0.01)\n"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFBOT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    return tmp_path / "cache" / "environments"


def pinned(project, base, head):
    wheel(project.root / "wheels", "tinylib", "1.0", FAST, ["numpy"])
    wheel(project.root / "wheels", "tinylib", "2.0", SLOW, ["numpy", "extra"])
    wheel(project.root / "wheels", "extra", "0.1")
    files = {"perfbot.toml": SETTINGS, "benchmarks/use.py": BENCHMARK}
    project.commit({**files, "requirements.txt": "-r pins/all.txt", "pins/all.txt": f"-f ../wheels\n{base}"})
    project.commit({"pins/all.txt": f"-f ../wheels\n{head}"})


@pytest.mark.long
def test_a_moved_pin_is_measured_named_and_explained(project, cache):
    pinned(project, "tinylib==1.0", "tinylib==2.0")
    project.write({"perfbot.toml": 'requirements = "requirements.txt"'})
    result = project.compare()
    assert result.cases["use"]["outcome"] == "regressed"
    assert result.json["base_libraries"] == {"tinylib": "1.0", "extra": ""}
    assert result.json["libraries"]["tinylib"] == "2.0"
    cause = result.cases["use"]["causes"][0]
    assert (cause["name"], cause["file"], cause["line"], cause["in_repository"]) == (
        "work",
        "tinylib.py",
        2,
        False,
    )
    assert not list(cache.glob("*/*/numpy*"))
    assert subprocess.run([sys.executable, "-c", "import tinylib"], capture_output=True).returncode
    again = project.perfbot("list")
    assert again.status == 0
    assert "Installing" in result.err and "Installing" not in again.err


@pytest.mark.parametrize("side", ["base", "head"])
def test_a_failed_install_names_its_side_and_error(project, side):
    pins = {"base": "tinylib==1.0", "head": "tinylib==1.0", side: "tinylib==9"}
    pinned(project, pins["base"], pins["head"])
    result = project.compare()
    case = result.cases["use"]
    assert (result.status, case["outcome"], case["side"]) == (3, "failed", side)
    assert f"of {side} failed" in case["reason"]
    assert "No matching distribution found for tinylib==9" in case["reason"]


@pytest.mark.long
def test_an_interpreter_without_pip_and_a_companion_that_the_pin_breaks(project, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    installed = next((tmp_path / "bare").glob("lib/*/site-packages"))
    for one in (
        wheel(tmp_path, "hub", "2.0", "NEW = 1"),
        wheel(tmp_path, "companion", "2.0", "from hub import NEW", ["hub>=2"]),
    ):
        with zipfile.ZipFile(one) as archive:
            archive.extractall(installed)
    wheels = project.root / "wheels"
    wheel(wheels, "hub", "1.0")
    wheel(wheels, "companion", "1.0", "import hub", ["hub"])
    wheel(wheels, "tinylib", "1.0", f"import companion\n{FAST}", ["hub<2", 'companion; extra == "more"'])
    settings = f'{SETTINGS}python = "{tmp_path}/bare/bin/python"'
    project.commit(
        {"perfbot.toml": settings, "benchmarks/use.py": BENCHMARK, "requirements.txt": "-f wheels\ntinylib"}
    )
    before = sorted(os.listdir(installed))
    result = project.perfbot("run", "--budget", "1", "--format", "json")
    assert result.cases["use"]["outcome"] == "ok"
    assert result.json["libraries"]["companion"] == "1.0"
    assert sorted(set(os.listdir(installed)) - {"__pycache__"}) == before


@pytest.mark.long
def test_a_build_gets_the_sides_packages_and_base_may_lack_the_file(project, tmp_path):
    build = f"""
        import importlib.util, subprocess
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        with open({str(tmp_path / "builds")!r}, "a") as log:
            print(bool(importlib.util.find_spec("tinylib")), child.pid, file=log)
        open("made.py", "w").write("def work(): pass")
    """
    settings = f'{SETTINGS}build = "python build.py"'
    project.commit(
        {
            "perfbot.toml": settings,
            "build.py": build,
            "benchmarks/use.py": BENCHMARK.replace("tinylib", "made"),
        }
    )
    project.commit({"requirements.txt": f"./wheels/{wheel(project.root / 'wheels', 'tinylib', '1.0').name}"})
    result = project.perfbot("explain", "HEAD~1", "--format", "json")
    assert result.cases["use"]["base"] > 0
    assert result.json["packages"] == {"tinylib": ["", "1.0"]}
    builds = [line.split() for line in (tmp_path / "builds").read_text().splitlines()]
    assert [has_package for has_package, _ in builds] == ["False", "True"]
    for _, pid in builds:
        assert not psutil.pid_exists(int(pid)) or psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    assert not (project.root / "made.py").exists()


def test_builds_that_fail_or_hang(project):
    project.commit(
        {"perfbot.toml": 'build = "sh build.sh"', "build.sh": "sleep 600", "benchmarks/use.py": BENCHMARK}
    )
    project.commit({"build.sh": "echo no compiler >&2; exit 1"})
    (case,) = project.compare("--timeout", "2").json["cases"]
    assert (case["outcome"], case["side"]) == ("failed", "both")
    assert "head failed. no compiler" in case["reason"]
    assert "base failed. Timed out after 2 s" in case["reason"]


@pytest.mark.long
def test_a_change_that_cannot_be_installed_is_not_called_unchanged(project):
    benchmark = "import perfbot, time\n@perfbot.benchmark\ndef use(): time.sleep(0.005)"
    project.commit({"benchmarks/use.py": benchmark, "requirements.txt": "tinylib==1"})
    project.commit({"requirements.txt": "tinylib==2"})
    case = project.compare("--threshold", "300").cases["use"]
    assert (case["outcome"], case["metrics"]["latency"]["interval"]) == ("inconclusive", None)
    assert "both sides ran on the same packages" in case["reason"]


@pytest.mark.long
def test_a_worker_gets_the_projects_version_and_not_a_dropped_package(project):
    settings = '[project]\nname = "my-app"\ndynamic = ["version"]\ndependencies = [{}]\n'
    settings += '[tool.setuptools_scm]\nversion_file = "_version.py"'
    code = """
        import importlib.metadata, importlib.util, subprocess, perfbot, _version

        @perfbot.benchmark
        def use():
            assert importlib.metadata.version("my_app") == _version.version == "1.2"
            assert subprocess.getoutput("git describe --tags").startswith("v1.2")
            return importlib.util.find_spec("tinylib") is None
    """
    zipfile.ZipFile(wheel(project.root.parent, "tinylib", "1")).extractall(
        project.root.parent / "site-packages"
    )
    project.commit({"pyproject.toml": settings.format('"pip", "tinylib"')})
    project.git("tag", "v1.2")
    project.commit({"pyproject.toml": settings.format('"pip"'), "benchmarks/use.py": code})
    case = project.compare(env={"PYTHONPATH": str(project.root.parent / "site-packages")}).cases["use"]
    assert case["reason"].startswith("Head differs from base: the output is 1, not 0")


def test_a_mistyped_file_is_refused(project):
    project.commit({"perfbot.toml": SETTINGS, "benchmarks/use.py": BENCHMARK})
    result = project.perfbot("list")
    assert result.status == 2
    assert "'requirements.txt', which is not a file" in result.err

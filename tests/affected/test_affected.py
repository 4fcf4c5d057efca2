"""`--affected`, on real traces. One trace of each case is held against many edits."""

import shutil
from pathlib import Path

import pytest

from perfbot import api
from perfbot.measure.affected.coverage import coverage_of
from perfbot.measure.affected.diff import Diff
from perfbot.measure.affected.traces import Traces
from tests.support import Project

LIBRARY = '''
    import os, pathlib, pydoc, subprocess, threading
    SIZE = 3

    def unused():
        """Is never called."""
        return "unused"

    def rare():
        import lazy
        return lazy.deeper(), open("data/rare.txt"), open(f"shards/{SIZE}"), pydoc.locate("tools.named")

    def plain():
        return SIZE or rare()

    def files():
        pathlib.Path("over" + "ride.cfg").exists()
        pydoc.locate("speed" + "ups")
        return os.listdir("in" + "puts"), open("pa" + "rt" + str(0)), open("da" + "ta/wor" + "ds.txt").read()

    def elsewhere():
        thread = threading.Thread(target=pydoc.locate, args=["in_" + "thread"])
        thread.start()
        thread.join()
        if not (child := os.fork()):
            pydoc.locate("in_" + "fork")
            os._exit(0)
        os.waitpid(child, 0)

    def child():
        subprocess.run("MODE=private true --quietly", shell=True)
'''
BENCHMARKS = "import perfbot, library\n" + "".join(
    f"@perfbot.benchmark(iterations=2)\ndef {name}():\n    return library.{name}()\n"
    for name in ("plain", "files", "elsewhere", "child")
)
PLUGINS = """
    import importlib, perfbot
    @perfbot.benchmark(iterations=2)
    def plugins(name=None):
        return name and importlib.import_module(name)
"""
MODULES = ("other.py", "deep/inner.py", "tools/named.py", "in_thread.py", "in_fork.py", "tests/test_a.py")
TEXTS = (
    "README.md",
    "data/rare.txt",
    "data/words.txt",
    "data/unread.txt",
    "inputs/a",
    "shards/3",
    "part0",
    "part12",
)
FILES = {
    "library.py": LIBRARY,
    "benchmarks/cases.py": BENCHMARKS,
    "benchmarks/plugins.py": PLUGINS,
    "lazy.py": "from deep import *",
    "deep/__init__.py": "__all__ = ['inner']",
    **dict.fromkeys(MODULES, "VALUE = 'text'"),
    **dict.fromkeys(TEXTS, "text"),
    "data/words.txt": "text: [corpus/late.bin, configured.Model]",
    "corpus/late.bin": "text",
    "configured.py": "text",
}
ALL = "plain files elsewhere"


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("traced"))
    project.commit(FILES)
    return project.root, traces_of(project)


def traces_of(project):
    with api.open_job(project.root, {}) as job, job.set_up(None, "HEAD") as space:
        traces = Traces(space.head, space, None)
        return traces.take([job.trial(space, spec) for spec in space.specs])


def edited(root, tmp_path, path, old, new):
    head = shutil.copytree(root, tmp_path / "head", ignore=shutil.ignore_patterns(".git"), symlinks=True)
    file = head / path
    file.parent.mkdir(exist_ok=True)
    before = file.read_bytes() if file.exists() else b""
    assert old.encode() in before
    file.unlink() if new is None else file.write_bytes(before.replace(old.encode(), new.encode(), 1))
    return Diff(root, head)


@pytest.mark.parametrize(
    ("path", "old", "new", "affected"),
    [
        ("README.md", "text", "more", ""),
        ("docs/new.md", "", "text", ""),
        ("data/unread.txt", "text", "more", ""),
        ("tests/test_a.py", "text", "more", ""),
        ("library.py", "", "# Every line moves.\n", ""),
        ("other.py", "text", "more", "plugins"),
        ("new.py", "", "VALUE = 1", "plugins"),
        ("library.py", "never called", "a prompt", f"{ALL} plugins"),
        ("library.py", '"unused"', "await unused", f"{ALL} plugins"),
        ("library.py", "def unused", "def unused(", f"{ALL} plugins"),
        ("deep/inner.py", "text", "more", f"{ALL} plugins"),
        ("tools/named.py", "text", "more", f"{ALL} plugins"),
        ("lazy.py", "", None, f"{ALL} plugins"),
        ("data/rare.txt", "text", "more", ALL),
        ("shards/3", "text", "more", ALL),
        ("data/words.txt", "text", "more", "files"),
        ("corpus/late.bin", "text", "more", "files"),
        ("configured.py", "text", "more", "files plugins"),
        ("part12", "text", "more", "files"),
        ("inputs/a", "text", "more", "files"),
        ("inputs/b", "", "text", "files"),
        ("override.cfg", "", "text", "files"),
        ("speedups/__init__.py", "", "", "files plugins"),
        ("in_thread.py", "text", "more", "elsewhere plugins"),
        ("in_fork.py", "text", "more", "elsewhere plugins"),
    ],
)
def test_an_edit_affects_the_cases_that_can_depend_on_it(traced, tmp_path, path, old, new, affected):
    root, traces = traced
    diff = edited(root, tmp_path, path, old, new)
    reasons = {name: reason for name, trace in traces.items() if (reason := diff.effect_on(trace))}
    # Nothing shows what another program does.
    assert reasons.keys() == {"child", *affected.split()}, reasons
    assert reasons.pop("child") == "it starts `true` at library.py:31"
    assert all(path.partition("/")[0] in reason for reason in reasons.values()), reasons


def test_a_new_function_counts_as_run_if_running_code_now_calls_it(traced, tmp_path):
    root, traces = traced
    new = "    return called()\ndef called():\n    pass\ndef idle():\n    pass\n"
    diff = edited(root, tmp_path, "library.py", "    return SIZE or rare()\n", new)
    coverage = coverage_of(diff, traces.values(), [Path("benchmarks")])
    assert (coverage.changed, coverage.not_run) == (3, ("library.py:idle",))


def effects(project, tmp_path, *edit):
    diff = edited(project.root, tmp_path, *edit)
    return {name: diff.effect_on(trace) for name, trace in traces_of(project).items()}


def test_a_case_that_loads_what_another_case_cached_depends_on_the_code_that_made_it(project, tmp_path):
    benchmark = """
        import pathlib, pydoc, tempfile, perfbot
        @perfbot.benchmark(iterations=1, n=[1, 2])
        def case(n):
            file = pathlib.Path(tempfile.gettempdir(), "cache")
            file.exists() or file.write_text(pydoc.locate("ma" + "ker").TEXT)
    """
    project.commit({"benchmarks/case.py": benchmark, "maker.py": "TEXT = 'small'"})
    assert list(effects(project, tmp_path, "maker.py", "small", "large").values()) == ["it uses maker.py"] * 2


@pytest.mark.parametrize("later", ["None", "open(PATH).close() or open(PATH).read()"])
def test_what_native_code_read_counts_even_if_python_reads_it_later(project, tmp_path, later):
    benchmark = f"""
        import ctypes, perfbot
        PATH = "wei" + "ghts/mo" + "del"
        libc = ctypes.CDLL(None)
        @perfbot.benchmark(iterations=1)
        def native(): libc.read(libc.open(PATH.encode(), 0), ctypes.create_string_buffer(4), 4)
        @perfbot.benchmark(iterations=1)
        def later(): {later}
    """
    project.commit({"benchmarks/case.py": benchmark, "weights/model": "small"})
    assert effects(project, tmp_path, "weights/model", "small", "large")["native"] == "it reads weights/model"


def test_what_pytest_itself_reads_or_starts_is_not_the_cases(project, tmp_path):
    conftest = """
        import subprocess, pytest
        def pytest_report_header(): return subprocess.getoutput("uname")
        @pytest.fixture
        def server(): subprocess.run(["true"])
    """
    tests = """
        import pytest
        def test_skips(benchmark): pytest.skip("Not here.")
        def test_plain(benchmark): benchmark(int)
        def test_served(benchmark, server): benchmark(int)
    """
    project.commit(
        {
            "perfbot.toml": "pytest = ['tests']",
            "pyproject.toml": "[tool.ruff]\nline-length = 80\n[tool.pytest.ini_options]\naddopts = '-v'",
            "tests/conftest.py": conftest,
            "tests/test_speed.py": tests,
            "tests/test_other.py": "def test_other(): pass",
            "CHANGES.txt": "None.",
        }
    )
    skips, plain, served = traces_of(project).values()
    assert served.doubts == {"it starts `true` at tests/conftest.py:5"}
    for number, (path, old, new, is_affected) in enumerate(
        [
            ("CHANGES.txt", "None", "Some", False),
            ("tests/test_other.py", "pass", "assert 1", False),
            ("pyproject.toml", "80", "99", False),
            ("pyproject.toml", "-v", "--runslow", True),
            ("pytest.ini", "", "[pytest]", True),
            ("conftest.py", "", "import slow", True),
        ]
    ):
        diff = edited(project.root, tmp_path / str(number), path, old, new)
        assert bool(diff.effect_on(plain)) == bool(diff.effect_on(skips)) == is_affected, path


def test_a_stored_trace_holds_only_while_all_that_it_read_outside_is_the_same(project, tmp_path, monkeypatch):
    outside = tmp_path / "outside"
    (outside / "models").mkdir(parents=True)
    for name in ("config", "helper.py", "table.db"):
        (outside / name).touch()
    benchmark = f"""
        import os, socket, sqlite3, sys, perfbot
        sys.path.append("{outside}")
        import helper, tqdm
        @perfbot.benchmark(iterations=1)
        def files():
            open("{outside}/config").read(), os.listdir("{outside}/models"), os.path.exists("{outside}/absent")
            sqlite3.connect("{outside}/table.db"), os.path.expandvars("$MODE")
        @perfbot.benchmark(iterations=1)
        def served():
            with socket.create_server(("127.0.0.1", 0)) as server:
                socket.create_connection(server.getsockname()).close()
    """
    project.commit({"benchmarks/case.py": benchmark})
    with api.open_job(project.root, {}) as job, job.set_up(None, "HEAD") as space:
        traces = Traces(space.head, space, None).take([job.trial(space, spec) for spec in space.specs])

        def key():
            return Traces(space.head, space, None)._key(space.specs[0], traces["files"])

        assert not traces["served"].key
        (outside / "config").touch()
        (outside / "unread").touch()
        monkeypatch.setenv("UNREAD", "1")
        keys = [key()]
        assert keys == [traces["files"].key]
        for name in ("config", "helper.py", "table.db", "models/new", "absent"):
            (outside / name).write_text("new")
            keys.append(key())
        monkeypatch.setenv("MODE", "")
        assert len({*keys, key()}) == 7


def test_a_case_that_is_over_its_limit_does_not_pass_as_unaffected(project):
    benchmark = "import perfbot\n@perfbot.benchmark(iterations=1)\ndef case(): perfbot.record('size', 9)"
    project.commit({"benchmarks/case.py": benchmark, "perfbot.toml": "[limits]\ncase = { size = 1 }"})
    project.commit({"README.md": "Hello."})
    result = project.compare("--affected")
    assert result.cases["case"]["outcome"] == "over_limit" and "it has a limit" in result.err


@pytest.mark.long
def test_a_stored_trace_spares_the_load_and_only_what_changed_is_timed(project, tmp_path):
    loads = tmp_path / "loads"
    library = "import time\ndef slow(): time.sleep(0.001)\ndef idle(): return 1"
    model = f"""
        import os, perfbot
        class Model(perfbot.Benchmark):
            def setup(self): open({str(loads)!r}, "a").write("x")
            def run(self): os.environ.get("MODE")
    """
    wait = "import perfbot, library\n@perfbot.benchmark(iterations=3)\ndef wait(): library.slow()"
    settings = "affected = true\nexplain = false\nthreshold = 100"
    project.commit(
        {
            "library.py": library,
            "benchmarks/model.py": model,
            "benchmarks/wait.py": wait,
            "perfbot.toml": settings,
        }
    )
    project.commit({"README.md": "Hello."})

    # What a pull request's job stored is not believed. Nor is a trace from another environment.
    for source, env, count in (
        ("pull_request", {}, 1),
        ("local", {}, 2),
        ("local", {}, 2),
        ("local", {"MODE": "1"}, 3),
    ):
        result = project.compare("--source", source, env=env)
        assert result.status == 0 and len(loads.read_text()) == count
        for case in result.cases.values():
            assert (case["outcome"], case["rounds"], case["metrics"]) == ("unaffected", 0, {})
            assert case["reason"]

    project.commit({"library.py": library.replace("0.001", "0.02").replace("return 1", "return 2")})
    result = project.perfbot("compare", "HEAD~2", "--format", "markdown")
    assert result.status == 1 and len(loads.read_text()) == 3
    assert "Left out 1 of 2 cases as unaffected" in result.out
    assert "ran 1 of 2 changed functions. Not run: `library.py:idle`." in result.out


@pytest.mark.parametrize(
    ("before", "after", "options"),
    [
        ("affected = true", "affected = true", ["--all"]),
        ("", "affected = true", []),
        ("", "budget = 90", ["--affected"]),
    ],
)
def test_every_case_is_measured_on_request_or_when_the_settings_change(project, before, after, options):
    benchmark = "import perfbot\n@perfbot.benchmark(iterations=1)\ndef case(): pass"
    project.commit({"benchmarks/case.py": benchmark, "perfbot.toml": before})
    project.commit({"perfbot.toml": after})
    assert project.compare("--budget", "0.01", *options).cases["case"]["outcome"] == "inconclusive"

"""`--affected`, on real traces. One trace of each case is held against many edits."""

import shutil
import sqlite3
import textwrap

import pytest

from perfbot import api
from perfbot.measure.affected.diff import Diff
from perfbot.measure.affected.traces import Traces
from tests.support import Project

LIBRARY = '''
    import importlib, os, pathlib, sqlite3, subprocess, sys, threading
    SIZE = 3
    HANDLERS = {}
    calls = 0

    def register(function):
        HANDLERS[function.__name__] = function
        return function

    @register
    def registered():
        return "registered"

    class Model:
        depth = 2
        def forward(self, scale=1):
            """Scales."""
            return SIZE * self.depth * scale
        def export(self):
            return "export"

    def unused(option=1):
        return "unused"

    def rare():
        import lazy
        def nested():
            return "nested"
        return lazy.deeper(), open("rare.txt").read()

    def plain():
        global calls
        calls += 1
        if calls == 10**9:
            rare()
        if calls == 500:
            next(iter(HANDLERS.values()))()
        return Model().forward()

    def files():
        pathlib.Path("over" + "ride.cfg").exists()
        sqlite3.connect("native/table" + ".db").execute("select * from t").fetchall()
        try:
            importlib.import_module("speed" + "ups")
        except ImportError:
            pass
        return os.listdir("inputs"), open("data/" + "words" + ".txt").read()

    def by_name(name):
        return sys.modules[__name__].__getattribute__("in_" + name)

    def in_thread():
        return "thread"

    def in_fork():
        return "fork"

    def in_compiler():
        return "compiler"

    def elsewhere():
        thread = threading.Thread(target=by_name("thread"))
        thread.start()
        thread.join()
        if not (child := os.fork()):
            by_name("fork")()
            os._exit(0)
        os.waitpid(child, 0)
        return by_name("compiler").__code__.co_argcount

    def child():
        subprocess.run(["true"])
'''
BENCHMARKS = "import perfbot, library\n" + "".join(
    f"@perfbot.benchmark({options})\ndef {name}():\n    return library.{name}()\n"
    for name, options in (("plain", ""), *((one, "iterations=2") for one in ("files", "elsewhere", "child")))
)
FILES = {
    "library.py": LIBRARY,
    "benchmarks/cases.py": BENCHMARKS,
    "lazy.py": "from deep import deeper",
    "deep.py": "def deeper():\n    return 'deeper'",
    "other.py": "VALUE = 'other'",
    **dict.fromkeys(("README.md", "rare.txt", "data/words.txt", "data/unread.txt", "inputs/a"), "text"),
}
ALL = "plain files elsewhere"


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("traced"))
    (project.root / "native").mkdir()
    sqlite3.connect(project.root / "native/table.db").execute("create table t (a)")
    project.commit(FILES)
    return project.root, traces_of(project)


def traces_of(project):
    with api.open_job(project.root, {}) as job, job.set_up(None, "HEAD") as space:
        traces = Traces(space.head, space, space.budget, None)
        return dict(traces.take([job.trial(space, spec) for spec in space.specs]))


def edited(root, tmp_path, path, old, new):
    head = shutil.copytree(root, tmp_path / "head", ignore=shutil.ignore_patterns(".git"))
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
        ("other.py", "other", "edited", ""),
        ("new.py", "", "VALUE = 1", ""),
        ("data/unread.txt", "text", "more", ""),
        ("library.py", "", "# Every line moves.\n", ""),
        ("library.py", "Scales.", "Multiplies.", ""),
        ("library.py", '"unused"', '"edited"', ""),
        ("library.py", "option=1", "option=2", ""),
        ("library.py", '"export"', '"edited"', ""),
        ("library.py", "def unused", "def added():\n    pass\ndef unused", ""),
        ("library.py", "SIZE = 3", "SIZE = 4", ALL),
        ("library.py", "depth = 2", "depth = 3", ALL),
        ("library.py", "def unused", "@register\ndef unused", ALL),
        ("library.py", "option=1", "option=plain()", ALL),
        ("library.py", "option=1", "option=MISSING", ALL),
        ("library.py", "    def export", "    def __call__(self):\n        pass\n    def export", ALL),
        ("library.py", "return function", "return function or None", ALL),
        ("library.py", "def unused", "def unused(", ALL),
        ("library.py", "def unused", "def iter(values):\n    pass\ndef unused", "plain"),
        ("library.py", "scale=1", "scale=2", "plain"),
        ("library.py", '"registered"', '"edited"', "plain"),
        ("library.py", "lazy.deeper()", "lazy.deeper() * 2", "plain"),
        ("library.py", '"nested"', '"edited"', "plain"),
        ("deep.py", "'deeper'", "'edited'", "plain"),
        ("lazy.py", "", None, "plain"),
        ("rare.txt", "text", "more", "plain"),
        ("data/words.txt", "text", "more", "files"),
        ("native/table.db", "table", "TABLE", "files"),
        ("inputs/b", "", "text", "files"),
        ("override.cfg", "", "text", "files"),
        ("speedups/__init__.py", "", "", "files"),
        ("library.py", 'return "thread"', "return 1", "elsewhere"),
        ("library.py", 'return "fork"', "return 1", "elsewhere"),
        ("library.py", 'return "compiler"', "return 1", "elsewhere"),
        ("benchmarks/cases.py", "library.plain()", "library.plain() + 1", "plain"),
    ],
)
def test_an_edit_affects_the_cases_that_can_depend_on_it(traced, tmp_path, path, old, new, affected):
    root, traces = traced
    diff = edited(root, tmp_path, path, old, new)
    reasons = {name: reason for name, trace in traces.items() if (reason := diff.effect_on(trace))}
    # Nothing shows what another program does.
    assert reasons.keys() == {"child", *affected.split()}, reasons


def test_a_new_function_counts_as_run_if_running_code_now_calls_it(traced, tmp_path):
    root, traces = traced
    new = "    return called()\ndef called():\n    pass\ndef idle():\n    pass\n"
    diff = edited(root, tmp_path, "library.py", "    return Model().forward()\n", new)
    coverage = diff.coverage(list(traces.values()), ["benchmarks"])
    assert (coverage.changed, coverage.not_run) == (3, ("library.py:idle",))


def test_a_case_that_loads_what_another_case_cached_depends_on_the_code_that_made_it(project, tmp_path):
    benchmark = """
        import pathlib, tempfile, perfbot, maker
        @perfbot.benchmark(iterations=1, n=[1, 2])
        def case(n):
            file = pathlib.Path(tempfile.gettempdir(), "cache")
            file.exists() or file.write_text(getattr(maker, "ma" + "ke")())
    """
    project.commit({"benchmarks/case.py": benchmark, "maker.py": "def make(): return 'small'"})
    diff = edited(project.root, tmp_path, "maker.py", "small", "large")
    assert [diff.effect_on(trace) for trace in traces_of(project).values()] == [
        "it runs make of maker.py"
    ] * 2


def test_a_stored_trace_spares_the_load_and_only_what_changed_is_timed(project, tmp_path):
    loads = tmp_path / "loads"
    library = textwrap.dedent("""
        import os, time
        def quick(): return os.environ.get("MODE")
        def slow(): time.sleep(0.001)
        def idle(): return 1
    """)
    benchmarks = f"""
        import perfbot, library
        class Model(perfbot.Benchmark):
            def setup(self): open({str(loads)!r}, "a").write("x")
            def run(self): library.quick()
        @perfbot.benchmark(iterations=3)
        def wait(): library.slow()
    """
    settings = "affected = true\nexplain = false\nthreshold = 100"
    project.commit({"library.py": library, "benchmarks/cases.py": benchmarks, "perfbot.toml": settings})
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
            assert (case["outcome"], case["rounds"], case["metrics"]) == ("unaffected", 0, {}) and case[
                "reason"
            ]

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

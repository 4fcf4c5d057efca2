"""asv suites, without asv."""

import functools
import json
import os
import sys
import threading
import time
from types import ModuleType, SimpleNamespace

import pytest

from perfbot.measure import machine
from perfbot.runtime import imports
from perfbot.worker.suites.repeatable import is_repeatable

SUITE = {
    "asv/asv.conf.json": '{\n// "benchmark_dir": "other",\n"benchmark_dir": "suite"}',
    "asv/suite/__init__.py": "",
    "asv/suite/common.py": """
        import abc, os, time
        import lib

        class Base(abc.ABC):
            params, param_names = ([1, 2], ["a"]), ["n", "text"]

            def setup_cache(self):
                with open(os.environ["CACHE_LOG"], "a") as log, open("left", "w") as left:
                    log.write("built ")
                    left.write("file")
                return 1000

            @abc.abstractmethod
            def setup(self): ...

            def teardown(self, cache, n, text):
                del self.items

            def time_drain(self, cache, n, text):
                lib.work(self.items.pop())
    """,
    "asv/suite/broken.py": "import is_not_installed",
    "asv/suite/inner/__init__.py": "",
    "asv/suite/inner/cases.py": """
        import time
        import lib
        from ..common import Base

        class Drain(Base):
            def setup(self, cache, n, text):
                if n == 2:
                    raise NotImplementedError("only for 1")
                assert open("left").read() == "file" and not hasattr(self, "items")
                time.sleep(0.01)
                self.items = [cache]

        def timeraw_import():
            return "assert 'lib' not in sys.modules; import lib; time.sleep(lib.SCALE / 500)", "import sys, time"

        def peakmem_bytes():
            b"x" * (lib.SCALE * 5_000_000)

        def mem_list():
            return [0] * (lib.SCALE * 100)

        def track_rate():
            return lib.SCALE

        track_rate.unit = "items/s"

        def track_list():
            return [1]
    """,
}
LIBRARY = "SCALE = {}\ndef work(n):\n    sum(range(n * SCALE))"


def test_a_tracked_value_has_its_units_direction_unless_base_names_another(project):
    suite = """
        import lib
        def track_gemm(): return lib.VALUE
        def track_errors(): return lib.VALUE
        def track_score(): return lib.VALUE
        track_gemm.unit, track_errors.unit = "MFLOPS", "errors/s"
    """
    settings = 'asv = "suite"\nexplain = false\n[directions]\n"it.track_score" = "higher"\n'
    project.commit({"suite/it.py": suite, "lib.py": "VALUE = 800", "perfbot.toml": settings})
    project.commit({"lib.py": "VALUE = 400", "perfbot.toml": settings + 'MFLOPS = "lower"'})
    assert {name: case["outcome"] for name, case in project.compare().cases.items()} == {
        "it.track_gemm": "regressed",
        "it.track_errors": "improved",
        "it.track_score": "regressed",
    }


@pytest.mark.long
def test_every_kind_gets_a_verdict_and_continues_imported_results(project, tmp_path):
    old = project.commit(
        {**SUITE, "lib.py": LIBRARY.format(1), "perfbot.toml": 'asv = "asv"\nexplain = false'}
    )
    project.commit()
    project.commit({"lib.py": LIBRARY.format(20)})
    cases = project.compare(env={"CACHE_LOG": str(tmp_path / "log")}).cases
    cases = {name.removeprefix("inner.cases."): case for name, case in cases.items()}
    assert {name: case["outcome"] for name, case in cases.items()} == {
        "asv/suite/broken.py": "failed",
        "Drain.time_drain[1,'a']": "regressed",
        "Drain.time_drain[2,'a']": "skipped",
        "timeraw_import": "regressed",
        "peakmem_bytes": "regressed",
        "mem_list": "regressed",
        "track_rate": "improved",
        "track_list": "skipped",
    }
    assert (tmp_path / "log").read_text() == "built built "
    drain, size = cases["Drain.time_drain[1,'a']"], cases["mem_list"]["metrics"]["memory"]
    assert drain["params"] == {"n": 1, "text": "a"} and drain["metrics"]["latency"]["head"] < 0.01
    assert (size["base"], size["head"]) == (856, 16056)
    assert list(project.perfbot("list", "-k", "mem_list", "--format", "json").cases) == [
        "inner.cases.mem_list"
    ]

    here = machine.describe()
    results = {
        "version": 2,
        "commit_hash": old,
        "env_name": "virtualenv-py3.11",
        "params": {"machine": "host", "cpu": here.cpu, "num_cpu": str(here.cores)},
        "result_columns": ["result", "params"],
        "results": {drain["benchmark"]: [[5.0], [["1"], ["'a'"]]], "inner.cases.mem_list": [[5.0]]},
    }
    elsewhere = {**results, "params": {"machine": "other", "cpu": "Z80", "num_cpu": "1"}}
    project.write({"host.json": json.dumps(results), "other.json": json.dumps(elsewhere)})
    assert project.perfbot("import", "host.json", "other.json").status == 0
    series = project.perfbot("trend", "--format", "json").json["series"]
    continued = {
        (one["machine"], one["metric"], len(one["points"]))
        for one in series
        if one["points"][0]["value"] == 5
    }
    assert continued == {
        (name, metric, count)
        for name, count in ((here.name, 3), ("other", 1))
        for metric in ("latency", "memory")
    }


@functools.cache
def lookup():
    time.sleep(0.01)


def drain(queue):
    while queue:
        queue.pop()


ONCE = iter([None])
CALLS = {
    "reads": lambda state, queue: sorted(state.rows),
    "sorts": lambda state, queue: state.rows.sort(),
    "adds an attribute": lambda state, queue: vars(state).setdefault("total", 1),
    "changes an argument": lambda state, queue: drain(queue),
    "changes a global of the project": lambda state, queue: drain(sys.modules["library"].ROWS),
    "fills a cache elsewhere": lambda state, queue: lookup(),
    "writes a file": lambda state, queue: open(os.devnull, "w").close(),
    "cannot be called twice": lambda state, queue: next(ONCE),
    "holds a lock": lambda state, queue: None,
}


@pytest.mark.parametrize("name", CALLS)
def test_only_a_call_that_leaves_its_state_alone_is_repeated_on_it(name, tmp_path, monkeypatch):
    library = ModuleType("library")
    vars(library).update(__file__=f"{tmp_path}/library.py", ROWS=[1], LOCK=threading.Lock())
    monkeypatch.setitem(sys.modules, "library", library)
    monkeypatch.setattr(imports, "checkout", tmp_path)
    # The processor's time is no part of this test.
    monkeypatch.setattr("perfbot.worker.suites.repeatable.COLD_SECONDS", 1)
    lookup.cache_clear()
    arguments = ([1],)
    built = SimpleNamespace(rows=[3, 1, 2] * 1000, lock=threading.Lock() if name == "holds a lock" else None)
    assert is_repeatable(lambda: CALLS[name](built, *arguments), [built], arguments) == (name == "reads")


@pytest.mark.long
def test_an_expensive_setup_is_repeated_only_where_a_side_needs_it(project, tmp_path):
    suite = f"""
        import lib, os, time

        def setup(name):
            global rows
            rows = [3, 1, 2]
            time.sleep(0.1)
            with open({str(tmp_path)!r} + f"/{{name}}-{{lib.SIDE}}-{{os.getpid()}}", "a") as log:
                log.write(".")

        def time_work(name):
            assert rows == [3, 1, 2]
            if name == lib.SIDE:
                rows.sort()

        params = ["head", "neither"]
    """
    settings = 'asv = "suite"\nexplain = false'
    project.commit({"suite/it.py": suite, "lib.py": "SIDE = 'base'", "perfbot.toml": settings})
    project.commit({"lib.py": "SIDE = 'head'"})
    project.compare("-k", "neither", "--threshold", 1000)
    cases = project.compare("-k", "head", "--budget", 6).cases
    assert [case["outcome"] for case in cases.values()] != ["failed"]

    def most_setups(name):
        return max(path.stat().st_size for path in tmp_path.glob(f"{name}-*"))

    assert most_setups("neither") == 2 and most_setups("head-base") > 2

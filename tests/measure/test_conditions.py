"""What perfbot does to steady a measurement must not change what is measured."""

import sys
import textwrap
from types import SimpleNamespace

import numpy
import pytest

from perfbot.runtime import changed_inputs
from tests.measure.plain import LOOSE, library, two_commits


def test_calls_find_the_collector_as_the_import_left_it_and_its_garbage_gone(project):
    top = """
        import gc, weakref
        class Loop: pass
        loop = Loop(); loop.itself = loop
        seen = weakref.ref(loop)
        gc.collect()
        del loop
        gc.set_threshold(123)
    """
    check = "assert (gc.get_threshold()[0], seen()) == (123, None)"
    two_commits(project, "", library(check, top=top))
    assert project.perfbot("run", "-k", "target").status == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux places threads")
def test_code_with_threads_keeps_all_its_cores(project):
    top = """
        cores = os.sched_getaffinity(0)
        threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
    """
    two_commits(project, "", library("assert os.sched_getaffinity(0) == cores", top=top))
    assert project.perfbot("run", "-k", "target").status == 0


def run(project, source, *arguments, **options):
    project.commit({"benchmarks/bench.py": "import gc, os, perfbot, time\n" + textwrap.dedent(source)})
    return project.perfbot("run", "--format", "json", *arguments, **options)


def test_before_call_precedes_every_call_off_the_clock_and_a_result_is_freed_on_it(project):
    source = """
        class Drain(perfbot.Benchmark):
            items = []
            async def before_call(self):
                self.items = [1]
                time.sleep(0.02)
            def run(self): return self.items.pop()

        class Table:
            def __del__(self): time.sleep(0.005)

        @perfbot.benchmark()
        def finalizer(): return Table()
    """
    cases = run(project, source).cases
    assert cases["Drain"]["metrics"]["latency"]["min"] < 0.01
    assert cases["finalizer"]["metrics"]["latency"]["min"] >= 0.005


@pytest.mark.parametrize("temporaries", [0, 150_000])
def test_a_collection_that_the_code_asks_for_walks_the_whole_heap(project, temporaries):
    source = f"""
        imported = []
        class Collects(perfbot.Benchmark):
            iterations, calls = 2, 0
            def setup(self): self.held = [[] for _ in range({temporaries} * 5)]
            def run(self):
                [[] for _ in range({temporaries})]
                gc.collect()
                assert not self.calls or any(value is imported for value in gc.get_objects())
                self.calls += 1
    """
    assert run(project, source, "--budget", "1").status == 0


@pytest.mark.parametrize("place", ["import", "setup", "call"])
def test_the_collector_passes_over_what_the_program_froze_and_nothing_else(project, place):
    source = f"""
        from gc import freeze
        def freeze_in(place):
            global early, late
            if place == {place!r} and "early" not in globals():
                early = []
                freeze()
                late = []
        freeze_in("import")

        class Collects(perfbot.Benchmark):
            iterations = 2
            def setup(self): freeze_in("setup")
            def run(self):
                freeze_in("call")
                gc.collect()
                walked = set(map(id, gc.get_objects()))
                assert id(late) in walked and id(early) not in walked
    """
    result = run(project, source, "--budget", "1")
    assert result.status == 0, result.cases["Collects"]["reason"]


def test_a_program_that_collects_before_it_freezes_keeps_no_garbage(project):
    source = """
        import weakref
        class Loop: pass
        loop = Loop(); loop.itself = loop
        seen = weakref.ref(loop)
        gc.collect(0)
        del loop
        gc.collect()
        gc.freeze()

        @perfbot.benchmark(iterations=1)
        def check(): assert seen() is None
    """
    assert run(project, source, "--budget", "1").status == 0


@pytest.mark.long
def test_each_side_has_a_temporary_folder_of_its_own_with_room_for_a_socket(project, tmp_path):
    top = """
        import multiprocessing.connection, tempfile
        listener, path = multiprocessing.connection.Listener(), os.path.join(tempfile.gettempdir(), "model")
        open(path, "w").write(os.getcwd())
    """
    body = library("assert open(path).read() == os.getcwd()\ntime.sleep(0.001)", top)
    two_commits(project, body, body + "\n")
    (deep := tmp_path / ("long" * 10)).mkdir()
    case = project.compare(*LOOSE, "-k", "target", env={"TMPDIR": str(deep)}).cases["target"]
    assert (case["reason"], [one for one in case["warnings"] if "twin" in one]) == (None, [])
    assert not list(deep.glob("model"))


@pytest.mark.long
def test_a_slow_import_and_a_slow_set_up_decide(project):
    benchmark = "import perfbot, lib\nclass B(perfbot.Benchmark):\n  def setup(self): lib.work()\n  def run(self): pass"
    slow = library("time.sleep(0.4); b'x' * 10**8", top="time.sleep(0.4)")
    two_commits(project, library("pass"), slow, benchmark)
    case = project.compare(*LOOSE).cases["B"]
    assert case["outcome"] == "regressed"
    for name, floor in (("import_time", 0.3), ("setup_time", 0.3), ("peak_load_memory", 9e7)):
        metric = case["metrics"][name]
        assert (metric["decides"], metric["head"] - metric["base"] > floor) == (True, True)


def test_a_very_long_parameter_and_much_printing_do_no_harm(project):
    source = """
        class B(perfbot.Benchmark):
            params, iterations = {"text": ["word " * 60_000]}, 100
            def run(self): print(self.text)
            def teardown(self): assert os.fstat(1).st_size < 2e7
    """
    assert run(project, source, "--timeout", "60").status == 0


def test_a_subset_names_the_benchmarks_that_lack_it_and_no_filter_is_ignored(project):
    source = """
        class Quick(perfbot.Benchmark):
            subsets = {"quick": {}}
            def run(self): pass

        @perfbot.benchmark()
        def forgotten(): pass
    """
    assert run(project, source, "--subset", "quick").json["warnings"] == [
        "Not measured, for lack of the subset 'quick': forgotten."
    ]
    assert "Did you mean 'forgotten'" in project.perfbot("list", "-k", "Quick", "-k", "forgoten").err


@pytest.mark.parametrize(
    ("value", "change", "is_changed"),
    [
        ([3, 1, 2], list.sort, True),
        ({"rows": [1, 2]}, lambda value: value["rows"].pop(), True),
        (iter([1, 2]), next, True),
        (numpy.array([3, 1]), numpy.ndarray.sort, True),
        ([3, 1, 2], sorted, False),
        ({}, lambda cache: cache.update(key=1), False),
    ],
)
def test_changed_input_is_noticed_and_a_filled_cache_is_not(value, change, is_changed):
    benchmark = SimpleNamespace(value=value)
    before = changed_inputs.fingerprint(benchmark)
    change(value)
    assert changed_inputs.has_changed(benchmark, before) == is_changed

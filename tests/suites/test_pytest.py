"""pytest-benchmark and pytest-codspeed suites, under real pytest and without those two plugins."""

import json

import pytest

SUITE = {
    "perfbot.toml": 'pytest = ["tests"]\npytest_args = ["--size=2000", "-k", "not slow"]\nexplain = false',
    "pytest.ini": """
        [pytest]
        addopts = -x --strict-markers --benchmark-sort name --benchmark-skip --cov=lib -m "not benchmark"
        required_plugins = pytest-benchmark
        filterwarnings = error
    """,
    "tests/conftest.py": """
        import pytest

        collect_ignore = ["test_ignored.py"]

        def pytest_addoption(parser):
            parser.addoption("--size", type=int)

        def pytest_configure(config):
            assert config.getoption("--benchmark-only") and config.option.benchmark_min_rounds > 1
            assert not config.getoption("benchmark_json") and not config.getoption("--benchmark-skip")

        @pytest.fixture
        def size(request):
            yield request.config.getoption("size")

        def pytest_benchmark_update_json(config, benchmarks, output_json): ...
    """,
    "tests/test_other.py": "import is_not_installed",
}
CASES = """
    import asyncio, itertools, logging, time, warnings
    import pytest
    from pytest_codspeed import BenchmarkFixture

    def test_plain(): ...

    @pytest.mark.parametrize("text", ["a b"])
    def test_result(benchmark: BenchmarkFixture, size, text):
        assert list(benchmark(lambda n, *, step: iter(range(0, n, step)), size, step=1000)) == [0, 1000]
        assert benchmark.stats["mean"] == benchmark.stats.stats.mean > 0
        stats = benchmark.stats
        assert stats["min"] <= stats["ld15iqr"] <= stats["hd15iqr"] <= stats["max"]
        assert stats["outliers"] == f"{stats.stats.stddev_outliers};{stats.stats.iqr_outliers}"
        assert stats.as_dict()["stats"]["mean"] == stats["mean"]
        assert (stats.name, stats.options["min_rounds"]) == ("test_result[a b]", 5)

    def test_slow(benchmark): ...

    def test_logs(benchmark, caplog, recwarn):
        benchmark(lambda: (logging.error("logged"), warnings.warn("warned")))
        assert len(caplog.records) == len(recwarn) == 1

    @pytest.mark.benchmark
    def test_used_fixture(tmp_path, size):
        (tmp_path / "made").mkdir()

    class TestGroup:
        def test_decorator(self, benchmark):
            @benchmark
            def result():
                return 7
            assert result == 7

    def test_pedantic(benchmark):
        calls = []
        def setup():
            time.sleep(0.003)
            return ([1],), {}
        assert benchmark.pedantic(lambda items: items.pop(), setup=setup, teardown=calls.append, rounds=3) == 1
        assert calls == [[]] * 3

    @pytest.mark.benchmark
    def test_whole(size):
        time.sleep(0.003)

    def test_inside_a_loop(benchmark):
        async def main():
            assert await benchmark(asyncio.sleep, 0.002, 5) == 5
        asyncio.run(main())

    def test_once(benchmark):
        items = [1]
        benchmark.pedantic(lambda: items.pop())

    @pytest.mark.skipif(True, reason="no card")
    def test_marked(benchmark): ...

    def test_weave(benchmark):
        benchmark.weave(itertools.count)
"""


def test_a_suite_runs_as_under_its_own_plugin(project):
    others = {
        "tests/test_gone.py": "import benchmark_helpers",
        "tests/test_ignored.py": "def test(benchmark): ...",
    }
    project.commit({**SUITE, "tests/bench_cases.py": CASES, **others})
    cases = project.perfbot("run", "--budget", 0.01, "--format", "json").cases
    cases = {name.removeprefix("tests/bench_cases.py::"): case for name, case in cases.items()}
    reasons = {
        name: (case["outcome"], case["reason"]) for name, case in cases.items() if case["outcome"] != "ok"
    }
    expected = {
        "test_once": ("skipped", "Give `benchmark.pedantic` a `setup`"),
        "test_slow": ("skipped", "`pytest_args`"),
        "tests/test_ignored.py": ("skipped", "`pytest_args`"),
        "test_marked": ("skipped", "no card"),
        "test_weave": ("skipped", "does not support `benchmark.weave`"),
        "tests/test_gone.py": ("failed", "No module named 'benchmark_helpers'"),
    }
    assert reasons.keys() == expected.keys(), reasons
    for name, (outcome, words) in expected.items():
        assert reasons[name][0] == outcome and words in reasons[name][1]
    seconds = {
        name: case["metrics"]["latency"]["value"] for name, case in cases.items() if name not in reasons
    }
    assert seconds.keys() == {
        *(
            "test_result[a b]",
            "TestGroup::test_decorator",
            "test_pedantic",
            "test_whole",
            "test_logs",
            "test_used_fixture",
            "test_inside_a_loop",
        )
    }
    assert seconds["test_pedantic"] < 0.002 <= min(seconds["test_whole"], seconds["test_inside_a_loop"])


PARAMETERS = """
    import os, time, uuid
    import lib, perfbot, pytest

    class Codec:
        def __init__(self, cost):
            self.cost = cost

    @pytest.mark.parametrize("codec", list({Codec(ord(name)) for name in "abc"}))
    def test_objects(benchmark, codec):
        benchmark(perfbot.record, "cost", codec.cost)

    @pytest.mark.parametrize("pair", list({(name, None) for name in "abc"}))
    def test_tuples(benchmark, pair):
        benchmark(perfbot.record, "cost", ord(pair[0]))

    @pytest.mark.parametrize("key", ["plain", str(uuid.uuid4()), f"{os.getpid()}-{time.time()}"])
    def test_random(benchmark, key):
        benchmark(len, key[:1])

    @pytest.mark.parametrize("size", lib.SIZES)
    def test_sizes(benchmark, size):
        benchmark(int)

    def test_dropped(benchmark):
        benchmark(int)
"""


@pytest.mark.long
def test_a_case_is_the_same_in_every_process_and_head_cannot_drop_one(project):
    settings = 'pytest = ["tests"]\nexplain = false\nthreshold = 500\n'
    project.commit({"perfbot.toml": settings, "tests/test_it.py": PARAMETERS, "lib.py": "SIZES = [100]"})
    project.commit(
        {"perfbot.toml": settings + 'pytest_args = ["-k", "not dropped"]', "lib.py": "SIZES = [1]"}
    )
    cases = project.compare("--budget", 60, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).cases
    others = {name.partition("::")[2]: case["outcome"] for name, case in cases.items()}
    others = {
        name: outcome for name, outcome in others.items() if outcome not in ("unchanged", "inconclusive")
    }
    assert (len(cases), others) == (12, {"test_sizes[100]": "removed", "test_dropped": "removed"})
    costs = [case["metrics"]["cost"] for case in cases.values() if "cost" in case["metrics"]]
    assert all(cost["exact"] and cost["base"] == cost["head"] for cost in costs)
    assert sorted(cost["head"] for cost in costs) == sorted(map(ord, "aabbcc"))


@pytest.mark.long
def test_heads_suite_judges_both_sides_and_continues_imported_results(project):
    tests = """
        import lib

        def test_work(benchmark, size):
            benchmark(lib.work, size)

        def test_answer(benchmark):
            assert benchmark(lib.answer) == 42

        def test_warm(benchmark):
            benchmark(lib.warm)
    """
    library = """
        import functools, time
        SCALE = {}
        prepare = functools.cache(time.sleep)

        def work(n):
            sum(range(n * SCALE))

        def answer():
            return {}

        def warm():
            prepare(SCALE / 400)
            sum(range(20_000 // SCALE))
    """
    old = project.commit({**SUITE, "lib.py": library.format(1, 42)})
    project.commit()
    project.commit({"lib.py": library.format(20, 41), "tests/test_speed.py": tests})
    result = project.compare("--machine", "ci", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert result.cases["tests/test_speed.py::test_warm"]["outcome"] == "improved"
    work, answer = (result.cases[f"tests/test_speed.py::test_{name}"] for name in ("work", "answer"))
    assert (work["outcome"], answer["outcome"], answer["side"]) == ("regressed", "failed", "head")
    assert "assert 41 == 42" in answer["reason"] and "tests/test_speed.py:8" in answer["reason"]

    for python in (result.json["libraries"]["python"], "2.7.18"):
        saved = {
            "machine_info": {"python_version": python},
            "benchmarks": [{"fullname": work["id"], "stats": {"median": float(python[0])}}],
        }
        project.write({"saved.json": json.dumps(saved)})
        assert project.perfbot("import", "saved.json", "--commit", old, "--machine", "ci").status == 0
    series = project.perfbot("trend", "-k", "test_work", "--metric", "latency", "--format", "json").json[
        "series"
    ]
    points = {one["id"]: [point["value"] for point in one["points"]] for one in series}
    assert points.keys() == {work["id"], f"{work['id']}[python=2.7]"}
    assert len(points[work["id"]]) == 3 and points[work["id"]][0] == 3

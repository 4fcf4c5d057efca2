import json
import math

import pytest

A, B = "a1" * 20, "b2" * 20


def entry(commit, tool, benches, date=1_700_000_000_000):
    return {
        "commit": {"id": commit, "timestamp": "2023-11-01T12:00:00+02:00"},
        "date": date,
        "tool": tool,
        "benches": [{"name": name, "value": value, "unit": unit} for name, value, unit in benches],
    }


def data_js(**suites):
    return "window.BENCHMARK_DATA = " + json.dumps({"lastUpdate": 1, "entries": suites}) + ";\n"


def test_data_js_keeps_suites_units_and_directions(importer):
    importer(
        data_js(
            go=[entry(A, "go", [("fib", 500, "ns/op\t 4 allocs/op")])],
            rust=[entry(A, "cargo", [("fib", 2, "us")])],
            python=[entry(A, "pytest", [("parse", 40, "iter/sec")])],
            quality=[entry(A, "customBiggerIsBetter", [("coverage", "91.5", "%")])],
        )
    )
    assert importer.rows("benchmark, params, unit, value") == [
        ("coverage", '{"suite": "quality"}', "%", 91.5),
        ("fib", '{"suite": "go"}', "s", 5e-7),
        ("fib", '{"suite": "rust"}', "s", 2e-6),
        ("parse", '{"suite": "python"}', "iter/s", 40),
    ]
    assert importer.directions() == {"coverage": True, "fib": False, "parse": True}
    assert set(importer.rows("committed_at")) == {"2023-11-01T10:00:00Z"}


def test_data_js_that_dropped_old_entries_adds_a_rerun_with_the_same_value(importer):
    first, second, third = (
        entry(A, "go", [("n", 7, "count")], 1_700_000_000_000 + n * 9000) for n in range(3)
    )
    assert importer(data_js(suite=[first, second])).added == 2
    assert importer(data_js(suite=[second, third], other=[first])).added == 2


def pytest_file(commit=A, python="3.12.1", node="runner-1"):
    stats = {"median": 0.5, "mean": 0.6, "stddev": 0.06, "rounds": 5, "data": [0.5, "..."]}
    return {
        "machine_info": {"node": node, "python_version": python, "cpu": {"brand_raw": "Chip", "count": 4}},
        "commit_info": {"id": commit, "dirty": False, "branch": "(detached head)"},
        "datetime": "2024-03-01T10:00:00.123456",
        "benchmarks": [{"fullname": "t.py::test[1]", "params": {"f": "<f at 0x7f>"}, "stats": stats}],
    }


def test_pytest_benchmark_follows_hardware_and_python_but_not_the_host(importer):
    importer(pytest_file(), pytest_file(B, "3.12.2", "runner-2"), pytest_file(B, "3.13.0"))
    assert importer.rows("distinct benchmark, params, machine, value") == [
        ("t.py::test[1]", '{"python": "3.12"}', "Chip, 4 cores", 0.5),
        ("t.py::test[1]", '{"python": "3.13"}', "Chip, 4 cores", 0.5),
    ]
    run = importer.runs()[0]
    assert (run.created_at, run.branch) == ("2024-03-01T10:00:00Z", None)
    assert run.cases[0].metrics["latency"].stdev_pct == pytest.approx(10)


def test_pytest_benchmark_outside_a_repository_needs_a_commit(importer):
    assert "--commit" in importer.refusal(pytest_file("unversioned"))


def asv_file(results, version=2, machine="box", **more):
    columns = ["result", "params", "version", "started_at", "samples"]
    header = {"commit_hash": A, "date": 1_700_000_000_000, "params": {"machine": machine}, "python": "3.12"}
    return {**header, "version": version, "result_columns": columns, "results": results, **more}


def test_asv_folder(importer):
    grid = [[1, 2, None, math.nan], [["10", "20"], ["'a'", "<K object at 0x7f>"]], "v1"]
    results = {"s.time_grid": grid, "s.track_rate": [[5], []], "time_s.peakmem_gone": [[4096]]}
    described = {"s.time_grid": {"unit": "seconds", "param_names": ["n", "kind"]}, "version": 2}
    importer.file({**described, "s.track_rate": {"unit": "tokens/s"}}, "results/benchmarks.json")
    importer.file({"machine": "box"}, "results/box/machine.json")
    importer.file(asv_file(results, env_name="uv"), "results/box/new.json")
    old = {"s.time_old": 3, "s.time_failed": None, "s.time_stats": {"result": 4, "stats": [{}]}}
    importer.file(asv_file(old, 1, requirements={"numpy": "2", "cython": None}), "results/box/old.json")
    importer.file(asv_file(old, 1, "elsewhere"), "results/box/stray.json")
    folder = importer.file('{"result","params"', "results/box/cut.json").parents[1]

    summary = importer(folder)

    assert importer.rows("benchmark, params, metric, unit, value") == [
        ("s.time_grid", '{"environment": "uv", "kind": "<K object>", "n": 10}', "latency", "s", 2),
        ("s.time_grid", '{"environment": "uv", "kind": "a", "n": 10}', "latency", "s", 1),
        ("s.time_old", '{"environment": "py3.12-numpy2"}', "latency", "s", 3),
        ("s.time_stats", '{"environment": "py3.12-numpy2"}', "latency", "s", 4),
        ("s.track_rate", '{"environment": "uv"}', "throughput", "tokens/s", 5),
        ("time_s.peakmem_gone", '{"environment": "uv"}', "peak_memory", "bytes", 4096),
    ]
    assert sorted(one.count for one in summary.left_out) == [1, 1, 2, 3]


def test_asv_file_updated_in_place_adds_only_its_new_results(importer):
    importer(asv_file({"time_a": [[1], [], "v", 1_700_000_000_000]}))
    later = {"time_a": [[1], [], "v", 1_700_000_000_000], "time_b": [[2], [], "v", 1_800_000_000_000]}
    assert importer(asv_file(later)).added == 1


def test_one_name_for_several_named_machines_does_not_mix_them(importer):
    importer(*(asv_file({"time_a": [[1]]}, machine=name, env_name="e") for name in "xy"), machine="ci")
    assert importer.rows("machine, params") == [
        ("ci", '{"environment": "e", "machine": "x"}'),
        ("ci", '{"environment": "e", "machine": "y"}'),
    ]


def test_google_benchmark(importer):
    times = [("old", 1), ("old", 2), ("old", 9), ("old_mean", 4), ("old_stddev", 4), ("BM_mean", 7)]
    rows = [{"name": name, "real_time": time, "time_unit": "ms"} for name, time in times]
    rows += [
        {"name": f"sums_{kind}", "run_name": "sums", "run_type": "aggregate", "aggregate_name": kind}
        | {"real_time": time, "time_unit": "us"}
        for kind, time in (("mean", 6), ("median", 5), ("stddev", 1))
    ]
    rows += [
        {"name": "broken", "error_occurred": True, "real_time": 0},
        {"name": "f_BigO"},
        {"name": "f_RMS"},
    ]
    summary = importer({"context": {"num_cpus": 8}, "benchmarks": rows}, commit=A)
    assert importer.rows("benchmark, value") == [("BM_mean", 0.007), ("old", 0.002), ("sums", 5e-6)]
    assert sum(one.count for one in summary.left_out) == 5


def test_google_benchmark_as_csv(importer):
    header = "Running ./bench\nname,iterations,real_time,cpu_time,time_unit,label,error_occurred\n"
    importer(header + '"BM_copy/8",100,25.5,25,ns,,\n"BM_bad",,,,,,true\n', commit=A)
    assert importer.rows("benchmark, value") == [("BM_copy/8", 2.55e-8)]


def test_optimum_benchmark(importer):
    decode = {
        "latency": {"unit": "s", "values": [1, 2, 6], "mean": 3, "stdev": 0.3, "stdev_": 10},
        "throughput": {"unit": "tokens/s", "value": 50},
        "memory": {"unit": "MB", "max_ram": 2, "max_allocated": 1, "max_reserved": None},
        "energy": {"unit": "kWh", "total": 0.5},
        "efficiency": None,
    }
    config = {"name": "gpt", "backend": {"name": "pytorch"}, "environment": {"transformers_commit": B}}
    importer.file({"config": config, "report": {"decode": decode}}, "run/benchmark.json")
    importer.file(config, "run/benchmark_config.json")
    folder = importer.file({"decode": decode}, "run/benchmark_report.json").parent

    assert "--commit" in importer.refusal(folder)
    importer(folder, commit=A)

    assert importer.rows("benchmark, metric, unit, value") == [
        ("decode", "energy", "J", 1.8e6),
        ("decode", "latency", "s", 2),
        ("decode", "peak_device_memory", "bytes", 1e6),
        ("decode", "peak_memory", "bytes", 2e6),
        ("decode", "throughput", "tokens/s", 50),
    ]


def test_benchmark_v2_scenarios(importer):
    def scenario(variant, commit, latency):
        measured = {latency: "seconds", "time_to_first_token_seconds": "seconds"}
        measured |= {"tokens_per_second": "tokens/sec", "time_per_output_token_seconds": "seconds/token"}
        figures = {"measurements": [1, 2, 6], "mean": 3, "median": 2, "std": 2.2}
        return {
            "scenario_name": f"{variant}_sdpa",
            "metadata": {
                "commit_id": commit,
                "hardware_info": {"gpu_name": "A10G"},
                "config": {"variant": variant, "batch_size": 1, "sdpa_backend": None},
            },
            "measurements": {name: {**figures, "unit": unit} for name, unit in measured.items()},
        }

    scenarios = [scenario("eager", A, "latency_seconds"), scenario("compiled", None, "latency")]
    importer({"model_name": "llama", "benchmark_scenarios": scenarios}, commit=B)
    assert importer.rows("distinct commit_id, benchmark, variant, machine, value") == [
        (A, "llama", "eager", "A10G", 2),
        (B, "llama", "compiled", "A10G", 2),
    ]
    assert importer.rows("distinct metric, unit") == [
        ("latency", "s"),
        ("per_token_latency", "s"),
        ("throughput", "tokens/s"),
        ("time_to_first_token", "s"),
    ]


def test_benchmark_v2_keyed_by_configuration(importer):
    def result(success, **config):
        return {
            "metadata": {"model_id": "gpt2", "commit_id": A, "success": success},
            "measurements": {
                "e2e_latency": [1, 2, 6],
                "shape_and_decoded_outputs": ["hi"],
                "gpu_metrics": None,
            },
            "config": config,
        }

    importer({"h1": result(True), "h2": result(True, compile_kwargs={}), "h3": result(False, kernelize=True)})
    assert importer.rows("benchmark, params, metric, value") == [
        ("gpt2", '{"compile_mode": "default"}', "latency", 2),
        ("gpt2", "{}", "latency", 2),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (data_js(suite=[entry(A, "go", [("fib", 1, "ns")])])[:-20], "not valid JSON"),
        (data_js(suite=[entry(A, "go", [("fib", "fast", "ns")])]), "benches[0].value"),
        (data_js(suite=[entry(A, "go", [("\ud800", 1, "ns")])]), "half of a character"),
        (data_js(suite=[entry("../../x", "go", [("fib", 1, "ns")])]), "neither a commit id"),
        (asv_file({}, version=3), "format 3"),
        ("[" * 100_000, "nested too deeply"),
        ({"some": "thing"}, "none of the formats"),
        (b"PK\x03\x04", "Save it as CSV"),
        ("", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 25 else "",
)
def test_a_broken_file_among_several_changes_nothing(importer, content, cause):
    message = importer.refusal(pytest_file(), content)
    assert message.startswith("file1: ") and cause in message
    assert not importer.store.folder.exists()

"""One series is one thing, and its direction is known or not claimed."""

import json
import shutil

import pytest

from perfbot import history
from perfbot.units import parse_unit
from tests.importers.conftest import Importer
from tests.importers.test_formats import data_js, entry
from tests.support import Project

A, B = "a1" * 20, "b2" * 20
HEADER = "commit,benchmark,value,unit"
RATES = (
    *("tokens/s/GPU", "TFLOPS per GPU", "GFLOP/s", "img/sec/core", "tokens_per_second_per_gpu", "MB/s/node"),
    *(
        "samples s^-1",
        "req·s⁻¹",
        "tokens-per-second",
        "tokensPerSecond",
        "tokens/GPU/s",
        "requests/day",
        "IPS",
    ),
)


@pytest.mark.parametrize(
    ("units", "higher"),
    [
        (RATES, True),
        (("s/it", "ms/token/GPU", "GB per GPU", "allocs/op"), False),
        (("%", "x", "errors/s", "$/hour", "J/s", "points"), None),
    ],
)
def test_a_units_direction(units, higher):
    assert {unit: parse_unit(unit).higher_is_better for unit in units} == dict.fromkeys(units, higher)


def test_an_unknown_direction_is_not_claimed(importer):
    importer("\n".join([HEADER, *(f"{n:040x},mfu,{50 if n < 6 else 25},%" for n in range(12))]))
    (series,) = history.trend(importer.project.root).series
    assert [one.verdict for one in (*series.changes, series.drift)] == ["changed", "changed"]


def test_a_unit_outranks_its_suite_and_a_repeated_name_is_two_series(importer):
    benches = [("p99", 5, "ms"), ("score", 1, "%"), ("p99", 900, "ms")]
    importer(data_js(suite=[entry(A, "customBiggerIsBetter", benches)]))
    assert importer.directions() == {"p99": False, "score": True}
    assert len(importer.rows("distinct case_id")) == 3


def test_spacing_and_the_order_of_parameters_make_no_new_series(importer):
    rows = [f'{A},a b,1,s,"{{""x"":1,""y"":2}}"', f'{B},a\u00a0 b\u200b,2,s,"{{""y"":2,""x"":1}}"']
    importer("\n".join([f"{HEADER},params", *rows]))
    assert [len(one.points) for one in history.trend(importer.project.root).series] == [2]
    assert importer(f"{HEADER},params\n{rows[1].replace(B, A).replace(',2,s', ',1,s')}").added == 0


def test_a_column_that_tells_rows_apart_must_be_accounted_for(importer):
    content = f"{HEADER},batch,stddev\n{A},x,1,s,1,0.1\n{A},x,2,s,8,0.2"
    assert "--param 'batch'" in importer.refusal(content)
    importer(content, ignored_columns=("batch",))
    importer(content, param_columns=("batch",))
    assert importer.rows("case_id") == ["x", "x", "x[batch=1]", "x[batch=8]"]


def test_two_cases_under_one_name_are_not_taken_for_reruns(importer):
    rows = [f"{commit},load,{value},ms" for commit in (A, B) for value in (1, 400)]
    assert "'load' comes more than once" in importer.refusal("\n".join([HEADER, *rows]))


def test_two_clones_that_import_one_file_hold_each_result_once(importer, tmp_path):
    short = importer.project.commit()[:8]
    content = f"{HEADER}\n{short},x,1,s\n{short},x,1,s\n"
    mate = Importer(Project(tmp_path / "mate"))
    importer(content)
    mate(f"{content}{short},y,2,s\n")
    shutil.copytree(mate.store.files.folder, importer.store.files.folder, dirs_exist_ok=True)
    assert importer.rows("benchmark") == ["x", "x", "y"]


def test_an_undated_commit_that_git_lacks_has_no_place(importer, project):
    content = f"{HEADER}\n{A},x,2,s\n{project.commit()},x,1,s"
    assert "line 2" in importer.refusal(content)
    assert importer(content, skip_invalid=True).added == 1


@pytest.mark.parametrize("setting", ["quantization_config", "cache_implementation", "torch_compile_config"])
def test_optimum_experiments_stay_apart(importer, setting):
    report = {"decode": {"latency": {"mean": 1}, "throughput": None, "memory": None}}
    files = [{"config": {"backend": {setting: {"a": one}}}, "report": report} for one in (4, 8)]
    importer(*files, commit=A)
    assert len(importer.rows("distinct case_id")) == 2


@pytest.mark.parametrize("sizes", [(1,), (1, 8)])
def test_benchmark_v2_as_it_is_uploaded(importer, sizes):
    line = {
        "benchmark_config_hash": "h",
        "measurements": {"e2e_latency": [1, 2, 6]},
        "metadata": {"model_id": "gpt2", "commit_id": A},
    }
    text = "\n".join(json.dumps({**line, "config": {"batch_size": size}}) for size in sizes)
    importer(importer.file(text, "uploads/run.jsonl").parent)
    assert importer.rows("case_id, value") == [(f"gpt2[batch_size={size}]", 2) for size in sizes]


@pytest.mark.parametrize(
    ("header", "missing"), [("sha,name,ms", "`value`, `unit`"), ("when,what,ms", "commit,date,benchmark")]
)
def test_a_refused_csv_names_the_columns_that_it_lacks_and_has(importer, header, missing):
    message = importer.refusal(f"{header}\n{A},x,1")
    assert missing in message and "ms'" in message

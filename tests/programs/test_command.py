"""A team's own script, judged on the figures that it prints."""

import json
import subprocess
import sys
import zipfile

import psutil
import pytest

import perfbot
from perfbot.errors import BenchmarkError
from perfbot.units import unit_of_name
from tests.programs.support import follow_recipe, recorded_by
from tests.support import wheel

BENCHMARK = "import perfbot\nclass Script(perfbot.Command):\n    command = 'python script.py'\n"
# It notes each of its runs.
SCRIPT = "import json, os, sys, time, lib\nopen(os.environ['RUNS'], 'a').write('.')\n"


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.setenv("RUNS", str(tmp_path / "runs"))
    return lambda: len((tmp_path / "runs").read_text())


def commit_pair(project, script, base, head, more=""):
    project.commit({"benchmarks/suite.py": BENCHMARK + more, "script.py": SCRIPT + script, "lib.py": base})
    project.commit({"lib.py": head})


@pytest.mark.parametrize(
    ("name", "unit", "higher_is_better"),
    [
        ("blur.mean_ms", "ms", False),
        ("Load_Seconds", "s", False),
        ("p99_us", "us", False),
        ("peak_gb", "GB", False),
        ("size_bytes", "bytes", False),
        ("output_tokens_per_second", "tokens/s", True),
        ("default_images_per_s", "images/s", True),
        ("tokens/s", "tokens/s", True),
        ("sha256_per_s", "sha256/s", True),
        ("fp16_per_second", "fp16/s", True),
        ("decode.per_s", "decode/s", True),
        ("tokens per s", "tokens/s", True),
        ("per_token_ms", "ms", False),
        ("time_per_output_token_ms", "ms", False),
        ("wrapper_s", "s", False),
        ("decode_fps", "fps", True),
        ("matmul_tflops", "tflops", True),
        ("errors_per_second", "count", None),
        ("latency_min", "count", None),
        ("items", "count", None),
        ("p99", "count", None),
    ],
)
def test_a_names_ending_gives_its_unit(name, unit, higher_is_better):
    assert unit_of_name(name)[1:3] == (unit, higher_is_better)


@pytest.mark.parametrize(
    ("printed", "values"),
    [
        ('[1/2] {"a_ms": 1}\n{\n "a_ms": 2,\n "ok": true,\n "name": "{"\n}\nDone [2] {x}', {"a_ms": [2]}),
        (
            'Result: {"blur": {"mean_ms": 1.5, "all_ms": [1, 2]}}',
            {"blur.mean_ms": [1.5], "blur.all_ms": [1, 2]},
        ),
        ('[{"a_s": 1}, {"a_s": 2, "loss": NaN}]', {"0.a_s": [1], "1.a_s": [2]}),
        ('{"broken\n{"latency": 3}\nSent {"cut...', {"latency": [3]}),
        ('{"a_ms": "1.5", "b_ms": "n/a", "version": "1.2"}', {"a_ms": [1.5]}),
        ("", {}),
    ],
)
def test_the_numbers_of_the_last_json_are_its_metrics(as_a_worker, printed, values):
    recorded, kinds = recorded_by(perfbot.Command, command=["printf", "%s", "{printed}"], printed=printed)
    assert recorded.pop("command_time") and recorded == values
    assert all(kinds[name].decides for name in values)


@pytest.mark.parametrize(
    "printed",
    [
        '{"a_ms": 1, "rate": {"b_per_s": 2},}',
        '{"threads": 2}\n{"a_s": .5, "runs": [{"b_s": 1},\n{"b_s": 2}], "more": {"c_s": 1}}',
        '{"a_ms": 1}\n{"a_ms',
    ],
)
def test_no_other_json_stands_in_for_one_that_is_broken(as_a_worker, printed):
    with pytest.raises(BenchmarkError, match=r"not valid .*line [12] column"):
        recorded_by(perfbot.Command, command=["printf", "%s", "{printed}"], printed=printed)


def test_a_figure_leads_only_if_the_rule_of_passing_knows_it_to(as_a_worker):
    printed = '{"throughput": 5, "blur_ms": 1, "seed": 7}'
    _, kinds = recorded_by(perfbot.Command, command=["echo", "{printed}"], printed=printed)
    assert [name for name, kind in kinds.items() if kind.decides] == ["throughput", "blur_ms"]
    assert [name for name, kind in kinds.items() if kind.leads] == ["blur_ms"]


def test_parameters_reach_it_as_text(as_a_worker, tmp_path):
    class Echo(perfbot.Command):
        command = """python -c 'import sys; print(sys.executable, sys.argv[1:], {{}})' {text} "-n {size:03}" $HOME"""

        def read(self, output):
            assert output == f"{sys.executable} {[self.text, '-n 007', '$HOME']} {{}}\n"

    recorded_by(Echo, text="a b; touch hit $(touch hit) '{size}", size=7)
    assert not (tmp_path / "hit").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"command": "echo {sise}"}, "KeyError..sise"),
        ({"command": "echo 'a"}, "No closing quotation"),
        ({"command": "echo {}"}, "Write {{ for a brace"),
        ({"command": " "}, "Give a string or a list"),
        ({"command": "./nowhere"}, "Cannot start './nowhere': No such file"),
        ({"command": "true", "ranks": 2}, "Give `ranks` another name"),
    ],
)
def test_a_bad_command_is_explained(as_a_worker, options, message):
    with pytest.raises(BenchmarkError, match=message):
        recorded_by(perfbot.Command, **options)


def test_ten_percent_takes_four_runs_of_each_side_and_none_is_skipped(project, runs):
    script = "print(json.dumps({'blur_ms': lib.COST * (1 + time.time() % 1 / 200), 'seed': os.getpid()}))"
    commit_pair(project, script, "COST = 10", "COST = 11")
    result = project.compare("--affected")
    case = result.cases["Script"]
    assert (result.status, case["outcome"], runs()) == (1, "regressed", 8)
    assert case["metrics"]["blur_ms"]["change"] == pytest.approx(0.1, abs=0.01)
    assert "whose files cannot be traced" in result.err
    deciding = {name for name, metric in case["metrics"].items() if metric["decides"]}
    assert case["metrics"].keys() - deciding == {"seed", "command_time"} and "latency" not in deciding
    assert "blur_ms" in project.perfbot("trend").out
    assert "cannot profile" in project.perfbot("explain", "HEAD~1").out and runs() == 8


@pytest.mark.long
@pytest.mark.parametrize(
    ("settings", "outcome"), [("", "regressed"), ("directions = {score = 'higher'}", "improved")]
)
def test_wall_time_decides_only_where_no_figure_does(project, runs, settings, outcome):
    project.write({"perfbot.toml": settings})
    script = "time.sleep(lib.SCORE - 1); print(json.dumps({'score': lib.SCORE}))"
    commit_pair(project, script, "SCORE = 1", "SCORE = 1.3")
    case = project.compare().cases["Script"]
    assert case["outcome"] == outcome and ("latency" in case["metrics"]) == (not settings)


@pytest.mark.long
@pytest.mark.parametrize(
    ("head", "more", "outcome", "words"),
    [
        ("print('step <1>'); raise SystemExit('no data')", "", "failed", ["status 1", "step <1>", "no data"]),
        (
            "import time; print('step 1'); time.sleep(600)",
            "    timeout = 3",
            "failed",
            ["Timed out", "step 1"],
        ),
        ("print('Usage'); exit()", "", "inconclusive", ["no figures", "Usage"]),
        (
            "print('Usage'); exit()",
            "    def read(self, out): float(out[9:-2])",
            "failed",
            ["suite.py:4", "Usage"],
        ),
        ("print('other')", "    def read(self, out): return out", "wrong_output", ["other"]),
    ],
)
def test_a_script_that_goes_wrong_says_so_with_its_output(project, runs, head, more, outcome, words):
    commit_pair(project, "print('{\"a_ms\": 1}')", "", head, more)
    result = project.compare("--budget", "5")
    case = result.cases["Script"]
    assert result.status and case["outcome"] == outcome
    assert [word for word in words if word not in case["reason"]] == []


def test_a_shell_script_gets_the_sides_python_and_leaves_nothing_running(project, tmp_path):
    pids = tmp_path / "pids"
    script = f"sleep 600 & echo $! >> {pids}\ncd /; python -c 'import lib, click; print(lib.FIGURES)'"
    benchmark = BENCHMARK.replace("python script.py", "sh script.sh")
    figures = f"FIGURES = {json.dumps({'a_ms': 2})!r}"
    project.commit({"benchmarks/suite.py": benchmark, "script.sh": script, "src/lib.py": figures})
    project.write({"src/lib.py": "raise SystemExit('This is the working tree')"})
    result = project.perfbot("run", "HEAD", "--format", "json", env={"PATH": "/usr/bin:/bin"})
    assert result.cases["Script"]["metrics"]["a_ms"]["value"] == 2
    living = [psutil.Process(pid) for pid in map(int, pids.read_text().split()) if psutil.pid_exists(pid)]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in living)


@pytest.mark.long
def test_the_recipe_keeps_a_script(project):
    script = "import json, sys, lib\nprint(json.dumps({'blur_ms': lib.COST * int(sys.argv[2])}))"
    project.commit({"bench/filters.py": script, "lib.py": "COST = 1"})
    project.write({"lib.py": "COST = 2"})
    done = follow_recipe("scripts.md", project)
    assert done.returncode == 1 and done.stdout.count("blur_ms") >= 2, done.stdout + done.stderr


def test_a_script_is_not_left_to_import_an_installed_copy_of_the_project(project, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    packages = next(tmp_path.glob("env/lib/*/site-packages"))
    zipfile.ZipFile(wheel(tmp_path, "lib", "1.0")).extractall(packages)
    origin = {"url": (project.root / "python").as_uri(), "dir_info": {}}
    (packages / "lib-1.0.dist-info/direct_url.json").write_text(json.dumps(origin))
    project.commit({"benchmarks/suite.py": BENCHMARK, "script.py": "import lib", "python/lib.py": ""})
    arguments = ("run", "--python", tmp_path / "env/bin/python", "--budget", "1", "--format", "json")
    assert "to `paths`" in project.perfbot(*arguments).cases["Script"]["reason"]
    project.commit({"perfbot.toml": 'paths = ["python"]'})
    assert project.perfbot(*arguments).cases["Script"]["outcome"] == "ok"


def test_python_is_the_sides_interpreter_whatever_that_is_called(as_a_worker, tmp_path, monkeypatch):
    interpreter = tmp_path / "python3.99"
    interpreter.write_text("""#!/bin/sh\necho '{"side_ms": 1}'""")
    interpreter.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(interpreter))
    assert "side_ms" in recorded_by(perfbot.Command, command="env THREADS=1 python3 -V")[0]


def test_counts_say_why_they_leave_a_script_out(project, runs):
    commit_pair(project, "", "", "# Edited")
    assert "cannot be counted" in project.compare("--counts-only").cases["Script"]["reason"]

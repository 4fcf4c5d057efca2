import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.measure.plain import BENCHMARKS, LOOSE, is_running, library, sleeper, two_commits, wait_until
from tests.support import PERFBOT, heed_ctrl_c

FAULTS = {
    "raises": ("raise ValueError('bad shape')", "ValueError: bad shape (lib.py:4)"),
    "hangs": ("time.sleep(1000)", "Timed out"),
    "exits": ("sys.exit(0)", "exited, with 0"),
    "vanishes": ("os._exit(7)", "Exited with status 7"),
    "is killed": ("os.kill(os.getpid(), signal.SIGKILL)", "SIGKILL"),
    "crashes": ("os.kill(os.getpid(), signal.SIGSEGV)", "SIGSEGV"),
    "runs out of memory": ("bytearray(2**60)", "Out of memory"),
    "fails later": ("sys.n = getattr(sys, 'n', 0) + 1; assert sys.n < 5, 'worn out'; return 1", "worn out"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.long
def test_a_fault_on_head_costs_only_its_case(project, fault):
    body, cause = FAULTS[fault]
    _, head = two_commits(project, sleeper(0), library(body))
    result = project.compare(*LOOSE, "--timeout", "5" if fault == "hangs" else "100")
    case = result.cases["target"]
    assert (result.status, case["outcome"], case["side"], case["metrics"]) == (3, "failed", "head", {})
    assert cause in case["reason"]
    assert result.cases["bystander"]["outcome"] == "unchanged"
    assert project.sql(f"select distinct benchmark from results where commit_id = '{head}'") == [
        {"benchmark": "bystander"}
    ]


def test_a_case_that_fails_on_both_sides_says_so(project):
    two_commits(project, library("raise KeyError"), library("raise IndexError"))
    case = project.compare("-k", "target").cases["target"]
    assert (case["outcome"], case["side"]) == ("failed", "both")


@pytest.mark.long
def test_a_file_that_cannot_be_imported_is_a_failure(project):
    other = "import perfbot\n@perfbot.benchmark()\ndef other(): pass"
    project.commit({"benchmarks/bench.py": BENCHMARKS, "benchmarks/other.py": other, "lib.py": sleeper(0)})
    project.commit({"lib.py": "def broken(:", "benchmarks/added.py": "import missing_module"})
    result = project.compare(*LOOSE)
    assert result.status == 3
    assert {name: case["outcome"] for name, case in result.cases.items()} == {
        "benchmarks/added.py": "failed",
        "target": "failed",
        "bystander": "failed",
        "other": "unchanged",
    }
    assert "SyntaxError" in result.cases["target"]["reason"]
    assert project.perfbot("run", "-k", "target").status == 3
    assert project.perfbot("list").status == 3


def test_a_model_that_fits_only_once_is_still_compared(project, tmp_path):
    benchmark = f"""
        import fcntl, perfbot, lib

        class Large(perfbot.Benchmark):
            def setup(self):
                self.device = open({str(tmp_path / "device")!r}, "w")
                try:
                    fcntl.flock(self.device, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError:
                    raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB") from None
            def run(self): return lib.work()
    """
    two_commits(project, sleeper(0.002), sleeper(0.02), benchmark)
    case = project.compare(*LOOSE).cases["Large"]
    assert case["outcome"] == "regressed"
    assert "each side ran alone" in case["warnings"][0]


@pytest.mark.parametrize(
    ("after", "problem"),
    [
        ("return [0.5, 0.7]", "0.7, not 0.25"),
        ("return [0.5, float('nan')]", "NaN"),
        ("return None", "is None"),
        ("sys.n = getattr(sys, 'n', 0) + 1\nreturn [0.5, 0.25 * min(sys.n, 2)]", "after repeated calls"),
    ],
)
@pytest.mark.long
def test_faster_and_wrong_is_wrong_output(project, after, problem):
    _, head = two_commits(project, library("time.sleep(0.005)\nreturn [0.5, 0.25]"), library(after))
    result = project.compare("-k", "target")
    assert (result.status, result.cases["target"]["outcome"]) == (3, "wrong_output")
    assert problem in result.cases["target"]["reason"]
    assert project.sql(f"select * from results where commit_id = '{head}'") == []


def test_seeded_randomness_set_order_and_rounding_are_not_wrong(project):
    body = "import random, numpy\nreturn random.random(), numpy.random.rand(3), list(set('abcdef')), __file__, {}"
    two_commits(project, library(body.format("0.1 + 0.2")), library(body.format("0.3")))
    case = project.compare(*LOOSE, "-k", "target").cases["target"]
    assert (case["outcome"], case["warnings"]) == ("unchanged", [])


@pytest.mark.long
def test_a_generator_that_only_one_side_had_imported_is_realigned_too(project):
    benchmark = """
        import perfbot, lib, numpy
        class B(perfbot.Benchmark):
            def setup(self):
                lib.work()
                self.x = numpy.random.rand(3)
            def run(self): return self.x
    """
    two_commits(project, library("import numpy; numpy.random.rand(5)"), library("pass"), benchmark)
    assert project.compare("--threshold", "500", "--budget", "5").cases["B"]["outcome"] != "wrong_output"


def test_an_output_that_never_repeats_is_a_warning(project):
    two_commits(project, library("return os.urandom(8)"), library("return  os.urandom(8)"))
    case = project.compare(*LOOSE, "-k", "target").cases["target"]
    assert case["outcome"] == "unchanged"
    assert "differs from run to run" in case["warnings"][0]


UNRULY = """
    import os, perfbot, subprocess, sys, threading, time

    class Unruly(perfbot.Benchmark):
        def setup(self):
            threading.Thread(target=time.sleep, args=[1000]).start()
            children = [
                subprocess.Popen(["sleep", "1000"]),
                subprocess.Popen(["sleep", "1000"], start_new_session=True, env={{"PATH": os.environ["PATH"]}}),
            ]
            orphaning = "sleep 1000 >/dev/null 2>&1 & echo $!"
            daemon = subprocess.check_output(orphaning, shell=True, start_new_session=True)
            with open({pids!r}, "a") as file:
                print(os.getpid(), os.getppid(), *[child.pid for child in children], int(daemon), file=file)

        def run(self):
            print('{{"fault": "not a reply"}}')
            os.write(1, b"\\xff" * 1000)
            print("noise", file=sys.stderr)
            sys.stdin.read()
            if os.path.exists({stall!r}):
                open({stall!r} + "ed", "w").close()
                time.sleep(1000)
            time.sleep(0.001)
"""


@pytest.fixture
def unruly(project, tmp_path):
    source = UNRULY.format(pids=str(tmp_path / "pids"), stall=str(tmp_path / "stall"))
    project.commit({"benchmarks/unruly.py": source})
    project.commit()
    return lambda: [pid for pid in map(int, (tmp_path / "pids").read_text().split()) if is_running(pid)]


@pytest.mark.long
def test_prints_threads_and_children_corrupt_nothing_and_do_not_survive(project, unruly):
    result = project.compare(*LOOSE)
    assert result.cases["Unruly"]["outcome"] == "unchanged"
    assert "noise" not in result.err
    assert unruly() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_keeps_its_results_and_leaves_nothing(project, unruly, tmp_path, number):
    project.commit({"benchmarks/a.py": "import perfbot\n@perfbot.benchmark()\ndef early(): pass"})
    (tmp_path / "stall").touch()
    (scratch := tmp_path / "scratch").mkdir()
    process = subprocess.Popen(
        [*PERFBOT, "compare", "HEAD~1"],
        cwd=project.root,
        env={**os.environ, "TMPDIR": str(scratch)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=heed_ctrl_c,
    )
    wait_until((tmp_path / "stalled").exists)
    process.send_signal(number)
    assert "Traceback" not in process.communicate()[0]
    assert process.returncode == (-9 if number == signal.SIGKILL else 130)
    wait_until(lambda: not unruly() and not list(scratch.glob("*/run-*")))
    rows = project.sql("select benchmark, count(*) as sides from results where metric = 'latency' group by 1")
    assert rows == [{"benchmark": "early", "sides": 2}]
    assert project.git("status", "--porcelain") == ""
    assert len(project.git("worktree", "list").splitlines()) == 1


def test_ctrl_c_again_and_again_leaves_no_stopped_child(project, unruly, tmp_path):
    (tmp_path / "stall").touch()
    process = subprocess.Popen([*PERFBOT, "compare", "HEAD~1"], cwd=project.root, preexec_fn=heed_ctrl_c)
    wait_until((tmp_path / "stalled").exists)
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        time.sleep(0.002)
    wait_until(lambda: not unruly(), 30)


@pytest.mark.long
def test_a_store_that_cannot_be_written_costs_no_verdict(project):
    two_commits(project, sleeper(0.001), sleeper(0.02))
    (project.root / ".perfbot").write_text("in the way")
    (project.root / ".git/info/exclude").write_text(".perfbot")
    result = project.compare(*LOOSE, "-k", "target")
    assert (result.status, result.json["runs"], "could not be stored" in result.err) == (1, [], True)


def test_the_next_run_clears_leftovers(project, tmp_path):
    two_commits(project, sleeper(0), sleeper(0) + "\n")
    leftover = Path(tmp_path / "scratch" / f"perfbot-{os.getuid()}" / "run-old")
    (leftover / "base").mkdir(parents=True)
    code = "import time; time.sleep(1000)"
    orphan = subprocess.Popen([sys.executable, "-c", code], env={"PERFBOT_WORKER": f"{leftover}/1"})
    try:
        assert project.perfbot("list", env={"TMPDIR": str(tmp_path / "scratch")}).status == 0
        assert orphan.wait(60) == -9
    finally:
        orphan.kill()
    assert not leftover.exists()


def test_two_jobs_do_not_measure_on_one_device_at_once(project, tmp_path):
    log = tmp_path / "calls"
    body = f"print(os.environ['JOB'], end='', file=open({str(log)!r}, 'a'), flush=True)\ntime.sleep(0.01)"
    project.commit({"benchmarks/bench.py": BENCHMARKS, "lib.py": library(body)})
    jobs = [
        subprocess.Popen(
            [*PERFBOT, "run", "-k", "target"],
            cwd=project.root,
            env={**os.environ, "JOB": name},
            stderr=subprocess.PIPE,
            text=True,
        )
        for name in "ab"
    ]
    said = "".join(job.communicate()[1] for job in jobs)
    assert [job.returncode for job in jobs] == [0, 0]
    assert "Waiting" not in said or any(f"Waiting for process {job.pid} " in said for job in jobs)
    calls = log.read_text()
    assert calls.count("ab") + calls.count("ba") == 1


@pytest.mark.long
def test_a_file_that_hangs_at_import_costs_the_others_no_budget(project):
    project.commit({"benchmarks/bench.py": BENCHMARKS, "lib.py": sleeper(0)})
    project.commit({"benchmarks/stuck.py": "import time\ntime.sleep(1000)"})
    start = time.monotonic()
    result = project.compare(*LOOSE, "-k", "target", "--timeout", "8")
    assert "Timed out" in result.cases["benchmarks/stuck.py"]["reason"]
    assert result.cases["target"]["outcome"] == "unchanged"
    assert 8 < result.json["duration"] <= time.monotonic() - start


@pytest.mark.long
def test_an_idle_thread_on_one_side_is_no_rise_in_memory(project):
    idle = "import scipy.linalg\nthreading.Thread(target=time.sleep, args=[1000]).start()"
    two_commits(
        project, library("time.sleep(0.01)", "import scipy.linalg"), library("time.sleep(0.01)", idle)
    )
    memory = project.compare(*LOOSE, "-k", "target").cases["target"]["metrics"]["peak_memory"]
    assert abs(memory["head"] - memory["base"]) < 5e6


def test_a_spawned_pool_can_import_its_benchmark(project):
    source = """
        import multiprocessing, perfbot

        def square(number): return number * number

        class Pool(perfbot.Benchmark):
            timeout = 60
            def setup(self): self.pool = multiprocessing.get_context("spawn").Pool(1)
            def run(self): return self.pool.map(square, range(4))
    """
    project.commit({"benchmarks/pool.py": source, "src/lib.py": "", "perfbot.toml": "paths = ['src']"})
    assert project.perfbot("run", "--budget", "1", "--format", "json").cases["Pool"]["outcome"] == "ok"


def test_a_child_does_not_outlive_a_worker_that_crashed(project, tmp_path):
    top = f"""
        threading.Thread(target=time.sleep, args=[1000]).start()
        child = subprocess.Popen(["/bin/sleep", "1000"], env={{}}, start_new_session=True)
        print(child.pid, file=open({str(tmp_path / "pids")!r}, "a"), flush=True)
    """
    project.commit({"benchmarks/bench.py": BENCHMARKS, "lib.py": library("os._exit(1)", top)})
    assert project.perfbot("run", "-k", "target").status == 3
    wait_until(lambda: not any(is_running(int(pid)) for pid in (tmp_path / "pids").read_text().split()), 10)

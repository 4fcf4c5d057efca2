"""A Mac gives the verdicts that Linux gives. So does Python 3.14, on which `.ci/newest` runs this file."""

import mmap
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from perfbot.measure.process import placement
from perfbot.runtime import processes
from tests.measure.plain import LOOSE, library, two_commits

AS_ON_A_MAC = {"PYTHONPATH": str(Path(__file__).with_name("as_on_a_mac"))}
BENCHMARKS = """
    import io, time, perfbot, lib, tqdm

    class Steps(perfbot.Benchmark):
        iterations = 2
        def setup(self): list(tqdm.tqdm(range(3), file=io.StringIO()))
        def run(self):
            for _ in range(5):
                lib.work()
                perfbot.step()

    @perfbot.benchmark(iterations=10)
    def same(): time.sleep(0.005)

    @perfbot.benchmark()
    def wrong(): return lib.ANSWER
"""


@pytest.mark.parametrize(
    "env",
    [
        pytest.param(AS_ON_A_MAC, marks=pytest.mark.long, id="mac"),
        pytest.param({}, marks=pytest.mark.slow, id="native"),
    ],
)
def test_the_verdicts_are_the_same_and_a_progress_bar_is_no_background_work(project, tmp_path, env):
    pytest.importorskip("tqdm")
    order = tmp_path / "order"

    def side(seconds, letter):
        top = f"ANSWER = {letter!r}\nassert not {bool(env)} or sys.platform == 'darwin'"
        return library(f"time.sleep({seconds})\nopen({str(order)!r}, 'a').write({letter!r})", top)

    two_commits(project, side(0.02, "b"), side(0.08, "h"), BENCHMARKS)
    outcomes = {name: case["outcome"] for name, case in project.compare(*LOOSE, env=env).cases.items()}
    assert outcomes == {"Steps": "regressed", "same": "unchanged", "wrong": "wrong_output"}
    # The sides swap inside a call only while nothing runs in the background.
    assert "bhbhbhbh" in order.read_text()


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_lock_leaves_no_child_and_a_pool_is_seen_without_waitid(method):
    code = f"""if True:
        import multiprocessing, os
        from perfbot.runtime import processes
        vars(os).pop("waitid", None)
        processes.tie_to_parent()
        context = multiprocessing.get_context({method!r})
        lock = context.RLock()
        print(processes.has_children())
        with context.Pool(1) as pool:
            print(pool.map(abs, [-1]), processes.has_children())
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["False", "[1]", "True"], "")


def test_inductors_timer_is_no_background_work_and_a_sleeping_thread_is(monkeypatch):
    timer = pytest.importorskip("torch._inductor.compile_worker.timer").Timer(60, print)
    timer.record_call()
    timer.quit()
    # Other tests may have left threads in this process.
    threads = [threading.main_thread(), timer.background_thread]
    monkeypatch.setattr(threading, "enumerate", lambda: threads)
    assert timer.background_thread.is_alive() and not processes.has_threads()
    threads.append(threading.Timer(60, print))
    assert processes.has_threads()


def test_workers_number_gpus_as_nvml_does(project):
    two_commits(project, "", library("assert os.environ['CUDA_DEVICE_ORDER'] == 'PCI_BUS_ID'"))
    env = {"CUDA_DEVICE_ORDER": "FASTEST_FIRST"}
    assert project.perfbot("run", "-k", "target", "--budget", "0.1", env=env).status == 0


@pytest.mark.skipif(not Path("/proc/buddyinfo").exists(), reason="Only Linux lists its free blocks.")
def test_scattered_pages_are_held_only_for_a_while_and_up_to_the_limit(monkeypatch):
    def megabytes():
        return psutil.Process().memory_info().rss / 2**20

    # A gigabyte in single pages, and more in blocks that are large enough.
    zone = f"Node 0, zone Normal {2**30 // mmap.PAGESIZE} 0 0 0 0 0 0 0 0 500 500"
    monkeypatch.setattr(placement.Path, "read_text", lambda _: zone)
    before = megabytes()
    with placement.holding_scattered_pages(200 * 2**20):
        assert megabytes() - before == pytest.approx(200, abs=40)
    assert megabytes() - before < 40
    with placement.holding_scattered_pages(0):
        assert megabytes() - before < 40

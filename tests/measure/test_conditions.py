"""What perfbot does to steady a measurement must not change what is measured."""

import sys

import pytest

from perfbot.measure import lulls
from perfbot.stats import sequential
from tests.measure.plain import library, two_commits


@pytest.mark.parametrize(("top", "expected"), [("", "usual"), ("gc.set_threshold(123)", "123")])
def test_calls_see_the_collector_as_the_code_left_it(project, top, expected):
    usual = "int(subprocess.check_output([sys.executable, '-c', 'import gc; print(gc.get_threshold()[0])']))"
    code = library(f"assert gc.get_threshold()[0] == {expected}", top=f"import gc\nusual = {usual}\n{top}")
    two_commits(project, "", code)
    assert project.perfbot("run", "-k", "target").status == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux places threads")
def test_code_with_threads_keeps_all_its_cores(project):
    top = """
        cores = os.sched_getaffinity(0)
        threading.Thread(target=time.sleep, args=(600,), daemon=True).start()
    """
    two_commits(project, "", library("assert os.sched_getaffinity(0) == cores", top=top))
    assert project.perfbot("run", "-k", "target").status == 0


def test_waiting_ends_with_a_lull_or_gives_up():
    counts = iter([2, 1, 0, 5])
    assert lulls.wait(2, lambda: next(counts))
    assert next(counts) == 5
    assert not lulls.wait(0.01, lambda: 1)


@pytest.mark.parametrize(
    ("ratios", "is_close"),
    [([1.03, 1.02], True), ([1.03], False), ([1, 1.01], False), ([1.2, 1.2], False), ([0.97, 0.97], False)],
)
def test_only_a_small_slowdown_is_a_close_call(ratios, is_close):
    assert sequential.is_close_call(sequential.Evidence([1] * len(ratios), ratios, 0.02)) == is_close

import logging
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import perfbot
from perfbot.errors import Interrupted, PerfbotError
from tests.measure.plain import BENCHMARKS, library, sleeper, two_commits


def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    children = {child.pid for child in psutil.Process().children(recursive=True)}
    return handlers, children, os.getcwd(), list(logging.getLogger("perfbot").handlers)


def test_compare_gives_frozen_records_in_silence_and_leaves_nothing(project, capfd):
    two_commits(project, sleeper(0.001), sleeper(0.012))
    compare, before = perfbot.compare, state()
    result = compare("HEAD~1", root=project.root, keyword="target", budget=120, threshold=50)
    assert state() == before
    assert capfd.readouterr() == ("", "")
    (case,) = result.cases
    assert (case.outcome, case.metrics["latency"].change > 1) == ("regressed", True)
    with pytest.raises(AttributeError):
        case.outcome = "unchanged"


def test_run_works_in_a_thread_shows_progress_on_request_and_hides_tokens(project, capfd, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "ghs_made_up")
    project.commit(
        {"benchmarks/b.py": BENCHMARKS, "lib.py": library("assert 'GITHUB_TOKEN' not in os.environ")}
    )
    with ThreadPoolExecutor() as pool:
        run = pool.submit(
            perfbot.run, root=project.root, keyword=["target", "bystander"], progress=True
        ).result()
    assert [case.outcome for case in run.cases] == ["ok", "ok"]
    assert "Measuring" in capfd.readouterr().err


def test_ctrl_c_stops_the_callers_program_and_carries_the_result(project):
    project.commit(
        {"benchmarks/b.py": BENCHMARKS, "lib.py": library(f"os.kill({os.getpid()}, 2); time.sleep(99)")}
    )
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(Interrupted) as caught:
        perfbot.run(root=project.root, keyword="target")
    signal.signal(signal.SIGINT, before)
    assert caught.value.result.interrupted


def test_benchmarks_from_gives_a_commit_exactly_the_donors_benchmarks(project):
    old = project.commit({"lib.py": sleeper(0), "bé nch/gone.py": "1 / 0", "bé nch/a": "a file"})
    project.write({"bé nch/gone.py": None, "bé nch/a": None})
    project.commit(
        {"lib.py": "1 / 0", "bé nch/a/b.py": BENCHMARKS, "perfbot.toml": "benchmarks = ['./bé nch/']"}
    )
    run = perfbot.run(old, root=project.root, benchmarks_from="main", keyword="target")
    assert (run.commit, [(case.id, case.outcome) for case in run.cases]) == (old, [("target", "ok")])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"budgett": 5}, "Did you mean 'budget'"),
        ({"budget": -1}, "budget"),
        ({"budget": float("nan")}, "budget"),
        ({"shard": "3/2"}, "shard"),
        ({"head_with": "numpy"}, "Unknown option 'head_with'"),
        ({"overrides": {"size": object()}}, "unsupported"),
        ({"root": "/no/such/folder"}, "not a folder"),
        ({"benchmarks_from": "nowhere"}, "Unknown revision"),
    ],
)
def test_bad_options_name_their_cause(project, options, cause):
    project.commit()
    with pytest.raises(PerfbotError, match=cause):
        perfbot.run(**{"root": project.root, **options})

import re

import pytest

from perfbot.doctor import selftest
from perfbot.records import CaseComparison, CaseResult, Metric, MetricComparison

MEASURED = {"latency": MetricComparison(unit="s", change=0.0, interval=(-0.5, 0.5), verdict="inconclusive")}


@pytest.mark.parametrize(
    ("check", "outcome", "metrics", "state"),
    [
        ("identical commits: eager", "inconclusive", MEASURED, "ok"),
        ("identical commits: eager", "improved", MEASURED, "wrong"),
        ("identical commits: eager", "inconclusive", {}, "skipped"),
        ("a slowdown: on the device", "inconclusive", MEASURED, "wrong"),
        ("wrong logits", "unchanged", MEASURED, "wrong"),
        ("two copies that do not fit", "failed", {}, "wrong"),
        ("an allocation inside a CUDA graph", "regressed", MEASURED, "wrong"),
    ],
)
def test_only_the_right_answer_is_ok(check, outcome, metrics, state):
    (plant,) = (one for one in selftest.all_plants(["eager", "kernelized"]) if one.name == check)
    case = CaseComparison(id=plant.case, benchmark="", outcome=outcome, metrics=metrics)
    assert selftest.judge(plant, case).state == state


@pytest.mark.parametrize(("added", "state"), [(0.002, "ok"), (0.26, "wrong")])
def test_a_probe_is_wrong_where_its_suspect_adds_too_much(added, state):
    metrics = {"added": Metric(unit="s", value=added), "allowed": Metric(unit="s", value=0.02)}
    case = CaseResult(id="probe", benchmark="", outcome="ok", metrics=metrics)
    answer = selftest.judge(selftest.Plant("probe", case.id, selftest.PROBING), case)
    assert (answer.state, "where 20.0 ms" in answer.found) == (state, True)


@pytest.mark.long
def test_the_command_gives_the_offset_and_the_time_to_settle(project):
    pytest.importorskip("torch")
    (answer,) = project.perfbot("doctor", "--selftest", "-k", "offset", "--format", "json").json["checks"]
    assert answer["state"] == "ok"
    assert re.search(
        r"It took [\d.]+ s and \d+ rounds. The offset between processes is about [\d.]+%", answer["found"]
    )


def test_the_command_finds_a_planted_slowdown(project):
    result = project.perfbot("doctor", "--selftest", "-k", "slowdown: plain", "--format", "markdown")
    assert result.status == 0
    assert "| ok | regressed" in result.out and "0 wrong, 1 ok, 0 skipped" in result.out


@pytest.mark.slow
def test_every_check(project):
    result = project.perfbot("doctor", "--selftest", "--format", "json")
    states = {answer["check"]: answer["state"] for answer in result.json["checks"]}
    assert result.status == 0, result.out
    assert states["wrong logits"] == states[selftest.CANCELLED] == "ok"

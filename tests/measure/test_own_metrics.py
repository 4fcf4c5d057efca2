"""`perfbot.record` and `[limits]`."""

import pytest

import perfbot
from perfbot import settings
from perfbot.errors import BenchmarkError, PerfbotError
from perfbot.runtime import recording

BENCHMARKS = """
    import perfbot, lib

    class Serve(perfbot.Benchmark):
        iterations = 10

        def setup(self):
            perfbot.record("size", lib.SIZE, unit="bytes")

        def run(self):
            for number in range(50):
                perfbot.record("request", lib.SLOWEST if number == 0 else 0.01, unit="s")

    class Draft(perfbot.Benchmark):
        iterations = 10

        def run(self):
            perfbot.record("accepted", lib.ACCEPTED, unit="tokens", better="higher")
"""
# No real time has a say.
SETTINGS = """
    explain = false
    thresholds = {{ latency = 5000, first_call = 5000, "request.p50" = 1 }}
    limits = {{ Serve = {{ "request.p99" = {}, reqest = 1 }}, Drafts = {{ accepted = 1 }} }}
"""


@pytest.mark.long
def test_recorded_metrics_decide_and_bases_limits_hold(project):
    project.commit(
        {
            "benchmarks/own.py": BENCHMARKS,
            "lib.py": "SIZE, SLOWEST, ACCEPTED = 100, 0.02, 8",
            "perfbot.toml": SETTINGS.format(0.05),
        }
    )
    project.commit({"lib.py": "SIZE, SLOWEST, ACCEPTED = 200, 0.08, 7", "perfbot.toml": SETTINGS.format(1)})
    result = project.compare()
    serve, draft = result.cases["Serve"], result.cases["Draft"]
    assert (result.status, serve["outcome"], draft["outcome"]) == (1, "over_limit", "regressed")
    assert serve["reason"] == "request.p99 is 80.0 ms, over its limit of 50.0 ms."
    verdicts = [
        serve["metrics"][name]["verdict"] for name in ("size", "request", "request.p50", "request.p99")
    ]
    assert verdicts == ["regressed", "regressed", "unchanged", "regressed"]
    accepted = draft["metrics"]["accepted"]
    assert (accepted["base"], accepted["head"], accepted["exact"]) == (8, 7, True)
    assert "Did you mean 'request'?" in serve["warnings"][-1]
    assert any("Did you mean 'Draft'?" in warning for warning in result.json["warnings"])

    (project.root.parent / "result.json").write_text(result.out)
    comment = project.perfbot("report", "../result.json", "--format", "markdown").out
    assert "`Serve` is over its limit on `request.p99` (and 1 more)" in comment and "/perfbot" not in comment
    stored = "select outcome, value from outcomes join results using (run_id, case_id) where metric = 'request.p99'"
    assert project.sql(f"{stored} order by value") == [
        {"outcome": "ok", "value": 0.02},
        {"outcome": "over_limit", "value": 0.08},
    ]
    assert project.sql("select max(value) as mean from results where metric = 'request'") == [
        {"mean": pytest.approx(0.0114, rel=1e-3)}
    ]
    trend = project.perfbot("trend").out
    assert "accepted" in trend and "over its limit of 50.0 ms" in trend

    project.write({"perfbot.toml": "limits.Draft.accepted = 7.5"})
    ran = project.perfbot("run", "-k", "Draft")
    assert ran.status == 1 and "accepted is 7 tokens, under its limit of 7.50 tokens." in ran.out


def test_record_does_nothing_outside_perfbot(monkeypatch):
    monkeypatch.setattr(recording, "_is_on", False)
    perfbot.record("latency", "anything")
    assert recording.take() == {}


@pytest.mark.parametrize(
    ("name", "value", "options", "message"),
    [
        ("loss", float("nan"), {}, "one finite number"),
        ("loss", "3", {}, "one finite number"),
        ("loss", 1, {"unit": "s"}, "two units"),
        ("other", 1, {"better": "more"}, '"lower" or "higher"'),
        ("latency", 1, {}, "another name"),
        ("loss.p99", 1, {}, "another name"),
        ("two\nlines", 1, {}, "80 characters"),
    ],
)
def test_a_bad_record_is_refused(monkeypatch, name, value, options, message):
    monkeypatch.setattr(recording, "_is_on", False)
    recording.start()
    perfbot.record("loss", 1)
    recording.take()
    with pytest.raises(BenchmarkError, match=message):
        perfbot.record(name, value, **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("limits.Serve = {request.p99 = 1}", 'Write "request.p99"'),
        ("limits.Serve = {latncy = 1}", "Did you mean 'latency'"),
        ("limits.Serve = {latency = nan}", "limits"),
    ],
)
def test_a_bad_limit_is_refused(text, message):
    with pytest.raises(PerfbotError, match=message):
        settings.parse({"perfbot.toml": text.encode()}.get)

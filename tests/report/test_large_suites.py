"""What a terminal shows of hundreds of cases."""

import pytest
from click.testing import CliRunner

from perfbot.cli import main
from perfbot.records import Cause, CountPlace, Metric, MetricComparison, to_json
from perfbot.report import render
from tests.report.builders import Page, case, comparison, metric, result, run

IDS = [f"benchmarks/geometry/test_transforms.py::test_warp[{'size=256-' * (n % 9)}{n}]" for n in range(330)]


@pytest.mark.parametrize("outcome", ["unchanged", "improved", "inconclusive", "new", "skipped", "unaffected"])
def test_a_clean_comparison_fits_on_a_screen_and_all_lists_every_case(outcome):
    cases = [case(name, outcome, warnings=(f"Warning {n}.",)) for n, name in enumerate(IDS)]
    results = [comparison(*cases, case("steady"))]
    lines = render(results, "text").splitlines()
    assert len(lines) <= 40 and lines[-1].startswith("No action needed")
    assert any(line.startswith("Not shown without --all") for line in lines)
    whole = render(results, "text", show_all=True)
    assert all(f"\n{name} " in whole for name in IDS) and "Not shown" not in whole


def test_a_clean_run_fits_on_a_screen_and_all_lists_every_case():
    memory = {"peak_memory": Metric(unit="bytes", value=2**20)}
    measured = run(*(result(name, metrics=memory, warnings=("It was noisy.",)) for name in IDS))
    text = render(measured, "text")
    assert len(text.splitlines()) <= 24 and text.count("It was noisy.") == 1
    assert "Not shown without --all: Latency (322), Throughput and memory (330)" in text
    for whole in (render(measured, "text", show_all=True), render(measured, "markdown")):
        assert all(name in whole for name in IDS)


def test_every_case_that_got_worse_has_a_row_under_the_headers():
    cases = [case(name, "regressed" if n < 60 else "unchanged") for n, name in enumerate(IDS)]
    lines = render([comparison(*cases)], "text").splitlines()
    rows = [line for line in lines if line.startswith("benchmarks/")]
    assert [row.split()[0] for row in rows] == IDS[:60]
    assert {row.index("latency") for row in rows} == {lines[2].index("Metric")}
    assert "60 slower, 270 unchanged" in lines


@pytest.mark.parametrize("output_format", ["text", "markdown"])
def test_what_cases_share_is_said_once(output_format):
    def slower(name, n):
        places = (CountPlace(file="pad.py", line=4, change=n),)
        syncs = MetricComparison(unit="count", base=0, head=n, verdict="regressed", exact=True, places=places)
        cause = Cause(name="pad", share=0.5 + n / 100, touched=True, base_calls=1, head_calls=n)
        metrics = {"latency": metric("regressed", decides=True), "host_syncs": syncs}
        return case(name, "regressed", metrics=metrics, causes=(cause,))

    results = comparison(
        *(slower(name, n + 2) for n, name in enumerate(IDS[:30])),
        *(case(name, "failed", side="head", reason="Traceback\nNameError: torc") for name in IDS[30:]),
    )
    report = render([results], output_format)
    text = Page(report).text if output_format == "markdown" else report
    for once in ("NameError", "and 290 more", "pad.py:4", "is in pad"):
        assert text.count(once) == 1
    assert "2 to 31 more host syncs at pad.py:4" in text
    assert "52% to 81% of the added time is in pad: changed in this diff\n" in text


def test_report_takes_all_and_writes_to_any_encoding(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.json").write_text(to_json(comparison(*map(case, [*IDS, "日本語"]))), "utf-8")

    def output(*options):
        done = CliRunner(charset="latin-1").invoke(main, ["report", "a.json", *options])
        assert done.exit_code == 0
        return done.stdout_bytes

    assert IDS[-1].encode() not in output() and IDS[-1].encode() in output("--all")
    assert "日本語" in output("--format", "json").decode()

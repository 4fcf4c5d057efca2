import json
import sys

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfbot.records import AgainstEager, Metric, MetricComparison
from perfbot.report import render
from perfbot.report.tables import BARS, sparkline
from perfbot.text import numbers
from tests.report.builders import Page, case, comparison, result, run


def sweep():
    def size(batch_size, rate, length=256, **fields):
        metrics = {
            "throughput": Metric(unit="sequences/s", value=rate, higher_is_better=True),
            "peak_memory": Metric(unit="bytes", value=batch_size * 2**20),
        }
        params = {"batch_size": batch_size, "length": length}
        name = f"E[mlx, {batch_size}, {length}]"
        return result(name, metrics=metrics, benchmark="E", variant="mlx", params=params, **fields)

    return run(
        size(64, 200.0),
        size(8, 300.0, against_eager=AgainstEager(speedup=1.5)),
        size(1, 100.0),
        size(1024, 0.0, outcome="failed", reason="out of memory"),
        size(1, 999.0, length=16),
    )


def test_a_sweep_is_summarised_over_the_sizes_that_ran():
    (summary,) = json.loads(render(sweep(), "json"))["sweeps"]
    assert summary["params"] == {"length": 256}
    assert [size["throughput"] for size in summary["sizes"]] == [100, 300, 200, None]
    assert (summary["best_batch_size"], summary["best_throughput"], summary["mean_throughput"]) == (
        8,
        300,
        200,
    )
    assert summary["peak_memory"] == 64 * 2**20
    rows = [row[1:] for row in Page(render(sweep(), "markdown")).rows if row[0] == "E[mlx, length=256]"]
    assert rows[1] == ["8", "300 sequences/s", "8.00 MiB", "1.50×", "best"]
    assert rows[3:] == [["1024", "", "", "", "failed"], ["mean", "200 sequences/s", "", "", ""]]


def test_calls_a_second_do_not_make_the_smallest_batch_the_best():
    cases = [
        result(
            f"f{n}",
            time,
            {"throughput": Metric(unit="calls/s", value=1 / time)},
            benchmark="f",
            params={"batch_size": n},
        )
        for n, time in ((1, 0.1), (10, 0.2))
    ]
    (summary,) = json.loads(render(run(*cases), "json"))["sweeps"]
    assert (summary["best_batch_size"], summary["best_throughput"], summary["unit"]) == (10, 50, "samples/s")


def test_json_leaves_out_the_raw_samples():
    latency = json.loads(render(run(result("a")), "json"))["cases"][0]["metrics"]["latency"]
    assert (latency["value"], latency["count"]) == (0.1, 40)
    assert not {"samples", "levels"} & latency.keys()


def test_the_terminal_shows_the_distribution_with_one_unit_for_a_benchmark():
    measured = run(
        result("f[1]", 0.002, benchmark="f", warnings=("It was noisy.",)),
        result("f[2]", 2.0, benchmark="f"),
        result("g", outcome="skipped", reason="needs CUDA"),
        dirty=True,
    )
    text = render(measured, "text")
    assert text.splitlines()[2:5] == [
        "Latency    Median      Mean       Min       p90       p95       p99       Max  Stdev  Count",
        "f[1]      2.00 ms   2.02 ms   1.80 ms   2.20 ms   2.40 ms   2.60 ms   2.80 ms   3.2%     40",
        "f[2]     2,000 ms  2,020 ms  1,800 ms  2,200 ms  2,400 ms  2,600 ms  2,800 ms   3.2%     40",
    ]
    assert "Warning for f[1]: It was noisy." in text
    assert "needs CUDA" in text and "uncommitted" in text
    coloured = render(measured, "text", color=True)
    assert coloured != text == click.unstyle(coloured)


@pytest.mark.parametrize(
    ("value", "unit", "expected"),
    [(0.99999, "s", "1.00 s"), (9.996e-6, "s", "10.0 µs"), (0, "s", "0 s"), (1536, "bytes", "1.50 KiB")],
)
def test_quantities(value, unit, expected):
    assert numbers.quantity(value, unit) == expected


@pytest.mark.parametrize(
    ("verdict", "interval", "expected"),
    [
        ("regressed", (18, 20), "20 times slower (19 times to 21 times)"),
        ("improved", (-0.978, -0.974), "42 times faster (38 times to 45 times)"),
        ("regressed", (0.9, 1.1), "100% slower (90% to 110%)"),
        ("inconclusive", (-0.023, -0.011), "1.7% faster (1.1% to 2.3%), perhaps by less than the threshold"),
        ("inconclusive", (0.03, 0.05), "inconclusive (3.0% slower to 5.0% slower)"),
        ("inconclusive", (-0.01, 0.05), "inconclusive (1.0% faster to 5.0% slower)"),
    ],
)
def test_a_change_in_words(verdict, interval, expected):
    compared = MetricComparison(
        unit="s", change=sum(interval) / 2, interval=interval, verdict=verdict, threshold=2
    )
    assert numbers.change(compared) == expected


finite = st.floats(allow_nan=False, allow_infinity=False)


@given(finite, finite, finite, st.sampled_from(["regressed", "inconclusive"]), st.booleans())
def test_any_numbers_that_json_can_hold_are_reported(a, b, c, verdict, higher):
    odd = MetricComparison(
        unit="s", base=a, head=b, change=c, interval=(a, b), verdict=verdict, higher_is_better=higher
    )
    cases = [case("a", verdict, metrics={"latency": odd}, budget_needed=a)]
    assert "a" in render([comparison(*cases, least_budget=c, budget=b, duration=a)], "text")


@given(st.lists(finite))
def test_a_sparkline_keeps_the_order_of_its_values(values):
    heights = [BARS.index(bar) for bar in sparkline(sorted(values))]
    assert len(heights) == len(values)
    assert heights == sorted(heights)


def test_a_sparkline_shows_steps_and_not_tiny_noise():
    assert sparkline([1, 1, float("nan"), 1.2]) == "▁▁█"
    assert len(set(sparkline([1.0, 1.001, 0.999, 1.0]))) == 1
    assert sparkline([-sys.float_info.max, sys.float_info.max]) == "▁█"

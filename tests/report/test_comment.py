import re
import shlex

import pytest

from perfbot.errors import PerfbotError
from perfbot.records import AgainstEager, Cause, MetricComparison
from perfbot.report import headline, render
from perfbot.report.comparison.markdown import comment
from tests.report.builders import BASE, HEAD, Page, case, comparison, metric
from tests.support import ROOT

MEMORY_ROSE = {"latency": metric("unchanged"), "peak_memory": metric("regressed", 0.3, 2**29, "bytes")}


@pytest.mark.parametrize(
    ("cases", "fields", "expected"),
    [
        ([case("a"), case("b")], {}, "No action needed: 2 cases unchanged"),
        ([case("a"), case("b", "improved")], {}, "No action needed: b is 20% faster"),
        (
            [case("a", "regressed", 0.05), case("b", "regressed", 0.4), case("c", "improved", -0.9)],
            {},
            "Action needed: b is 40% slower (and 1 more)",
        ),
        ([case("a", "regressed", metrics=MEMORY_ROSE)], {}, "Action needed: a uses 30% more peak memory"),
        (
            [case("a", "regressed"), case("b", "wrong_output")],
            {},
            "Action needed: b gave wrong output; a is 12% slower",
        ),
        ([case("a"), case("b", "inconclusive", 0.09)], {}, "Not checked: b could not be settled"),
        ([case("a"), case("b", "removed")], {}, "Check that this is intended: b was removed"),
        (
            [
                case("a", "skipped"),
            ],
            {},
            "Nothing was compared: 1 skipped",
        ),
        ([], {}, "Nothing was compared: there are no cases"),
        ([case("a")], {"interrupted": True}, "Incomplete: the comparison was interrupted"),
        ([case("a")], {"shard": (1, 2)}, "Incomplete: shard 2 of 2 is missing"),
        ([case("a")], {"least_budget": 45}, "Incomplete: the budget is too small; it takes at least 45 s"),
    ],
)
def test_the_headline_is_the_same_everywhere(cases, fields, expected):
    results = [comparison(*cases, **fields)]
    assert headline(results) == expected
    assert render(results, "text").splitlines()[-1] == expected
    assert Page(comment(results)).visible_lines[0].endswith(expected)


def test_the_headline_fits_a_commit_status_and_keeps_its_numbers():
    text = headline([comparison(case("x" * 500, "regressed"), case("y" * 500, "failed"))])
    assert len(text) <= 140
    assert "failed" in text and text.endswith("is 12% slower")


def test_a_clean_comment_has_three_visible_lines():
    page = Page(comment([comparison(*(case(f"case{n}") for n in range(30)), libraries={"torch": "2.13.0"})]))
    assert len(page.visible_lines) == 3
    assert len(page.rows) == 31
    for fact in (BASE[:10], HEAD[:10], "torch 2.13.0", "8 rounds", "threshold 2%", "99% confidence"):
        assert fact in page.visible_lines[-1]


def test_a_problem_never_reads_as_clean():
    for results in ([comparison(case("a"))], []):
        lines = Page(comment(results, problems=["Job 2 crashed."], notices=["Outdated."])).visible_lines
        assert "Incomplete" in lines[0]
        assert lines[1:3] == ["Missing: Job 2 crashed.", "Outdated."]


def test_changed_rows_come_worst_first_with_the_metric_that_changed():
    results = comparison(
        case("fast", "improved"),
        case("slow", "regressed"),
        case("fat", "regressed", metrics=MEMORY_ROSE),
    )
    history = {("box", "slow", "latency"): [1, 1, 2], ("other", "fast", "latency"): [2, 1]}
    assert Page(comment([results], history=history)).rows[1:4] == [
        ["fat", "peak memory", "512 MiB", "666 MiB", "30% more (28% to 32%)", ""],
        ["slow", "latency", "100 ms", "112 ms", "12% slower (10% to 14%)", "▁▁█"],
        ["fast", "latency", "100 ms", "80.0 ms", "20% faster (18% to 22%)", ""],
    ]


@pytest.mark.parametrize("output_format", ["text", "markdown"])
def test_what_the_reader_must_know_is_not_folded(output_format):
    results = comparison(
        case("noisy", "inconclusive", budget_needed=90, warnings=("The load was high.",)),
        case("boom", "failed", side="head", reason="ValueError: no"),
        case("fresh", "new", reason="base lacks it"),
        case("gone", "removed", reason="head deleted it"),
        dirty=True,
        least_budget=30.2,
        inconclusive_limit=3,
        edited_benchmarks=("benchmarks/a.py",),
        libraries={"transformers": "4.54.1"},
        base_libraries={"transformers": "4.54.0"},
    )
    report = render([results], output_format)
    visible = Page(report).visible if output_format == "markdown" else report
    assert "unchanged" not in report.lower()
    for fact in (
        *("inconclusive (0.5% faster to 3.5% slower)", "about 90 s more budget", "--budget 31"),
        *("The load was high.", "ailed on head", "ValueError: no", "base lacks it", "head deleted it"),
        *("uncommitted changes", "benchmarks/a.py", "transformers 4.54.0 → 4.54.1"),
    ):
        assert fact in visible


def test_causes_link_to_the_projects_own_lines():
    causes = (
        Cause(name="pad", file="src/a b).py", line=7, share=0.8, in_repository=True, touched=True),
        Cause(name="cat", file="torch/x.py", line=3, share=0.1),
        Cause(name="up", file="../../../x", line=3, share=0.1, in_repository=True),
    )
    page = Page(comment([comparison(case("a", "regressed", causes=causes))], repository_url="https://h/o/r/"))
    assert "80% of the added time is in pad at src/a b).py:7: changed in this diff" in page.rows[1][0]
    assert [url for url in page.links if "/commit/" not in url] == [
        f"https://h/o/r/blob/{HEAD}/src/a%20b%29.py#L7"
    ]


@pytest.mark.parametrize("output_format", ["text", "markdown"])
def test_one_mistake_gives_a_row_for_each_case_and_its_cause_once(output_format):
    sizes = {"latency": 0.2, "time_to_first_token": 0.1, "decode_latency": 0.3, "first_call": 0.5}
    metrics = {name: metric("regressed", size, decides=True) for name, size in sizes.items()}
    cases = [
        case(f"chat{n}", "regressed", metrics=metrics, causes=(Cause(name="pad", file="a.py", share=share),))
        for n, share in enumerate((0.7, 0.9))
    ]
    late = case("late", "regressed", unexplained="The budget left no time to profile it.")
    report = render([comparison(*cases, late, case("fat", "regressed", metrics=MEMORY_ROSE))], output_format)
    visible = Page(report).visible if output_format == "markdown" else report
    assert visible.count("20% slower (18% to 22%)") == 2 and visible.count("pad") == 1
    assert "decode latency" in report and "decode latency" not in visible.partition("Other metrics")[0]
    assert "Cause in chat0, chat1: 70% to 90%" in visible
    assert re.search(r"No cause for late: The budget left no time.* perfbot explain a+ b+ .*-k late", visible)
    assert re.search(r"No cause for fat: A profile covers only.* perfbot compare a+ b+ .*-k fat", visible)


@pytest.mark.parametrize(
    ("name", "unit", "worse", "better", "cell"),
    [
        ("first_call", "s", "is 50% slower in its first call", "is 50% faster in", "50% slower (48% to 52%)"),
        ("import_time", "s", "takes 50% longer to import", "takes 50% less time", "50% longer (48% to 52%)"),
        ("setup_time", "s", "takes 50% longer to set up", "takes 50% less time", "50% longer (48% to 52%)"),
        ("load_time", "s", "takes 50% longer to load", "takes 50% less time", "50% longer (48% to 52%)"),
        ("peak_load_memory", "bytes", "uses 50% more memory while it loads", "uses 50% less", "50% more"),
        ("memory_growth", "bytes", "leaks 512 B more with each call", "leaks 512 B less", "512 B more"),
    ],
)
def test_a_change_outside_the_warm_calls_reads_as_what_it_is(name, unit, worse, better, cell):
    def changed(outcome, size):
        own = metric(outcome, size, 1024, unit, decides=True)
        return [comparison(case("a", outcome, metrics={"latency": metric("unchanged"), name: own}))]

    assert headline(changed("regressed", 0.5)) == f"Action needed: a {worse}"
    assert headline(changed("improved", -0.5)).startswith(f"No action needed: a {better}")
    assert Page(comment(changed("regressed", 0.5))).rows[1][4].startswith(cell)


def test_the_footer_lists_the_libraries_that_matter_whole():
    libraries = {f"helper{n}": "1.0" for n in range(60)} | {"python": "3.12", "torch": "2.13", "mlx": "0.3"}
    fields = {"libraries": libraries, "unused_libraries": ("mlx",), "base_libraries": {"helper7": "0.9"}}
    footer = Page(comment([comparison(case("a"), **fields)])).visible_lines[-1]
    assert " · helper7 1.0, python 3.12, torch 2.13 · " in footer


def test_the_command_that_reproduces_it_survives_a_shell():
    name = "f[text='$(rm x)'; a b]"
    text = comment([comparison(case(name, "regressed"), overrides={"new_tokens": 8}, threshold=1.0)])
    command = next(line for line in text.splitlines() if line.startswith("perfbot compare"))
    assert shlex.split(command)[2:] == [
        *(BASE, HEAD, "--no-merge-base", "-k", name),
        *("--set", "new_tokens=8", "--threshold", "1"),
    ]


def test_only_the_bot_offers_its_commands():
    results = [comparison(case("a", "regressed"), case("b", "wrong_output", output_change="It differs."))]
    posted = comment(results, repository_url="https://h/o/r")
    assert "`/perfbot accept`" in posted and "`/perfbot accept-output`" in posted
    assert "/perfbot" not in render(results, "markdown") + render(results, "text")


@pytest.mark.parametrize("output_format", ["text", "markdown"])
def test_after_hangs_more_budget_is_not_advised(output_format):
    cut_off = case("a", "inconclusive", reason_code="hangs", reason="No time was left.", budget_needed=30)
    report = render([comparison(cut_off, budget=60)], output_format)
    assert "Fix the cases that hung" in report and "budget" not in report


def test_the_command_has_the_budget_that_the_row_asks_for():
    report = comment([comparison(case("a", "inconclusive", 0.2, budget_needed=30), budget=60)])
    assert "about 30 s more budget" in report and "-k a --budget 90" in report


def test_variants_and_compile_time_have_folded_tables_of_their_own():
    compile_time = MetricComparison(unit="s", base=20.0, head=30.0, change=0.5)
    compiled = case(
        "M[compiled]",
        benchmark="M",
        variant="compiled",
        metrics={"latency": metric("unchanged", 0.0, 0.05), "compile_time": compile_time},
        against_eager=AgainstEager(speedup=2.0, interval=(1.9, 2.1), output_distance=1e-6),
        proof={"graph_breaks": 2},
        base_proof={"graph_breaks": 0},
    )
    page = Page(comment([comparison(compiled, case("M[eager]", benchmark="M", variant="eager"))]))
    assert [
        "M[compiled]",
        "50.0 ms",
        "2.00× (1.90× to 2.10×)",
        "30.0 s",
        "1e-06",
        "graph_breaks=2",
    ] in page.rows
    assert page.rows[-1][1:] == ["compile time", "20.0 s", "30.0 s"]
    assert "graph breaks: 0 → 2" in page.visible
    assert "2.00×" not in page.visible


def test_a_row_that_no_budget_would_settle_says_so_and_spares_the_reader_a_useless_interval():
    wild = MetricComparison(
        unit="s", base=1, head=1.3, change=0.3, interval=(-0.99, 900), verdict="inconclusive"
    )
    visible = Page(comment([comparison(case("wild", "inconclusive", metrics={"latency": wild}))])).visible
    assert "inconclusive (30% slower, too noisy to tell)" in visible
    assert "a quieter machine or a larger" in visible and "budget" not in visible


def test_2000_changes_fit_with_the_worst_first():
    cases = [case(f"日本語[n={n}]", "regressed", 0.05 + n / 1000) for n in range(2000)]
    text = comment([comparison(*cases)], rest_url="https://h/run/1")
    page = Page(text)
    assert 55_000 < len(text.encode()) <= 60_000
    names = [row[0] for row in page.rows if row[0] != "Case"]
    assert names == [f"日本語[n={1999 - n}]" for n in range(len(names))]
    assert f"{2000 - len(names):,} more in the full report" in page.visible
    assert page.links == ["https://h/run/1"]
    assert "99% confidence" in page.visible_lines[-1]


def test_huge_errors_keep_their_ends_and_leave_room_for_regressions():
    reason = f"Traceback\n{'`x' * 50_000}\nValueError: the cause"
    cases = [case(f"boom{n}", "failed", reason=f"{n} {reason}") for n in range(200)]
    text = comment([comparison(*cases, case("slow", "regressed"), warnings=("w" * 2**20,))])
    assert len(text) <= 60_000
    assert "ValueError: the cause" in text
    assert Page(text).rows[1][0] == "slow"


@pytest.mark.parametrize("limit", [10, 80, 300, 1000, 3000])
def test_any_limit_is_kept(limit):
    results = [comparison(*(case(f"c{n}", "regressed") for n in range(99)), machine=name) for name in "ab"]
    text = comment(results, limit=limit)
    assert len(text.encode()) <= limit
    assert "Action" in text


def test_a_template_extends_the_default_even_under_its_name(tmp_path):
    template = tmp_path / "comment.md.j2"
    template.write_text(
        '{% extends "comment.md.j2" %}'
        "{% block footer %}Ask {{ section.comparison.machine.name | code }}.{% endblock %}"
    )
    lines = Page(comment([comparison(case("a"))], template=template)).visible_lines
    assert "No action needed" in lines[0]
    assert lines[-1] == "Ask box."


def test_the_template_in_the_docs_works(tmp_path):
    (tmp_path / "t").write_text(
        re.search(r"```jinja\n(.*?)```", (ROOT / "docs/templates.md").read_text(), re.S)[1]
    )
    results = [comparison(case("a", "regressed"))]
    lines = Page(comment(results, template=tmp_path / "t", repository_url="https://h/o/r")).visible_lines
    assert "/perfbot accept" in lines[-3]
    assert lines[-2] == "Profiles from box are on the team's wiki."


def test_a_template_that_cannot_fit_gives_way_to_the_default(tmp_path):
    (tmp_path / "t").write_text("{{ 'x' * 70000 }}")
    assert "too long" in comment([comparison(case("a"))], template=tmp_path / "t")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n{% if %}", "line 2"),
        ("\n\n{{ headlin }}", "line 3: 'headlin' is undefined"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{{ headline.__class__.__mro__ }}", "unsafe"),
        ('{% include "../pyproject.toml" %}', "there is no template"),
        ('{% extends "comment.md.j2" %}{% block foter %}{% endblock %}', "Did you mean 'footer'"),
        ("\n", "empty comment"),
        (None, "Cannot read the template"),
    ],
)
def test_a_bad_template_is_explained(tmp_path, source, message):
    if source:
        (tmp_path / "t").write_text(source)
    with pytest.raises(PerfbotError, match=message):
        comment([comparison(case("a"))], template=tmp_path / "t")

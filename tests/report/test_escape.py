import csv
import io
import json
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from perfbot.records import AgainstEager, Cause, Machine, Metric
from perfbot.report import headline, render, tables
from perfbot.report.comparison.markdown import comment
from perfbot.text import escape
from tests.report.builders import Page, case, comparison, metric, result, run

HOSTILE = [
    "a|b\\|c",
    "`x` ``y`` ```",
    "<img src=x onerror=alert(1)></details></sub></table>",
    "<!-- perfbot:end -->",
    "one\n\n# two\r```\r\n::error::three",
    "@octocat @org/team",
    "#123 GH-7 o/r#1",
    "[click](https://example.com) www.example.com ![](x) me@example.com",
    "\x1b[31mred\x1b]0;title\x07\x9b2J\u202e",
    "[bold red]rich[/] **b** _i_ ~~s~~ $m$ :smile: &amp; {{ 7*7 }}",
]
OWN_TAGS = {"h3", "h4", "p", "ul", "li", "strong", "code", "pre", "blockquote", "details", "summary", "sub"}
OWN_TAGS |= {"table", "thead", "tbody", "tr", "th", "td", "br"}
PIECES = [*"`|\\*_~[]()<>!#@&:$-+=.1a \n\t\r\x1b", "<!--", "www.", "http://", "gh-1", "é"]
awkward_text = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def everywhere(text):
    shared = {"benchmark": text, "variant": text, "warnings": (text,), "proof": {text: text}, "reason": text}
    metrics = {
        "latency": metric("regressed", decides=True),
        text: metric("regressed", unit=text, decides=True),
    }
    cause = Cause(name=text, file=text, line=1, share=0.5, detail=text)
    cases = [
        case(
            f"{text}{size}",
            "regressed",
            metrics=metrics,
            causes=(cause,),
            params={text: text, "batch_size": size},
            against_eager=AgainstEager(speedup=2.0),
            **shared,
        )
        for size in (1, 2)
    ]
    others = ("failed", "wrong_output", "new", "removed", "skipped", "inconclusive", "unchanged")
    return comparison(
        *cases,
        *(case(f"{text}{outcome}", outcome, **shared) for outcome in others),
        machine=Machine(name=text, cpu=text, os=text, accelerators=(text,)),
        libraries={text: text},
        base_libraries={text: text},
        overrides={text: text},
        edited_benchmarks=(text,),
        warnings=(text,),
    )


def hostile_run(text):
    measured = result(text, metrics={text: Metric(unit=text, value=1.0)}, warnings=(text,), variant=text)
    others = (result(text, outcome=outcome, reason=text) for outcome in ("failed", "skipped"))
    return run(measured, *others, machine=Machine(name=text), libraries={text: text}, warnings=(text,))


def assert_inert(markdown):
    page = Page(markdown)
    assert page.tags <= OWN_TAGS
    assert not page.open
    assert "<!--" not in markdown
    assert not re.search(r"[@#$\x1b\x9b\u202e]|gh-\d|:\w+:", page.outside_code, re.IGNORECASE)
    return page


@pytest.mark.parametrize("text", HOSTILE)
def test_users_text_stays_text_in_markdown(text):
    both = [everywhere(text), comparison(case("other"))]
    page = assert_inert(comment(both, problems=[text], notices=[text]))
    assert any(row[0].startswith(escape.plain(f"{text}1")) and "slower" in row[4] for row in page.rows)
    assert escape.plain(text) in assert_inert(render(hostile_run(text), "markdown")).text


@pytest.mark.parametrize("text", HOSTILE)
def test_users_text_cannot_steer_a_terminal(text):
    for report in (render([everywhere(text)], "text"), render(hostile_run(text), "text")):
        assert escape.plain(text) in report
        assert all(char.isprintable() or char == "\n" for char in report)
        assert not re.search(r"^\s*::", report, re.MULTILINE)
    assert headline([everywhere(text)]).isprintable()


@given(awkward_text)
@example("\\|")
@example("1. a")
def test_any_text_reads_back(text):
    words = escape.plain(text).split()
    for write in (escape.code, escape.prose):
        assert assert_inert(f"- {write(text)}").text.split() == words
        assert escape.without_markup(f"**{escape.link(write(text), 'https://h/(x)')}**").split() == words
        rows = assert_inert(f"| a | b |\n|---|---|\n| {escape.in_table(write(text))} | end |").rows
        assert [cell.split() for cell in rows[1]] == [words, ["end"]]
    assert_inert(escape.sentence(text))
    assert escape.without_markup(escape.fence(text)).split() == words
    assert assert_inert(f"{escape.fence(text)}\n\nend").outside_code.split() == ["end"]


def test_ordinary_words_are_not_set_as_code():
    text = "Intel(R) Xeon, torch 2.13.0+cpu: 12% slower (10% to 14%) in decode_latency."
    assert escape.prose(text) == text
    assert escape.sentence("Accepted by `octocat`.") == "Accepted by `octocat`."


def test_csv_holds_no_formula_and_keeps_numbers():
    row = ["=1+1", " @SUM(A1)", "-2+3", "\tx", -1.5, "-1.5", None, 'a,"b"\rc\nd', b"\x00\xff"]
    written = tables.render(["=h", *"bcdefghi"], [row], "csv")
    header, cells = csv.reader(io.StringIO(written, newline=""))
    assert header[0] == "'=h"
    assert cells == ["'=1+1", "' @SUM(A1)", "'-2+3", "'\tx", "-1.5", "-1.5", "", 'a,"b"\rc\nd', "00ff"]


def test_text_aligns_wide_characters_and_numbers():
    assert tables.render(
        ["name", "n", "z"], [["日本語", 5, "x"], ["a\nb", 100, None]], "text"
    ).splitlines() == [
        "name      n  z",
        "日本語    5  x",
        "a b     100",
    ]


def test_json_keeps_every_column_of_one_name():
    assert json.loads(tables.render(["a", "a", "a_2"], [[1, 2, 3]], "json")) == [{"a": 1, "a_3": 2, "a_2": 3}]

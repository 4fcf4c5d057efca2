"""The one rule of what passes, as the exit status and the headline show it."""

import pytest
from msgspec.structs import replace

from perfbot import passing
from perfbot.errors import Exit
from perfbot.git import Repository
from perfbot.history.last_run import mark_ran_before
from perfbot.records import MetricComparison
from perfbot.report import headline, render
from perfbot.store import Store
from tests.report.builders import Page, case, comparison, metric, result, run


def unsettled(low, high, name="b", **fields):
    latency = MetricComparison(
        unit="s",
        base=1,
        head=1,
        change=(low + high) / 2,
        interval=(low, high),
        verdict="inconclusive",
        decides=True,
    )
    return case(name, "inconclusive", metrics={"latency": replace(latency, **fields)})


WIDE = unsettled(-0.02, 0.1)
WIDE_MEMORY = {**unsettled(0, 0.03).metrics, "peak_memory": metric("inconclusive", 0.3, decides=True)}


@pytest.mark.parametrize(
    ("cases", "fields", "status", "words"),
    [
        (
            [case("a"), unsettled(-0.3, 0.0412)],
            {},
            0,
            "1 case unchanged; 1 inconclusive, at most 4.2% slower",
        ),
        ([case("a"), WIDE], {}, 2, "Not checked: b could not be settled"),
        ([WIDE], {"inconclusive_limit": 15}, 0, "at most 10% slower"),
        ([unsettled(-0.095, 0.5, higher_is_better=True)], {}, 2, "Not checked"),
        ([unsettled(-0.05, 0.5, higher_is_better=True, unit="x")], {}, 0, "at most 5.3% worse"),
        ([unsettled(0, 0, interval=None)], {}, 2, "Not checked"),
        ([case("b", "inconclusive", metrics={})], {}, 2, "Not checked"),
        ([case("b", "inconclusive", metrics=WIDE_MEMORY)], {}, 2, "Not checked"),
        ([replace(unsettled(0, 0.03), reason_code="base_failed")], {}, 2, "Not checked"),
        ([replace(unsettled(0, 0.03), reason="Words steer nothing.")], {}, 0, "at most 3.0% slower"),
        # As 0.2.0 saved it, without a code.
        (
            [case("b", "inconclusive", metrics=unsettled(0, 0.03).metrics, reason="Base failed.")],
            {},
            2,
            "Not checked",
        ),
        ([case("a", "regressed"), WIDE], {}, 1, "Action needed: a is 12% slower"),
        ([case("a", "failed"), WIDE], {}, 3, "Action needed: a failed"),
        ([case("a", "removed"), WIDE], {}, 1, "a was removed"),
        ([case("a"), case("b", "skipped")], {}, 0, "No action needed"),
        ([case("a"), case("b", "skipped", ran_before=True)], {}, 2, "Not checked: b no longer runs"),
        ([case("a", "new"), case("b", "skipped")], {}, 0, "No action needed: 1 new, 1 skipped"),
        ([case("a", "skipped")], {}, 2, "Nothing was compared: 1 skipped"),
        ([], {}, 2, "Nothing was compared"),
    ],
)
def test_the_exit_status_and_the_headline_agree(cases, fields, status, words):
    results = [comparison(*cases, **fields)]
    assert passing.status(results) == status
    assert words in headline(results)
    assert headline(results).startswith("No action needed") == (status == Exit.OK)


def test_an_empty_shard_is_no_fault():
    assert passing.status([comparison(shard=(3, 3))]) == Exit.OK


def test_a_case_that_passes_unsettled_gives_its_bound_and_keeps_the_comment_short():
    results = [comparison(case("a"), unsettled(-0.01, 0.04))]
    page = Page(render(results, "markdown"))
    assert any(row[0] == "b" and row[-1] == "at most 4.0% slower" for row in page.rows)
    assert len(page.visible_lines) == 4 and "accept" not in page.text
    assert "  at most 4.0% slower" in render(results, "text")


def test_a_case_that_was_not_checked_gives_the_way_out():
    visible = Page(render([comparison(WIDE)], "markdown")).visible
    assert all(
        words in visible for words in ("No slowdown was confirmed", "a quieter machine", "perfbot compare")
    )


def test_a_skip_counts_against_a_case_until_the_default_branch_skips_it_too(project):
    old, base, head = project.commit(), project.commit(), project.commit()
    store, skipped = Store(project.root), [result("int8", outcome="skipped")]
    compared = comparison(case("int8", "skipped"), case("mlx", "skipped"), base=base, head=head)

    def lost(*runs):
        store.add(runs)
        return [one.id for one in mark_ran_before(Repository(project.root), compared).cases if one.ran_before]

    assert lost(run(result("int8"), id="fork", commit=old, source="pull_request")) == []
    assert lost(run(result("int8"), result("mlx", outcome="skipped"), id="push", commit=old)) == ["int8"]
    own = run(*skipped, id="base", commit=base, head=head), run(*skipped, id="head", commit=head, base=base)
    assert lost(*own) == ["int8"]
    assert lost(run(*skipped, id="later", commit=base, source="push")) == []

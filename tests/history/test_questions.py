"""`perfbot diff` and `perfbot variants`."""

import pytest

from perfbot import history
from perfbot.git import Repository
from perfbot.history.difference import between
from perfbot.records import Machine, Metric
from perfbot.report import variants
from tests.history.builders import commits, fill, noisy, store
from tests.report.builders import Page, result, run


@pytest.fixture
def ids(project):
    ids = commits(project, 30)
    project.git("tag", "v1", ids[12])
    fill(project, ids, noisy((1, 5), (2, 15), (3, 10), noise=0.001), name="slower")
    fill(project, ids, noisy((1, 30), noise=0.001), name="same")
    fill(project, ids[20:], [1] * 10, name="young")
    fill(project, ids[:10], [1] * 10, name="gone")
    fill(project, ids[:20], [1] * 20, name="library", libraries={"torch": "1"})
    fill(project, ids[20:], [2] * 10, name="library", libraries={"torch": "2"})
    return ids


def verdicts(project, *ends):
    found = between(Repository(project.root), *ends).series
    return {one.id.partition("[")[0]: (one.verdict, one.change and round(one.change, 2)) for one in found}


def test_what_changed_since_a_tag(project, ids):
    assert verdicts(project, "v1") == {
        "slower": ("regressed", 0.5),
        "same": ("unchanged", 0),
        "library": ("unchanged", 0),
        "young": ("new", None),
        "gone": ("not_measured", None),
    }
    lines = [" ".join(line.split()) for line in project.perfbot("diff", "v1..main").out.splitlines()]
    assert lines[3] == f"slower[size=1] mac latency 2.00 s 3.00 s 50% slower at {ids[20][:8]}"
    assert lines[-1] == "5 cases: 1 regressed, 1 new, 1 not measured, 2 unchanged."
    assert "neither a date nor a commit" in project.perfbot("diff", "v9").err


def test_commits_in_either_order_and_on_different_branches(project, ids):
    assert verdicts(project, "main", "v1")["slower"] == ("improved", -0.33)
    project.git("switch", "-qc", "release", "v1")
    project.commit({"notes": "."})
    assert verdicts(project, "release", "main")["slower"] == ("regressed", 0.5)
    fill(project, [project.commit({"a": str(number)}) for number in range(8)], [1] * 8, name="slower")
    assert verdicts(project, "release", "main")["slower"] == ("regressed", pytest.approx(2, abs=0.02))


def test_variants_side_by_side(project):
    def case(variant, seconds, **fields):
        metrics = {
            "peak_memory": Metric(unit="bytes", value=2**30),
            "compile_time": Metric(unit="s", value=9),
        }
        return result(f"Chat[{variant}]", seconds, metrics, benchmark="Chat", variant=variant, **fields)

    old, new = commits(project, 2)
    gpu = Machine(name="gpu")
    runs = [
        run(case("eager", 2), case("compiled", 0.5), case("int8", 0.1), id="a", commit=old, machine=gpu),
        run(
            case("eager", 2),
            case("compiled", 0.5),
            case("int8", 0, outcome="failed"),
            id="b",
            commit=new,
            machine=gpu,
        ),
        run(case("eager", 4), case("compiled", 5), id="c", commit=new, machine=Machine(name="mac")),
    ]
    store(project, runs)
    text = variants.render(variants.compare(history.trend(project.root).series), "markdown")
    assert Page(text).rows == [
        ["Machine", "Variant", "Latency", "Against eager", "Peak memory", "Compile time", "Note"],
        ["gpu", "int8", "100 ms", "", "1.00 GiB", "9.00 s", f"failed at {new[:8]}"],
        ["gpu", "compiled", "500 ms", "4.00×", "1.00 GiB", "9.00 s", "best"],
        ["gpu", "eager", "2,000 ms", "1.00×", "1.00 GiB", "9.00 s", ""],
        ["mac", "eager", "4,000 ms", "1.00×", "1.00 GiB", "9.00 s", "best"],
        ["mac", "compiled", "5,000 ms", "0.800×", "1.00 GiB", "9.00 s", ""],
    ]
    assert "0.800×" in project.perfbot("variants", "--machine", "mac").out


def test_an_unconfirmed_jump_shows_at_its_size(project):
    ids = commits(project, 20)
    fill(project, ids, noisy((1, 19), (3, 1), noise=0.001))
    assert verdicts(project, ids[0])["decode"] == ("inconclusive", pytest.approx(2, abs=0.02))


def test_a_jump_in_a_later_metric_has_its_row(project):
    ids = commits(project, 20)
    fill(project, ids, noisy((1, 20), noise=0.001))
    fill(project, ids, [2**30] * 19 + [2**31], metric="peak_memory", unit="bytes")
    text = project.perfbot("diff", ids[0]).out
    assert "inconclusive (100% more)" in text and "awaits confirmation" in text


def test_an_earlier_gain_does_not_hide_a_jump(project):
    ids = commits(project, 21)
    fill(project, ids, noisy((1, 10), (0.9, 10), (1.8, 1), noise=0.001))
    assert verdicts(project, ids[0])["decode"] == ("inconclusive", pytest.approx(0.8, abs=0.02))


def test_a_case_is_not_unchanged_while_a_later_metric_looks_worse(project):
    ids = commits(project, 20)
    fill(project, ids, noisy((1, 20), noise=0.001))
    fill(project, [ids[0], ids[-1]], [2**30, 1.3 * 2**30], metric="peak_memory", unit="bytes")
    text = project.perfbot("diff", ids[0]).out
    assert "inconclusive (30% more)" in text and "1 case: 1 inconclusive" in text


def test_a_difference_knows_what_was_undone(project):
    ids = commits(project, 30)
    fill(project, ids, noisy((1, 10), (2, 10), (1, 10), noise=0.001))
    (series,) = between(Repository(project.root), ids[0]).series
    assert (series.verdict, [change.undone for change in series.changes]) == ("unchanged", [True, False])


def test_no_variant_is_best_inside_the_noise(project):
    values = noisy((1, 20), noise=0.05)
    runs = [
        run(
            result("Chat[eager]", value, benchmark="Chat", variant="eager"),
            result("Chat[int8]", value * 0.95, benchmark="Chat", variant="int8"),
            id=commit,
            commit=commit,
        )
        for commit, value in zip(commits(project, 20), values, strict=True)
    ]
    store(project, runs)
    (table,) = variants.compare(history.trend(project.root).series)
    assert [(row.variant, row.best) for row in table.rows] == [("int8", False), ("eager", False)]

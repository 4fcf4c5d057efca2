import pytest

import perfbot
from perfbot.errors import Interrupted, PerfbotError
from perfbot.history.backfill import Backfill, PastCommit
from perfbot.report.backfill import render
from tests.measure.plain import BENCHMARKS, library, sleeper
from tests.report import builders


@pytest.mark.long
def test_it_resumes_bridges_a_broken_commit_and_feeds_the_trend(project, tmp_path, monkeypatch):
    first = project.commit({"lib.py": sleeper(0.001)})
    same = project.commit({"notes": "."})
    broken = project.commit({"lib.py": "1 / 0"})
    slow = project.commit({"lib.py": library("time.sleep(0.02)\nreturn 2")})
    project.write({"benchmarks/bench.py": BENCHMARKS, "perfbot.toml": "threshold = 100"})
    with pytest.raises(PerfbotError, match="--benchmarks-from"):
        perfbot.run(first, root=project.root)
    with pytest.raises(PerfbotError, match="matches no case"):
        perfbot.backfill(f"{first}..", root=project.root, keyword="typo")

    def ctrl_c(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(Interrupted) as caught:
        patch.setattr("perfbot.report.backfill._result", ctrl_c)
        perfbot.backfill(f"{first}..main", root=project.root, keyword="target")
    assert [one.commit for one in caught.value.result.commits] == [same]

    project.commit()
    done = project.perfbot("backfill", f"{first}..{slow}", "-k", "target", "--format", "json")
    before, failed, last = done.json["commits"]
    assert (done.status, before["outcome"], failed["outcome"]) == (0, "stored", "failed")
    assert failed["commit"] == broken and "ZeroDivisionError" in failed["reason"]
    assert last["comparison"]["base"] == same and "output changed: target" in done.err
    (series,) = perfbot.trend(project.root, metric="latency").series
    assert (slow, "regressed", "paired") in [
        (one.commit, one.verdict, one.evidence) for one in series.changes
    ]


@pytest.mark.parametrize(
    ("commits", "cause"),
    [
        ("main", "not a range"),
        ("..main", "not a range"),
        ("main..main~1", "older"),
        ("v9..", "Unknown revision"),
    ],
)
def test_a_bad_range_names_its_cause(project, commits, cause):
    project.commit()
    project.commit()
    with pytest.raises(PerfbotError, match=cause):
        perfbot.backfill(commits, root=project.root)


def test_a_long_report_names_the_cases_to_check_and_counts_the_rest():
    def past(number, outcome):
        comparison = builders.comparison(builders.case("parse", outcome=outcome))
        return PastCommit(commit=f"{number:040}", subject="Work", outcome="measured", comparison=comparison)

    result = Backfill(
        commits=(*(past(number, "unchanged") for number in range(30)), past(30, "inconclusive"))
    )
    text = render(result, "text")
    assert text.count("Work") == 1 and "check parse" in text and "30 with nothing new" in text
    assert render(result, "text", show_all=True).count("Work") == 31

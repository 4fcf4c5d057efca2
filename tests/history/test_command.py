import csv
import io
import re
import subprocess
import sys

import cmarkgfm
import pytest
from msgspec.structs import replace

from perfbot import history
from perfbot.records import Machine, Metric
from perfbot.report.trend import render
from perfbot.store import Store
from tests.history.builders import commits, fill, noisy, paired, run, store
from tests.support import ROOT


@pytest.fixture
def ids(project):
    ids = commits(project, 22)
    project.git("tag", "v1.0", ids[5])
    fill(project, ids[:10] + ids[12:], noisy((0.1, 10), (0.12, 10), noise=0))
    fill(project, ids[:10] + ids[12:], noisy((0.5, 20), noise=0), name="encode", machine=Machine(name="gpu"))
    return ids


def test_json_has_the_promised_shape_and_a_regression_exits_0(project, ids):
    result = project.perfbot(
        "trend", "-k", "deco", "--metric", "latency", "--machine", "mac", "--format", "json"
    )
    (series,) = result.json["series"]
    assert result.status == 0
    names = [series[key] for key in ("benchmark", "variant", "params", "metric", "machine", "unit")]
    assert names == ["decode", None, {"size": 1}, "latency", "mac", "s"]
    assert (series["points"][0]["commit"], series["points"][0]["value"]) == (ids[0], 0.1)
    changes = [(one["commit"], one["change"], one["verdict"]) for one in series["changes"]]
    assert changes == [(ids[12], pytest.approx(0.2), "regressed")]


def test_text_names_the_commit_and_its_range(project, ids):
    store(project, [run(ids[0], 1, dirty=True)])
    text = project.perfbot("trend", "v1.0..main").out
    assert re.search(
        r"decode\[size=1\] +latency +▁{5}█{10} +15 +120 ms +20% slower since " + ids[5][:8], text
    )
    assert "regressed: 20% slower, 100 ms to 120 ms; here or in 2 unmeasured commits before it" in text
    assert f"({ids[9][:8]}..{ids[12][:8]})" in text
    assert text.endswith("in 2 series.\nRuns left out, which --include dirty adds: 1\n")


def test_csv_has_a_row_for_each_point(project, ids):
    rows = list(csv.DictReader(io.StringIO(project.perfbot("trend", "--format", "csv").out)))
    assert len(rows) == 40
    assert [(row["commit"], row["value"]) for row in rows if row["verdict"]] == [(ids[12], "0.12")]


def test_names_stay_text(project):
    name = "=<img src=x>|@someone `\x1b[2J\n# title"
    ids, fields = (
        commits(project, 9),
        {"name": name, "metric": name, "unit": name, "machine": Machine(name=name)},
    )
    fill(project, ids[:8], [1] * 4 + [2] * 4, libraries={name: "1"}, **fields)
    fill(project, ids[8:], [2], libraries={name: name}, **fields)
    trend = history.trend(project.root)
    html = cmarkgfm.github_flavored_markdown_to_html(render(trend, "markdown").replace("<br>↳", " ↳"))
    assert (html.count("<td"), html.count("↳")) == (7, 2)
    assert not re.search("@someone|<img|raw HTML|<h1", re.sub("<code>.*?</code>", "", html))
    assert "\x1b" not in render(trend, "text")
    assert not any(
        cell.startswith("=") for row in csv.reader(io.StringIO(render(trend, "csv"))) for cell in row
    )


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--since", "01/02/2026"], 2, "a date such as 2026-01-31"),
        (["--until", "2026-02-30"], 2, "neither a date nor a commit"),
        (["--branch", "nowhere"], 2, "Unknown branch"),
        (["--threshold", "nan"], 2, "percentage of 0 or more"),
        (["decode"], 2, "use -k"),
        (["--metric", "latncy"], 0, "Did you mean 'latency'?"),
    ],
)
def test_mistakes_get_the_next_step(project, ids, arguments, status, message):
    result = project.perfbot("trend", *arguments)
    assert result.status == status
    assert message in result.err


def test_an_imported_csv_gives_its_change(project):
    values = noisy((100, 15), (110, 15))
    rows = [f"{0xFFFFFFF - day:x},2026-01-{day + 1:02},decode,{value},ms" for day, value in enumerate(values)]
    project.write({"old.csv": "\n".join(["commit,date,benchmark,value,unit", *reversed(rows)])})
    assert project.perfbot("import", "old.csv").status == 0
    (series,) = project.perfbot("trend", "--format", "json").json["series"]
    assert [change["commit"] for change in series["changes"]] == [rows[15][:7]]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_manuals_sql_gives_its_answers(project):
    ids = commits(project, 3)
    runs = [
        run(
            commit, n, committed_at=f"2026-0{n}", branch="main", libraries={"torch": f"2.{n // 3}"}, pair=pair
        )
        for n, commit, pair in zip((1, 2, 3), ids, (None, paired(1, "regressed"), None), strict=True)
    ]
    (case,) = runs[-1].cases
    quick = replace(case, id="decode[int8]", variant="int8", metrics={"latency": Metric(unit="s", value=0.5)})
    broken = replace(case, id="parse", benchmark="parse", outcome="failed", metrics={})
    runs[-1] = replace(runs[-1], cases=(case, quick, broken))
    store(project, [*runs, run(ids[2], 99, dirty=True, pair=paired(9, "regressed"), committed_at="2027")])
    answers = [sorted(row[-1] for row in Store(project.root).query(sql)) for sql in blocks("sql.md", "sql")]
    assert answers == [[0.5, 1, 2, 3], [1], ["int8"], [0.5, 1.5, 3], ["failed"], [0, 200]]


def test_the_manuals_python_runs(project, ids):
    (example,) = [block for block in blocks("api.md", "python") if "perfbot.trend" in block]
    done = subprocess.run([sys.executable, "-c", example], cwd=project.root, capture_output=True, text=True)
    assert done.stdout == f"decode[size=1] {ids[12]} regressed\n", done.stderr


def test_one_small_step_does_not_account_for_large_creep(project):
    values = [value * 1.004**index for index, value in enumerate(noisy((1, 40), (1.05, 40), noise=0.001))]
    fill(project, commits(project, 80), values)
    text = render(history.trend(project.root), "text")
    assert "1 regression" in text and "with no commit to blame: 1" in text


def test_a_large_suite_shows_what_changed_and_counts_the_rest(project):
    ids = commits(project, 12)
    values = {f"op{number}": noisy((1, 12), noise=0.02) for number in range(30)}
    values |= {"stepped": [1] * 6 + [2] * 6, "jumped": [1] * 11 + [2]}
    store(project, [run(ids[at], own[at], name=name) for name, own in values.items() for at in range(12)])
    for command in (["trend"], ["diff", ids[0]]):
        text = project.perfbot(*command).out
        assert sorted(re.findall(r"(\w+)\[size", text)) == ["jumped", "stepped"] and "--all" in text
        assert project.perfbot(*command, "--all").out.count("[size=1]") == 32

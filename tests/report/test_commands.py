import json

import pytest
from click.testing import CliRunner

from perfbot.cli import main
from perfbot.records import to_json
from perfbot.store import Store
from tests.report.builders import case, comparison, result, run


def perfbot(*arguments):
    done = CliRunner().invoke(main, arguments)
    assert "Traceback" not in done.output
    return done


@pytest.mark.parametrize(
    ("outcomes", "fields", "status"),
    [
        (["unchanged", "new", "inconclusive"], {}, 0),
        (["regressed"], {"shard": (1, 2)}, 1),
        (["unchanged"], {"shard": (1, 2)}, 2),
        (["unchanged"], {"interrupted": True}, 2),
        (["regressed", "wrong_output"], {}, 3),
    ],
)
def test_report_needs_no_repository_and_exits_with_the_verdict(
    tmp_path, monkeypatch, outcomes, fields, status
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.json").write_text(to_json(comparison(*(case(one, one) for one in outcomes), **fields)))
    for output_format in ("text", "markdown", "json"):
        done = perfbot("report", "a.json", "--format", output_format)
        assert done.exit_code == status
        assert outcomes[0] in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["a.json"]


def test_report_refuses_what_is_not_a_comparison(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run.json").write_text(to_json(run()))
    for name in ("run.json", "absent.json", "."):
        done = perfbot("report", name)
        assert (done.exit_code, done.stdout) == (2, "")
        assert name in done.stderr


def test_the_template_option_wins_over_the_setting(project, monkeypatch):
    project.write({"perfbot.toml": 'template = "set.j2"', "set.j2": "set", "sub/given.j2": "given"})
    project.write({"sub/a.json": to_json(comparison(case("a")))})
    monkeypatch.chdir(project.root / "sub")
    assert perfbot("report", "a.json", "--format", "markdown").stdout == "set\n"
    assert perfbot("report", "a.json", "--format", "markdown", "--template", "given.j2").stdout == "given\n"


def test_report_draws_the_stored_history(project, monkeypatch):
    runs = [
        run(result("a", value), id=f"run{n}", commit=project.commit(message=str(n)), source="push")
        for n, value in enumerate([1.0, 1.0, 2.0])
    ]
    Store(project.root).add(runs)
    project.write({"a.json": to_json(comparison(case("a", "regressed"), base=runs[-1].commit))})
    monkeypatch.chdir(project.root)
    assert "▁▁█" in perfbot("report", "a.json", "--format", "markdown").stdout


def test_trend_says_why_a_case_is_now_skipped(project, monkeypatch):
    cases = [result("a", 1.0), result("a", outcome="skipped", reason="needs CUDA")]
    Store(project.root).add(
        run(one, id=f"run{n}", commit=project.commit(message=str(n))) for n, one in enumerate(cases)
    )
    monkeypatch.chdir(project.root)
    assert ": needs CUDA" in perfbot("trend").stdout


def test_sql_in_every_format(project, monkeypatch):
    Store(project.root).add([run(result("=a|b", 0.25))])
    monkeypatch.chdir(project.root)
    query = "select benchmark, value, x'00ff' as value, 9e999 as big, variant from results"

    def output(output_format):
        return perfbot("sql", query, "--format", output_format).stdout

    assert json.loads(output("json")) == [
        {"benchmark": "=a|b", "value": 0.25, "value_2": "00ff", "big": "Infinity", "variant": None}
    ]
    assert output("csv") == "benchmark,value,value,big,variant\n'=a|b,0.25,00ff,inf,\n"
    assert output("markdown").splitlines()[2] == "| `=a\\|b` | 0.25 | 00ff | inf |  |"
    assert output("text").splitlines()[1].split() == ["=a|b", "0.25", "00ff", "inf"]
    assert perfbot("sql", "select 1 where 0", "--format", "json").stdout == "[]\n"
    for bad in ("delete from runs", "select nothing", " "):
        assert perfbot("sql", bad).exit_code == 2

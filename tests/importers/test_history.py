"""Commits, second imports, and the command itself."""

import hashlib
import os

import pytest

from perfbot.errors import PerfbotError
from perfbot.importers import document, merge
from perfbot.store import files

A, B = "a1" * 20, "b2" * 20


def table(*rows):
    return "commit,date,benchmark,value,unit\n" + "".join(f"{row}\n" for row in rows)


def test_a_grown_file_adds_only_what_is_new(importer):
    old = [f"{A},2024-01-01,x,1,s", f"{A},2024-01-01,x,1,s", f"{A},2024-01-01,y,2,s"]
    new = [f"{A},2024-01-01,x,1,s", f"{A},2024-01-01,z,3,s", f"{B},2024-01-02,x,1,s"]
    assert importer(table(*old)).added == 3
    assert importer(table(*new, *reversed(old))).added == 3
    assert importer(table(*old, *new)).added == 0
    assert importer.rows("benchmark") == ["x", "x", "x", "x", "y", "z"]


def test_copies_in_one_command_count_once(importer):
    content = table(f"{A},2024-01-01,x,1,s", f"{A},2024-01-01,x,1,s")
    summary = importer(content, content)
    assert (summary.added, summary.already_stored) == (2, 2)


@pytest.mark.parametrize(
    ("again", "added"),
    [
        ("1/31/2024 17:45,x,0.000123457,s", 0),
        ("2024-01-31,x,1.23E-04,s", 0),
        ("2024-01-31,x,0.123456789123456,ms", 0),
        ("2024-01-31,x,0.000123,s", 1),
        ("2024-01-31,x,0.000123459,s", 1),
        ("2024-02-02,x,0.000123456789123456,s", 1),
    ],
)
def test_a_spreadsheets_rounding_is_not_a_new_result(importer, again, added):
    importer(table(f"{A},2024-01-31T17:45:12Z,x,0.000123456789123456,s"))
    assert importer(table(f"{A},{again}")).added == added


@pytest.mark.parametrize("ids", [(A[:8], A), (A, A[:8])])
def test_an_abbreviated_id_is_the_same_commit(importer, ids):
    assert [importer(table(f"{commit},2024-01-01,x,1,s")).added for commit in ids] == [1, 0]


def test_the_repository_gives_full_ids_and_dates(importer, project, monkeypatch):
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2020-05-06T07:08:09+01:00")
    head = project.commit()
    project.git("tag", "--annotate", "--message", "Release", "v1.0")
    summary = importer(table(f"{head[:7]},2024-01-01,x,1,s", "v1.0,,x,2,s", f"{A},2024-01-02,x,3,s"))
    assert importer.rows("value, commit_id, committed_at") == [
        (1, head, "2020-05-06T06:08:09Z"),
        (2, head, "2020-05-06T06:08:09Z"),
        (3, A, "2024-01-02T00:00:00Z"),
    ]
    assert (summary.commits, summary.commits_not_in_repository) == (2, 1)


def test_commit_is_a_revision_or_a_full_id(importer, project):
    head = project.commit()
    importer("benchmark,value,unit\nx,1,s", commit="main")
    assert importer.rows("commit_id") == [head]
    assert "full id" in importer.refusal("benchmark,value,unit\nx,1,s", commit="abc1234")


def test_a_large_commit_becomes_several_runs(importer, monkeypatch):
    monkeypatch.setattr(merge, "MOST_CASES", 2)
    importer(table(*(f"{A},,x{n},{n},s" for n in range(5))))
    assert sorted(len(run.cases) for run in importer.runs()) == [1, 2, 2]
    assert importer.rows("value") == [0, 1, 2, 3, 4]


def test_a_failed_write_stores_no_run(importer, monkeypatch):
    def full_disk():
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(files, "FLUSHED_SINGLY", 1)
    monkeypatch.setattr(os, "sync", full_disk)
    with pytest.raises(PerfbotError, match="No space left"):
        importer(table(f"{A},,x,1,s", f"{B},,x,1,s"))
    assert not list(importer.store.folder.rglob("*.json"))


def test_an_oversized_file_is_refused_unread(importer):
    path = importer.file("")
    os.truncate(path, document.MAX_FILE_BYTES + 1)
    assert "limit of 512 MB" in importer.refusal(path)


def test_trend_reads_commits_of_one_day_in_the_files_order(importer, project):
    ids = [hashlib.sha1(b"%d" % number).hexdigest() for number in range(30)]
    importer.file(table(*(f"{one},2024-01-0{1 + n // 10},x,{n + 1},ms" for n, one in enumerate(ids))))
    done = project.perfbot("import", "results.csv", "--machine", "ci", "--format", "json")
    assert (done.status, done.json["added"], done.json["machines"]) == (0, 30, ["ci"])
    (series,) = project.perfbot("trend", "--format", "json").json["series"]
    assert [point["commit"] for point in series["points"]] == ids


def test_the_summary_keeps_names_as_text(importer, project):
    importer.file(table(f"{A},,x,1,s", f"{A},,<b>@you\x1b[2J,-1,s"), "a|b.csv")
    text = project.perfbot("import", "a|b.csv").out
    assert text.startswith("Added 1 result.\n") and "\x1b" not in text
    markdown = project.perfbot("import", "a|b.csv", "--format", "markdown").out
    assert "0 results; 1 already stored" in markdown
    assert "| `a\\|b.csv` | csv | 1 | 0 |" in markdown and "`<b>@you" in markdown


def test_a_missing_file_is_an_error(project):
    done = project.perfbot("import", "nothing.csv")
    assert done.status == 2 and "nothing.csv: cannot read it" in done.err

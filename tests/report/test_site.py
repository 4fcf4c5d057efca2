"""What `perfbot site` writes, and what it leaves alone."""

import json
import re

import pytest

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.records import Metric
from perfbot.report import site
from perfbot.report.site import data
from perfbot.store import Store
from tests.history.builders import commits
from tests.report.builders import result, run


def store(project, values, name="a"):
    runs = []
    for n, value in enumerate(values):
        rate = {"throughput": Metric(unit="calls/s", value=1 / value, higher_is_better=True)}
        date = f"2026-01-01T00:{n:02}:00Z"
        runs.append(run(result(name, value, rate), id=f"{name}{n}", commit=f"{n:040x}", committed_at=date))
    Store(project.root).add(runs)


def write(project, folder):
    page = site.write(Repository(project.root), folder).read_text()
    return json.loads(re.search(r'type="application/json"[^>]*>(.*?)</script>', page)[1])


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_writing_again_replaces_only_perfbots_files(project, tmp_path):
    store(project, [1.0, 1.0])
    write(project, tmp_path / "site")
    own = [tmp_path / "site" / name for name in ("CNAME", "perfbot-site/data-mine.js")]
    for path in own:
        path.write_text("mine")
    store(project, [1.0, 1.0, 1.0])
    write(project, tmp_path / "site")
    for path in own:
        assert path.read_text() == "mine"
        path.unlink()
    write(project, tmp_path / "fresh")
    assert contents(tmp_path / "site") == contents(tmp_path / "fresh")


@pytest.mark.parametrize("name", ["site", "site/index.html", "site/perfbot-site", "site/perfbot-site/app.js"])
def test_a_users_file_in_the_way_is_kept(project, tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(PerfbotError, match="in the way"):
        write(project, tmp_path / "site")
    assert (tmp_path / name).read_text() == "mine"


def test_regressions_come_newest_first_and_once_for_a_case(project, tmp_path):
    store(project, [1.0] * 12 + [2.0] * 12 + [1.0] * 12, "undone")
    store(project, [1.0] * 20 + [1.5] * 16, "stays")
    found = write(project, tmp_path / "site")["regressions"]
    assert [(one["id"], one["text"], one["metrics"], one["undone"]) for one in found] == [
        ("stays", "50% slower", ["latency", "throughput"], False),
        ("undone", "100% slower", ["latency", "throughput"], True),
    ]


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        ("https://x-access-token:secret@github.com/o/r.git", "https://github.com/o/r"),
        ("git@github.com:o/r.git", "https://github.com/o/r"),
        ("ssh://git@git.example.com:2222/team/o/r/", "https://git.example.com/team/o/r"),
        ("/srv/git/r.git", None),
        ("javascript:alert(1)", None),
    ],
)
def test_commits_link_to_origin_without_its_password(project, origin, expected):
    project.git("remote", "add", "origin", origin)
    assert data.web_address(Repository(project.root), None) == expected
    with pytest.raises(PerfbotError, match="not a web address"):
        data.web_address(Repository(project.root), "javascript:alert(1)")


def test_the_branchs_order_wins_over_dates(project, tmp_path):
    ids = commits(project, 4)
    dates = [f"2026-01-0{day}T00:00:00Z" for day in (4, 2, 3, 1)]
    Store(project.root).add(
        run(result("a"), id=commit, commit=commit, committed_at=date)
        for commit, date in zip(ids, dates, strict=True)
    )
    name = write(project, tmp_path)["commits"]
    assert re.findall("[0-9a-f]{40}", (tmp_path / site.ASSETS / f"{name}.js").read_text())[:4] == ids

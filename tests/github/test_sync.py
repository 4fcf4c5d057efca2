"""`perfbot sync` and the data branch, against a bare repository."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from perfbot.git import Repository
from perfbot.store import Store
from perfbot.store.branch import DataBranch, sync
from tests.github.support import invoke, run_record
from tests.support import Project


@pytest.fixture
def origin(tmp_path, project):
    project.commit({"code.py": "x = 1"})
    project.git("clone", "--quiet", "--bare", ".", str(tmp_path / "origin"))
    bare = Project(tmp_path / "origin", init=False)
    bare.git("config", "receive.denyNonFastForwards", "true")
    return bare


@pytest.fixture
def clone(tmp_path, origin):
    def clone(name, runs=0):
        copy = Project(tmp_path / name, init=False)
        copy.git("clone", "--quiet", "--depth=1", origin.root.as_uri(), ".")
        Store(copy.root).add(run_record("ab" * 20, f"../{name} é") for _ in range(runs))
        return copy

    return clone


def rows(project):
    with closing(sqlite3.connect(project.root / ".perfbot" / "results.db")) as db:
        return len(db.execute("select * from results").fetchall())


def test_eight_writers_at_once_lose_nothing(origin, clone):
    def write(writer):
        for _ in range(2):
            Store(writer.root).add([run_record("ab" * 20)])
            assert sync(Repository(writer.root), "perfbot-data")[1] == 1

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, [clone(f"writer-{number}") for number in range(8)]))
    fresh = clone("fresh")
    assert invoke(fresh.root, "sync").out == "Received 16 runs from origin's perfbot-data, and sent 0.\n"
    assert rows(fresh) == 16
    assert origin.git("rev-list", "--count", "perfbot-data") == "16"


def test_sync_leaves_the_users_work_alone_and_a_second_one_does_nothing(origin, clone, monkeypatch):
    mine = clone("mine", runs=2)
    mine.write({"code.py": "x = 2", "new.py": "y = 1"})
    mine.git("add", "new.py")
    for name in ("AUTHOR_NAME", "AUTHOR_EMAIL", "COMMITTER_NAME", "COMMITTER_EMAIL"):
        monkeypatch.delenv(f"GIT_{name}")
    before = mine.git("status", "--porcelain", "--branch"), mine.git("branch")
    assert "sent 2" in invoke(mine.root, "sync").out
    tip = origin.git("rev-parse", "perfbot-data")
    assert "Received 0 runs" in invoke(mine.root, "sync").out
    assert origin.git("rev-parse", "perfbot-data") == tip
    assert (mine.git("status", "--porcelain", "--branch"), mine.git("branch")) == before
    assert f"results/ab/{'ab' * 20}/mine/run-" in origin.git("ls-tree", "-r", "--name-only", tip)


def scribble(store):
    data = store.database.read_bytes()
    store.database.write_bytes(data[:4096] + data[4096:].replace(b"latency", b"lateXcy", 1))


@pytest.mark.parametrize(
    "damage",
    [
        lambda store: store.database.write_bytes(b"not a database" * 500),
        scribble,
        lambda store: shutil.rmtree(store.folder),
        lambda store: store.files.path(min(store.files.ids())).write_text('{"format": 1, "id'),
    ],
)
def test_damage_is_repaired_from_the_branch(clone, damage):
    mine = clone("mine", runs=3)
    invoke(mine.root, "sync")
    store = Store(mine.root)
    damage(store)
    assert invoke(mine.root, "sync").status == 0
    assert rows(mine) == len([store.files.read(name) for name in store.files.ids()]) == 3
    assert store.query("pragma integrity_check")[0][0] == "ok"


def test_a_broken_file_on_either_side_is_left_out_with_a_warning(clone):
    mine = clone("mine", runs=1)
    branch = DataBranch(Repository(mine.root), "perfbot-data")
    branch.fetch()
    branch.publish({"results/ab/abab/gpu/theirs.json": b"{", "results/stray.json": b""})
    Store(mine.root).files.path("ours").write_text("{")
    done = invoke(mine.root, "sync")
    assert done.status == 0 and "sent 1" in done.out
    assert "theirs.json" in done.err and "ours.json" in done.err


def test_what_stops_a_sync_is_explained(project, origin, clone, monkeypatch):
    monkeypatch.setattr("perfbot.store.branch._pause", lambda attempt: None)
    assert "no remote `origin`" in invoke(project.root, "sync").err
    mine = clone("mine", runs=1)
    hook = origin.root / "hooks" / "pre-receive"
    hook.write_text("#!/bin/sh\necho Protected branch >&2\nexit 1\n")
    hook.chmod(0o755)
    done = invoke(mine.root, "sync")
    assert done.status == 2 and "Protected branch" in done.err
    mine.write({"perfbot.toml": '[github]\ndata_branch = "main"'})
    assert "is not perfbot's" in invoke(mine.root, "sync").err
    shutil.rmtree(origin.root)
    assert "Cannot fetch" in invoke(mine.root, "sync").err
    assert rows(mine) == 1

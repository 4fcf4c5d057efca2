"""`perfbot sync` and the data branch, against a bare repository."""

import json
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
        Store(copy.root).add(run_record(copy.git("rev-parse", "HEAD"), f"../{name} é") for _ in range(runs))
        return copy

    return clone


def rows(project):
    with closing(sqlite3.connect(project.root / ".perfbot" / "results.db")) as db:
        return len(db.execute("select * from results").fetchall())


def test_eight_writers_at_once_lose_nothing(origin, clone):
    def write(writer):
        for _ in range(2):
            Store(writer.root).add([run_record(writer.git("rev-parse", "HEAD"))])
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
    mine.git("config", "push.gpgSign", "true")
    before = mine.git("status", "--porcelain", "--branch"), mine.git("branch")
    assert "sent 2" in invoke(mine.root, "sync").out
    tip = origin.git("rev-parse", "perfbot-data")
    assert "Received 0 runs" in invoke(mine.root, "sync").out
    assert origin.git("rev-parse", "perfbot-data") == tip
    assert (mine.git("status", "--porcelain", "--branch"), mine.git("branch")) == before
    assert f"/{mine.git('rev-parse', 'HEAD')}/mine/run-" in origin.git("ls-tree", "-r", "--name-only", tip)


@pytest.mark.parametrize("branch", [None, "not-pushed"])
def test_fields_of_a_later_release_survive_both_ways(clone, branch):
    writer, reader = clone("writer", runs=1), clone("reader")
    [file] = (writer.root / ".perfbot/runs").iterdir()
    record = json.loads(file.read_text()) | {"source": "local", "branch": branch, "from_the_future": [1]}
    file.write_text(json.dumps(record))
    for copy in (writer, reader):
        sync(Repository(copy.root), "perfbot-data")
    assert json.loads((reader.root / ".perfbot/runs" / file.name).read_text()) == record | {"branch": None}


def scribble(store):
    data = store.database.read_bytes()
    store.database.write_bytes(data[:4096] + data[4096:].replace(b"latency", b"lateXcy", 1))


def zero(store):
    path = store.files.path(min(store.files.ids()))
    path.write_bytes(bytes(path.stat().st_size))


@pytest.mark.parametrize(
    "damage",
    [
        lambda store: store.database.write_bytes(b"not a database" * 500),
        scribble,
        zero,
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
    Store(mine.root).files.path("unreadable").symlink_to("nowhere")
    done = invoke(mine.root, "sync")
    assert done.status == 0 and "sent 1" in done.out
    assert "theirs.json" in done.err and "ours.json" in done.err and "unreadable.json" in done.err


def test_what_stops_a_sync_is_explained(project, origin, clone, monkeypatch):
    monkeypatch.setattr("perfbot.store.branch._pause", lambda attempt: None)
    assert "no remote `origin`" in invoke(project.root, "sync").err
    mine = clone("mine", runs=1)
    hook = origin.root / "hooks" / "pre-receive"
    hook.write_text("#!/bin/sh\necho Protected branch >&2\nexit 1\n")
    hook.chmod(0o755)
    done = invoke(mine.root, "sync")
    assert done.status == 2 and "Protected branch" in done.err
    hook.write_text(
        "#!/bin/sh\nprintf 'error: GH013: Violations.\\n\\n- Commits must be signed.\\n' >&2\nexit 1\n"
    )
    refusal = invoke(mine.root, "sync").err
    assert "must be signed" in refusal and "Settings > Rules" in refusal and "contents: write" not in refusal
    mine.write({"perfbot.toml": '[github]\ndata_branch = "main"'})
    assert "is not perfbot's" in invoke(mine.root, "sync").err
    shutil.rmtree(origin.root)
    assert "Cannot fetch" in invoke(mine.root, "sync").err
    assert rows(mine) == 1


def test_only_imports_and_clean_runs_of_pushed_commits_are_sent(origin, clone):
    mine = clone("mine")
    pushed = mine.git("rev-parse", "HEAD")
    mine.git("switch", "--quiet", "--create", "unannounced")
    local = mine.commit()
    sent = [run_record(pushed, branch="unannounced"), run_record("abcd", source="import")]
    kept = [
        run_record(local),
        run_record(pushed, head=local),
        run_record(pushed, overrides={"data": "/customers"}),
        run_record(pushed, stacks={"head_with": ["private==1"]}),
        run_record(pushed, base=pushed, dirty=True),
        run_record(pushed, head=pushed),
    ]
    Store(mine.root).add([*sent, *kept])
    done = invoke(mine.root, "sync")
    assert "sent 2" in done.out and "--set: 6" in done.err
    published = origin.git("grep", "-h", ".", "perfbot-data")
    assert all(f'"{run.id}"' in published for run in sent) and "unannounced" not in published
    mine.git("push", "--quiet", "origin", "unannounced")
    # Someone else moves a branch to a commit that this clone lacks.
    later = origin.git("commit-tree", "-p", "main", "-m", "Later", "main^{tree}")
    origin.git("update-ref", "refs/heads/main", later)
    assert "sent 2" in invoke(mine.root, "sync").out


@pytest.mark.parametrize("how", ["by a commit", "by rewriting"])
def test_a_deleted_run_stays_deleted(origin, clone, how):
    mine, admin = clone("mine", runs=2), clone("admin")
    invoke(mine.root, "sync")
    admin.git("fetch", "--quiet", "origin", "perfbot-data:data")
    admin.git("switch", "--quiet", "data")
    path = admin.git("ls-files", "results").split()[0]
    admin.git("rm", "--quiet", path)
    if how == "by a commit":
        # As in a clone that never synced, and got the run by importing the same file.
        next((mine.root / ".perfbot").glob("synced-*")).unlink()
    admin.git("commit", "--quiet", "--message=Purge", *["--amend"] * (how == "by rewriting"))
    origin.git("config", "receive.denyNonFastForwards", "false")
    admin.git("push", "--quiet", "--force", "origin", "data:perfbot-data")
    assert "sent 0" in invoke(mine.root, "sync").out
    assert path not in origin.git("ls-tree", "-r", "--name-only", "perfbot-data")


@pytest.mark.parametrize("omitted", ["blob:none", "tree:0"])
def test_a_partial_clone_makes_few_fetches(origin, clone, tmp_path, omitted):
    invoke(clone("mine", runs=20).root, "sync")
    origin.git("config", "uploadpack.allowFilter", "true")
    partial = Project(tmp_path / "partial", init=False)
    partial.git("clone", "--quiet", f"--filter={omitted}", origin.root.as_uri(), ".")
    assert "Received 20" in invoke(partial.root, "sync", GIT_TRACE=tmp_path / "trace").out
    assert (tmp_path / "trace").read_text().count("built-in: git upload-pack") <= 3


def test_a_partial_clone_adds_a_file_without_downloading_the_others(origin, clone, tmp_path):
    invoke(clone("mine", runs=3).root, "sync")
    origin.git("config", "uploadpack.allowFilter", "true")
    partial = Project(tmp_path / "partial", init=False)
    partial.git("clone", "--quiet", "--filter=blob:none", origin.root.as_uri(), ".")
    branch = DataBranch(Repository(partial.root), "perfbot-data")
    branch.fetch()
    assert branch.publish({"note": b"New."}) == 1
    assert (
        partial.git("rev-list", "--objects", "--missing=print", branch.tip, "--", "results").count("?") == 3
    )
    assert "[skip ci]" in origin.git("log", "-1", "perfbot-data")

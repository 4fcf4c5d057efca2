import pytest

from perfbot.store import Store, index
from perfbot.store.files import RunFiles
from tests.history.builders import run

COUNT = "select count(*) from results"


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path)
    store.add(run(f"{number:07x}", 1) for number in range(5))
    return store


def spy(monkeypatch, method):
    calls, original = [], getattr(RunFiles, method)
    monkeypatch.setattr(RunFiles, method, lambda self, *rest: calls.append(rest) or original(self, *rest))
    return calls


def test_adding_a_run_reads_no_other(store, monkeypatch):
    reads = spy(monkeypatch, "read")
    (added,) = store.add([run("abcdef0", 1)])
    assert store.query(COUNT)[0][0] == 6
    assert reads == [(added,)]


def test_a_settled_folder_is_listed_again_only_once_it_changes(store, monkeypatch):
    monkeypatch.setattr(index, "SETTLED_NS", -(10**9))
    store.refresh()
    listings = spy(monkeypatch, "ids")
    assert (store.query(COUNT)[0][0], listings) == (5, [])
    before = store.files.folder.stat().st_ctime_ns
    min(store.files.folder.iterdir()).unlink()
    # The file system's clock may not have ticked yet, which is what SETTLED_NS waits for.
    while store.files.folder.stat().st_ctime_ns == before:
        store.files.folder.touch()
    assert store.query(COUNT)[0][0] == 4


def test_a_run_file_mended_in_place_is_taken_in(store, monkeypatch):
    monkeypatch.setattr(index, "SETTLED_NS", -(10**9))
    path = min(store.files.folder.iterdir())
    whole = path.read_bytes()
    path.write_bytes(whole[:20])
    store.refresh(rebuild=True)
    assert store.query(COUNT)[0][0] == 4
    path.write_bytes(whole)
    assert store.query(COUNT)[0][0] == 5

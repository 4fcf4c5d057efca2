import pytest

from perfbot.store import Store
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


def test_a_run_that_is_gone_leaves_the_index(store):
    min(store.files.folder.iterdir()).unlink()
    assert store.query(COUNT)[0][0] == 4


def test_a_run_file_mended_in_place_is_taken_in(store):
    path = min(store.files.folder.iterdir())
    whole = path.read_bytes()
    path.write_bytes(whole[:20])
    store.refresh(rebuild=True)
    assert store.query(COUNT)[0][0] == 4
    path.write_bytes(whole)
    assert store.query(COUNT)[0][0] == 5

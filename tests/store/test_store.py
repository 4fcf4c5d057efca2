import shutil
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest

from perfbot import records
from perfbot.errors import PerfbotError
from perfbot.records import CaseResult, Comparison, Machine, Metric, Run
from perfbot.report import render
from perfbot.store import Store
from tests.support import holds

SAMPLES = Path(__file__).parent / "formats"
COLUMNS = "commit_id committed_at machine benchmark variant params metric unit value source dirty"


def case(*samples, name="work", outcome="ok"):
    metric = Metric(unit="s", value=samples[0], samples=(samples,), levels=samples[:1])
    return CaseResult(id=name, benchmark=name, outcome=outcome, metrics={"latency": metric})


def run(name, *cases):
    return Run(
        id=name, commit="a" * 40, created_at="2026-01-01T00:00:00Z", machine=Machine(name="box"), cases=cases
    )


def values(store):
    return [row["value"] for row in store.query("select value from results order by value")]


def test_the_view_has_its_promised_columns_and_only_cases_that_ran(tmp_path):
    store = Store(tmp_path)
    store.add([run("one", case(1.0, name="'); drop table runs; --"), case(2.0, outcome="wrong_output"))])
    (row,) = store.query("select * from results")
    assert row.keys()[:11] == COLUMNS.split()
    assert row["benchmark"] == "'); drop table runs; --"


def test_a_stored_run_never_changes(tmp_path):
    store = Store(tmp_path)
    assert store.add([run("one", case(1.0))]) == ["one"]
    assert store.add([run("one", case(2.0))]) == []
    assert values(store) == [1.0]


def drop_view(path):
    with sqlite3.connect(path) as db:
        db.execute("drop view results")


DAMAGE = {
    "missing": Path.unlink,
    "garbage": lambda path: path.write_bytes(b"not a database" * 100),
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:6000]),
    "pages zeroed": lambda path: path.write_bytes((data := path.read_bytes())[:8192].ljust(len(data), b"\0")),
    "no view": drop_view,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index_is_rebuilt(tmp_path, damage):
    store = Store(tmp_path)
    store.add([run("one", case(1.0)), run("two", case(2.0))])
    DAMAGE[damage](store.database)
    assert values(store) == [1.0, 2.0]


def test_indexed_runs_are_not_read_again_and_a_broken_file_hides_no_other(tmp_path):
    store = Store(tmp_path)
    store.add([run("one", case(1.0))])
    store.files.path("one").write_text("unreadable now")
    store.files.path("broken").write_text("{")
    store.add([run("two", case(2.0))])
    assert values(store) == [1.0, 2.0]


def test_writers_at_once_lose_nothing(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: Store(tmp_path).add([run(f"r{number}", case(number))]), range(16)))
    assert values(Store(tmp_path)) == list(range(16))


@pytest.mark.parametrize(
    "sql", ["delete from runs", "drop view results", "attach '{}' as x", "vacuum into '{}'"]
)
def test_sql_cannot_write(tmp_path, sql):
    store = Store(tmp_path)
    store.add([run("one", case(1.0))])
    with pytest.raises(PerfbotError, match="read-only"):
        store.query(sql.format(tmp_path / "copy.db"))
    assert values(store) == [1.0]
    assert not (tmp_path / "copy.db").exists()


def test_a_journal_is_stored_only_once_its_writer_is_gone(tmp_path):
    store = Store(tmp_path)
    journal = store.begin(run("killed"))
    for one in (case(1.0, 2.0), case(9.0), case(5.0, name="bad"), case(5.0, name="bad", outcome="failed")):
        journal.append(one)
    journal.file.write(b'{"id": "half a li')
    assert values(store) == []
    journal.close()
    assert values(store) == [2.0]
    stored = store.files.read("killed")
    assert (stored.interrupted, stored.cases[0].metrics["latency"].samples) == (True, ((1.0, 2.0), (9.0,)))


@pytest.mark.parametrize(("name", "kind"), [("run-1.json", Run), ("comparison-1.json", Comparison)])
def test_a_file_of_format_1_opens_whole(name, kind):
    record = records.read(SAMPLES / name, kind)
    opened = msgspec.json.decode(records.to_json(record) if kind is Run else render([record], "json"))
    assert holds(opened, msgspec.json.decode((SAMPLES / name).read_bytes()))


def test_a_run_of_format_1_is_indexed(tmp_path):
    store = Store(tmp_path)
    store.files.folder.mkdir(parents=True)
    shutil.copy(SAMPLES / "run-1.json", store.files.folder)
    metrics = [row["metric"] for row in store.query("select distinct metric from results order by 1")]
    assert metrics == ["latency", "peak_memory", "throughput"]


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(PerfbotError, match="Upgrade perfbot"):
        records.from_json(b'{"format": 2}', Run, "run.json")


@pytest.mark.parametrize("index", ["behind", "missing", "garbage"])
def test_a_store_that_cannot_be_written_can_be_read(tmp_path, index):
    store = Store(tmp_path)
    store.add([run("one", case(1.0))])
    store.files.write(run("two", case(2.0)))
    if index != "behind":
        DAMAGE[index](store.database)
    # Permissions would not stop root.
    (store.folder / "lock").unlink()
    (store.folder / "lock").symlink_to(tmp_path / "absent" / "lock")
    assert values(store) == values(store) == [1.0, 2.0]


def test_an_index_that_cannot_be_written_loses_no_run(tmp_path):
    store = Store(tmp_path)
    store.database.mkdir(parents=True)
    assert store.add([run("one", case(1.0))]) == ["one"]
    assert values(store) == [1.0]


def test_ctrl_c_stops_an_endless_query(tmp_path):
    store = Store(tmp_path)
    store.refresh()
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            store.query(
                "with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n"
            )
    finally:
        signal.signal(signal.SIGVTALRM, previous)

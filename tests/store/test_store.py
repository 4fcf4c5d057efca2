import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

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


def test_reading_does_not_load_sqlite_utils(tmp_path):
    Store(tmp_path).add([run("one", case(1.0))])
    code = (
        "import pathlib, sys; from perfbot.store import Store; "
        "print(len(Store(pathlib.Path()).runs()), 'sqlite_utils' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "1 False\n"


def test_runs_come_oldest_first_by_machine_and_commit_and_asking_creates_no_store(tmp_path):
    store = Store(tmp_path)
    assert store.runs() == []
    assert not store.folder.exists()
    store.add([replace(run("later"), created_at="2026-01-02T00:00:00Z", installed=("torch",))])
    store.add([run("old"), replace(run("other"), commit="b" * 40, machine=Machine(name="mac"))])
    installed = [(stored.name, stored.installed) for stored in store.runs(machine="box")]
    assert installed == [("old", set()), ("later", {"torch"})]
    assert [stored.name for stored in store.runs(commit="b" * 40)] == ["other"]


def test_a_series_without_a_variant_or_a_direction_is_found_again(tmp_path):
    store = Store(tmp_path)
    metrics = {"mfu": Metric(unit="%", value=1.0, higher_is_better=None)}
    for name in ("one", "two"):
        store.add([run(name, replace(case(1.0), metrics=metrics))])
    (series,) = store.series()
    assert len(store.measurements([series["id"]])) == 2


def test_an_update_that_is_interrupted_leaves_no_run_half_indexed(tmp_path, monkeypatch):
    store = Store(tmp_path)
    store.refresh()
    store.files.write_all(run(f"r{number:03}", case(number)) for number in range(200))
    read = store.files.read
    monkeypatch.setattr(
        store.files,
        "read",
        lambda name: signal.default_int_handler(0, None) if name == "r150" else read(name),
    )
    with pytest.raises(KeyboardInterrupt):
        store.refresh()
    monkeypatch.undo()
    store.files.write_all([run("first", case(-1.0))])
    assert values(store) == list(range(-1, 200))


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
    store.files.write_all([run("two", case(2.0))])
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

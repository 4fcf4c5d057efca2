"""The index's schema, and the rows that a run adds to it."""

import functools
import json
import logging
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

from perfbot.errors import PerfbotError
from perfbot.records import MEASURED, Run
from perfbot.store.files import RunFiles

log = logging.getLogger(__name__)

# An index with another version is rebuilt, so a change of schema needs no migration.
SCHEMA_VERSION = 7
RUNS = {
    "name": str,
    "commit_id": str,
    "committed_at": str,
    "created_at": str,
    "machine": str,
    "hardware": str,
    "libraries": str,
    "source": str,
    "branch": str,
    "dirty": bool,
    "overridden": bool,
    "base_commit": str,
    "head_commit": str,
    "edited_benchmarks": bool,
    "threads": str,
    "installation": int,
}
SERIES = {
    "machine": str,
    "case_id": str,
    "benchmark": str,
    "variant": str,
    "params": str,
    "metric": str,
    "unit": str,
    "higher_is_better": bool,
    "exact": bool,
}
# These tables have a row for each result, so they are made and filled in plain SQL. `without rowid` keeps a
# series together on disk, and sqlite-utils can declare neither that nor a partial index.
BULK_TABLES = """
create table measurements (
    series integer not null references series (id), run integer not null references runs (id),
    value real not null, stdev real, definition text, change real, change_low real, change_high real,
    verdict text, origin text,
    primary key (series, run)
) without rowid;
create index measurements_by_run on measurements (run);
create unique index imported_once on measurements (series, origin, value) where origin is not null;
create table failures (
    run integer not null references runs (id), case_id text not null, benchmark text not null, variant text,
    params text not null, outcome text not null, reason text
);
"""
# The views are what users are promised. The tables under them may change.
VIEWS = """
create view results as
select runs.commit_id, runs.committed_at, runs.machine, series.benchmark, series.variant, series.params,
       series.metric, series.unit, measurements.value, runs.source, runs.dirty,
       runs.name as run_id, series.case_id, runs.branch, runs.overridden, runs.base_commit, measurements.change,
       measurements.change_low, measurements.change_high, measurements.verdict, runs.libraries
from measurements join runs on runs.id = measurements.run join series on series.id = measurements.series;
create view outcomes as
select runs.commit_id, runs.committed_at, runs.machine, cases.benchmark, cases.variant, cases.params,
       cases.outcome, cases.reason, runs.source, runs.dirty, runs.name as run_id, cases.case_id, runs.branch,
       runs.overridden
from runs join (
    select distinct run, case_id, benchmark, variant, params, 'ok' as outcome, null as reason
    from measurements join series on series.id = measurements.series
    where (run, case_id) not in (select run, case_id from failures where outcome = 'over_limit')
    union all select * from failures
) as cases on cases.run = runs.id;
create view libraries as
select runs.commit_id, runs.committed_at, runs.machine, library.key as library, library.value as version,
       runs.source, runs.dirty, runs.name as run_id, runs.branch
from runs, json_each(runs.libraries) as library;
"""

# Equal values give equal text, which SQL can compare.
canonical = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode


class Tables:
    def __init__(self, connection: sqlite3.Connection) -> None:
        # Importing it loads numpy and any installed pandas, which commands that only read do not need.
        from sqlite_utils import Database

        # Plugins are other people's code, and some jobs that store results hold a token.
        self.db = Database(connection, execute_plugins=False)
        # A look-up costs as much as dozens of measurements, and most runs have the same series.
        self.row_id = functools.cache(lambda table, **row: self.db.table(table).lookup(row))

    def create(self) -> None:
        with self.db.atomic():
            self.db.create_table("installations", {"names": str}, pk="id")
            self.db.create_table("series", SERIES, pk="id")
            runs = self.db.create_table("runs", RUNS, pk="id", foreign_keys=["installation"])
            runs.create_index(["name"], unique=True)
            runs.create_index(["commit_id"])
            self.db.executescript(f"{BULK_TABLES} {VIEWS} pragma user_version = {SCHEMA_VERSION};")

    def add(self, files: RunFiles, names: Iterable[str]) -> None:
        """Adds the runs in one transaction. They need not fit in memory together."""
        with self.db.atomic():
            self.db.table("runs").insert_all(self._run_rows(files, names))

    def _run_rows(self, files: RunFiles, names: Iterable[str]) -> Iterator[dict[str, Any]]:
        """Inserts each run's results and yields its own row. It picks the ids, so those rows can go in batches."""
        (first_key,) = self.db.execute("select coalesce(max(id), 0) + 1 from runs").fetchone()
        for key, name in enumerate(sorted(names), first_key):
            try:
                run = files.read(name)
            except PerfbotError as error:
                log.warning("Left out a stored run. %s", error)
                continue
            self._add_results(key, run)
            hardware = {
                field: getattr(run.machine, field) for field in ("cpu", "cores", "accelerators", "os")
            }
            yield {
                "id": key,
                "name": name,
                "commit_id": run.commit,
                "committed_at": run.committed_at,
                "created_at": run.created_at,
                "machine": run.machine.name,
                "hardware": canonical(hardware),
                "libraries": canonical(run.libraries),
                "source": run.source,
                "branch": run.branch,
                "dirty": run.dirty,
                "overridden": bool(run.overrides or run.stacks),
                "base_commit": run.base,
                "head_commit": run.head,
                "edited_benchmarks": run.edited_benchmarks,
                "threads": run.machine.threads,
                "installation": self.row_id("installations", names=canonical(run.installed)),
            }

    def _add_results(self, key: int, run: Run) -> None:
        rows = []
        for case in run.cases:
            params = canonical(case.params)
            if case.outcome != "ok":
                failure = (key, case.id, case.benchmark, case.variant, params, case.outcome, case.reason)
                self.db.execute("insert into failures values (?, ?, ?, ?, ?, ?, ?)", failure)
            if case.outcome not in MEASURED:
                continue
            for metric_name, metric in case.metrics.items():
                series = self.row_id(
                    "series",
                    machine=run.machine.name,
                    case_id=case.id,
                    benchmark=case.benchmark,
                    variant=case.variant,
                    params=params,
                    metric=metric_name,
                    unit=metric.unit,
                    higher_is_better=metric.higher_is_better,
                    exact=metric.exact,
                )
                paired = metric.paired
                low, high = (paired and paired.interval) or (None, None)
                change = (paired and paired.change, low, high, paired and paired.verdict)
                origin = None if metric.repeat is None else f"{run.imported_as} {metric.repeat}"
                rows.append((series, key, metric.value, metric.stdev, case.definition, *change, origin))
        self.db.conn.executemany(
            "insert or ignore into measurements values (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows
        )

"""`.perfbot/` in the repository's root: run files, and the SQLite index over them."""

import json
import logging
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

from perfbot.errors import PerfbotError
from perfbot.files import locked
from perfbot.records import Run
from perfbot.store import index, journal
from perfbot.store.files import RunFile, RunFiles
from perfbot.store.rows import MeasurementRow, StoredRun

log = logging.getLogger(__name__)

READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, 33}  # 33: a recursive query
READING_PRAGMAS = {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "integrity_check"}
# Python sees Ctrl-C only while it runs, so SQLite calls it after this many of its own instructions.
INSTRUCTIONS_BETWEEN_CHECKS = 100_000


class Store:
    """All of perfbot's SQL is behind this class. It is safe to use from several processes at once."""

    def __init__(self, root: Path) -> None:
        self.folder = root / ".perfbot"
        self.files = RunFiles(self.folder / "runs")
        self.journals = self.folder / "pending"
        self.database = self.folder / "results.db"
        self._in_memory: sqlite3.Connection | None = None

    def add(self, runs: Iterable[Run | RunFile]) -> list[str]:
        """Stores and indexes runs, and returns the ids of those that were not there before."""
        with self.writing():
            added = self.files.write_all(runs)
        try:
            self.refresh()
        except PerfbotError as error:
            log.warning("The results are stored, but not yet indexed. %s", error)
        return added

    def begin(self, run: Run) -> journal.Journal:
        """A journal for a run under way. If its process dies, the next command stores what it holds."""
        with self.writing():
            return journal.Journal(self.journals, run)

    def refresh(self, *, rebuild: bool = False) -> None:
        """Indexes new run files. A missing or damaged index is rebuilt."""
        with self.writing():
            journal.recover(self.journals, self.files)
            index.update(self.database, self.files, rebuild=rebuild)

    def runs(self, *, machine: str | None = None, commit: str | None = None) -> list[StoredRun]:
        """Returns the runs, oldest first."""
        rows = self._rows(
            """
            select installation, id, name, commit_id, coalesce(committed_at, created_at), created_at, source,
                   branch, dirty, overridden, hardware, libraries, base_commit, head_commit, edited_benchmarks,
                   threads, machine
            from runs where machine = coalesce(?, machine) and commit_id = coalesce(?, commit_id)
            order by created_at, name
            """,
            machine,
            commit,
        )
        # Thousands of runs share each set. They are read second, as another process may add runs meanwhile.
        installed = {
            key: frozenset(json.loads(names))
            for key, names in self._rows("select id, names from installations")
        }
        return [StoredRun(installed[row[0]], *row[1:]) for row in rows]

    def series(self) -> list[sqlite3.Row]:
        """Returns each series' `id` and the columns of `tables.SERIES`, in the order of their arrival."""
        return self._rows("select * from series order by id")

    def measured_series(self) -> set[int]:
        """Returns the ids of the series that have a result which was not imported."""
        sql = "select distinct series from measurements join runs on runs.id = run where source != 'import'"
        return {row[0] for row in self._rows(sql)}

    def measurements(self, series: list[int]) -> list[MeasurementRow]:
        sql = """
            select series, run, value, stdev, definition, change, change_low, change_high, verdict
            from measurements where series in (select value from json_each(?))
        """
        return [MeasurementRow(*row) for row in self._rows(sql, json.dumps(series))]

    def failures(self, with_skips_of: list[str]) -> list[sqlite3.Row]:
        """Returns the cases that were not `ok`. Skips are many, so only those of the given cases are included."""
        sql = """
            select run, machine, case_id, outcome, reason from failures join runs on runs.id = run
            where outcome != 'skipped' or case_id in (select value from json_each(?))
        """
        return self._rows(sql, json.dumps(with_skips_of))

    def query(self, sql: str, *parameters: object) -> list[sqlite3.Row]:
        """Runs one read-only statement on an index that is up to date."""
        try:
            try:
                return self._query(sql, parameters)
            except sqlite3.DatabaseError as error:
                # Damage deep in the file shows only when a query reaches it.
                if type(error) is not sqlite3.DatabaseError or "authorized" in str(error):
                    raise
                return self._query(sql, parameters, rebuild=True)
        except (sqlite3.Error, sqlite3.Warning, ValueError) as error:
            if str(error) == "interrupted":
                raise KeyboardInterrupt from None
            if "authoriz" in str(error) or "because it is a view" in str(error):
                raise PerfbotError("The store is read-only in SQL. Use a SELECT statement.") from None
            raise PerfbotError(
                f"SQLite refused the query: {error}. `pragma table_info(results)` lists the columns."
            ) from None

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Holds the store's lock, which is not re-entrant."""
        try:
            self.folder.mkdir(exist_ok=True)
            if not (self.folder / ".gitignore").exists():
                (self.folder / ".gitignore").write_text("*\n")
            (self.folder / "lock").touch()
            with locked(self.folder / "lock"):
                yield
        except (OSError, sqlite3.Error) as error:
            raise PerfbotError(
                f"Cannot write to {self.folder}: {error}. Check its permissions and the free disk space."
            ) from None

    def _rows(self, sql: str, *parameters: object) -> list[sqlite3.Row]:
        """Runs one of perfbot's own queries, none of which may create a store where there is none."""
        return self.query(sql, *parameters) if self.files.folder.is_dir() else []

    def _query(self, sql: str, parameters: Sequence[object], *, rebuild: bool = False) -> list[sqlite3.Row]:
        """Reads the index on disk or, where that cannot be brought up to date, a copy in memory."""
        if rebuild or not self._in_memory:
            try:
                self.refresh(rebuild=rebuild)
            except PerfbotError as error:
                log.debug("Indexing in memory. %s", error)
                self._in_memory = index.in_memory(self.files)
        opened = (
            nullcontext(self._in_memory) if self._in_memory else closing(index.open_to_read(self.database))
        )
        with opened as db:
            db.row_factory = sqlite3.Row
            # Table-valued functions register themselves on first use, which the authorizer would refuse.
            db.execute("select 1 from json_each('[]'), json_tree('[]'), pragma_table_info('runs')").fetchall()
            # Opening the file read-only does not stop ATTACH or VACUUM INTO from writing other files.
            db.set_authorizer(_only_reading)
            db.set_progress_handler(lambda: 0, INSTRUCTIONS_BETWEEN_CHECKS)
            return db.execute(sql, parameters).fetchall()


def _only_reading(action: int, subject: str | None, *_: str | None) -> int:
    reading = action in READING or (action == sqlite3.SQLITE_PRAGMA and subject in READING_PRAGMAS)
    return sqlite3.SQLITE_OK if reading else sqlite3.SQLITE_DENY

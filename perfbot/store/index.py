"""Keeps the SQLite index in line with the run files. It holds nothing else, so it can always be rebuilt."""

import sqlite3
from contextlib import closing
from pathlib import Path

from perfbot.store.files import RunFiles
from perfbot.store.tables import SCHEMA_VERSION, Tables

# A run adds a row to every series, and the last page of each should stay in memory.
CACHE_KIB = 64 * 1024
# SQLite's words for a lock, a full disk and a lack of permission. Rebuilding mends none of those.
NOT_DAMAGE = ("locked", "full", "readonly", "unable to open")


def update(path: Path, files: RunFiles, *, rebuild: bool) -> None:
    """Brings the index into line with the run files, reading only those that it lacks."""
    if rebuild:
        for suffix in ("", "-journal", "-wal", "-shm"):
            path.with_name(path.name + suffix).unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=60)) as db:
            _update(db, files)
    except sqlite3.DatabaseError as error:
        if rebuild or any(cause in str(error) for cause in NOT_DAMAGE):
            raise
        update(path, files, rebuild=True)


def in_memory(files: RunFiles) -> sqlite3.Connection:
    """An index for a store that cannot be written."""
    db = sqlite3.connect(":memory:")
    _update(db, files)
    return db


def open_to_read(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, timeout=60)


def _update(db: sqlite3.Connection, files: RunFiles) -> None:
    """Uses `Tables` only if there is something to add, so that reading does not wait for sqlite-utils."""
    if not db.execute("select 1 from sqlite_master").fetchall():
        Tables(db).create()
    if db.execute("pragma user_version").fetchone()[0] != SCHEMA_VERSION:
        raise sqlite3.DatabaseError("the index has another schema")
    db.execute("select * from results limit 1").fetchall()
    indexed = {name for (name,) in db.execute("select name from runs")}
    stored = files.ids()
    if indexed - stored:
        # A run that is gone may have stood for copies of its results in others.
        raise sqlite3.DatabaseError("the index holds a run that is gone")
    if missing := stored - indexed:
        db.execute(f"pragma cache_size = -{CACHE_KIB}")
        Tables(db).add(files, missing)

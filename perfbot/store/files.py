"""Immutable run files: `runs/<id>.json`."""

import os
import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from perfbot import records
from perfbot.records import Run, timestamp

# Past this many files, flushing the whole disk once is quicker than flushing each.
FLUSHED_SINGLY = 256


def new_run_id() -> str:
    return f"{timestamp().replace('-', '').replace(':', '')}-{secrets.token_hex(6)}"


class RunFile(NamedTuple):
    """A run as someone else wrote it. Writing it anew would drop the fields that a later release has added."""

    id: str
    data: bytes


class RunFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, run_id: str) -> Path:
        return self.folder / f"{run_id}.json"

    def ids(self) -> set[str]:
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        return {name[:-5] for name in names if name.endswith(".json") and not name.startswith(".")}

    def read(self, run_id: str) -> Run:
        return records.read(self.path(run_id), Run)

    def write_all(self, runs: Iterable[Run | RunFile]) -> list[str]:
        """Writes each file whole or not at all, and returns the ids that were not taken.

        No run appears until all are on disk. The caller holds the store's lock.
        """
        drafts = self.folder.with_name("drafts")
        # A process that was killed may have left some.
        shutil.rmtree(drafts, ignore_errors=True)
        drafts.mkdir(parents=True)
        written: dict[str, None] = {}
        try:
            for run in runs:
                name = f"{msgspec.convert(run.id, records.RunId)}.json"
                if run.id in written or os.path.exists(f"{self.folder}/{name}"):
                    continue
                written[run.id] = None
                with open(f"{drafts}/{name}", "wb") as file:
                    file.write(run.data if isinstance(run, RunFile) else msgspec.json.encode(run))
                    if len(written) <= FLUSHED_SINGLY:
                        file.flush()
                        os.fsync(file.fileno())
            if len(written) > FLUSHED_SINGLY:
                os.sync()
            if written:
                self.folder.mkdir(exist_ok=True)
            for run_id in written:
                os.rename(f"{drafts}/{run_id}.json", f"{self.folder}/{run_id}.json")
        finally:
            shutil.rmtree(drafts, ignore_errors=True)
        return list(written)

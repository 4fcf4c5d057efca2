"""Immutable run files: `runs/<id>.json`."""

import os
import secrets
from pathlib import Path

import msgspec

from perfbot import records
from perfbot.clock import timestamp
from perfbot.records import Run


def new_run_id() -> str:
    return f"{timestamp().replace('-', '').replace(':', '')}-{secrets.token_hex(6)}"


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

    def write(self, run: Run) -> bool:
        """Writes the file whole or not at all. Returns False, and changes nothing, if the id is taken."""
        path = self.path(msgspec.convert(run.id, records.RunId))
        if path.exists():
            return False
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f".{secrets.token_hex(8)}.draft"
        try:
            with draft.open("wb") as file:
                file.write(msgspec.json.encode(run))
                file.flush()
                os.fsync(file.fileno())
            draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)
        return True

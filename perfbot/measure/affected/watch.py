"""Collects what traced workers use of a checkout. Access times tell of the reads that Python does not see.

The checkout is walked at the start and at the end, so a case costs no more in a large repository.
"""

import contextlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perfbot import secrets
from perfbot.measure.affected.diff import paths_in
from perfbot.measure.workspace.sides import Side

# A kind, which is mostly a field of `Trace`, and a name. A line follows the path of code that ran,
# and whether it had an access time follows that of an opened file.
Finding = tuple[Any, ...]


@dataclass
class Watch:
    side: Side
    # Where workers append their findings.
    file: Path
    # The files before any case ran, with their modification times.
    initial: dict[str, int] = field(default_factory=dict)

    def begin(self) -> None:
        """Call it once a worker has started, which makes the side's own folders."""
        if not self.initial:
            self.initial = self._files()
            for path in self.initial:
                self._clear_access_time(path)

    def new_findings(self) -> list[Finding]:
        with self.file.open("a+b") as file:
            file.seek(0)
            lines = file.read()
            file.truncate(0)
        # They are stored, and a path that is masked would match no file.
        findings = secrets.mask_all(list(map(json.loads, lines.splitlines())))
        masked = [name for _, name, *_ in findings if "***" in name]
        return [
            *map(tuple, findings),
            *(("doubts", f"it uses {name}, whose name holds a secret") for name in masked),
        ]

    def end_case(self, findings: Sequence[Finding]) -> None:
        """Clear the access times that Python set. One that was there before Python's first read is native code's."""
        was_accessed = {path: rest for kind, path, *rest in reversed(findings) if kind == "opened"}
        for path in was_accessed.keys() & self.initial.keys():
            if not any(was_accessed[path]):
                self._clear_access_time(path)

    def unnoted_use(self) -> tuple[list[Finding], bool]:
        """Return what native code read, for whichever case, and whether any case left a file behind."""
        files = self._files()
        findings: list[Finding] = []
        for path in files.keys() & self.initial.keys():
            if not path.startswith("../") and (self.side.checkout / path).stat().st_atime:
                # Native code may have listed that folder too, or looked for the file's companions.
                findings += [("read", path), ("listed", os.path.dirname(path) or ".")]
        return findings, not files.items() <= self.initial.items()

    def keeps_access_times(self) -> bool:
        probe = self.file.with_suffix(".probe")
        probe.write_bytes(b"?")
        os.utime(probe, ns=(0, probe.stat().st_mtime_ns))
        probe.read_bytes()
        return probe.stat().st_atime_ns > 0

    def _files(self) -> dict[str, int]:
        """The side's temporary and home folders lie beside its checkout, and begin with its name."""
        checkout = self.side.checkout
        files = (root / path for root in checkout.parent.glob(f"{checkout.name}*") for path in paths_in(root))
        return {
            os.path.relpath(file, checkout): file.stat().st_mtime_ns
            for file in files
            if not file.is_symlink() and file.is_file()
        }

    def _clear_access_time(self, path: str) -> None:
        # A case may have deleted it.
        with contextlib.suppress(OSError):
            file = self.side.checkout / path
            os.utime(file, ns=(0, file.stat().st_mtime_ns))

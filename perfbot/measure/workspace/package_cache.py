"""Installed packages, kept between runs under a key. Any number of jobs may share the cache, and be killed.

An entry is whole once it holds its size. A job holds a shared lock on each entry that it uses, which the system frees
however the job ends, and only an entry that nobody holds is ever removed.
"""

import contextlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from perfbot.errors import PerfbotError
from perfbot.files import cache_home, locked

# The profiler knows a library by this name in its path.
PACKAGES = "site-packages"
SIZE = "size"


class PackageCache(contextlib.ExitStack):
    def __init__(self, limit_bytes: float) -> None:
        super().__init__()
        self.home = cache_home() / "environments"
        self.limit_bytes = limit_bytes

    def get(self, key: str, fill: Callable[[Path], None]) -> Path:
        """Return the entry's packages, which stay until the cache is closed. `fill` writes them if they are missing."""
        entry = self.home / key
        packages, size = entry / PACKAGES, entry / SIZE
        # This runs when the cache is closed, after the entry's lock is freed.
        self.callback(self._trim)
        try:
            self.home.mkdir(parents=True, exist_ok=True)
            with locked(self.home):
                (entry / "lock").mkdir(parents=True, exist_ok=True)
                self.enter_context(locked(entry, shared=True))
                os.utime(entry)
            # A second job that wants the same packages waits here for the first.
            with locked(entry / "lock"):
                if not _size(entry):
                    shutil.rmtree(packages, ignore_errors=True)
                    packages.mkdir()
                    fill(packages)
                    size.write_text(str(1 + sum(file.lstat().st_size for file in entry.rglob("*"))))
        except OSError as error:
            raise PerfbotError(
                f"Cannot use the package cache {self.home}: {error.strerror}. "
                "Set PERFBOT_CACHE_DIR to a folder that you can write to."
            ) from None
        return packages

    def _trim(self) -> None:
        """Remove what failed or killed jobs left, then the entries used longest ago until the rest fit."""
        with contextlib.suppress(OSError), locked(self.home):
            sizes = {entry: _size(entry) for entry in sorted(self.home.iterdir(), key=os.path.getmtime)}
            for entry, size in sizes.items():
                if not size or sum(sizes.values()) > self.limit_bytes:
                    with contextlib.suppress(OSError), locked(entry, wait=False):
                        # The size goes first, so that a half-removed entry is never taken for a whole one.
                        (entry / SIZE).unlink(missing_ok=True)
                        shutil.rmtree(entry)
                        sizes[entry] = 0


def _size(entry: Path) -> int:
    """Return 0 for an entry that is not whole."""
    try:
        return int((entry / SIZE).read_text())
    except (OSError, ValueError):
        return 0

"""Does slow preparation once for each side of a run, and not in every round."""

import contextlib
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from perfbot.files import locked
from perfbot.runtime import processes


def folder(key: object, fill: Callable[[Path], None]) -> Path:
    """Return the folder that `fill` has written for this key, now or in an earlier round.

    It lies in the side's own temporary folder, so other code or weights can never find it.
    """
    name = hashlib.sha256(repr((sys.executable, key)).encode()).hexdigest()[:16]
    path = Path(tempfile.gettempdir(), f"prepared-{name}").resolve()
    done = path.with_suffix(".done")

    def fill_afresh() -> None:
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir()
        fill(path)
        done.touch()

    # A case's ranks ask at the same time.
    with locked(path.parent):
        # In a fork, what it loads is no part of the case's memory.
        if not done.exists() and processes.can_fork():
            if not (child := processes.fork()):
                with contextlib.suppress(BaseException):
                    fill_afresh()
                os._exit(0)
            os.waitpid(child, 0)
        # What failed in the fork fails here too, and is then reported like any other fault.
        if not done.exists():
            fill_afresh()
    return path

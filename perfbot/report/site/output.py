"""Writes into a folder that may hold the user's own files."""

import hashlib
import os
from pathlib import Path

import msgspec

from perfbot.errors import PerfbotError

# Every file starts with this. One that does not is somebody else's.
MARK = "Written by `perfbot site`, which replaces this file."
ASSETS = "perfbot-site"


class Site:
    """The page is replaced last and old files go after it, so an interrupted write leaves a working site."""

    def __init__(self, folder: Path) -> None:
        self._page = folder / "index.html"
        self._assets = folder / ASSETS
        self._written: set[str] = set()
        if self._assets.is_symlink():
            raise _in_the_way(self._assets)
        for path in (folder, self._assets):
            if os.path.lexists(path) and not path.is_dir():
                raise _in_the_way(path)
        _require_ours(self._page)

    def add(self, name: str, content: bytes) -> str:
        """Returns the file's address from the page."""
        _replace(self._assets / name, f"/* {MARK} */\n".encode() + content)
        self._written.add(name)
        return f"{ASSETS}/{name}"

    def add_data(self, value: object, salt: str = "") -> str:
        """Returns the name under which the page can load the value. It changes when the value does."""
        encoded = msgspec.json.encode(value)
        name = f"data-{hashlib.sha256(salt.encode() + encoded).hexdigest()[:16]}"
        self.add(f"{name}.js", b'receive("%s",%s);\n' % (name.encode(), encoded))
        return name

    def finish(self, page: str) -> Path:
        _replace(self._page, page.encode())
        for path in self._assets.iterdir():
            if path.name not in self._written and _is_ours(path):
                path.unlink()
        return self._page


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return MARK.encode() in file.read(100)


def _require_ours(path: Path) -> None:
    if os.path.lexists(path) and not _is_ours(path):
        raise _in_the_way(path)


def _in_the_way(path: Path) -> PerfbotError:
    return PerfbotError(
        f"{path} is in the way, and perfbot did not write it. Move it, or name another folder."
    )


def _replace(path: Path, content: bytes) -> None:
    _require_ours(path)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise PerfbotError(
            f"Cannot write {path}: {error.strerror}. Check the folder's permissions and the free disk space."
        ) from None

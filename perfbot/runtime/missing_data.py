"""Notices a call that has nothing to do because its data, which git does not track, is not in the checkout.

Searches for files are noted until the first call has ended. No later call pays for that.
"""

import contextlib
import glob
import itertools
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from perfbot.errors import BenchmarkError
from perfbot.runtime import imports
from perfbot.runtime.patches import Patch

# A first call that is shorter may have done nothing at all.
IDLE_SECONDS = 0.005
MAX_SEARCHES = 10_000
# Their own listings are steps of a search that has been noted already.
WALKERS = ("glob", "os", "pathlib", "shutil", "importlib", "pkgutil")

# By absolute pattern: whether it was a listing, and not a look for one path.
_searches: dict[str, bool] = {}
_patches = contextlib.ExitStack()


def watch() -> None:
    for owner, name in ((os, "listdir"), (os, "scandir"), (os, "walk"), (Path, "iterdir")):
        _patch(owner, name, lambda path=".", *_, **__: _under(path, "*"))
    _patch(glob, "iglob", lambda pathname, root_dir=None, **_: _under(root_dir or ".", pathname))
    _patch(Path, "glob", _under)
    _patch(Path, "rglob", lambda path, pattern, **_: _under(path, f"**/{pattern}"))
    _patch(os, "stat", lambda path, **_: glob.escape(os.fsdecode(path)))


def stop() -> None:
    _patches.close()
    _searches.clear()


def check(seconds: float) -> None:
    """Ends the watch. Raises BenchmarkError if a first call of that length has missed its data."""
    _patches.close()
    if problem := _problem(is_idle=seconds < IDLE_SECONDS):
        raise BenchmarkError(problem)


def explain(error: BaseException) -> str | None:
    """What to add to an error, if missing data may have caused it."""
    _patches.close()
    if isinstance(error, FileNotFoundError) and isinstance(error.filename, str):
        _searches.clear()
        _note(glob.escape(error.filename), is_listing=False)
        return _problem(is_idle=True)
    return _problem(is_idle=False)


def _under(folder: Any, pattern: Any, **_: Any) -> str:
    return os.path.join(glob.escape(os.fsdecode(folder)), os.fsdecode(pattern))


def _patch(owner: Any, name: str, pattern_of: Callable[..., str]) -> None:
    def note_and_search(search: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        caller = sys._getframe(2).f_globals.get("__name__", "").partition(".")[0]
        # A descriptor has no path, and a wrong argument is for the original to refuse.
        with contextlib.suppress(TypeError, OSError):
            if name in ("stat", "iglob") or caller not in WALKERS:
                _note(pattern_of(*arguments, **options), is_listing=name != "stat")
        return search(*arguments, **options)

    _patches.push(Patch(owner, name, note_and_search))


def _note(pattern: str, *, is_listing: bool) -> None:
    pattern = os.path.abspath(pattern)
    if pattern.startswith(f"{imports.checkout}/") and len(_searches) < MAX_SEARCHES:
        _searches[pattern] = is_listing or _searches.get(pattern, False)


def _problem(*, is_idle: bool) -> str | None:
    searches = dict(_searches)
    _searches.clear()
    for pattern, is_listing in searches.items():
        name, folder = os.path.relpath(pattern, imports.checkout), os.path.dirname(pattern)
        # git has no empty folders, so the benchmark made this one, for what it writes itself.
        lists_input = is_listing and not (os.path.isdir(folder) and not os.listdir(folder))
        if not (is_idle or lists_input) or any(_matches(imports.checkout, name)):
            continue
        start = f"It looked for {name} and found nothing"
        for path in itertools.islice(_matches(imports.user_root or imports.checkout, name), 3):
            if "filter: lfs" in _git(path.parent, "check-attr", "filter", "--", path.name):
                return f"{start}, as Git LFS could not fetch it. Run `git lfs fetch` for the commits first."
            if not _git(path.parent, "ls-files", "--", path.name):
                return f"{start}, as a checkout holds only what git tracks. List it under `data` in the settings."
        if is_idle and lists_input and _git(imports.checkout, "check-ignore", "--", name):
            return f"{start}, as git ignores it. Fetch it in `setup`; or before the run, and list it under `data`."
    return None


def _matches(root: Path, pattern: str) -> Iterator[Path]:
    for name in glob.iglob(pattern, root_dir=root, recursive=True):
        is_litter = any(part.startswith((".", "__pycache__", "README")) for part in name.split("/"))
        if not is_litter and ".egg-info" not in name:
            yield root / name


def _git(folder: Path, *arguments: str) -> str:
    return subprocess.run(
        ["git", *arguments], cwd=folder, capture_output=True, text=True, errors="replace"
    ).stdout

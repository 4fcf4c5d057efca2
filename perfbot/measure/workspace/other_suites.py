"""Spots pytest and asv suites that the settings do not name yet, by reading files as text."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from perfbot.suites import ASV_CONFIGS, Tool, asv_folder, shows

NOT_SEARCHED = ("node_modules", "site-packages", "build", "dist", "third_party", "vendor")


def detect(root: Path) -> dict[Tool, list[str]]:
    """The value for each of the two settings that would have one."""
    root = root.resolve()
    files = list(_files(root))
    folders = {asv_folder(file) for file in files if file.name in ASV_CONFIGS}
    folders = {one for one in folders if one.is_dir() and root in one.parents}
    tests = {_home(file, root) for file in files if file.name != "conftest.py" and shows("pytest", file)}
    found: dict[Tool, set[Path]] = {"pytest": tests, "asv": folders}
    return {
        tool: sorted(str(path.relative_to(root)) for path in paths if paths.isdisjoint(path.parents))
        for tool, paths in found.items()
        if paths
    }


def as_settings(found: dict[Tool, list[str]]) -> list[str]:
    """Lines of TOML."""
    return [f"{tool} = {json.dumps(paths, ensure_ascii=False)}" for tool, paths in found.items()]


def _home(file: Path, root: Path) -> Path:
    """The outermost folder that is named for benchmarks. A file among ordinary tests is listed by itself."""
    folders = reversed(file.relative_to(root).parents)
    return next((root / one for one in folders if "bench" in one.name or one.name.startswith("perf")), file)


def _files(root: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(root):
        # Environments and other repositories have suites of their own.
        folders[:] = [
            name
            for name in folders
            if name[0] != "."
            and name not in NOT_SEARCHED
            and not any(Path(parent, name, sign).exists() for sign in ("pyvenv.cfg", "conda-meta", ".git"))
        ]
        paths = (Path(parent, name) for name in names if name.endswith(".py") or name in ASV_CONFIGS)
        yield from (path for path in paths if path.is_file() and os.access(path, os.R_OK))

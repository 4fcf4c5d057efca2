"""How two checkouts differ, and whether that can matter to a case, given its trace on the older one."""

import ast
import functools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from perfbot.measure.affected.modules import References, import_names
from perfbot.measure.workspace.sides import is_same_file
from perfbot.records import Trace
from perfbot.source_files import UNREADABLE, parse

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PROSE = (".md", ".mdx", ".rst")
NUMBER = re.compile(r"\d+")
TESTS = re.compile(r"(^|/)(tests?/|test_[^/]*$|conftest\.py$)|_test\.py$")


def paths_in(root: Path) -> set[str]:
    """Return its files, links and folders."""
    paths: set[str] = set()
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
        paths.update(f"{parent}/{name}".removeprefix(f"{root}/") for name in (*folders, *files))
    return paths


class Diff:
    """The checkouts are compared, and not the commits, so submodules, edits and what a build wrote all count."""

    def __init__(self, base: Path, head: Path) -> None:
        self.base = base
        self.head = head
        before = paths_in(base)
        after = paths_in(head)
        self.added_or_removed = before ^ after
        self.paths = sorted(path for path in before | after if not _is_same(base / path, head / path))
        self.modules_by_name = defaultdict(list)
        for path in before | after:
            for name in import_names(path):
                self.modules_by_name[name].append(path)
        root = base.resolve()
        # Most of this is the same for every case.
        self._references = functools.cache(functools.partial(References, base))
        self._target = functools.cache(lambda path: os.path.relpath(os.path.realpath(base / path), root))
        self._differs = functools.cache(self._differs_in_meaning)
        self._effect_through = functools.cache(lambda used: next(self._effects_through(used), None))

    def effect_on(self, trace: Trace) -> str | None:
        """Return why the case may have changed, or None if it cannot have."""
        if not self.paths:
            return None
        used = frozenset(path for path in (*trace.lines, *trace.read) if not os.path.isabs(path))
        return next(self._effects(trace), None) or self._effect_through(used)

    def _effects(self, trace: Trace) -> Iterator[str]:
        """Yield the changes to what the trace saw."""
        yield from sorted(trace.doubts)
        loaded, read, listed, looked_for = map(
            self._with_targets, (trace.lines, trace.read, trace.listed, trace.looked_for)
        )
        # A later call may go on to the next file of a numbered series.
        series = {NUMBER.sub("0", path): path for path in sorted(read)}
        for path in self.paths:
            folder, name = os.path.split(path)
            if similar := series.get(NUMBER.sub("0", path)):
                yield f"it reads {path}" if path in read else f"it reads {similar}, and so may read {path}"
            if (path in loaded or path in looked_for) and self._differs(path):
                yield f"it uses {path}"
            if (folder or ".") in listed and "README" not in name:
                yield f"it lists the folder of {path}"
            is_asked_for = (import_names(path) or [name])[-1] in trace.imported
            if path in self.added_or_removed and (is_asked_for or name.endswith((".dist-info", ".egg-info"))):
                yield f"it may import {path}"
            if not (trace.sees_native_reads or path.endswith(PROSE) or self._is_folder(path)):
                yield f"a build or native code may read {path}"

    def _effects_through(self, used: frozenset[str]) -> Iterator[str]:
        """Yield the changes to links, and to what these files or the modules that they can import name."""
        for path in self.paths:
            if (self.base / path).is_symlink() or (self.head / path).is_symlink():
                yield f"the link {path} changed"
        modules = [path for path in self.paths if import_names(path) and self._differs(path)]
        # A folder that comes or goes is judged by its files.
        files = [
            path
            for path in self.paths
            if not (import_names(path) or "README" in path or self._is_folder(path))
        ]
        # It grows as it is walked.
        reached = sorted(used)
        for module in reached:
            try:
                named = self._references(module)
            except UNREADABLE:
                yield f"{module} cannot be parsed"
                continue
            for path in files:
                if not named.names.isdisjoint(path.split("/")[-2:]):
                    yield f"{module} names {path} or its folder"
            for path in modules if named.computed_import else ():
                if not TESTS.search(path):
                    yield f"{module}:{named.computed_import} imports by a computed name, which may be {path}"
            imported = (path for name in named.modules for path in self.modules_by_name.get(name, ()))
            for path in sorted(self._with_targets(imported).difference(reached)):
                if path in modules:
                    yield f"{module} can import {path}"
                reached.append(path)

    def _is_folder(self, path: str) -> bool:
        return not (self.base / path).is_file() and not (self.head / path).is_file()

    def _with_targets(self, paths: Iterable[str]) -> set[str]:
        """Return the paths, and where those that pass through a link end."""
        return {each for path in paths for each in (path, self._target(path))}

    def _differs_in_meaning(self, path: str) -> bool:
        try:
            return _meaning(self.base / path) != _meaning(self.head / path)
        except UNREADABLE:
            return True


def _meaning(file: Path) -> object:
    """Return what a changed file says to Python or pytest: for Python, all but its comments and layout."""
    if file.name == "pyproject.toml":
        return tomllib.loads(file.read_text("utf-8")).get("tool", {}).get("pytest")
    # Any other file means something else on each side.
    return ast.dump(parse(file.read_bytes())) if file.suffix == ".py" else file


def _is_same(before: Path, after: Path) -> bool:
    are_folders = all(path.is_dir() and not path.is_symlink() for path in (before, after))
    return are_folders or is_same_file(before, after)

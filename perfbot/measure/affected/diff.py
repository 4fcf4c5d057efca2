"""How two checkouts differ, and whether that can matter to a case, given its trace on the older one."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from perfbot.measure.affected.modules import Definition, Mentions, Module
from perfbot.measure.affected.reach import Reach, import_names, with_packages
from perfbot.measure.workspace.sides import is_same_file
from perfbot.records import Coverage, Trace
from perfbot.source_files import UNREADABLE

PROSE = (".md", ".mdx", ".rst")
# Python, pytest and asv call functions with such names by themselves.
HOOKS = ("__", "pytest_", "setup", "teardown")
TESTS = re.compile(r"(^|/)(tests?/|test_[^/]*$|conftest\.py$)|_test\.py$")


def paths_in(root: Path) -> set[str]:
    """Files, links and folders."""
    found: set[str] = set()
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
        found.update(os.path.relpath(f"{parent}/{name}", root) for name in (*folders, *files))
    return found


class Diff:
    """The checkouts are compared, and not the commits, so submodules, edits and what a build wrote all count."""

    def __init__(self, base: Path, head: Path) -> None:
        self.base, self.head = base, head
        self.old, self.new = (functools.cache(functools.partial(Module, root)) for root in (base, head))
        before, after = paths_in(base), paths_in(head)
        self.python_files = [path for path in before if path.endswith(".py")]
        self.added, self.removed = after - before, before - after
        edited = {path for path in before & after if not self._is_same(path)}
        self.paths = sorted(self.added | self.removed | edited)
        self.functions = functools.cache(lambda path: self.new(path).changed_functions(self.old(path)))
        self.has_same_top_level = functools.cache(self._compare_top_levels)

    def effect_on(self, trace: Trace) -> str | None:
        """Why the case may have changed. None if it cannot have."""
        if not self.paths:
            return None
        try:
            return next(self._effects(trace), None)
        except UNREADABLE:
            return "a file that it uses cannot be parsed"

    def coverage(self, traces: Sequence[Trace], benchmarks: Sequence[str]) -> Coverage:
        """No trace of base holds a call that the diff adds, so a function that is newly named counts as run."""
        changed: dict[tuple[str, str], list[Definition]] = {}
        for path in self.paths:
            is_benchmark = any(PurePosixPath(path).is_relative_to(entry) for entry in benchmarks)
            if path.endswith(".py") and not is_benchmark and not TESTS.search(path):
                for name in self.functions(path):
                    if definitions := self.new(path).functions.get(name):
                        changed[path, name] = definitions
        traced = {
            (path, one.name)
            for path in self.paths
            if (lines := {line for trace in traces for line in trace.lines.get(path, ())})
            for one in self.old(path).functions_at(lines)
        }
        ran, todo = set(traced), list(traced)
        while todo:
            path, name = todo.pop()
            now, earlier = (
                {word for one in side(path).functions.get(name, ()) for word in one.mentions.words}
                for side in (self.new, self.old)
            )
            called = now - earlier if (path, name) in traced else now
            for key in changed.keys() - ran:
                *owners, own = key[1].split(".")
                if own in called or (own in ("__init__", "__call__", "forward") and called & {*owners}):
                    ran.add(key)
                    todo.append(key)
        return Coverage(
            len(changed), tuple(f"{path}:{name}" for path, name in changed if (path, name) not in ran)
        )

    def _effects(self, trace: Trace) -> Iterator[str]:
        """The cheapest checks come first."""
        yield from trace.doubts
        for path in self.paths:
            if self._is_used(path, trace):
                yield f"it uses {path}"
            if (self.base / path).is_symlink() or (self.head / path).is_symlink():
                yield f"the link {path} changed"
        for path in filter(trace.lines.__contains__, self.paths):
            if not path.endswith(".py") or path in self.removed or not self.has_same_top_level(path):
                yield f"the top level of {path} changed"
            for one in self.old(path).functions_at(trace.lines[path]):
                if one.name in self.functions(path):
                    yield f"it runs {one.name} of {path}"
        reach = Reach(trace, self.python_files, self._traced)
        imports = with_packages(reach.mentions.imports)
        for path in self.paths:
            if PurePosixPath(path).name in reach.mentions.files and not path.endswith(PROSE):
                yield f"it may use {path}"
            if path in reach.modules:
                yield from self._effects_on_other_branches(path, reach)
            elif path.endswith((".py", ".so")) and not imports.isdisjoint(import_names(path)):
                yield f"it may import {path}"

    def _is_used(self, path: str, trace: Trace) -> bool:
        file = PurePosixPath(path)
        if path in trace.read or (path in trace.looked_for and not path.endswith(".py")):
            return True
        if not trace.sees_native_reads and not path.endswith((".py", *PROSE)):
            return not (self.base / path).is_dir() and not (self.head / path).is_dir()
        if path not in self.added and path not in self.removed:
            return False
        is_module = file.suffix in ("", ".py", ".so", ".pyc")
        name = file.parent.name if file.name == "__init__.py" else file.name.partition(".")[0]
        return (
            path in trace.looked_for
            or str(file.parent) in trace.listed
            or (is_module and name in trace.imported)
            or file.suffix in (".dist-info", ".egg-info")
        )

    def _effects_on_other_branches(self, path: str, reach: Reach) -> Iterator[str]:
        old, new = self.old(path), self.new(path)
        if path in self.removed or not self.has_same_top_level(path):
            yield f"it may import {path}"
        if "__doc__" in reach.mentions.words and old.file.docstrings != new.file.docstrings:
            yield f"it may read the docstrings of {path}"
        for name in self.functions(path):
            if not reach.definitions.isdisjoint(old.functions.get(name, ())):
                yield f"it may run {name} of {path}"
            if name in old.functions and name in new.functions:
                continue
            # A function that comes or goes can be missed by an import, or be found by a search.
            named = _top_level_mentions([self._traced(one) for one in reach.modules])
            named.add(reach.mentions)
            if name in named.words or name.startswith(HOOKS) or named.is_reflective:
                yield f"it may look up {name} of {path}"

    def _traced(self, path: str) -> Module:
        """Code can come from a file that is no Python, such as a template."""
        return self.old(path if path.endswith(".py") else "")

    def _compare_top_levels(self, path: str) -> bool:
        old, new = self.old(path), self.new(path)
        return old.top_level(new) == new.top_level(old)

    def _is_same(self, path: str) -> bool:
        one, other = self.base / path, self.head / path
        are_folders = all(side.is_dir() and not side.is_symlink() for side in (one, other))
        return are_folders or is_same_file(one, other)


def _top_level_mentions(modules: Sequence[Module]) -> Mentions:
    found = Mentions()
    for one in (one for module in modules for one in module.definitions):
        found.add(one.on_import)
    return found

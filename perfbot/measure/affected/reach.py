"""What a case could run on a branch that its trace did not take, such as one for every thousandth call.

It starts from the functions that ran, and follows every name that they hold. Names are matched as text, which errs
on the side of too much.
"""

import ast
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from pathlib import PurePosixPath

from perfbot.measure.affected.modules import Definition, Import, Mentions, Module
from perfbot.records import Trace
from perfbot.source_files import Function

# torch calls this from threads of its own, which no trace sees.
CALLED_UNSEEN = "backward"


class Reach:
    def __init__(self, trace: Trace, files: Collection[str], read: Callable[[str], Module]) -> None:
        """`files` are all the Python files of the traced commit."""
        self.read = read
        self.modules: set[str] = set()
        self.definitions: set[Definition] = set()
        self.mentions = Mentions()
        self._by_import: defaultdict[str, list[str]] = defaultdict(list)
        for path in files:
            for name in import_names(path):
                self._by_import[name].append(path)
        # By name, what is reached once that is mentioned. A member counts only once its class does.
        self._waiting: defaultdict[str, list[Definition]] = defaultdict(list)
        self._wanted = {CALLED_UNSEEN}
        self._todo: list[Definition] = []
        for path in trace.lines:
            self._load(path, has_run=True)
            self._todo += read(path).functions_at(trace.lines[path])
        while self._todo:
            if (one := self._todo.pop()) not in self.definitions:
                self.definitions.add(one)
                self._follow(one)

    def _load(self, path: str, *, has_run: bool) -> None:
        self.modules.add(path)
        for one in self.read(path).definitions:
            if not has_run and not isinstance(one.node, Function):
                self._todo.append(one)
            elif one.owner or "__all__" in one.binds:
                continue
            elif isinstance(one.node, Import) and not any(alias.asname for alias in one.node.names):
                # The name is the same at both ends.
                continue
            elif one.binds:
                self._offer(one)
            else:
                self._todo.append(one)

    def _offer(self, one: Definition) -> None:
        if any(name in self._wanted or name.startswith("__") for name in one.binds):
            self._todo.append(one)
        else:
            for name in one.binds:
                self._waiting[name].append(one)

    def _follow(self, one: Definition) -> None:
        mentions, neighbours = one.mentions, one.module.definitions
        self.mentions.add(mentions)
        self._todo += (other for other in neighbours if one.owner and other.name == one.owner)
        if isinstance(one.node, ast.ClassDef):
            for member in (other for other in neighbours if other.owner == one.name):
                self._offer(member) if isinstance(member.node, Function) else self._todo.append(member)
        # A name that the module defines, and does not import as well, means nothing elsewhere.
        own = [other for other in neighbours if not other.owner and other.binds & mentions.names]
        imported = [other for other in own if isinstance(other.node, Import)]
        own = [other for other in own if other not in imported and "__all__" not in other.binds]
        self._todo += own
        for name in (mentions.names - (_names(own) - _names(imported))) | mentions.attributes:
            self._wanted.add(name)
            self._todo += self._waiting.pop(name, ())
        for name in with_packages(mentions.imports):
            for path in self._by_import.get(name, ()):
                if path not in self.modules:
                    self._load(path, has_run=False)


def import_names(path: str) -> list[str]:
    """Each name by which some import root gives this file."""
    parts = [*PurePosixPath(path).parts]
    parts[-1] = parts[-1].partition(".")[0]
    parts = parts[:-1] if parts[-1] == "__init__" else parts
    return ["/".join(parts[start:]) for start in range(len(parts))]


def with_packages(imports: Iterable[str]) -> set[str]:
    return {name.rsplit("/", cut)[0] for name in imports for cut in range(name.count("/") + 1)}


def _names(definitions: Iterable[Definition]) -> set[str]:
    return {name for one in definitions for name in one.binds}

"""Names functions so that they match across the sides although lines moved, and tells which were edited."""

import ast
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perfbot.measure.workspace.sides import Side
from perfbot.source_files import FunctionKey, SourceFile, read_or_empty


@dataclass(frozen=True)
class Function:
    """Equal on both sides."""

    file: str | None
    name: str
    # Among those with one name in one file, such as a property's getter and setter.
    number: int = 0
    in_repository: bool = False
    # Of its `def`, and the file's place on this machine, on the side where it was seen.
    line: int | None = field(default=None, compare=False)
    path: str = field(default="", compare=False)


# What runs outside every function that could differ between the sides.
OUTSIDE = Function(None, "libraries that did not change")


class Sources:
    def __init__(self, base: Side) -> None:
        self.base = base
        self.read = functools.cache(read_or_empty)
        self._function = functools.cache(self._find)
        # Where base keeps the libraries that it was seen to run.
        self.base_libraries = set(base.overlays)

    def function(self, place: Sequence[Any] | None, side: str) -> Function:
        """Takes a worker's description of a piece of code."""
        if place is None:
            return OUTSIDE
        file, path, _, _, in_repository = place
        if side == "base" and not in_repository:
            self.base_libraries.add(path.removesuffix(f"/{file}"))
        return self._function(*place)

    def is_touched(self, function: Function) -> bool:
        """Takes a function as head has it."""
        if function.file is None:
            return False
        roots = [self.base.checkout] if function.in_repository else sorted(self.base_libraries)
        before = next((path for root in roots if (path := Path(root, function.file)).is_file()), None)
        if before is None:
            return True
        old, new = self.read(str(before)), self.read(function.path)
        return old.data != new.data and is_edited(old, new, (function.name, function.number))

    def _find(self, file: str, path: str, line: int, name: str, in_repository: bool) -> Function:
        source = self.read(path)
        if not (key := source.enclosing(line)):
            return Function(file, name, 0, in_repository, line, path)
        return Function(file, *key, in_repository, source.functions[key].lineno, path)


def is_edited(old: SourceFile, new: SourceFile, key: FunctionKey) -> bool:
    """An edit to a constant of the module is put down to the functions that name it."""
    return new.is_edited(key, old) or _constants(old, key) != _constants(new, key)


def _constants(source: SourceFile, key: FunctionKey) -> list[str]:
    if key not in source.functions:
        return []
    names = {node.id for node in ast.walk(source.functions[key]) if isinstance(node, ast.Name)}
    return [
        ast.dump(statement)
        for statement in source.tree.body
        for target in getattr(statement, "targets", [getattr(statement, "target", None)])
        if getattr(target, "id", None) in names
    ]

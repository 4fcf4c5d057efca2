"""Names functions so that they match across the sides although lines moved, and tells which were edited."""

import ast
import functools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from perfbot.measure.workspace.sides import Side
from perfbot.source_files import FunctionKey, SourceFile, read_or_empty


class Function(NamedTuple):
    """It is equal on both sides."""

    file: str | None
    name: str
    # Among those with one name in one file, such as a property's getter and setter.
    number: int = 0
    in_repository: bool = False


# What runs outside every function that is traced.
OUTSIDE = Function(None, "libraries that did not change")


class Sources:
    """One side's source files."""

    def __init__(self, side: Side) -> None:
        self.checkout = side.checkout
        # The folders of the libraries that it was seen to run, in the order of its import path.
        self.libraries = dict.fromkeys(side.overlays)
        self.read = functools.cache(read_or_empty)
        self.line = functools.cache(self._line)
        self._function = functools.cache(self._find)

    def function(self, place: Sequence[Any] | None) -> Function:
        """Takes a worker's description of a piece of code."""
        return self._function(*place) if place else OUTSIDE

    def of(self, function: Function) -> SourceFile:
        """Return the function's file, which is empty if this side lacks it."""
        roots = [self.checkout] if function.in_repository else self.libraries
        paths = (f"{root}/{function.file}" for root in roots)
        return self.read(next(filter(os.path.isfile, paths), ""))

    def text(self, function: Function, line: int | None) -> bytes:
        """Lines move, so the sides' lines are matched by their text."""
        return self.of(function).text(line or 0)

    def _line(self, function: Function) -> int | None:
        """Return the line of its `def`."""
        node = self.of(function).functions.get((function.name, function.number))
        return node.lineno if node else None

    def _find(self, file: str, path: str, line: int, name: str, in_repository: bool) -> Function:
        if not in_repository:
            self.libraries.setdefault(path.removesuffix(f"/{file}"))
        return Function(file, *self.read(path).enclosing(line) or (name, 0), in_repository)


def is_edited(old: SourceFile, new: SourceFile, key: FunctionKey) -> bool:
    """An edit to a constant of the module is put down to the functions that name it."""
    return old.data != new.data and (new.is_edited(key, old) or _constants(old, key) != _constants(new, key))


def _constants(source: SourceFile, key: FunctionKey) -> list[str]:
    names = source.names_in(key) if key in source.functions else ()
    return [
        ast.dump(statement)
        for statement in source.tree.body
        for target in getattr(statement, "targets", [getattr(statement, "target", None)])
        if getattr(target, "id", None) in names
    ]

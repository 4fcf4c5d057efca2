"""The functions of a Python file: which one holds a line, and which ones differ between two versions of it."""

import ast
import functools
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

Function = ast.FunctionDef | ast.AsyncFunctionDef
# A name such as "Net.forward", and its number among those with that name, such as a property's getter and setter.
FunctionKey = tuple[str, int]
UNREADABLE = (SyntaxError, ValueError, RecursionError, OSError)


class SourceFile:
    """Its functions and classes have no docstrings, so that editing one changes none. Raises one of UNREADABLE."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.tree = parse(data)
        self.functions: dict[FunctionKey, Function] = {}
        namesakes: Counter[str] = Counter()
        for name, node in list(_definitions(self.tree)):
            if ast.get_docstring(node, clean=False):
                del node.body[0]
            if isinstance(node, Function):
                self.functions[name, namesakes[name]] = node
                namesakes[name] += 1

    def enclosing(self, line: int) -> FunctionKey | None:
        """Returns the innermost function that holds a line."""
        return next((key for key, node in reversed(self.functions.items()) if line in _lines_of(node)), None)

    def text(self, line: int) -> bytes:
        return b"".join(self._lines[line - 1 : line]).strip()

    def is_edited(self, key: FunctionKey, earlier: "SourceFile") -> bool:
        """Whether a function was added, removed or changed. Layout and the code of nested ones do not count."""
        return self._own_code(key) != earlier._own_code(key)

    def names_in(self, key: FunctionKey) -> set[str]:
        """Returns the variables and attributes that a function names."""
        return {getattr(node, "id", getattr(node, "attr", "")) for node in ast.walk(self.functions[key])}

    @functools.cached_property
    def _lines(self) -> list[bytes]:
        return self.data.splitlines()

    def _own_code(self, key: FunctionKey) -> str | None:
        if key not in self.functions:
            return None
        node = self.functions[key]
        body = [part.name if isinstance(part, Function) else part for part in node.body]
        return ast.dump(type(node)(**{**vars(node), "body": body}))


def parse(data: bytes) -> ast.Module:
    """Raises one of UNREADABLE. The file's warnings are not perfbot's to show."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(data)


def read_or_empty(path: str) -> SourceFile:
    """A file that cannot be read or parsed has no functions."""
    try:
        return SourceFile(Path(path).read_bytes())
    except UNREADABLE:
        return SourceFile(b"")


def _definitions(parent: ast.AST, prefix: str = "") -> Iterator[tuple[str, Function | ast.ClassDef]]:
    """Yields each function and class with its qualified name, outer ones first."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, Function | ast.ClassDef):
            yield prefix + node.name, node
            yield from _definitions(node, f"{prefix}{node.name}.")
        elif not isinstance(node, ast.expr):
            yield from _definitions(node, prefix)


def _lines_of(function: Function) -> range:
    """They start at its first decorator, as its code object does."""
    first = min(part.lineno for part in (function, *function.decorator_list))
    return range(first, (function.end_lineno or first) + 1)

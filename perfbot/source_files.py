"""The functions of a Python file: which one holds a line, and which ones differ between two versions of it."""

import ast
import functools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

Function = ast.FunctionDef | ast.AsyncFunctionDef
# A name such as "Net.forward", and its number among those with that name, such as a property's getter and setter.
FunctionKey = tuple[str, int]
UNREADABLE = (SyntaxError, ValueError, RecursionError, OSError)


class SourceFile:
    """Its tree has no docstrings, so that editing one changes no function. Raises one of UNREADABLE."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.tree = ast.parse(data)
        self.docstrings: list[str] = []
        self.functions: dict[FunctionKey, Function] = {}
        self._take_docstring(self.tree)
        namesakes: Counter[str] = Counter()
        for owner, node in list(statements(self.tree)):
            if isinstance(node, Function | ast.ClassDef):
                self._take_docstring(node)
            if isinstance(node, Function):
                name = qualified(owner, node.name)
                self.functions[name, namesakes[name]] = node
                namesakes[name] += 1

    def enclosing(self, line: int) -> FunctionKey | None:
        """Returns the innermost function that holds a line."""
        return next((key for key, node in reversed(self.functions.items()) if line in lines_of(node)), None)

    def text(self, line: int) -> bytes:
        return b"".join(self._lines[line - 1 : line]).strip()

    def is_edited(self, key: FunctionKey, earlier: "SourceFile") -> bool:
        """Whether a function was added, removed or changed. Layout and the code of nested ones do not count."""
        return self._own_code(key) != earlier._own_code(key)

    @functools.cached_property
    def _lines(self) -> list[bytes]:
        return self.data.splitlines()

    def _own_code(self, key: FunctionKey) -> str | None:
        if key not in self.functions:
            return None
        node = self.functions[key]
        body = [part.name if isinstance(part, Function) else part for part in node.body]
        return ast.dump(type(node)(**{**vars(node), "body": body}))

    def _take_docstring(self, node: ast.Module | ast.ClassDef | Function) -> None:
        if text := ast.get_docstring(node, clean=False):
            del node.body[0]
            self.docstrings.append(text)


def read_or_empty(path: str) -> SourceFile:
    """A file that cannot be read or parsed has no functions."""
    try:
        return SourceFile(Path(path).read_bytes())
    except UNREADABLE:
        return SourceFile(b"")


def statements(
    parent: ast.AST, enters: Callable[[ast.AST], bool] = lambda _: True, owner: str = ""
) -> Iterator[tuple[str, ast.stmt]]:
    """Yields each statement, outer ones first, with the name of the class or function that holds it."""
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.stmt):
            yield owner, node
        if not isinstance(node, ast.expr) and enters(node):
            inner = qualified(owner, node.name) if isinstance(node, Function | ast.ClassDef) else owner
            yield from statements(node, enters, inner)


def qualified(owner: str, name: str) -> str:
    return f"{owner}.{name}".lstrip(".")


def lines_of(function: Function) -> range:
    """They start at its first decorator, as its code object does."""
    first = min(part.lineno for part in (function, *function.decorator_list))
    return range(first, (function.end_lineno or first) + 1)

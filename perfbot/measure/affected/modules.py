"""Reads a Python file as its functions, which matter only if they run, and the rest, which runs on import."""

import ast
import builtins
import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from perfbot.source_files import Function, SourceFile, lines_of, qualified, statements

Import = ast.Import | ast.ImportFrom
# With these, code finds a function without naming it.
LISTING_NAMES = {"globals", "vars", "dir", "getmembers", "__dict__", "eval", "exec"}


@dataclass
class Mentions:
    """What a piece of code names, on any branch."""

    names: set[str] = field(default_factory=set)
    # With the strings that could be a name for `getattr`.
    attributes: set[str] = field(default_factory=set)
    # As paths with no suffix, such as "package/module".
    imports: set[str] = field(default_factory=set)
    # The last part of each string that could be a path.
    files: set[str] = field(default_factory=set)
    is_reflective: bool = False

    def add(self, other: "Mentions") -> None:
        self.names |= other.names
        self.attributes |= other.attributes
        self.imports |= other.imports
        self.files |= other.files
        self.is_reflective |= other.is_reflective

    @property
    def words(self) -> set[str]:
        return self.names | self.attributes


@dataclass(eq=False)
class Definition:
    """A statement outside any function. A nested function is part of the one around it."""

    module: "Module"
    node: ast.stmt
    # The class that holds it, such as "Outer.Inner", if any.
    owner: str

    @property
    def name(self) -> str:
        """Of a function or a class."""
        return qualified(self.owner, getattr(self.node, "name", ""))

    @functools.cached_property
    def binds(self) -> set[str]:
        """The names through which other code gets at it."""
        node = self.node
        if isinstance(node, Function | ast.ClassDef):
            return {node.name}
        if isinstance(node, Import):
            return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
        targets = (
            [node.target] if isinstance(node, ast.AnnAssign | ast.AugAssign) else getattr(node, "targets", [])
        )
        return _mentions(targets, self.module.path).words

    @functools.cached_property
    def on_import(self) -> Mentions:
        """What the statement itself evaluates: without the statements inside it."""
        parts = list(ast.iter_child_nodes(self.node))
        header = [
            part for part in parts if not isinstance(part, ast.stmt | ast.ExceptHandler | ast.match_case)
        ]
        is_simple = header == parts and not isinstance(self.node, Function | ast.ClassDef)
        return _mentions([self.node] if is_simple else header, self.module.path)

    @functools.cached_property
    def mentions(self) -> Mentions:
        if isinstance(node := self.node, Import):
            # Code that uses one of the other names mentions it itself.
            renamed = {alias.name for alias in node.names if alias.asname not in (None, alias.name)}
            return replace(self.on_import, attributes=renamed)
        if not isinstance(node, Function):
            return self.on_import
        found = _mentions([node], self.module.path)
        found.names -= {one.arg for one in (*node.args.args, *node.args.kwonlyargs)} - self.on_import.names
        return found


class Module:
    """Raises SyntaxError, ValueError or RecursionError for a file that cannot be parsed."""

    def __init__(self, root: Path, path: str) -> None:
        self.path = path
        self.source = (root / path).read_bytes() if (root / path).is_file() else b""
        self.file = SourceFile(self.source)
        self.definitions = self._definitions(self.file.tree)
        # Several can share a name, as a property's getter and setter do.
        self.functions: defaultdict[str, list[Definition]] = defaultdict(list)
        for one in self.definitions:
            if isinstance(one.node, Function):
                self.functions[one.name].append(one)

    def functions_at(self, lines: Collection[int]) -> Iterator[Definition]:
        for definition in self.definitions:
            if isinstance(definition.node, Function) and any(
                map(lines_of(definition.node).__contains__, lines)
            ):
                yield definition

    def changed_functions(self, earlier: "Module") -> list[str]:
        """Returns the names of those that were added, removed or edited, themselves or in a nested function."""
        keys = self.file.functions.keys() | earlier.file.functions.keys()
        edited = [f"{key[0]}." for key in keys if self.file.is_edited(key, earlier.file)]
        names = {**self.functions, **earlier.functions}
        return [name for name in names if any(inner.startswith(f"{name}.") for inner in edited)]

    def top_level(self, other: "Module") -> str:
        """What importing it does, less the defining of plain functions that the other version lacks."""
        # A copy, since it is pruned.
        tree = SourceFile(self.source).tree
        known = set(vars(builtins)).union(*(one.binds for one in self.definitions if not one.owner))
        for one in self._definitions(tree):
            if not isinstance(node := one.node, Function):
                continue
            node.body = []
            # A default can call something, and a name that is not defined fails the import.
            if (
                not any(isinstance(part, ast.Call) for part in ast.walk(node.args))
                and one.on_import.names <= known
            ):
                node.args, node.returns = ast.arguments([], [], None, [], [], None, []), None
                if node in tree.body and not node.decorator_list and node.name not in other.functions:
                    tree.body.remove(node)
        return ast.dump(tree)

    def _definitions(self, tree: ast.Module) -> list[Definition]:
        outside_functions = statements(
            tree, lambda node: not (isinstance(node, Function) or _is_never_run(node))
        )
        return [Definition(self, node, owner) for owner, node in outside_functions if not _is_never_run(node)]


def _is_never_run(node: ast.AST) -> bool:
    tests = ("TYPE_CHECKING", "typing.TYPE_CHECKING", "__name__ == '__main__'")
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) in tests


def _mentions(nodes: Sequence[ast.AST], path: str) -> Mentions:
    found = Mentions()
    for node in (inner for outer in nodes for inner in ast.walk(outer)):
        match node:
            case ast.Name():
                found.names.add(node.id)
            case ast.Attribute():
                found.attributes.add(node.attr)
            case ast.Constant(value=str(text)):
                found.files.add(text.rpartition("/")[2])
                found.attributes.add(text.replace(":", ".").rpartition(".")[2])
            case ast.Import():
                found.imports.update(alias.name.replace(".", "/") for alias in node.names)
            case ast.ImportFrom():
                start = PurePosixPath(path).parts[: -node.level] if node.level else ()
                package = "/".join((*start, *filter(None, (node.module or "").split("."))))
                found.imports.update(f"{package}/{alias.name}".lstrip("/") for alias in node.names)
                found.attributes.update(alias.name for alias in node.names)
            case ast.Call(func=ast.Name(id="getattr" | "hasattr"), args=[holder, name, *_]):
                is_own = isinstance(holder, ast.Name) and holder.id in ("self", "cls")
                found.is_reflective |= not is_own and not isinstance(name, ast.Constant)
            case ast.Call(args=[ast.Constant(value=str(name)), *_]) if "import" in ast.unparse(node.func):
                found.imports.add(name.replace(".", "/").lstrip("/"))
    found.is_reflective |= not LISTING_NAMES.isdisjoint(found.words)
    return found

"""Reads what a Python file can import or open, on any branch, whether or not a trace took it."""

import ast
import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath

# These import whatever name or path they are given.
IMPORTERS = {
    "import_module",
    "__import__",
    "spec_from_file_location",
    "run_module",
    "run_path",
    "resolve_name",
}
# Such as "package.module:Class", which a library may import for its caller.
DOTTED_NAME = re.compile(r"[\w.]*[.:]\w+")


@dataclass
class References:
    # As paths with no suffix, such as "package/module", and the packages above those.
    modules: set[str] = field(default_factory=set)
    # Each part of each string that could be a path.
    file_names: set[str] = field(default_factory=set)
    # The line of an import whose name is computed, and so could be any.
    computed_import: int | None = None

    def add_module(self, name: str) -> None:
        parts = re.findall(r"[^.:/]+", name)
        self.modules.update("/".join(parts[: end + 1]) for end in range(len(parts)))


def references(tree: ast.Module, path: str) -> References:
    result = References()
    for node in ast.walk(tree):
        match node:
            case ast.Constant(value=str(text)) if "\n" not in text and "://" not in text:
                result.file_names.update(filter(None, text.split("/")))
                if DOTTED_NAME.fullmatch(text):
                    result.add_module(text)
                elif path.endswith("/__init__.py") and text.isidentifier():
                    # `__all__` and lazy loaders name a package's modules so.
                    result.add_module(path.replace("__init__.py", text))
            case ast.Import():
                for alias in node.names:
                    result.add_module(alias.name)
            case ast.ImportFrom():
                package = PurePosixPath(path).parts[: -node.level] if node.level else ()
                for alias in node.names:
                    result.add_module("/".join((*package, node.module or "", alias.name)))
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in IMPORTERS:
                match node.args:
                    case [ast.Constant(value=str(module))]:
                        result.add_module(module)
                    case _:
                        result.computed_import = node.lineno
    return result


def import_names(path: str) -> list[str]:
    """Return each name by which some import root gives this file, or none if it is no module."""
    if not path.endswith((".py", ".so")):
        return []
    folder, _, name = path.rpartition("/")
    parts = f"{folder}/{name.partition('.')[0]}".removesuffix("/__init__").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]

"""Reads which modules and files a file names, on any branch, whether or not a trace took it."""

import ast
import re
from pathlib import Path

from perfbot.source_files import parse

# These import whatever name or path they are given.
IMPORTERS = {"import_module", "__import__", "spec_from_file_location", "run_module", "run_path"}
# Such as "package.module:Class", which a library may import for its caller.
DOTTED_NAME = re.compile(r"[\w.]*[.:]\w+")
# A whole file name, and not a folder's or a pattern.
FILE_NAME = re.compile(r"[\w.-]+\.\w+")
# A path or a dotted name in a configuration or a manifest. A larger file is taken for data.
WORD_IN_TEXT = re.compile(r"(?<![\w-])[\w-]+[./][\w./:-]+")
LARGEST_TEXT = 2**20


class References:
    """Raises one of UNREADABLE."""

    def __init__(self, root: Path, path: str) -> None:
        self.path = path
        # As paths with no suffix, such as "package/module", and the packages above those.
        self.modules: set[str] = set()
        # Of files and folders.
        self.names: set[str] = set()
        # The line of an import whose name is computed, and so could be any.
        self.computed_import: int | None = None
        file = root / path
        if not file.is_file():
            return
        if file.suffix == ".py":
            for node in ast.walk(parse(file.read_bytes())):
                self._add_node(node)
        elif file.stat().st_size <= LARGEST_TEXT:
            for word in WORD_IN_TEXT.findall(file.read_text("utf-8", "replace")):
                self._add_string(word)

    def _add_node(self, node: ast.AST) -> None:
        match node:
            case ast.Constant(value=str(text)) if "\n" not in text and "://" not in text:
                self._add_string(text)
            case ast.Import():
                for alias in node.names:
                    self._add_module(alias.name)
            case ast.ImportFrom():
                package = self.path.split("/")[: -node.level]
                for alias in node.names:
                    self._add_module("/".join((*package, node.module or "", alias.name)))
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in IMPORTERS:
                match node.args:
                    case [ast.Constant(value=str(module))]:
                        self._add_module(module)
                    case _:
                        self.computed_import = node.lineno

    def _add_string(self, text: str) -> None:
        *folders, name = text.strip("/").split("/")
        self.names.update([name] if FILE_NAME.fullmatch(name) else [*folders, name])
        if DOTTED_NAME.fullmatch(name):
            self._add_module(name)
        elif self.path.endswith("/__init__.py") and text.isidentifier():
            # `__all__` and lazy loaders name a package's modules so.
            self._add_module(self.path.replace("__init__.py", text))

    def _add_module(self, name: str) -> None:
        parts = re.findall(r"[^.:/]+", name)
        self.modules.update("/".join(parts[: end + 1]) for end in range(len(parts)))


def import_names(path: str) -> list[str]:
    """Return each name by which some import root gives this file, or none if it is no module."""
    if not path.endswith((".py", ".so")):
        return []
    folder, _, name = path.rpartition("/")
    parts = f"{folder}/{name.partition('.')[0]}".removesuffix("/__init__").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]

"""Makes sure that the project's modules come from this side's checkout, and proves it."""

import contextlib
import functools
import importlib.machinery
import importlib.util
import json
import os
import re
import site
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlparse

from perfbot.runtime import children, dynamo, seeds
from perfbot.runtime.patches import Patch

STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
PERFBOT = f"{Path(__file__).parents[1]}/"
# In the project's folder: its name and version, for `importlib.metadata`.
OWN_METADATA = ".perfbot/metadata"
# By module, what is done to it as soon as it has been imported.
AFTER_IMPORT: dict[str, Callable[[ModuleType], None]] = {
    **dict.fromkeys(seeds.SEEDERS, seeds.seed_new_module),
    dynamo.TRACER: dynamo.watch,
}

user_root: Path | None = None
checkout = Path()
# The checkout, or the folder in it that has the settings. Benchmarks' paths start here.
project = Path()


class WrongCode(Exception):
    """The project's code came from somewhere other than the checkout."""

    def __init__(self, name: str, file: str) -> None:
        super().__init__(
            f"`{name}` was imported from {file}, not from the commit being measured, so both sides would "
            "run the same code. Add the folder that holds it to `paths` in the settings. If it is compiled, "
            "set `build` too."
        )


def isolate(
    checkout_path: str, user_path: str, prefix: str, import_roots: Sequence[str], overlays: Sequence[str]
) -> None:
    global checkout, project, user_root
    checkout, project, user_root = Path(checkout_path), Path(checkout_path, prefix), Path(user_path)
    # A package's .pth file may name the folder of its code, which must come before the interpreter's release too.
    usual = len(sys.path)
    for overlay in overlays:
        site.addsitedir(overlay)
    roots = [*(os.path.normpath(project / root) for root in import_roots), *sys.path[usual:]]
    del sys.path[usual:]
    moved = [twin for entry in sys.path if (twin := _in_checkout(entry))]
    sys.path[:] = [*roots, *(_in_checkout(entry) or entry for entry in sys.path)]
    # Last, as an installed record says more, such as the entry points.
    sys.path.append(str(project / OWN_METADATA))
    sys.meta_path.insert(0, Redirect())
    children.keep_on_side([*roots, *moved, *_editable_roots()])
    # Once for all forks, and before the user's threads can compete for the interpreter.
    _installed_copies()


def _editable_roots() -> Iterator[str]:
    """The checkout's folders that an editable install's import hook stands for. A child is not redirected."""
    for metadata in _own_installs():
        with contextlib.suppress(OSError, ImportError):
            for name in (metadata / "top_level.txt").read_text().split():
                spec = importlib.util.find_spec(name)
                if spec and spec.origin and spec.origin.startswith(str(checkout)):
                    yield str(Path(spec.origin).parents[bool(spec.submodule_search_locations)])


class Redirect:
    """Points an editable install's import hook, which leads to the user's tree, at the checkout instead."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        # A finder that was put in front later asks the others in turn, and must not be asked back.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or name.partition(".")[0] == "perfbot":
            return spec
        if spec.has_location and spec.origin and (twin := _in_checkout(spec.origin)):
            if not os.path.exists(twin):
                raise ModuleNotFoundError(
                    f"No module named {name!r} in this commit. If it is generated, set `build` in the settings.",
                    name=name,
                )
            return importlib.util.spec_from_file_location(name, twin)
        folders = spec.submodule_search_locations
        if not spec.has_location and folders and any(map(_in_checkout, folders)):
            spec.submodule_search_locations = [_in_checkout(folder) or folder for folder in folders]
        if name in AFTER_IMPORT and spec.loader:
            Patch(spec.loader, "exec_module", _execute_with_hook)
        return spec


def _execute_with_hook(execute: Callable[[ModuleType], None], module: ModuleType) -> None:
    execute(module)
    # One loader may serve many modules, as that of a zip file does.
    if module.__name__ in AFTER_IMPORT:
        AFTER_IMPORT[module.__name__](module)


def _in_checkout(path: str) -> str | None:
    """The checkout's twin of a path in the user's tree. An environment kept in that tree has none."""
    if user_root is None or not os.path.isabs(path) or path.startswith((str(checkout), STANDARD_LIBRARY)):
        return None
    if "/site-packages/" in path or not (real := _resolved(path)).is_relative_to(user_root):
        return None
    relative = real.relative_to(user_root)
    prefixes = map(_resolved, (sys.prefix, sys.base_prefix))
    installed = {"site-packages", "dist-packages", ".perfbot"}.intersection(relative.parts) or any(
        real.is_relative_to(prefix) and not user_root.is_relative_to(prefix) for prefix in prefixes
    )
    return None if installed else str(checkout / relative)


@functools.cache
def _resolved(path: str) -> Path:
    """Cached by folder, as every import asks, and each system call is slow beside a busy thread."""
    folder, name = os.path.split(path)
    return _resolved(folder) / name if name.endswith(".py") else Path(os.path.realpath(path))


def verify() -> None:
    """Raises WrongCode if a module of the project was loaded from the user's tree or from an installed copy."""
    copies = _installed_copies()
    for name, module in list(sys.modules.items()):
        file = _file_of(module)
        if not file or name == "__main__" or name.partition(".")[0] == "perfbot":
            continue
        if file in copies or _in_checkout(file):
            raise WrongCode(name, file)


def verify_for_program() -> None:
    """A program's imports cannot be seen. So raise WrongCode if it could only get the project as an installed copy."""
    for metadata in _own_installs():
        with contextlib.suppress(OSError):
            names = re.findall(
                r"(?m)^(?!perfbot/|_)(\w+)(?:/__init__)?\.py,", (metadata / "RECORD").read_text()
            )
            files = [getattr(importlib.util.find_spec(name), "origin", "") for name in names]
            if files and _installed_copies().issuperset(files):
                raise WrongCode(names[0], files[0])


def is_projects(module: Any) -> bool:
    return _file_of(module).startswith(str(checkout))


def _file_of(module: Any) -> str:
    try:
        # Plain attribute access would wake lazy modules.
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return ""
    return file if isinstance(file, str) else ""


@functools.cache
def _own_installs() -> list[Path]:
    """The metadata folders of the packages that were installed from the user's tree."""
    folders = {entry for entry in sys.path if entry.endswith("-packages")}
    records = (record for folder in folders for record in Path(folder).glob("*.dist-info/direct_url.json"))
    return sorted(record.parent for record in records if install_from_user_tree(record.parent) is not None)


@functools.cache
def _installed_copies() -> set[str]:
    """The files that `pip install .` copied out of the user's tree, and those that `pip install -e .` compiled."""
    files: set[str] = set()
    for metadata in _own_installs():
        ending = ".so" if install_from_user_tree(metadata) else ""
        with contextlib.suppress(OSError, ValueError):
            names = (line.partition(",")[0] for line in (metadata / "RECORD").read_text().splitlines())
            files.update(f"{metadata.parent}/{name}" for name in names if name.endswith(ending))
    return files


def install_from_user_tree(metadata: Path) -> dict[str, Any] | None:
    """The `dir_info` that pip records for a package from the user's tree. It is empty unless that is editable."""
    try:
        origin = json.loads((metadata / "direct_url.json").read_bytes())
        source = Path(unquote(urlparse(origin["url"]).path)).resolve()
    except (OSError, ValueError, KeyError):
        return None
    return origin.get("dir_info") if user_root and source.is_relative_to(user_root) else None


def add_package(folder: Path, name: str) -> None:
    """Makes a folder importable as a package of this name, without running any `__init__.py`."""
    spec = importlib.machinery.ModuleSpec(name, None)
    spec.submodule_search_locations = [str(folder)]
    sys.modules[name] = importlib.util.module_from_spec(spec)


def load_file(relative: str) -> ModuleType:
    """Imports a benchmark file, under its real dotted name where it has one."""
    path = project / relative
    # Last, so that a file named after the module that it measures does not hide that module.
    sys.path.append(str(path.parent))
    parts = Path(relative).with_suffix("").parts
    name = ".".join(parts)
    top = importlib.util.find_spec(parts[0]) if all(map(str.isidentifier, parts)) else None
    places = [top.origin, *(top.submodule_search_locations or ())] if top else []
    if {str(project / parts[0]), str(path)}.intersection(places):
        return importlib.import_module(name)
    add_package(path.parent, "_benchmarks")
    os.environ["PERFBOT_BENCHMARKS"] = str(path.parent)
    return import_from(path, f"_benchmarks.{path.stem.replace('.', '_')}")


def import_from(file: Path, name: str) -> ModuleType:
    """Imports a file under this name, whatever else has that name."""
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

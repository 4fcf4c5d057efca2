"""The distributions that a worker can import, and the modules that it has."""

import contextlib
import re
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from perfbot.protocol import Distribution
from perfbot.runtime import imports

METADATA_FOLDER = re.compile(r"([^-]+)-([^-]+)(-py.*)?\.(dist|egg)-info")


def installed() -> dict[str, Distribution]:
    """Read from the names of the metadata folders: importlib.metadata would take longer than a round."""
    own_folders = [folder for folder in sys.path if folder.startswith(str(imports.checkout))]
    distributions: dict[str, Distribution] = {}
    for folder in sys.path:
        if folder in own_folders:
            continue
        for info in sorted(Path(folder).glob("*-info")):
            if match := METADATA_FOLDER.fullmatch(info.name):
                name, module = re.sub(r"[_.]+", "-", match[1].lower()), match[1].lower()
                spec = PathFinder.find_spec(module, own_folders)
                is_from_user_tree = imports.install_from_user_tree(info) is not None
                is_own = name == "perfbot" or bool(spec and spec.origin) or is_from_user_tree
                distributions.setdefault(name, Distribution(match[2], _modules(info) or [module], is_own))
    return distributions


def loaded() -> list[str]:
    """The top-level modules that came from outside the checkout and the standard library."""
    tops = {name for name in list(sys.modules) if "." not in name} - sys.stdlib_module_names
    return sorted(name for name in tops if not imports.is_projects(sys.modules.get(name)))


def _modules(info: Path) -> list[str]:
    """Pillow's is PIL."""
    with contextlib.suppress(OSError):
        return (info / "top_level.txt").read_text(errors="replace").split()
    with contextlib.suppress(OSError):
        paths = (info / "RECORD").read_text(errors="replace")
        return sorted(
            set(re.findall(r"^(\w+)(?:/|\.py,|\.[\w.-]*so,)", paths, re.MULTILINE)) - {"__pycache__"}
        )
    return []

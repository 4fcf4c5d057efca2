"""A checkout is never installed, so it lacks what an install leaves for code that reads its own version."""

import re
from pathlib import Path

from perfbot.git import Repository
from perfbot.measure.workspace.project import Project, Unreadable
from perfbot.runtime.imports import OWN_METADATA

VERSION_FILES = (
    "tool.setuptools_scm.version_file",
    "tool.setuptools_scm.write_to",
    "tool.hatch.build.hooks.vcs.version-file",
)


def provide(checkout: Path) -> None:
    """Writes a record for `importlib.metadata`, and the module that setuptools-scm or hatch-vcs would generate."""
    try:
        project = Project(checkout)
    except Unreadable:
        return
    if not re.fullmatch(r"[\w-]+", project.name):
        return
    version = str(project.get("project.version") or project.get("tool.poetry.version") or _last_tag(checkout))
    record = checkout / OWN_METADATA / f"{project.name.replace('-', '_')}-0.dist-info"
    record.mkdir(parents=True, exist_ok=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project.name}\nVersion: {version}\n")
    for name in filter(None, map(project.get, VERSION_FILES)):
        file = (checkout / str(name)).resolve()
        if file.is_relative_to(checkout) and file.parent.is_dir() and not file.exists():
            numbers = tuple(map(int, re.findall(r"\d+", version)))
            module = f"__version__ = version = {version!r}\n__version_tuple__ = version_tuple = {numbers}\n"
            file.write_text(module if file.suffix == ".py" else version)


def _last_tag(checkout: Path) -> str:
    tag = Repository(checkout).call("describe", "--tags", "--abbrev=0", "--match=*[0-9]*").stdout
    found = re.search(rb"\d+(\.\d+)*", tag)
    return found[0].decode() if found else "0.0.0"

"""Adds the requirements of `--base-with` or `--head-with` to those of a side's commit."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from perfbot.measure.process.commands import StepFailed
from perfbot.measure.process.scratch import Scratch
from perfbot.measure.workspace.installer import Installer
from perfbot.measure.workspace.project import Project
from perfbot.measure.workspace.requirements import Dependency, Request, read_lines
from perfbot.measure.workspace.sides import Side, interpreter
from perfbot.settings import Settings


def add(
    side: Side, lines: Sequence[str], declared: list[Dependency], installer: Installer
) -> list[Dependency]:
    """Return all that the side asks for. A requirement takes the place of the project's own for that package."""
    given = read_lines(side.folder, lines, side.user_folder)
    names = {dependency.name for dependency in given}
    sources = _sources(names, declared + given)
    # Otherwise pip would keep an older release that is installed, and the cache would serve last night's commit.
    newest = {}
    loose = [dependency.text for dependency in given if not dependency.is_exact]
    # The install itself reports any error.
    with contextlib.suppress(StepFailed):
        newest = installer.resolve(Request(side.folder, given, sources), loose, "--upgrade", "--no-deps")
    asked = [replace(dependency, sources=sources, preferences=tuple(newest.values())) for dependency in given]
    for dependency in declared:
        if dependency.name not in names.union(newest) or dependency.text == dependency.name:
            asked.append(dependency)
            continue
        side.warnings.append(f"--{side.name}-with overrides the project's requirement {dependency.text}.")
        if not dependency.is_limit:
            asked.append(dependency.without_version())
    return asked


def releases(folder: Path, settings: Settings, name: str) -> list[str]:
    """Return the versions of a package that pip finds for the project's interpreter."""
    sources = _sources([name], Project(folder).dependencies(settings.requirements))
    with Scratch() as scratch:
        installer = Installer(interpreter(folder, settings, None), scratch, settings.timeout)
        return installer.releases(Request(folder, (), sources), name)


def _sources(names: Collection[str], declared: Sequence[Dependency]) -> tuple[str, ...]:
    """Return the options that say where the project gets these packages, so that a private one stays private."""
    lines: list[str] = []
    for dependency in declared:
        if dependency.role == "main" or dependency.name in names:
            lines += dependency.sources
        if dependency.index and dependency.name in names:
            lines.append(f"--index-url {dependency.index}")
    return tuple(dict.fromkeys(lines))

"""Gives each side the packages that its own commit asks for, and runs its build."""

import contextlib
import functools
import hashlib
import importlib.metadata
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from perfbot import secrets
from perfbot.errors import PerfbotError
from perfbot.measure.process import commands
from perfbot.measure.process.scratch import Scratch
from perfbot.measure.workspace import changes, own_version
from perfbot.measure.workspace.installer import Installer, packages_in
from perfbot.measure.workspace.package_cache import PackageCache
from perfbot.measure.workspace.project import Project, Unreadable, declarations
from perfbot.measure.workspace.requirements import Dependency, Request, local_path
from perfbot.measure.workspace.sides import Side, interpreter
from perfbot.settings import Settings

log = logging.getLogger(__name__)

PACKAGES = "site-packages"


def prepare(
    sides: Sequence[Side], settings: Settings, scratch: Scratch, cache: PackageCache, *, quiet: bool = False
) -> None:
    """A side whose build or `requirements` fail gets a `failure`. See also `Side.unmeasured`."""
    root = sides[0].user_folder
    for name in settings.requirements:
        if not any((folder / name).is_file() for folder in (root, *(side.folder for side in sides))):
            raise PerfbotError(f"`requirements` names {name!r}, which is not a file. Correct the setting.")
    environments = Environments(sides, settings, scratch, cache, logging.DEBUG if quiet else logging.INFO)
    if settings.requirements:
        environments.install_named_files()
    elif len(sides) == 2:
        environments.install_changes()
    for side in sides:
        own_version.provide(side.folder)
        command = side.own_settings.get("build", settings.build)
        if command and not side.failure:
            log.log(environments.log_level, f"Building {side.name}.")
            _build(side, command, environments.python, scratch, settings.timeout)


def leave_unchecked(head: Side, settings: Settings, reason: str) -> None:
    """No case passes. All are still measured, which shows a slowdown in the project's own code."""
    head.unmeasured = dict.fromkeys(_interpreters(head, settings), secrets.mask(reason))


class Environments:
    def __init__(
        self, sides: Sequence[Side], settings: Settings, scratch: Scratch, cache: PackageCache, log_level: int
    ) -> None:
        self.sides, self.settings, self.scratch, self.cache = sides, settings, scratch, cache
        self.log_level = log_level
        self.python = interpreter(sides[0].user_folder, settings, None)

    @functools.cached_property
    def installer(self) -> Installer:
        return Installer(self.python, self.scratch, self.settings.timeout)

    def install_named_files(self) -> None:
        """All that the `requirements` setting leads to."""
        declared = {}
        for side in self.sides:
            try:
                project = Project(side.folder)
                project.ask_backend = self.installer.metadata
                files = side.own_settings.get("requirements", self.settings.requirements)
                declared[side] = project.dependencies(files)
                wanted = changes.request(side.folder, declared[side], self.installer.installed)
                self._use(side, self._layer(side, wanted))
            except (commands.StepFailed, Unreadable, OSError) as error:
                side.failure = secrets.mask(f"Installing the requirements of {side.name} failed. {error}")
        if len(self.sides) == 2 and not any(side.failure for side in self.sides):
            self._note_differences(declared)

    def install_changes(self) -> None:
        """With no setting: the packages whose requirements differ between the sides."""
        base, head = self.sides
        doing = "Reading them"
        try:
            declared = self._declared()
            before, after = (changes.fingerprints(declared[side], side.folder) for side in self.sides)
            changed = {name for name, *_ in before ^ after}
            if not changed and not changes.from_elsewhere(*declared.values()):
                return
            layers = {}
            for side, other in ((base, head), (head, base)):
                doing = f"Installing those of {side.name}"
                own, others = declared[side], declared[other]
                wanted = changes.request_changed(side.folder, own, others, changed, self.installer.installed)
                layers[side] = self._layer(side, wanted)
        except (commands.StepFailed, Unreadable, OSError) as error:
            return self._leave_unchecked(f"{doing} failed: {error}")
        for side, layer in layers.items():
            self._use(side, layer)
        self._note_differences(declared)

    def _declared(self) -> dict[Side, list[Dependency]]:
        """What is asked for in each folder on the way from the repository's root to the code or the benchmarks."""
        base, head = self.sides
        declared: dict[Side, list[Dependency]] = {side: [] for side in self.sides}
        entries = [".", *base.import_roots, *head.import_roots, *self.settings.benchmark_paths]
        folders = {Path(os.path.normpath(head.prefix / entry)) for entry in entries}
        waiting = sorted(folders.union(*(folder.parents for folder in folders)))
        for folder in waiting:
            try:
                projects = [Project(side.checkout / folder) for side in self.sides]
                if projects[0].recipe() != projects[1].recipe():
                    for project in projects:
                        project.ask_backend = self.installer.metadata
                listed = [project.dependencies() for project in projects]
                before, after = (project.foreign_parts() for project in projects)
            except Unreadable:
                if declarations(base.checkout / folder) == declarations(head.checkout / folder):
                    continue
                raise
            for name in sorted(before | after):
                if before.get(name) != after.get(name):
                    self._leave_unchecked(f"perfbot cannot install from {folder / name}.")
            for side, dependencies in zip(self.sides, listed, strict=True):
                for dependency in dependencies:
                    path = local_path(dependency.location, side.checkout / folder)
                    # A package in the repository has requirements of its own.
                    if path and path.is_dir() and path.resolve().is_relative_to(side.checkout):
                        inner = path.resolve().relative_to(side.checkout)
                        waiting += [] if inner in waiting else [inner]
                    declared[side].append(dependency.seen_from(side.folder, side.checkout / folder))
        return declared

    def _leave_unchecked(self, cause: str) -> None:
        reason = (
            f"The dependencies changed, but both sides ran on the same packages. {cause} "
            "To measure it, name files that pip can install on this machine in `requirements`."
        )
        leave_unchecked(self.sides[-1], self.settings, reason)

    def _layer(self, side: Side, wanted: Request) -> Path:
        """The folder with what the interpreter lacks."""
        installer = self.installer

        def fill(entry: Path) -> None:
            (entry / PACKAGES).mkdir()
            if wanted.dependencies or wanted.preferences:
                log.log(self.log_level, f"Installing the requirements of {side.name}.")
                installer.install(wanted, entry / PACKAGES)

        versions = [(name, package.version) for name, package in installer.installed.items()]
        identity = repr((wanted.digest(), installer.platform, versions))
        # A side that asks for nothing gets an empty layer, so that both sides' paths are equally long.
        return self.cache.get(hashlib.sha256(identity.encode()).hexdigest()[:32], fill) / PACKAGES

    def _use(self, side: Side, layer: Path) -> None:
        side.overlays, side.overlay_python = (str(layer),), self.python
        side.libraries.update((name, package.version) for name, package in packages_in(side.overlays).items())

    def _note_differences(self, declared: Mapping[Side, list[Dependency]]) -> None:
        base, head = self.sides
        installed = self.installer.installed
        # Base runs head's benchmarks, and both run perfbot's own classes.
        shared = [
            *(head.folder / entry for entry in self.settings.benchmark_paths),
            Path(__file__).parents[2],
        ]
        seen = {}
        for side, other in ((base, head), (head, base)):
            visible = {**installed, **packages_in(side.overlays)}
            for name in changes.unasked(declared[side], declared[other], visible, [side.folder, *shared]):
                side.hidden_modules |= changes.modules_of(visible.pop(name))
            # A namespace that other packages share cannot be hidden.
            if side.hidden_modules:
                side.hidden_modules.difference_update(*map(changes.modules_of, visible.values()))
            seen[side] = visible
        # pip takes what the interpreter has, wherever that came from.
        for name in sorted(changes.from_elsewhere(*declared.values()) & installed.keys(), reverse=True):
            if seen[base].get(name) is seen[head].get(name):
                reason = (
                    f"{name} now comes from another index or file, but both sides ran on the interpreter's build. "
                    "To measure it, pin each build by its full version, as in `torch==2.9.1+cu128`."
                )
                leave_unchecked(head, self.settings, reason)
        for name in sorted({*seen[base], *seen[head]}):
            one, another = seen[base].get(name), seen[head].get(name)
            if one is another or _identity(one) == _identity(another):
                continue
            for side, package in ((base, one), (head, another)):
                version, digest = _identity(package)
                is_rebuilt = one and another and one.version == another.version
                side.moved_packages[name] = f"{version} ({digest})" if is_rebuilt else version
                side.moved_modules.update(*(changes.modules_of(each) for each in (one, another) if each))
                if version:
                    side.libraries[name] = side.moved_packages[name]
        if not head.moved_packages:
            return
        for python in _interpreters(head, self.settings) - {self.python}:
            there = Installer(python, self.scratch, self.settings.timeout).installed
            if names := sorted(head.moved_packages.keys() & there.keys()):
                head.unmeasured[python] = (
                    f"The change moves {', '.join(names)}, but this variant has an interpreter of its own, where "
                    "both sides ran on the same packages. To measure it, run with `--python` set to that interpreter."
                )


def _interpreters(side: Side, settings: Settings) -> set[str]:
    found = set()
    for variant in (None, *settings.interpreters):
        # One that is missing makes its cases unavailable.
        with contextlib.suppress(PerfbotError):
            found.add(interpreter(side.user_folder, settings, variant))
    return found


def _identity(package: importlib.metadata.Distribution | None) -> tuple[str, str]:
    """Its version, and a digest of its code: a branch or a local wheel can change without a new version."""
    if package is None:
        return "", ""
    code = (file for file in package.files or () if file.suffix in (".py", ".so") and file.parts[0] != "..")
    files = sorted((str(file), file.hash.value if file.hash else "") for file in code)
    return package.version, hashlib.sha256(repr(files).encode()).hexdigest()[:7]


def _build(side: Side, command: str, python: str, scratch: Scratch, timeout: float) -> None:
    def in_front(name: str, *folders: str) -> str:
        return os.pathsep.join(filter(None, (*folders, os.environ.get(name))))

    roots = (str(side.folder / root) for root in side.import_roots)
    side.is_built = True
    env = {
        **scratch.own_folders(side.checkout),
        "PATH": in_front("PATH", *(f"{layer}/bin" for layer in side.overlays), os.path.dirname(python)),
        "PYTHONPATH": in_front("PYTHONPATH", *roots, *side.overlays),
    }
    try:
        commands.run(["/bin/sh", "-c", command], side.folder, scratch, timeout, env)
    except commands.StepFailed as error:
        side.failure = secrets.mask(f"The build of {side.name} failed. {error}")

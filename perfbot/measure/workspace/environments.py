"""Gives each side the packages that its own commit and its stack ask for, and runs its build."""

import contextlib
import functools
import hashlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path

from perfbot import secrets
from perfbot.errors import PerfbotError
from perfbot.measure.process import commands
from perfbot.measure.process.scratch import Scratch
from perfbot.measure.workspace import changes, own_version, stacks
from perfbot.measure.workspace.installer import Installer, in_front, packages_in
from perfbot.measure.workspace.package_cache import PackageCache
from perfbot.measure.workspace.project import Project, Unreadable, declarations
from perfbot.measure.workspace.requirements import Dependency, Request, local_path
from perfbot.measure.workspace.sides import EVERY_INTERPRETER, Side, interpreter
from perfbot.settings import Settings

log = logging.getLogger(__name__)


@dataclass
class Environments:
    sides: Sequence[Side]
    settings: Settings
    scratch: Scratch
    cache: PackageCache
    stacks: Mapping[str, Sequence[str]]

    def __post_init__(self) -> None:
        # Without a base, the two are one side.
        self.base = self.sides[0]
        self.head = self.sides[-1]
        self.declared: dict[Side, list[Dependency]] = {side: [] for side in self.sides}
        self.installer = functools.cache(
            lambda python: Installer(python, self.scratch, self.settings.timeout)
        )

    def prepare(self) -> None:
        """A side that cannot be installed or built gets a `failure`. See also `Side.unmeasured`."""
        for name in self.settings.requirements:
            if not any(
                (folder / name).is_file()
                for folder in (self.head.user_folder, self.base.folder, self.head.folder)
            ):
                raise PerfbotError(
                    f"`requirements` names {name!r}, which is not a file. Correct the setting."
                )
        for side in self.sides:
            side.python = side.usual_python = interpreter(side.user_folder, self.settings, None)
            for path in self.stacks.get(f"{side.name}_python", ()):
                side.python = interpreter(side.user_folder, Settings(python=path), None)
            if self.settings.requirements:
                self._read_named_files(side)
        if not self.settings.requirements and self.base is not self.head:
            with self._catching(self.head, "Reading"):
                self._read_usual_files()
        self._install()
        for side in self.sides:
            side.libraries.update(
                (name, package.version) for name, package in packages_in(side.overlays).items()
            )
            own_version.provide(side.folder)
            command = side.own_settings.get("build", self.settings.build)
            if command and not side.failure:
                self._build(side, command)

    @contextlib.contextmanager
    def _catching(self, side: Side, doing: str) -> Iterator[None]:
        """Packages that the user named must install. Those that perfbot found may not suit this machine."""
        try:
            yield
        except (commands.StepFailed, Unreadable, OSError) as error:
            problem = secrets.mask(f"{doing} the requirements of {side.name} failed. {error}")
            if self.settings.requirements or self.stacks:
                side.failure = problem
            else:
                self._leave_unchecked(problem)

    def _read_named_files(self, side: Side) -> None:
        with self._catching(side, "Reading"):
            project = Project(side.folder)
            project.ask_backend = self.installer(side.python).metadata
            self.declared[side] = project.dependencies(
                side.own_settings.get("requirements", self.settings.requirements)
            )

    def _read_usual_files(self) -> None:
        """Read each folder on the way from the repository's root to the code or the benchmarks."""
        entries = [".", *self.base.import_roots, *self.head.import_roots, *self.settings.benchmark_paths]
        folders = {Path(os.path.normpath(self.head.prefix / entry)) for entry in entries}
        waiting = sorted(folders.union(*(folder.parents for folder in folders)))
        for folder in waiting:
            try:
                old, new = projects = [Project(side.checkout / folder) for side in self.sides]
                if old.recipe() != new.recipe():
                    old.ask_backend = new.ask_backend = self.installer(self.head.python).metadata
                listed = [project.dependencies() for project in projects]
                before, after = old.foreign_parts(), new.foreign_parts()
            except Unreadable:
                if declarations(self.base.checkout / folder) == declarations(self.head.checkout / folder):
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
                    self.declared[side].append(dependency.seen_from(side.folder, side.checkout / folder))

    def _install(self) -> None:
        """Install all that the named files ask for, or else the packages whose requirements differ."""
        asked = dict(self.declared)
        for side in self.sides:
            if lines := self.stacks.get(f"{side.name}_with"):
                asked[side] = stacks.add(side, lines, asked[side], self.installer(side.python))
        changed = changes.changed_names(
            *((side.folder, lists[side]) for side in self.sides for lists in (asked, self.declared))
        )
        for side, other in zip(self.sides, self.sides[::-1], strict=True):
            if (changed or self.settings.requirements) and not side.failure:
                installed = self.installer(side.python).installed
                with self._catching(side, "Installing"):
                    if self.settings.requirements:
                        wanted = changes.request(side.folder, asked[side], installed)
                    else:
                        wanted = changes.request_changed(
                            side.folder, asked[side], self.declared[other], changed, installed
                        )
                    side.overlays = self._layer(side, wanted)
        if self.base is self.head or self.base.failure or self.head.failure:
            return
        if bool(self.base.overlays) != bool(self.head.overlays):
            self.base.overlays = self.head.overlays = ()
        elif self.head.overlays or self.stacks or changes.from_elsewhere(*self.declared.values()):
            self._note_differences()

    def _leave_unchecked(self, cause: str) -> None:
        self.head.unmeasured[EVERY_INTERPRETER] = (
            f"The dependencies changed, but both sides ran on the same packages. {cause} "
            "To measure it, name files that pip can install on this machine in `requirements`."
        )

    def _layer(self, side: Side, wanted: Request) -> tuple[str]:
        """Return the folder with what the side's interpreter lacks."""
        installer = self.installer(side.python)

        def fill(folder: Path) -> None:
            if wanted.dependencies or wanted.preferences:
                log.info(f"Installing the requirements of {side.name}.")
                installer.install(wanted, folder)

        versions = [(name, package.version) for name, package in installer.installed.items()]
        identity = repr((wanted.digest(), installer.platform, versions))
        # A side that asks for nothing gets an empty layer, so that both sides' paths are equally long.
        return (str(self.cache.get(hashlib.sha256(identity.encode()).hexdigest()[:32], fill)),)

    def _visible(self, side: Side, other: Side) -> dict[str, Distribution]:
        """Hide the packages that only the other side's commit asks for, and return the rest."""
        visible = self.installer(side.python).installed | packages_in(side.overlays)
        # Workers run the controller's copy.
        visible.pop("perfbot", None)
        # Base runs head's benchmarks, and both run perfbot's own classes.
        code = [
            side.folder,
            Path(__file__).parents[2],
            *map(self.head.folder.joinpath, self.settings.benchmark_paths),
        ]
        for name in changes.unasked(self.declared[side], self.declared[other], visible, code):
            side.hidden_modules |= changes.modules_of(visible.pop(name))
        # A namespace that other packages share cannot be hidden.
        if side.hidden_modules:
            side.hidden_modules.difference_update(*map(changes.modules_of, visible.values()))
        return visible

    def _note_differences(self) -> None:
        base, head = self.sides
        before, after = self._visible(base, head), self._visible(head, base)
        elsewhere = changes.from_elsewhere(*self.declared.values())
        for name in sorted(before | after):
            old, new = before.get(name), after.get(name)
            # pip takes what the interpreter has, wherever that came from.
            if old is new and name in elsewhere:
                head.unmeasured[EVERY_INTERPRETER] = (
                    f"{name} now comes from another index or file, but both sides ran on the interpreter's build. "
                    "To measure it, pin each build by its full version, as in `torch==2.9.1+cu128`."
                )
            if old is new or _identity(old) == _identity(new):
                continue
            is_rebuilt = old and new and old.version == new.version
            for side, package in ((base, old), (head, new)):
                version, digest = _identity(package)
                side.moved_packages[name] = f"{version} ({digest})" if is_rebuilt else version
                side.moved_modules.update(*map(changes.modules_of, filter(None, (old, new))))
        # Giving both sides the same options is a way to compare a stack with itself.
        is_alike = self.stacks.get("base_with") == self.stacks.get("head_with")
        if not (head.moved_packages or is_alike) and base.python == head.python:
            raise PerfbotError(
                "The two stacks do not differ: both sides would run on the same interpreter and the same packages. "
                "Ask for a version that the other side does not have, as in `--head-with NAME==VERSION`."
            )
        for variant in self.settings.interpreters if head.moved_packages or self.stacks else ():
            # An interpreter that is missing makes its cases unavailable.
            with contextlib.suppress(PerfbotError):
                python = interpreter(head.user_folder, self.settings, variant)
                if python != head.usual_python and (
                    self.stacks or head.moved_packages.keys() & self.installer(python).installed
                ):
                    head.unmeasured[python] = (
                        "This variant has an interpreter of its own, where both sides ran on the same packages. "
                        "To measure the change, run with `--python` set to that interpreter."
                    )

    def _build(self, side: Side, command: str) -> None:
        log.info(f"Building {side.name}.")
        roots = (str(side.folder / root) for root in side.import_roots)
        side.is_built = True
        env = self.scratch.own_folders(side.checkout) | in_front("PYTHONPATH", *roots, *side.overlays)
        env |= in_front("PATH", *(f"{layer}/bin" for layer in side.overlays), os.path.dirname(side.python))
        try:
            commands.run(["/bin/sh", "-c", command], side.folder, self.scratch, self.settings.timeout, env)
        except commands.StepFailed as error:
            side.failure = secrets.mask(f"The build of {side.name} failed. {error}")


def _identity(package: Distribution | None) -> tuple[str, str]:
    """Return its version and a digest of its code, as a branch or a local wheel can change without a new version."""
    if package is None:
        return "", ""
    files = sorted((str(file), file.hash and file.hash.value) for file in changes.code_of(package))
    return package.version, hashlib.sha256(repr(files).encode()).hexdigest()[:7]

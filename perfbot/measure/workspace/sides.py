"""The two sides of a comparison: a checkout each, and what its workers run on."""

import filecmp
import functools
import itertools
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.measure.process import output
from perfbot.measure.process.scratch import Scratch
from perfbot.measure.process.worker import SideCode, Worker, WorkerProcess
from perfbot.measure.workspace import checkout
from perfbot.protocol import Distribution
from perfbot.records import FRAMEWORKS, SideName
from perfbot.settings import Settings
from perfbot.suites import SIGNS, shows

# Whole names, as a package may well be called `performer`, `bench` or `testing`.
FOLDERS_WITH_HELPERS = {"benchmarks", "tests"}
DEFINES_BENCHMARKS = re.compile(
    rb"\bperfbot\.(benchmark|[A-Z]|models)|from perfbot\b.*(benchmark|\b[A-Z]|\()"
)


@dataclass(eq=False)
class Side:
    name: SideName
    commit: str
    # Uncommitted changes on top of `commit`.
    dirty: bool
    # The whole repository. The sides' paths are equally long: a longer one would move memory about.
    checkout: Path
    user_root: Path
    import_roots: tuple[str, ...]
    # From either of those roots to the project.
    prefix: Path = Path()
    # Its own values of the settings that say how it is installed and built, where the sides differ in them.
    own_settings: dict[str, Any] = field(default_factory=dict)
    is_built: bool = False
    # Folders of packages that go in front of the interpreter's own.
    overlays: tuple[str, ...] = ()
    # The interpreter that they were resolved for.
    overlay_python: str | None = None
    # The packages that differ from the other side's: their versions, empty if absent, and their import names.
    moved_packages: dict[str, str] = field(default_factory=dict)
    moved_modules: set[str] = field(default_factory=set)
    # Modules of the interpreter's that only the other side asks for.
    hidden_modules: set[str] = field(default_factory=set)
    # On head, by interpreter: why a change to the dependencies is not in what is measured there.
    unmeasured: dict[str, str] = field(default_factory=dict)
    # Why its packages could not be installed, or its build failed.
    failure: str | None = None
    libraries: dict[str, str] = field(default_factory=dict)
    distributions: dict[str, Distribution] = field(default_factory=dict)
    # The distributions that a worker was seen to import.
    imported: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        """The project's, where the settings' paths start and its code runs."""
        return self.checkout / self.prefix

    @property
    def user_folder(self) -> Path:
        return self.user_root / self.prefix

    def note_imports(self, modules: Iterable[str]) -> None:
        """Adds the distributions that these modules belong to, after the frameworks, to `libraries`."""
        imported = set(modules)
        used = [name for name, one in self.distributions.items() if imported.intersection(one.modules)]
        self.imported.update(used)
        for name in (*FRAMEWORKS, *used):
            if (one := self.distributions.get(name)) and not one.is_own:
                self.libraries.setdefault(name, one.version)

    @functools.cached_property
    def copy(self) -> "Side":
        return self.copy_to(f"{self.checkout.name}-copy")

    def copy_to(self, name: str) -> "Side":
        """The same files under another path and with other times, as a second checkout would have them."""
        folder = self.checkout.with_name(name)
        shutil.copytree(self.checkout, folder, symlinks=True, copy_function=_copy_file)
        if self.is_built:
            # The build may have left something there that the code needs.
            shutil.copytree(
                f"{self.checkout}.home", f"{folder}.home", symlinks=True, copy_function=_copy_file
            )
        return replace(self, checkout=folder)

    def start_worker(self, python: str, scratch: Scratch, hash_seed: int, layout: int = 0) -> Worker:
        is_own = python == self.overlay_python
        overlays, hidden = (self.overlays, sorted(self.hidden_modules)) if is_own else ((), [])
        code = SideCode(
            self.name, self.checkout, self.user_root, self.import_roots, overlays, hidden, self.prefix
        )
        return WorkerProcess(code, python, scratch, hash_seed, layout)


def check_out(
    repository: Repository, settings: Settings, name: SideName, commit: str | None, parent: Path
) -> Side:
    """With no commit, the side is the working tree."""
    folder = parent / name
    changed = [] if commit else checkout.changed_files(repository)
    # Before the first commit there is still a working tree to list.
    commit = commit or repository.lookup("HEAD") or ""
    missing = []
    try:
        if changed or not commit:
            checkout.snapshot(repository, folder)
        else:
            missing = checkout.export(repository, commit, folder)
    except (PerfbotError, OSError) as error:
        output.check_room(str(error), parent)
        raise
    warnings = [
        f"The submodule {path} is missing on {name}. Run `git submodule update --init`." for path in missing
    ]
    checkout.mend_links(repository, folder)
    project = folder / repository.prefix
    if project.resolve() != folder.resolve() / repository.prefix or project.is_file():
        raise PerfbotError(
            f"{repository.prefix} is not a plain folder in {commit[:8]}. Choose another commit."
        )
    # The commit may be older than the project.
    project.mkdir(parents=True, exist_ok=True)
    for entry in settings.data:
        if not (repository.project / entry).exists():
            raise PerfbotError(
                f"`data` names {entry!r}, which does not exist. Fetch it first, or correct the setting."
            )
        checkout.link_data(repository.project / entry, project / entry)
    roots = import_roots(project, settings)
    return Side(
        name, commit, bool(changed), folder, repository.root, roots, repository.prefix, warnings=warnings
    )


def import_roots(folder: Path, settings: Settings) -> tuple[str, ...]:
    return settings.paths or (("src", ".") if (folder / "src").is_dir() else (".",))


def interpreter(root: Path, settings: Settings, variant: str | None) -> str:
    """The Python that a variant's workers run in."""
    wanted = settings.interpreters.get((variant or "").partition("+")[0], settings.python)
    if wanted is None:
        return sys.executable
    # Not resolved further: a virtual environment's interpreter is a link, and its target is another environment.
    found = shutil.which(root / os.path.expanduser(wanted)) or shutil.which(wanted)
    if found is None:
        raise PerfbotError(f"The interpreter {wanted!r} does not exist. Create it, or correct the settings.")
    return os.path.abspath(found)


def benchmark_files(side: Side, settings: Settings) -> list[str]:
    """The files to discover. A leading underscore marks a helper."""
    found = []
    for entry in settings.benchmarks:
        path = side.folder / entry
        if path.is_dir():
            inner = (file.relative_to(path) for file in sorted(path.rglob("*.py")))
            files = [path / file for file in inner if not any(part[0] in "_." for part in file.parts)]
            found += _without_other_suites(files, Path(entry), settings)
        elif path.is_file():
            found.append(path)
    return list(dict.fromkeys(str(path.relative_to(side.folder)) for path in found))


def _without_other_suites(files: list[Path], entry: Path, settings: Settings) -> list[Path]:
    """pytest's and asv's suites tend to be in `benchmarks` too, beside scripts that must not be imported."""
    own = [file for file in files if file.is_file() and b"perfbot" in file.read_bytes()]
    if any(entry.is_relative_to(one.path) or Path(one.path).is_relative_to(entry) for one in settings.suites):
        theirs = {file for file in own for suite in settings.suites if shows(suite.tool, file)}
        return [file for file in own if file not in theirs or DEFINES_BENCHMARKS.search(file.read_bytes())]
    return [] if not own and any(shows(tool, file) for file in files for tool in SIGNS) else files


def differing_files(base: Side, head: Side, settings: Settings) -> list[str]:
    """The files under the benchmark paths, and pytest's fixtures above them, that differ between the sides."""
    for entry in settings.benchmarks:
        # Benchmarks may be an import root themselves, as long as the project's code has one before it.
        if (head.folder / head.import_roots[0]).is_relative_to(head.folder / entry):
            raise PerfbotError(
                f"`benchmarks` holds {entry!r}, which contains the project's code. Head's benchmarks are copied "
                "over base's, so both sides would be the same. Name the benchmark files, or a folder of their own."
            )
    names = {str(Path(entry)) for entry in settings.benchmark_paths}
    for side, entry in itertools.product((base, head), settings.benchmark_paths):
        names.update(
            file.path.removeprefix(f"{side.folder}/") for file in checkout.files_in(side.folder / entry)
        )
    names.update(str(folder / "conftest.py") for entry in settings.pytest for folder in Path(entry).parents)
    return sorted(
        name
        for name in names
        if not is_same_file(base.folder / name, head.folder / name)
        and any(_is_file_or_link(side.folder / name) for side in (base, head))
    )


def drives_both_sides(name: str, benchmark_files: Collection[str], settings: Settings) -> bool:
    """Whether base takes this file from head. Any other might be the measured code, so each side keeps its own."""
    path = Path(name)
    is_marked = re.search(r"(^|/)_(?!_)", name) is not None
    is_helper = is_marked or path.suffix != ".py" or any(map(path.is_relative_to, settings.asv))
    is_in_their_folder = not FOLDERS_WITH_HELPERS.isdisjoint(path.parts[:-1])
    return name in benchmark_files or path.name == "conftest.py" or (is_helper and is_in_their_folder)


def donate_benchmarks(side: Side, donor: Side, settings: Settings) -> None:
    """The side also gets the files that it lacks. The donor is not built, so only its text tells of its benchmarks."""

    def is_given(name: str) -> bool:
        file = (donor if (donor.folder / name).exists() else side).folder / name
        is_perfbots = file.is_file() and DEFINES_BENCHMARKS.search(file.read_bytes())
        is_benchmark = bool(is_perfbots) or any(shows(suite.tool, file) for suite in settings.suites)
        # Discovery would import it, although the donor has no such benchmark any more.
        is_dropped = not (donor.folder / name).exists() and any(
            map(Path(name).is_relative_to, settings.benchmarks)
        )
        return (
            is_benchmark
            or is_dropped
            or not (side.folder / name).exists()
            or drives_both_sides(name, (), settings)
        )

    copy_files(donor.folder, side.folder, filter(is_given, differing_files(side, donor, settings)))


def copy_files(source: Path, target: Path, names: Iterable[str]) -> None:
    """Those that the source lacks are removed."""
    for name in names:
        copy = target / name
        # A link in the target must not lead the copy out of it.
        if not copy.parent.resolve().is_relative_to(target):
            continue
        if _is_file_or_link(copy):
            copy.unlink()
        shutil.rmtree(copy.parent / "__pycache__", ignore_errors=True)
        if _is_file_or_link(source / name):
            shutil.rmtree(copy, ignore_errors=True)
            for parent in Path(name).parents:
                if (target / parent).is_file():
                    (target / parent).unlink()
            copy.parent.mkdir(parents=True, exist_ok=True)
            # A link stays a link, or head's code behind it would replace base's.
            shutil.copy(source / name, copy, follow_symlinks=False)


def _is_file_or_link(path: Path) -> bool:
    return path.is_file() or path.is_symlink()


def _copy_file(source: str, target: str) -> None:
    """A benchmark may have left a socket or a pipe there."""
    try:
        if os.path.isfile(source):
            shutil.copy(source, target)
    except OSError as error:
        # `copytree` would go on, and list an error for every file.
        raise PerfbotError(
            f"Cannot copy {source}: {error.strerror}. If the disk is full, free some space or set TMPDIR."
        ) from None


def is_same_file(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)

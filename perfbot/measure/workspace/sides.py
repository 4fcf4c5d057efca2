"""The two sides of a comparison: a checkout each, and what its workers run on."""

import filecmp
import functools
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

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

EVERY_INTERPRETER = "*"
# Whole names, as a package may well be called `performer`, `bench` or `testing`.
FOLDERS_WITH_HELPERS = {"benchmarks", "tests"}
DEFINES_BENCHMARKS = re.compile(
    rb"\bperfbot\.(benchmark|[A-Z]|models)|from perfbot\b.*(benchmark|\b[A-Z]|\()"
)


class Side(Struct, eq=False, dict=True):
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
    own_settings: dict[str, Any] = {}
    is_built: bool = False
    # The interpreter that the settings name, and the one that stands for it on this side.
    usual_python: str = ""
    python: str = ""
    # Folders of packages that go in front of that interpreter's own.
    overlays: tuple[str, ...] = ()
    # The packages that differ from the other side's: their versions, empty if absent, and their import names.
    moved_packages: dict[str, str] = {}
    moved_modules: set[str] = set()
    # Modules of the interpreter's that only the other side asks for.
    hidden_modules: set[str] = set()
    # On head, by interpreter: why a change to the dependencies is not in what is measured there.
    unmeasured: dict[str, str] = {}
    # Why its packages could not be installed, or its build failed.
    failure: str | None = None
    libraries: dict[str, str] = {}
    distributions: dict[str, Distribution] = {}
    # The distributions that a worker was seen to import.
    imported: set[str] = set()
    # They may repeat.
    warnings: list[str] = []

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
        # The build may have left something in the side's home that the code needs.
        for suffix in ("", ".home") if self.is_built else ("",):
            shutil.copytree(
                f"{self.checkout}{suffix}", f"{folder}{suffix}", symlinks=True, copy_function=_copy_file
            )
        return replace(self, checkout=folder)

    def start_worker(self, python: str, scratch: Scratch, hash_seed: int, layout: int = 0) -> Worker:
        is_usual = python == self.usual_python
        overlays, hidden = (self.overlays, sorted(self.hidden_modules)) if is_usual else ((), [])
        own = self.python if is_usual else python
        code = SideCode(
            self.name,
            self.checkout,
            self.user_root,
            self.import_roots,
            overlays,
            hidden,
            self.prefix,
            own != python,
        )
        return WorkerProcess(code, own, scratch, hash_seed, layout)


def check_out(
    repository: Repository, settings: Settings, name: SideName, commit: str | None, parent: Path
) -> Side:
    """With no commit, the side is the working tree."""
    folder = parent / name
    is_dirty = not commit and bool(checkout.changed_files(repository))
    try:
        missing = (
            checkout.export(repository, commit, folder) if commit else checkout.snapshot(repository, folder)
        )
    except (PerfbotError, OSError) as error:
        output.check_room(str(error), parent)
        raise
    # Before the first commit there is still a working tree to list.
    commit = commit or repository.lookup("HEAD") or ""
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
    return Side(name, commit, is_dirty, folder, repository.root, roots, repository.prefix, warnings=warnings)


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
        raise PerfbotError(
            f"The interpreter {wanted!r} does not exist. Create it, or correct the option or setting."
        )
    return os.path.abspath(found)


def benchmark_files(side: Side, settings: Settings) -> list[str]:
    """The files to discover. A leading underscore marks a helper."""
    found = []
    for entry in settings.benchmarks:
        path = side.folder / entry
        files = [
            file
            for file in sorted(path.rglob("*.py"))
            if not re.search(r"/[_.]", str(file).removeprefix(str(path)))
        ]
        found += [path] if path.is_file() else _without_other_suites(files, Path(entry), settings)
    return list(dict.fromkeys(str(path.relative_to(side.folder)) for path in found))


def _without_other_suites(files: list[Path], entry: Path, settings: Settings) -> list[Path]:
    """pytest's and asv's suites tend to be in `benchmarks` too, beside scripts that must not be imported."""
    own = [file for file in files if file.is_file() and b"perfbot" in file.read_bytes()]
    if any(entry.is_relative_to(one.path) or Path(one.path).is_relative_to(entry) for one in settings.suites):
        theirs = {file for file in own for suite in settings.suites if shows(suite.tool, file)}
        return [file for file in own if file not in theirs or DEFINES_BENCHMARKS.search(file.read_bytes())]
    return [] if not own and any(shows(tool, file) for file in files for tool in SIGNS) else files


def differing_files(base: Side, head: Side, settings: Settings) -> list[str]:
    """Return the files under the benchmark paths that differ between the sides."""
    for entry in settings.benchmarks:
        # Benchmarks may be an import root themselves, as long as the project's code has one before it.
        if (head.folder / head.import_roots[0]).is_relative_to(head.folder / entry):
            raise PerfbotError(
                f"`benchmarks` holds {entry!r}, which contains the project's code. Head's benchmarks are copied "
                "over base's, so both sides would be the same. Name the benchmark files, or a folder of their own."
            )
    names = files_under_benchmark_paths(base, settings) | files_under_benchmark_paths(head, settings)
    return sorted(name for name in names if not is_same_file(base.folder / name, head.folder / name))


def files_under_benchmark_paths(side: Side, settings: Settings) -> set[str]:
    """Return them with pytest's fixtures above them."""
    paths = [
        side.folder / folder / "conftest.py" for entry in settings.pytest for folder in Path(entry).parents
    ]
    for entry in settings.benchmark_paths:
        paths += [side.folder / entry, *map(Path, checkout.files_in(side.folder / entry))]
    return {str(path).removeprefix(f"{side.folder}/") for path in paths if checkout.is_file_or_link(path)}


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
        file = donor.folder / name
        if not file.exists():
            # Discovery would import it, although the donor has no such benchmark any more.
            if any(map(Path(name).is_relative_to, settings.benchmarks)):
                return True
            file = side.folder / name
        return (
            not (side.folder / name).exists()
            or drives_both_sides(name, (), settings)
            or any(shows(suite.tool, file) for suite in settings.suites)
            or (file.is_file() and bool(DEFINES_BENCHMARKS.search(file.read_bytes())))
        )

    checkout.copy_files(donor.folder, side.folder, filter(is_given, differing_files(side, donor, settings)))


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

"""The two sides of a comparison: a checkout each, and what its workers run on."""

import filecmp
import functools
import os
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.measure.process import output
from perfbot.measure.process.scratch import Scratch
from perfbot.measure.process.worker import SideCode, Worker, WorkerProcess
from perfbot.measure.workspace import checkout
from perfbot.protocol import Distribution
from perfbot.records import FRAMEWORKS, SideName
from perfbot.settings import Settings
from perfbot.suites import SIGNS, Tool, shows

FOR_BENCHMARKS = re.compile(r"bench|(?<![a-z])(perf|test|asv|profil|speed|timing)", re.IGNORECASE)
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


def edited_benchmarks(base: Side, head: Side, settings: Settings) -> list[str]:
    """The files among the benchmarks, data and helpers too, that differ between the sides."""
    names: set[Path] = set()
    for entry in settings.benchmarks:
        # Benchmarks may be an import root themselves, as long as the project's code has one before it.
        if (head.folder / head.import_roots[0]).is_relative_to(head.folder / entry):
            raise PerfbotError(
                f"`benchmarks` holds {entry!r}, which contains the project's code. Head's benchmarks are copied "
                "over base's, so both sides would be the same. Name the benchmark files, or a folder of their own."
            )
    for side in (base, head):
        for path in (side.folder / entry for entry in settings.benchmark_paths):
            files = (file for file in (path, *path.rglob("*")) if file.is_file() or file.is_symlink())
            inner = (file.relative_to(side.folder) for file in files)
            names.update(name for name in inner if {"__pycache__", ".git"}.isdisjoint(name.parts))
    fixtures = {folder / "conftest.py" for entry in settings.pytest for folder in Path(entry).parents}
    names.update(name for name in fixtures if (head.folder / name).is_file())
    edited = (name for name in names if not is_same_file(base.folder / name, head.folder / name))
    return sorted(
        str(name) for name in edited if name in fixtures or not _is_project_code(name, (base, head), settings)
    )


def _is_project_code(name: Path, sides: Sequence[Side], settings: Settings) -> bool:
    """Whether a file under a `benchmarks` path is among what is measured, so that each side keeps its own."""
    entry = max(
        (Path(one) for one in settings.benchmark_paths if name.is_relative_to(one)), key=lambda one: one.parts
    )
    files = [side.folder / name for side in sides if (side.folder / name).is_file()]
    is_python = name.suffix == ".py"
    if name == entry or (is_python and any(DEFINES_BENCHMARKS.search(file.read_bytes()) for file in files)):
        return False
    root, is_named_for_them = sides[-1].folder, FOR_BENCHMARKS.search(str(entry))
    tools = [suite.tool for suite in settings.suites if name.is_relative_to(suite.path)]
    if tools and _is_in_suite(name, entry, tools, files):
        return False
    if (root / sides[-1].import_roots[0]).is_relative_to(root / entry):
        return True
    if not is_named_for_them and ("src" in entry.parts or (root / entry / "__init__.py").exists()):
        return True
    if not is_python or any(part.startswith("_") for part in name.relative_to(entry).parts):
        return False
    if not is_named_for_them and (root / name).exists():
        return True
    # It is a helper, unless the project imports it, or has no other code.
    others = [
        file
        for file in root.rglob("*.py")
        if file.name != "setup.py"
        and not FOR_BENCHMARKS.search(str(file.relative_to(root)))
        and file.is_file()
    ]
    imports = re.compile(
        rb"(?m)^\s*(from|import) [\w.]*\b%b\b.*\b%b\b"
        % (re.escape(entry.name.encode()), re.escape(name.stem.encode()))
    )
    return not others or any(imports.search(file.read_bytes()) for file in others)


def _is_in_suite(name: Path, entry: Path, tools: Sequence[Tool], files: Sequence[Path]) -> bool:
    if "pytest" in tools and (name.name == "conftest.py" or any(shows("pytest", file) for file in files)):
        return True
    # In an entry such as ".", the project's own functions may be called `time_` or `track_`.
    is_apart = entry.parts or FOR_BENCHMARKS.search(str(name))
    return "asv" in tools and bool(is_apart) and any(shows("asv", file) for file in files)


def share_benchmarks(base: Side, head: Side, edited: list[str]) -> None:
    """Gives base the benchmarks of head, so that an edited benchmark is not taken for changed code."""
    for name in edited:
        source, copy = head.folder / name, base.folder / name
        # A link in base's tree must not lead the copy out of it.
        if not copy.parent.resolve().is_relative_to(base.folder):
            continue
        if copy.is_file() or copy.is_symlink():
            copy.unlink()
        shutil.rmtree(copy.parent / "__pycache__", ignore_errors=True)
        if source.is_file() or source.is_symlink():
            shutil.rmtree(copy, ignore_errors=True)
            copy.parent.mkdir(parents=True, exist_ok=True)
            # A link stays a link, or head's code behind it would replace base's.
            shutil.copy(source, copy, follow_symlinks=False)


def _copy_file(source: str, target: str) -> None:
    """A benchmark may have left a socket or a pipe there."""
    if os.path.isfile(source):
        shutil.copy(source, target)


def is_same_file(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)

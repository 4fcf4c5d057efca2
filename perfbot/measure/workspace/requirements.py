"""What a checkout asks for, read from pip's requirement files. Resolving it is pip's job."""

import contextlib
import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import Distribution
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlparse

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from perfbot.files import decode_text
from perfbot.measure.workspace.checkout import files_in

ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar")
ARCHIVE_NAME = re.compile(r"([\w.]+)-\d[^/]*\.(whl|tar\.gz|zip)$")
OPTION = re.compile(r"(--[a-z-]+|-[a-z])[=\s]*(.*)")
SHA256 = re.compile(r"(?<=sha256:)\w+")
HASH = re.compile(r"\s--hash[=\s]\s*\S+")

# `optional`: of an extra, a group or a file for tools. `limit` and `locked` hold only if something else asks for it.
Role = Literal["main", "optional", "limit", "locked"]


@dataclass(frozen=True)
class Dependency:
    # As pip compares names. The whole text where it gives none.
    name: str
    # As pip reads it, with paths from the checkout's root.
    text: str
    role: Role = "main"
    # None for a bare path or address, and for a line that pip will refuse.
    requirement: Requirement | None = None
    # Its path or address, if it does not come from an index.
    location: str = ""
    build_options: str = ""
    hashes: str = ""
    # The options of its file that say where packages come from.
    sources: tuple[str, ...] = ()
    # The only index that it may come from.
    index: str = ""
    # Further requirements, each to be met only if it can be.
    preferences: tuple[str, ...] = ()
    # Of the files that it may come as, where those are known. pip is not given them.
    digests: frozenset[str] = field(default=frozenset(), repr=False)

    @classmethod
    def parse(cls, line: str, role: Role = "main") -> "Dependency":
        text, *options = re.split(r"\s+(?=--?[A-Za-z])", HASH.sub("", line).strip(), maxsplit=1)
        location = re.split(r"[;#\[]", text)[0].strip()
        named = re.search(r"#egg=([\w.-]+)", text) or ARCHIVE_NAME.search(location)
        name = canonicalize_name(named[1]) if named else text
        parsed = None
        # To pip, a bare word is a package's name even where a folder has that name too.
        if "@" in text or not text.endswith(ARCHIVES):
            with contextlib.suppress(InvalidRequirement):
                parsed = Requirement(text)
                name = parsed.name = canonicalize_name(parsed.name)
                text = str(parsed)
                location = parsed.url or ""
        hashes = "".join(HASH.findall(line))
        return cls(
            name,
            text,
            role,
            parsed,
            location,
            "".join(options),
            hashes,
            digests=frozenset(SHA256.findall(line)),
        )

    def without_version(self) -> "Dependency":
        return Dependency.parse(f"{self.name}[{','.join(self.extras)}]", self.role)

    def seen_from(self, project: Path, folder: Path) -> "Dependency":
        """Returns a dependency of another folder as the project's, where it counts only if it is used."""
        way = os.path.relpath(folder, project)
        if way == ".":
            return self
        moved = self
        if local_path(self.location, folder) and not self.location.startswith(("/", "file:")):
            location = f"{way}/{self.location}"
            moved = replace(self, text=self.text.replace(self.location, location), location=location)
        sources = tuple(line.replace(" ./", f" {way}/") for line in self.sources)
        return replace(moved, sources=sources, role="optional" if self.role == "main" else self.role)

    @property
    def is_limit(self) -> bool:
        return self.role in ("limit", "locked")

    @property
    def is_exact(self) -> bool:
        return bool(re.search(r"==[^*]*$", self.text.partition(";")[0]))

    @property
    def extras(self) -> list[str]:
        return re.findall(r"[\w.-]+", self.text.partition("[")[2].partition("]")[0])


def read_lines(checkout: Path, lines: Iterable[str], folder: Path, role: Role = "main") -> list[Dependency]:
    """Read the lines of a requirements file that lies in `folder`, and the files that they include."""
    found: list[Dependency] = []
    sources: list[str] = []
    seen: set[Path] = set()
    wheels: dict[str, frozenset[str]] = {}

    def read(lines: Iterable[str], folder: Path, role: Role) -> None:
        for line in lines:
            match = OPTION.match(line)
            if match is None or match[1] in ("-e", "--editable"):
                found.append(Dependency.parse(match[2] if match else line, role))
                continue
            option, value = match[1], _first_word(match[2])
            path = local_path(value, folder)
            if option in ("-r", "--requirement", "-c", "--constraint"):
                if not (path and path.is_file()):
                    found.append(Dependency(line, line, role))
                elif path.resolve() not in seen:
                    seen.add(path.resolve())
                    read(lines_of(path), path.parent, "limit" if option in ("-c", "--constraint") else role)
            elif option in ("-f", "--find-links"):
                # From the checkout's root, where pip runs, so that it reads the same on both sides.
                place = str(path or value).replace(f"{checkout}/", "./")
                sources.append(f"--find-links {shlex.quote(place)}")
                for wheel in sorted(path.glob("*.whl")) if path and place.startswith("./") else ():
                    wheels[Dependency.parse(wheel.name).name] = frozenset([_hash_files(wheel, [wheel])])
            else:
                sources.append(line)

    read(lines, folder, role)
    return [replace(one, sources=tuple(sources), digests=wheels.get(one.name, one.digests)) for one in found]


@dataclass(frozen=True)
class Request:
    """What to install for one side."""

    checkout: Path
    dependencies: Sequence[Dependency]
    sources: Sequence[str]
    # Requirements to meet too, each only if it can be met.
    preferences: Sequence[str] = ()

    def digest(self) -> str:
        """Of all that it leads to. Comments and the checkout's place do not count."""
        settings = sorted(item for item in os.environ.items() if item[0].startswith("PIP_"))
        links = [_first_word(line.removeprefix("--find-links")) for line in self.sources]
        links += os.environ.get("PIP_FIND_LINKS", "").split()
        parts = [
            (self.dependencies, self.sources, self.preferences, settings),
            [contents(dependency, self.checkout) for dependency in self.dependencies],
            [self._wheels_in(path) for link in links if (path := local_path(link, self.checkout))],
        ]
        return hashlib.sha256(_expand(repr(parts)).encode()).hexdigest()

    def _wheels_in(self, place: Path) -> object:
        folder = place if place.is_dir() else place.parent
        files = [
            file
            for file in sorted(folder.glob("*"))
            if file.is_file() and (file.name.endswith(ARCHIVES) or file == place)
        ]
        if place.resolve().is_relative_to(self.checkout):
            return _hash_files(folder, files)
        # A machine's own wheel folder can hold gigabytes.
        return [(file.name, file.stat().st_mtime_ns) for file in files]


def contents(dependency: Dependency, checkout: Path) -> str:
    """Stands for the local archive or folder that it names, if any."""
    path = local_path(dependency.location, checkout)
    return _hash_files(path, [path, *map(Path, files_in(path))]) if path else ""


def needs_of(package: Distribution, *, with_extras: bool = False) -> list[Dependency]:
    """Return the requirements of an installed package, without their markers."""
    lines = (line.partition(";") for line in package.requires or ())
    return [Dependency.parse(text) for text, _, marker in lines if with_extras or "extra" not in marker]


def local_path(location: str, folder: Path) -> Path | None:
    location = _expand(location)
    path = folder / (unquote(urlparse(location).path) if location.startswith("file:") else location)
    return path if location and os.path.exists(path) else None


def _hash_files(root: Path, files: Iterable[Path]) -> str:
    digests = [
        (str(file.relative_to(root)), hashlib.sha256(file.read_bytes()).digest())
        for file in sorted(files)
        if file.is_file()
    ]
    return hashlib.sha256(repr(digests).encode()).hexdigest()


def lines_of(file: Path) -> list[str]:
    """As pip reads them: continued lines joined, and comments dropped."""
    text = "\n".join(decode_text(file.read_bytes(), errors="replace").splitlines())
    text = re.sub(r"(?m)^[ \t]*#.*", "", text).replace("\\\n", "")
    return re.findall(r"(?m)^[ \t]*(\S.*?)[ \t]*(?:[ \t]#.*)?$", text)


def _expand(text: str) -> str:
    return re.sub(r"\$\{([A-Z0-9_]+)\}", lambda match: os.environ.get(match[1]) or match[0], text)


def _first_word(text: str) -> str:
    with contextlib.suppress(ValueError, IndexError):
        return shlex.split(text)[0]
    return text

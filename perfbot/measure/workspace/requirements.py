"""What a checkout asks for, read from pip's requirement files. Resolving it is pip's job."""

import contextlib
import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlparse

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from perfbot.files import decode_text

ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar")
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
    # Of the files that it may come as, where those are known. pip is not given them.
    digests: frozenset[str] = field(default=frozenset(), repr=False)

    @classmethod
    def parse(cls, line: str, role: Role = "main") -> "Dependency":
        text, *options = re.split(r"\s+(?=--?[A-Za-z])", HASH.sub("", line).strip(), maxsplit=1)
        found = cls(text, text, role, build_options="".join(options), hashes="".join(HASH.findall(line)))
        found = replace(found, digests=frozenset(SHA256.findall(line)))
        # To pip, a bare word is a package's name even where a folder has that name too.
        if "@" in text or not text.endswith(ARCHIVES):
            with contextlib.suppress(InvalidRequirement):
                parsed = Requirement(text)
                name = parsed.name = canonicalize_name(parsed.name)
                return replace(
                    found, name=name, text=str(parsed), requirement=parsed, location=parsed.url or ""
                )
        location = re.split(r"[;#\[]", text)[0].strip()
        named = re.search(r"#egg=([\w.-]+)", text) or re.search(
            r"([\w.]+)-\d[^/]*\.(whl|tar\.gz|zip)$", location
        )
        return replace(found, name=canonicalize_name(named[1]) if named else text, location=location)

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
    def extras(self) -> list[str]:
        return re.findall(r"[\w.-]+", "".join(re.findall(r"\[(.*?)\]", self.text)[:1]))


def read_file(checkout: Path, name: str, role: Role = "main") -> list[Dependency]:
    """A requirements file, with those that it includes."""
    found: list[Dependency] = []
    sources: list[str] = []
    seen: set[Path] = set()
    wheels: dict[str, frozenset[str]] = {}

    def read(file: Path, role: Role) -> None:
        if file.resolve() in seen:
            return
        seen.add(file.resolve())
        for line in lines_of(file):
            match = OPTION.match(line)
            if match is None or match[1] in ("-e", "--editable"):
                found.append(Dependency.parse(match[2] if match else line, role))
                continue
            option, value = match[1], _first_word(match[2])
            path = local_path(value, file.parent)
            if option in ("-r", "--requirement", "-c", "--constraint"):
                if path and path.is_file():
                    read(path, "limit" if option in ("-c", "--constraint") else role)
                else:
                    found.append(Dependency(line, line, role))
            elif option in ("-f", "--find-links"):
                # From the checkout's root, where pip runs, so that it reads the same on both sides.
                place = str(path or value).replace(f"{checkout}/", "./")
                sources.append(f"--find-links {shlex.quote(place)}")
                for wheel in sorted(path.glob("*.whl")) if path and place.startswith("./") else ():
                    wheels[Dependency.parse(wheel.name).name] = frozenset([_hash_files(wheel, [wheel])])
            else:
                sources.append(line)

    read(checkout / name, role)
    return [replace(one, sources=tuple(sources), digests=wheels.get(one.name, one.digests)) for one in found]


@dataclass(frozen=True)
class Request:
    """What to install for one side."""

    checkout: Path
    dependencies: Sequence[Dependency]
    sources: Sequence[str]
    # Requirements to meet too, each only if it can be met.
    preferences: Sequence[str] = field(default_factory=list)

    def digest(self) -> str:
        """Of all that it leads to. Comments and the checkout's place do not count."""
        settings = sorted((name, value) for name, value in os.environ.items() if name.startswith("PIP_"))
        links = [
            _first_word(line.partition(" ")[2]) for line in self.sources if line.startswith("--find-links")
        ]
        links += os.environ.get("PIP_FIND_LINKS", "").split()
        parts = [
            repr((self.dependencies, self.sources, self.preferences, settings)),
            *(contents(one, self.checkout) for one in self.dependencies),
            *(self._wheels_in(path) for link in links if (path := local_path(link, self.checkout))),
        ]
        return hashlib.sha256(_expand(repr(parts)).encode()).hexdigest()

    def _wheels_in(self, place: Path) -> str:
        folder = place if place.is_dir() else place.parent
        files = sorted(file for file in folder.glob("*") if file.name.endswith(ARCHIVES) or file == place)
        if place.resolve().is_relative_to(self.checkout):
            return _hash_files(folder, files)
        # A machine's own wheel folder can hold gigabytes.
        return repr(
            [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
        )


def contents(dependency: Dependency, checkout: Path) -> str:
    """Stands for the local archive or folder that it names, if any."""
    path = local_path(dependency.location, checkout)
    if path is None:
        return ""
    inner = (file for file in path.rglob("*") if not {"__pycache__", ".git"} & {*file.parts})
    return _hash_files(path, [path, *inner])


def local_path(location: str, folder: Path) -> Path | None:
    location = _expand(location)
    path = folder / (unquote(urlparse(location).path) if location.startswith("file:") else location)
    return path if location and os.path.exists(path) else None


def _hash_files(root: Path, files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in sorted(filter(Path.is_file, files)):
        digest.update(repr((str(file.relative_to(root)), file.stat().st_size)).encode())
        with file.open("rb") as stream:
            while block := stream.read(2**20):
                digest.update(block)
    return digest.hexdigest()


def lines_of(file: Path) -> list[str]:
    """As pip reads them: continued lines joined, and comments dropped."""
    lines = decode_text(file.read_bytes(), errors="replace").splitlines()
    text = "\n".join("" if line.lstrip().startswith("#") else line for line in lines).replace("\\\n", "")
    return [kept for line in text.splitlines() if (kept := re.split(r"\s#", line)[0].strip())]


def _expand(text: str) -> str:
    return re.sub(r"\$\{([A-Z0-9_]+)\}", lambda match: os.environ.get(match[1]) or match[0], text)


def _first_word(text: str) -> str:
    try:
        return next(iter(shlex.split(text)), "")
    except ValueError:
        return text

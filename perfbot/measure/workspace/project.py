"""What one folder of a checkout asks for, in pyproject.toml, setup.cfg, setup.py, requirement files and locks."""

import re
import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from packaging.utils import canonicalize_name

from perfbot.errors import PerfbotError
from perfbot.files import decode_text
from perfbot.measure.workspace.checkout import files_in
from perfbot.measure.workspace.requirements import SHA256, Dependency, Role, lines_of, local_path, read_lines

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LOCKS = ("uv.lock", "poetry.lock", "pdm.lock")
REQUIREMENT_FILES = ("*requirements*", "*constraints*", "requirements/**/*", "bench*/*requirements*")
# These steer an installer in ways that perfbot cannot follow. The last line is other languages' locks.
FOREIGN_FILES = re.compile(
    r"Pipfile|\.python-version|uv\.toml|pip\.conf|pylock.*\.toml|(.*environment|conda).*\.ya?ml"
    r"|(?!uv|poetry|pdm|.*requirements|Cargo|yarn|bun|deno|Gemfile|composer).*\.lock"
)
# So do these keys of pyproject.toml, unless a lock file holds what comes of them.
UV_KEYS = (
    "index index-url extra-index-url find-links override-dependencies exclude-newer config-settings no-binary"
)
FOREIGN_KEYS = (*(f"tool.uv.{key}" for key in UV_KEYS.split()), "tool.poetry.source", "tool.pdm.resolution")
FOR_TOOLS = re.compile(r"(?<![a-z])(dev|test|doc|lint|style|typ|build|release|ci\b|extra|optional|example)")
OWN_VERSION = re.compile(r"""(?i)(?<!\w)_*version_* *= *["'].*?["']""")
BACKEND_KEYS = (
    "project.dependencies",
    "tool.setuptools.dynamic",
    "tool.hatch.metadata",
    "tool.flit.metadata",
)
# Of the files that a setup.py names. It reads the others for its description, its version or its extensions.
MAY_HOLD_PINS = re.compile(
    r"(?i)(?!(.*/)?(_*(version|init|about)_*|setup|readme|license|changes|changelog|history|CMakeLists)\.)"
    r".*\.(py|txt|in|json|ya?ml)"
)
EXTRA = re.compile(r"""extra *== *["'](.*?)["']""")


class Unreadable(PerfbotError):
    """A file does not have the form that its name promises."""


class Project:
    def __init__(self, checkout: Path) -> None:
        self.checkout = checkout
        # Asks its build backend for its metadata. Without this, a setup.py is taken to require nothing.
        self.ask_backend: Callable[[Path], Mapping[str, Any]] | None = None
        self.pyproject = self._toml("pyproject.toml")
        setup = self._text("setup.cfg") + self._text("setup.py")
        in_setup = re.search(r"""(?m)(?:^name *= *|\bname *= *["'])([\w.-]+)""", setup)
        name = self.get("project.name") or self.get("tool.poetry.name") or (in_setup[1] if in_setup else "")
        self.name = canonicalize_name(str(name))
        self._locks = [name for name in LOCKS if (checkout / name).is_file()]

    def get(self, key: str, default: Any = None) -> Any:
        """A value in pyproject.toml, by its dotted key."""
        value: Any = self.pyproject
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return default if value is None else value

    def dependencies(self, files: Sequence[str] = ()) -> list[Dependency]:
        """Those that these files ask for. With no files, all that the folder declares in the usual places."""
        found: list[Dependency] = []
        try:
            for name in files or usual_files(self.checkout):
                if name in ("pyproject.toml", *LOCKS):
                    found += [*self._own(), *self._locked(self._lock_in_force() if files else self._locks)]
                elif (self.checkout / name).is_file():
                    role: Role = "optional" if not files and FOR_TOOLS.search(name.lower()) else "main"
                    role = "limit" if not files and "constraints" in name else role
                    found += self._without_itself(
                        read_lines(self.checkout, [f"-r {shlex.quote(name)}"], self.checkout, role)
                    )
            return found if files else found + self._optional()
        except (AttributeError, KeyError, TypeError) as error:
            raise Unreadable(f"pyproject.toml or its lock file has an unexpected form: {error!r}.") from None

    def recipe(self) -> list[str]:
        """Returns all that can decide its dependencies, where only its build backend can list them."""
        is_dynamic = any("dependencies" in key for key in self.get("project.dynamic", ()))
        if self.get("tool.poetry.dependencies") or (self.get("project") and not is_dynamic):
            return []
        script = self._text("setup.py")
        texts = re.findall(r"(?ms)^\[options.*?(?=^\[|\Z)", self._text("setup.cfg"))
        texts += [script] if re.search("setuptools|distutils|skbuild", script) else []
        texts += map(repr, filter(None, map(self.get, BACKEND_KEYS)))
        words = set(re.findall(r"[\w.-]+", " ".join(texts)))
        for file in files_in(self.checkout) if words else ():
            name = file.path.removeprefix(f"{self.checkout}/")
            is_named = file.name in words or name.removesuffix(".py").replace("/", ".") in words
            if is_named and MAY_HOLD_PINS.fullmatch(name) and name not in usual_files(self.checkout):
                texts.append(self._text(name))
        return sorted(OWN_VERSION.sub("", text) for text in texts)

    def foreign_parts(self) -> dict[str, object]:
        """Returns, by name, what decides the packages too, but cannot be given to pip."""
        parts = {key: self.get(key) for key in ("tool.pdm.source", *(() if self._locks else FOREIGN_KEYS))}
        if not self._locks:
            # Of several sources, uv chooses by markers and extras.
            parts["tool.uv.sources"] = re.findall(r"\[\{.*?\}\]", repr(self.get("tool.uv.sources"))) or None
        for file in self.checkout.glob("*"):
            if FOREIGN_FILES.fullmatch(file.name) and file.is_file():
                # pixi's lock holds the project's own version and digest, beside the address of each package.
                parts[file.name] = [
                    line for line in lines_of(file) if file.name != "pixi.lock" or "://" in line
                ]
        return parts

    def _learn(self, metadata: Mapping[str, Any]) -> None:
        """Takes what its build backend has said, as if pyproject.toml listed it."""
        groups: dict[str, list[str]] = {"": []}
        for line in metadata.get("requires_dist", ()):
            extra = "".join(EXTRA.findall(line)[:1])
            groups.setdefault(extra, []).append(EXTRA.sub("python_version > '0'", line))
        self.name = canonicalize_name(metadata["name"])
        self.pyproject["project"] = {"dependencies": groups.pop(""), "optional-dependencies": groups}

    def _without_itself(self, listed: list[Dependency]) -> Iterator[Dependency]:
        """The project's code comes from the checkout, so `.` stands for its dependencies."""
        for one in listed:
            path = local_path(one.location, self.checkout)
            if path is None or path.resolve() != self.checkout:
                yield one
            # A list with hashes is complete.
            elif not any(other.hashes for other in listed):
                yield from (replace(own, sources=one.sources) for own in self._own(one.extras, one.role))

    def _own(self, extras: Sequence[str] = (), role: Role = "main") -> list[Dependency]:
        if self.ask_backend and self.recipe():
            self._learn(self.ask_backend(self.checkout))
        groups = {
            canonicalize_name(key): lines
            for key, lines in self.get("project.optional-dependencies", {}).items()
        }
        found: list[Dependency] = []
        waiting = [*self.get("project.dependencies", ()), f"{self.name or 'project'}[{','.join(extras)}]"]
        while waiting:
            one = self._with_source(Dependency.parse(waiting.pop(), role))
            if one.name != (self.name or "project"):
                found.append(one)
                continue
            for extra in one.extras:
                waiting += groups.pop(canonicalize_name(extra), ())
        of_extras = {name for extra in extras for name in self.get("tool.poetry.extras", {}).get(extra, ())}
        for name, value in self.get("tool.poetry.dependencies", {}).items():
            if name != "python" and (
                name in of_extras or not (isinstance(value, dict) and value.get("optional"))
            ):
                found.append(_from_poetry(name, value, role))
        limits = self.get("tool.uv.constraint-dependencies", ())
        return found + [Dependency.parse(line, "limit") for line in limits]

    def _optional(self) -> list[Dependency]:
        """Those of extras and groups, and the tools that build it."""
        keys = ("project.optional-dependencies", "dependency-groups", "tool.pdm.dev-dependencies")
        groups = [group for key in keys for group in self.get(key, {}).values()]
        groups += [self.get("tool.uv.dev-dependencies", ()), self.get("build-system.requires", ())]
        lines = (line for group in groups for line in group if isinstance(line, str))
        found = [self._with_source(Dependency.parse(line, "optional")) for line in lines]
        poetry = self.get("tool.poetry", {})
        tables = [poetry.get("dev-dependencies", {})]
        tables += [group.get("dependencies", {}) for group in (poetry, *poetry.get("group", {}).values())]
        found += [_from_poetry(name, value, "optional") for table in tables for name, value in table.items()]
        return [one for one in found if one.name not in ("python", self.name)]

    def _with_source(self, one: Dependency) -> Dependency:
        sources = {canonicalize_name(name): table for name, table in self.get("tool.uv.sources", {}).items()}
        source = sources.get(canonicalize_name(one.name))
        if not isinstance(source, dict):
            return one
        indexes = {index.get("name"): index["url"] for index in self.get("tool.uv.index", ())}
        return _located(one.name, source, one.role) or replace(
            one, index=indexes.get(source.get("index", ""), "")
        )

    def _lock_in_force(self) -> list[str]:
        """A member of a uv workspace has its lock further up."""
        for folder in (self.checkout, *self.checkout.parents):
            if (folder / "uv.lock").is_file():
                return [str(folder / "uv.lock")]
            if (folder / ".git").exists():
                break
        return self._locks[:1]

    def _locked(self, locks: Sequence[str]) -> list[Dependency]:
        packages = [package for name in locks for package in self._toml(name).get("package", ())]
        names = [package["name"] for package in packages]
        found = []
        for package in packages:
            name, source = package["name"], package.get("source", package)
            if "type" in source:
                key = {"legacy": "registry", "file": "path"}.get(source["type"], source["type"])
                source = {
                    key: source["url"],
                    "rev": source.get("resolved_reference"),
                    "subdirectory": source.get("subdirectory"),
                }
            # The project's own code.
            if "editable" in source or "virtual" in source or name == self.name:
                continue
            markers = package.get("resolution-markers") or package.get("markers") or []
            markers = [markers] if isinstance(markers, str) else markers
            either = " or ".join(
                f"({one})" for one in (markers.values() if isinstance(markers, dict) else markers)
            )
            # Where a name has one version, markers only say who needs it, which pip finds out by itself.
            marker = f" ; {either}" if either and names.count(name) > 1 else ""
            one = _located(name, source, "locked") or Dependency.parse(
                f"{name}=={package['version']}{marker}", "locked"
            )
            registry = source.get("registry", "https://pypi.org/simple").rstrip("/")
            if "://" not in registry:
                one = replace(one, sources=(f"--find-links '{registry}'",))
            elif registry != "https://pypi.org/simple":
                one = replace(one, index=registry)
            found.append(replace(one, digests=frozenset(SHA256.findall(repr(package)))))
        return found

    def _toml(self, name: str) -> dict[str, Any]:
        try:
            return tomllib.loads(self._text(name))
        except tomllib.TOMLDecodeError as error:
            raise Unreadable(f"{name} is not valid TOML: {error}.") from None

    def _text(self, name: str) -> str:
        file = self.checkout / name
        return (
            decode_text(file.read_bytes(), errors="replace").replace("\r\n", "\n") if file.is_file() else ""
        )


def usual_files(checkout: Path) -> list[str]:
    files = (file for pattern in REQUIREMENT_FILES for file in checkout.glob(pattern))
    names = (str(file.relative_to(checkout)) for file in files if file.suffix in (".txt", ".in", ".lock"))
    return ["pyproject.toml", *sorted(names)]


def declarations(checkout: Path) -> dict[str, bytes]:
    """The files in which dependencies are looked for, by name."""
    names = (*usual_files(checkout), *LOCKS, "setup.py", "setup.cfg")
    return {name: (checkout / name).read_bytes() for name in names if (checkout / name).is_file()}


def next_release(version: str, place: int) -> str:
    """The first version whose number at that place is higher: 1.5 for 1.4.2 at place 1."""
    numbers = [int(number) for number in re.findall(r"\d+", version)][: place + 1]
    return ".".join(map(str, [*numbers[:-1], numbers[-1] + 1]))


def _located(name: str, source: Mapping[str, Any], role: Role) -> Dependency | None:
    """A package that uv or Poetry takes from a path or an address."""
    revision = source.get("rev") or source.get("revision") or source.get("tag") or source.get("branch")
    subdirectory = source.get("subdirectory")
    if path := source.get("path") or source.get("directory"):
        location = path if path.startswith("/") else f"./{path.removeprefix('./')}"
        return Dependency(canonicalize_name(name), location, role, location=location)
    if "git" in source:
        # uv's lock has the commit as the fragment.
        parts = urlsplit(re.sub(r"^(git@[^:/]+):", r"ssh://\1/", source["git"]))
        revision = parts.fragment or revision
        subdirectory = subdirectory or "".join(parse_qs(parts.query).get("subdirectory", ()))
        address = f"git+{parts.scheme}://{parts.netloc}{parts.path}" + (f"@{revision}" if revision else "")
    elif "url" in source:
        address = source["url"]
    else:
        return None
    return Dependency.parse(
        f"{name} @ {address}" + (f"#subdirectory={subdirectory}" if subdirectory else ""), role
    )


def _from_poetry(name: str, value: Any, role: Role) -> Dependency:
    """What pip has no words for, such as alternatives, stays as it is: pip refuses it, unless a lock settles it."""

    def bounds(match: re.Match[str]) -> str:
        operator, version = match[1] or "==", match[2]
        if operator not in ("^", "~"):
            return f"{operator}{version},"
        leading_zeros = len(re.findall(r"0\.", re.split(r"[1-9]", version)[0]))
        return f">={version},<{next_release(version, leading_zeros if operator == '^' else 1)},"

    table = value if isinstance(value, dict) else {"version": value}
    versions = re.sub(r"([<>=!~]=|[<>^~])? *(\d[\w.*+!]*)[, ]*", bounds, str(table.get("version", "")))
    marker = f" ; {table['markers']}" if "markers" in table else ""
    line = f"{name}[{','.join(table.get('extras', ()))}]{versions.lstrip('*').rstrip(',')}{marker}"
    return _located(name, table, role) or replace(Dependency.parse(line, role), name=canonicalize_name(name))

"""What each side must install, or be kept from importing, to run on the packages that its own commit asks for."""

import ast
import contextlib
import importlib.metadata
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from perfbot.measure.workspace.project import next_release
from perfbot.measure.workspace.requirements import ARCHIVES, Dependency, Request, contents

Installed = Mapping[str, importlib.metadata.Distribution]


def fingerprints(dependencies: Iterable[Dependency], checkout: Path) -> set[tuple[str, ...]]:
    """What must differ for a package to differ, by its name. Order, spelling and the file it is in do not count."""
    return {
        (
            one.name,
            one.text,
            one.build_options,
            contents(one, checkout) if one.location.endswith(ARCHIVES) else "",
        )
        for one in dependencies
    }


def from_elsewhere(before: Sequence[Dependency], after: Sequence[Dependency]) -> set[str]:
    """The packages that both sides ask for, but from other indexes, or with no file in common."""

    def origins(dependencies: Sequence[Dependency]) -> dict[str, tuple[set[str], set[str]]]:
        by_name: dict[str, tuple[set[str], set[str]]] = {}
        for one in dependencies:
            places, digests = by_name.setdefault(one.name, ({""}, set()))
            places.update((one.index, *one.sources))
            digests.update(one.digests)
        return by_name

    new = origins(after)
    return {
        name
        for name, (places, digests) in origins(before).items()
        if name in new
        and (places != new[name][0] or (digests and new[name][1] and digests.isdisjoint(new[name][1])))
    }


def request_changed(
    checkout: Path,
    own: Sequence[Dependency],
    other: Sequence[Dependency],
    changed: set[str],
    installed: Installed,
) -> Request:
    """For the packages whose requirements changed. For the rest, the interpreter's serve as on any other day."""
    main = {one.name for one in own if one.role == "main"}
    optional = {one.name for one in own if one.role == "optional"}
    missing = (main | (optional & changed)) - installed.keys()
    wanted = {one.name for one in own} & changed & {*main, *installed}
    wanted |= imported(missing - wanted, [checkout], outright=False)
    unchanged_texts = {one.text for one in other}
    kept = [Dependency.parse(name) for name in sorted(wanted & {*installed, *optional})]
    for one in own:
        if one.role == "optional" and (one.name not in wanted or one.text in unchanged_texts):
            # Extras may well contradict each other.
            continue
        if one.name in wanted:
            kept.append(one)
        elif one.name not in installed:
            # With hashes, pip takes nothing that is not asked for by name.
            kept.append(one if one.hashes or one.is_limit else replace(one, role="limit"))
        elif _is_met(one, installed):
            # So that pip keeps to what this package needs of the changed ones.
            is_affected = one.role == "main" and not wanted.isdisjoint(_needs(installed[one.name]))
            kept.append(
                replace(one, role="main" if is_affected else "limit", hashes="", sources=(), index="")
            )
    preferences = sorted(set(_newly_allowed(own, other, installed)))
    return request(checkout, kept if wanted or preferences else [], installed, preferences)


def unasked(
    own: Sequence[Dependency], other: Sequence[Dependency], installed: Installed, folders: Sequence[Path]
) -> set[str]:
    """The interpreter's packages that only the other side asks for, and that this side's code can do without."""
    # A side that declares nothing has not said what it does without.
    if not own:
        return set()
    asked = {one.name for one in own}
    names = {one.name for one in other if one.role == "main"} & installed.keys() - asked
    with_extras = {one.name for one in own if one.extras}
    for name, package in installed.items():
        # The project's own record lists the requirements of whichever commit was installed.
        if name not in names and '"dir_info"' not in (package.read_text("direct_url.json") or ""):
            names -= _needs(package, with_extras=name in with_extras)
    return {name for name in names if not imported(modules_of(installed[name]), folders, outright=True)}


def modules_of(package: importlib.metadata.Distribution) -> set[str]:
    """The names that it is imported by."""
    files = (file for file in package.files or () if file.suffix in (".py", ".so") and file.parts[0] != "..")
    return {file.parts[0].partition(".")[0] for file in files} or {package.name.replace("-", "_")}


def imported(names: set[str], folders: Sequence[Path], *, outright: bool) -> set[str]:
    """The names that the code in these folders imports. With `outright`, not counting imports under `try` or `if`."""

    def imports(node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module or ""
        elif not (outright and isinstance(node, (ast.Try, ast.If, ast.With))):
            for child in ast.iter_child_nodes(node):
                yield from imports(child)

    left = {name.replace("-", "_"): name for name in names}
    for file in (file for folder in folders for file in folder.rglob("*.py")):
        if not left:
            break
        with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
            source = file.read_bytes()
            if any(module.encode() in source for module in left):
                for module in imports(ast.parse(source)):
                    left.pop(module.partition(".")[0], None)
    return names - set(left.values())


def request(
    checkout: Path, dependencies: Sequence[Dependency], installed: Installed, preferences: Sequence[str] = ()
) -> Request:
    """For all of these, as far as a lock among them has settled them."""
    locked = [one for one in dependencies if one.role == "locked"]
    locked_names = {one.name for one in locked}
    required = {one.name for one in dependencies if not one.is_limit}
    # The usual reason for a single index is a mirror, which serves what these need too.
    indexes = {one.index for one in locked if not one.location}
    mirror = indexes.pop() if len(indexes) == 1 and len(locked) > 1 else ""
    settled = []
    for one in dependencies:
        if one.role != "locked" and one.name in locked_names and (one.location or not one.requirement):
            # The lock has turned a branch or a choice of versions into one commit or release.
            one = Dependency.parse(f"{one.name}[{','.join(one.extras)}]", one.role)
        elif one.role == "locked" and one.name in required:
            one = replace(one, role="main")
        elif one.is_limit and one.index not in ("", mirror) and one.name not in installed:
            # Better no result than a stranger's package of the same name from another index.
            one = Dependency.parse(f"{one.name}<0", "limit")
        settled.append(replace(one, index="") if one.index == mirror else one)
    sources = [line for one in dependencies for line in one.sources]
    sources += [f"--index-url {mirror}"] if mirror else []
    return Request(checkout, settled, list(dict.fromkeys(sources)), preferences)


def _newly_allowed(
    own: Sequence[Dependency], other: Sequence[Dependency], installed: Installed
) -> Iterator[str]:
    """Releases above a ceiling that only the other side has: a fresh install takes them, but pip keeps an old one."""
    own_texts = {one.text for one in own}
    pinned = {one.name for one in own if one.location or re.search(r"==[^*]*$", one.text.partition(";")[0])}
    open_ended = {one.name for one in own} - pinned
    for one in other:
        is_open = one.name in open_ended or (one.role == "limit" and one.name not in pinned)
        if not is_open or one.role == "locked" or one.text in own_texts or not _is_met(one, installed):
            continue
        for bound in one.requirement.specifier if one.requirement else ():
            if bound.operator == "<":
                yield f"{one.name}>={bound.version}"
            elif bound.operator == "~=" or (bound.operator == "==" and bound.version.endswith("*")):
                yield f"{one.name}>={next_release(bound.version, bound.version.count('.') - 1)}"
            elif bound.operator in ("==", "<="):
                yield f"{one.name}>{bound.version.partition('+')[0]}"


def _is_met(one: Dependency, installed: Installed) -> bool:
    if one.requirement is None or one.location or one.build_options or one.name not in installed:
        return False
    return one.requirement.specifier.contains(installed[one.name].version, prereleases=True)


def _needs(package: importlib.metadata.Distribution, *, with_extras: bool = False) -> set[str]:
    lines = (line for line in package.requires or () if with_extras or "extra" not in line.partition(";")[2])
    return {Dependency.parse(line.partition(";")[0]).name for line in lines}

"""What each side must install, or be kept from importing, to run on the packages that its own commit asks for."""

import ast
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import Distribution, PackagePath
from pathlib import Path

from perfbot.measure.workspace.project import next_release
from perfbot.measure.workspace.requirements import ARCHIVES, Dependency, Request, contents, needs_of
from perfbot.source_files import UNREADABLE, parse

Installed = Mapping[str, Distribution]


def changed_names(*lists: tuple[Path, Sequence[Dependency]]) -> set[str]:
    """Return the packages that these checkouts do not all ask for alike. Order, spelling and the file do not count."""
    fingerprints = [
        {
            (
                each.name,
                each.text,
                each.build_options,
                each.preferences,
                each.location.endswith(ARCHIVES) and contents(each, checkout),
            )
            for each in dependencies
        }
        for checkout, dependencies in lists
    ]
    return {name for name, *_ in set.union(*fingerprints) - set.intersection(*fingerprints)}


def from_elsewhere(before: Sequence[Dependency], after: Sequence[Dependency]) -> set[str]:
    """The packages that both sides ask for, but from other indexes, or with no file in common."""
    new = _origins(after)
    return {
        name
        for name, (places, files) in _origins(before).items()
        if name in new
        and (places != new[name][0] or (files and new[name][1] and files.isdisjoint(new[name][1])))
    }


def _origins(dependencies: Sequence[Dependency]) -> dict[str, tuple[set[str], set[str]]]:
    """Return, by name, the places that a package may come from and the digests of its files."""
    origins: dict[str, tuple[set[str], set[str]]] = {}
    for dependency in dependencies:
        places, files = origins.setdefault(dependency.name, ({""}, set()))
        places.update((dependency.index, *dependency.sources))
        files |= dependency.digests
    return origins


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
            is_affected = one.role == "main" and any(
                need.name in wanted for need in needs_of(installed[one.name])
            )
            kept.append(
                replace(one, role="main" if is_affected else "limit", hashes="", sources=(), index="")
            )
    preferences = list(_newly_allowed(own, other, installed))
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
            names -= {need.name for need in needs_of(package, with_extras=name in with_extras)}
    return {name for name in names if not imported(modules_of(installed[name]), folders, outright=True)}


def code_of(package: Distribution) -> list[PackagePath]:
    return [file for file in package.files or () if file.suffix in (".py", ".so") and file.parts[0] != ".."]


def modules_of(package: Distribution) -> set[str]:
    """The names that it is imported by."""
    return {file.parts[0].partition(".")[0] for file in code_of(package)} or {package.name.replace("-", "_")}


def imported(names: set[str], folders: Sequence[Path], *, outright: bool) -> set[str]:
    """The names that the code in these folders imports. With `outright`, not counting imports under `try` or `if`."""

    def imports(node: ast.AST) -> Iterator[str]:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module or ""
        elif not (outright and isinstance(node, ast.Try | ast.If | ast.With)):
            for child in ast.iter_child_nodes(node):
                yield from imports(child)

    left = {name.replace("-", "_"): name for name in names}
    for folder in folders if names else ():
        for file in folder.rglob("*.py"):
            with contextlib.suppress(*UNREADABLE):
                source = file.read_bytes()
                for module in imports(parse(source)) if any(name.encode() in source for name in left) else ():
                    left.pop(module.partition(".")[0], None)
    return names.difference(left.values())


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
            one = one.without_version()
        elif one.role == "locked" and one.name in required:
            one = replace(one, role="main")
        elif one.is_limit and one.index not in ("", mirror) and one.name not in installed:
            # Better no result than a stranger's package of the same name from another index.
            one = Dependency.parse(f"{one.name}<0", "limit")
        settled.append(replace(one, index="") if one.index == mirror else one)
    sources = [line for one in dependencies for line in one.sources]
    sources += [f"--index-url {mirror}"] if mirror else []
    preferences = [*preferences, *(line for one in dependencies for line in one.preferences)]
    return Request(checkout, settled, list(dict.fromkeys(sources)), sorted(set(preferences)))


def _newly_allowed(
    own: Sequence[Dependency], other: Sequence[Dependency], installed: Installed
) -> Iterator[str]:
    """Releases above a ceiling that only the other side has: a fresh install takes them, but pip keeps an old one."""
    own_texts = {one.text for one in own}
    pinned = {one.name for one in own if one.location or one.is_exact}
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

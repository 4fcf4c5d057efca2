"""Copies of a commit, or of the working tree, made without touching the user's tree, index or worktree list."""

import contextlib
import functools
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from perfbot.errors import PerfbotError
from perfbot.git import Repository

SUBMODULE_MODE = "160000"
LITTER = re.compile(r"((^|/)(__pycache__|\.perfbot|\.DS_Store)|\.egg-info)(/|$)")
# A file that Git LFS cannot get is left out, as most such files are read by no benchmark.
LFS_IS_OPTIONAL = ("-c", "filter.lfs.required=false", "-c", "lfs.skipdownloaderrors=true")
LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def export(repository: Repository, commit: str, target: Path) -> list[str]:
    """Writes a commit's files, with those of its submodules. Returns the submodules that this clone lacks."""
    _give_history(repository, commit, target)
    options = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", f"--work-tree={target}")
    git = functools.partial(
        repository.git, *LFS_IS_OPTIONAL, *options, env={"GIT_INDEX_FILE": f"{target}/.git/index"}
    )
    git("read-tree", "--no-recurse-submodules", commit)
    git("-c", "checkout.workers=0", "checkout-index", "--all", "--index")
    for name in _entries(git("ls-files", "-z", "--", ":(attr:filter=lfs)")):
        file = target / name
        # A benchmark might take a pointer's text for the data.
        if file.is_file() and file.stat().st_size < 1024 and file.read_bytes().startswith(LFS_POINTER):
            file.unlink()
    missing = []
    for path, pinned in _submodules(repository, commit).items():
        inner = Repository(repository.root / path)
        try:
            found = inner.resolve(pinned) if (inner.root / ".git").exists() else None
        except PerfbotError:
            found = None
        missing += [f"{path}/{name}" for name in export(inner, found, target / path)] if found else [path]
    return missing


def snapshot(repository: Repository, target: Path) -> list[str]:
    """Copies the working tree, less what git ignores: HEAD, and then what differs from it. Returns as `export` does."""
    commit = repository.lookup("HEAD")
    missing = export(repository, commit, target) if commit else []
    for name in changed_files(repository):
        if (repository.root / name / ".git").exists():
            shutil.rmtree(target / name, ignore_errors=True)
            snapshot(Repository(repository.root / name), target / name)
        else:
            copy_files(repository.root, target, [name])
    return missing


def copy_files(source: Path, target: Path, names: Iterable[str]) -> None:
    """Those that the source lacks are removed."""
    for name in names:
        copy = target / name
        # A link in the target must not lead the copy out of it.
        if not copy.parent.resolve().is_relative_to(target):
            continue
        if is_file_or_link(copy):
            copy.unlink()
        shutil.rmtree(copy.parent / "__pycache__", ignore_errors=True)
        if is_file_or_link(source / name):
            shutil.rmtree(copy, ignore_errors=True)
            for parent in Path(name).parents:
                if (target / parent).is_file():
                    (target / parent).unlink()
            copy.parent.mkdir(parents=True, exist_ok=True)
            # A link stays a link, or head's code behind it would replace base's.
            shutil.copy(source / name, copy, follow_symlinks=False)
        # Python would import a folder that is left empty as a package.
        with contextlib.suppress(OSError):
            os.removedirs(copy.parent)


def is_file_or_link(path: Path) -> bool:
    return path.is_file() or path.is_symlink()


def changed_files(repository: Repository) -> list[str]:
    """What makes the working tree differ from HEAD, untracked files included."""
    # Submodules are asked one by one, as their settings may tell git to ignore what changed in them.
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty")
    changed = [
        entry[3:]
        for entry in _entries(repository.git(*LFS_IS_OPTIONAL, "status", *options))
        if entry[:2] != "??" or not (LITTER.search(entry[3:]) or _is_our_output(repository.root / entry[3:]))
    ]
    changed += _edits_that_git_ignores(repository)
    if (repository.root / ".gitmodules").exists() and repository.lookup("HEAD"):
        for path in _submodules(repository, "HEAD"):
            if (repository.root / path / ".git").exists():
                changed += [f"{path}/{name}" for name in changed_files(Repository(repository.root / path))]
    return changed


def _edits_that_git_ignores(repository: Repository) -> list[str]:
    """Return those in files that are marked assume-unchanged or skip-worktree. They run like any other."""
    listing = repository.git("ls-files", "-z", "-v", "--stage")
    marked = re.findall(r"(?:^|\0)[hsS] 100\d+ (\w+) 0\t([^\0\n]+)(?=\0)", listing)
    blobs = {name: blob for blob, name in marked if (repository.root / name).is_file()}
    # git would unquote a line that starts with a quote.
    paths = "\n".join(f"./{name}" for name in blobs)
    now = repository.git("hash-object", "--stdin-paths", stdin=os.fsencode(paths)).split()
    return [name for name, blob in zip(blobs, now, strict=True) if blob != blobs[name]]


def files_in(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """Yields the files and links at any depth. It asks nothing about each, which counts in a large repository."""
    for entry in list(os.scandir(folder)) if os.path.isdir(folder) else ():
        if entry.name not in (".git", "__pycache__"):
            yield from files_in(entry.path) if entry.is_dir(follow_symlinks=False) else [entry]


def mend_links(repository: Repository, target: Path) -> None:
    """Links that lead out of a checkout: into the repository, they stay on this side; elsewhere, they still arrive."""
    for link in [Path(entry) for entry in files_in(target) if entry.is_symlink()]:
        name, written = link.relative_to(target), link.readlink()
        if not written.is_absolute() and not os.path.normpath(name.parent / written).startswith("../"):
            continue
        place = Path(os.path.normpath(repository.root / name.parent / written))
        if not place.is_relative_to(repository.root):
            place = Path(os.path.realpath(place))
        # What git ignores belongs to no commit, and exists only in the user's tree.
        if (
            place.is_relative_to(repository.root)
            and repository.call("check-ignore", "--", str(place)).returncode
        ):
            place = Path(os.path.relpath(target / place.relative_to(repository.root), link.parent))
        link.unlink()
        link.symlink_to(place)


def link_data(source: Path, link: Path) -> None:
    """Links to what the user's tree has and the checkout lacks. What git tracks there stays the side's own."""
    if not os.path.lexists(link):
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(source)
    elif source.is_dir() and link.is_dir() and not link.is_symlink():
        for inner in source.iterdir():
            link_data(inner, link / inner.name)


def _give_history(repository: Repository, commit: str, target: Path) -> None:
    """Gives a checkout a `.git` with the commit and the tags, for builds and code that take their version from git.

    It borrows the clone's objects, and has none of its settings or credentials.
    """
    folder = target / ".git"
    for name in ("objects/info", "refs"):
        (folder / name).mkdir(parents=True)
    asked = ("--show-object-format", "--git-path", "objects", "--git-path", "shallow")
    algorithm, objects, shallow = repository.git("rev-parse", *asked).split("\n")
    (folder / "objects/info/alternates").write_bytes(os.fsencode(repository.root / objects))
    (folder / "HEAD").write_text(f"{commit}\n")
    (folder / "packed-refs").write_bytes(repository.call("show-ref", "--tags").stdout)
    if algorithm != "sha1":
        (folder / "config").write_text(
            f"[core]\nrepositoryformatversion=1\n[extensions]\nobjectformat={algorithm}\n"
        )
    if (repository.root / shallow).exists():
        shutil.copy(repository.root / shallow, folder)


def _submodules(repository: Repository, commit: str) -> dict[str, str]:
    """By path, the commit of each."""
    entries = (entry.split(maxsplit=3) for entry in _entries(repository.git("ls-tree", "-r", "-z", commit)))
    return {path: pinned for mode, _, pinned, path in entries if mode == SUBMODULE_MODE}


def _entries(listing: str) -> list[str]:
    return [entry for entry in listing.split("\0") if entry]


def _is_our_output(path: Path) -> bool:
    """`perfbot run > result.json` creates that file before perfbot starts."""
    with contextlib.suppress(OSError):
        return any(os.path.samestat(path.stat(), os.fstat(stream)) for stream in (1, 2))
    return False

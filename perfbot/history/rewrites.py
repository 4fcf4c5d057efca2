"""Finds the commits that took the place of rebased, amended or squashed ones."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from perfbot.history.branch import Branch

# Patch ids need a diff of each commit, so only this many of the newest lookalikes get one.
MAX_CANDIDATES = 500


class Rewrite(NamedTuple):
    # Positions on the branch: of the new commit, and of the last one that the old commit was built on.
    position: int
    fork: int
    same_code: bool
    # False where only the author, the time and the subject match: an amend may have undone what was measured.
    same_patch: bool


class _LoggedCommit(NamedTuple):
    id: str
    tree: str
    parent: str
    authored: str
    committed: str
    subject: str


def find(branch: Branch, commits: Collection[str]) -> dict[str, Rewrite]:
    """For commits that are in the repository but not on the branch."""
    if not commits or not branch.tip:
        return {}
    strays = {commit.id: commit for commit in _log(branch, [*commits, f"^{branch.tip}"])}
    # For each, the position of the last commit on the branch that it was built on.
    forks = {"": -1}
    for commit in reversed(strays.values()):
        forks[commit.id] = (
            forks[commit.parent] if commit.parent in forks else branch.position_of(commit.parent)
        )
    old = [commit for commit in strays.values() if commit.id in commits]
    if not old:
        return {}
    oldest = min(forks[commit.id] for commit in old)
    new = _log(branch, [branch.tip, *([f"^{branch.commits[oldest - 1]}"] if oldest > 0 else [])])
    authors, subjects = {commit.authored for commit in old}, {commit.subject for commit in old}
    alike = [commit for commit in new if commit.authored in authors or commit.subject in subjects]
    # The newest are the likeliest to have been rewritten.
    patches = _patch_ids(branch, [*alike[:MAX_CANDIDATES], *old[:MAX_CANDIDATES]])
    trees = {commit.id: commit.tree for commit in (*new, *strays.values())}

    def signs(commit: _LoggedCommit) -> list[tuple[str | None, ...]]:
        """Strongest first. One that starts with None is no sign."""
        patch, label = patches.get(commit.id), (commit.authored, commit.subject)
        # An empty commit shares its tree with commits that have nothing to do with it.
        tree = commit.tree if trees.get(commit.parent) != commit.tree else None
        # A rebase keeps the author and the author's time even through a conflict, and sets a new commit time.
        redone = commit.id in strays or not commit.authored.startswith(f"{commit.committed} ")
        return [(tree, *label), (patch, *label), (patch,), (tree,), label if redone else (None,)]

    by_sign = defaultdict(list)
    for commit in new:
        for sign in signs(commit):
            by_sign[sign].append(commit)
    found = {}
    for commit in old:
        fork = forks[commit.id]
        for sign in signs(commit):
            twins = by_sign.get(sign, []) if sign[0] else []
            if len(twins) == 1 and (position := branch.positions[twins[0].id]) > fork:
                same_patch = patches.get(commit.id) == patches.get(twins[0].id)
                found[commit.id] = Rewrite(position, fork, twins[0].tree == commit.tree, same_patch)
                break
    return found


def _log(branch: Branch, revisions: Iterable[str]) -> list[_LoggedCommit]:
    """Return the newest first, and each commit before its parent."""
    text = branch.repository.git(
        *(
            "rev-list",
            "--first-parent",
            "--date-order",
            "--format=%H%x00%T%x00%P%x00%at %ae%x00%ct%x00%s",
            "--stdin",
        ),
        stdin="\n".join(revisions).encode() + b"\n",
    )
    rows = [line.split("\0", 5) for line in text.split("\n") if "\0" in line]
    return [_LoggedCommit(one, tree, parents.partition(" ")[0], *rest) for one, tree, parents, *rest in rows]


def _patch_ids(branch: Branch, commits: list[_LoggedCommit]) -> dict[str, str]:
    ids = "".join(f"{commit.id}\n" for commit in commits).encode()
    # With no context, a patch stays the same when the lines around it change.
    diffs = branch.repository.call(
        *("diff-tree", "--stdin", "--root", "--patch", "--unified=0", "--no-ext-diff", "--no-textconv"),
        stdin=ids,
        env={"GIT_NO_LAZY_FETCH": "1"},
    )
    words = branch.repository.git("patch-id", "--stable", stdin=diffs.stdout).split()
    return dict(zip(words[1::2], words[0::2], strict=True))

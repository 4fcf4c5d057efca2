"""Commits made without a working tree."""

import tempfile

from perfbot.git import Repository


def commit_on(repository: Repository, parent: str | None, entries: bytes, message: str) -> str:
    """A commit that adds files to its parent's. `entries` are in the form that `git ls-tree -r -z` prints."""
    with tempfile.TemporaryDirectory(prefix="perfbot-") as folder:
        env = {"GIT_INDEX_FILE": f"{folder}/index"}
        repository.git("read-tree", parent or "--empty", env=env)
        repository.git("update-index", "--add", "-z", "--index-info", stdin=entries, env=env)
        tree = repository.git("write-tree", env=env)
    identity: dict[str, str] = {}
    for role in ("AUTHOR", "COMMITTER"):
        if repository.call("-c", "user.useConfigOnly=true", "var", f"GIT_{role}_IDENT").returncode:
            identity |= {f"GIT_{role}_NAME": "perfbot", f"GIT_{role}_EMAIL": "perfbot@localhost"}
    return repository.git(
        "commit-tree", tree, *(("-p", parent) if parent else ()), "-m", message, env=identity
    )

"""A throwaway repository, for benchmarks whose true result is known."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from perfbot.git import Repository


@contextlib.contextmanager
def temporary(*commits: Mapping[str, str]) -> Iterator[Repository]:
    """Each commit is given as the text of the files that it adds or changes."""
    with tempfile.TemporaryDirectory() as folder:
        repository = Repository(Path(folder).resolve())
        repository.git("init", "--quiet")
        for files in commits:
            contents = {name: text.encode() for name, text in files.items()}
            repository.git(
                "reset", "--hard", repository.commit_files(contents, repository.lookup("HEAD"), "Known")
            )
        yield repository

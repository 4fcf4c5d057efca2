"""Gives each batch its commit's full id and date, with a fixed number of git commands."""

import re
from collections.abc import Collection

from perfbot.errors import PerfbotError
from perfbot.git import Repository, expand
from perfbot.importers.model import Batch, ImportedFile, quote
from perfbot.importers.sources import refusal

PREFIX = re.compile(r"[0-9a-fA-F]{4,64}")
FULL = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
# A spreadsheet reads an id such as 1234e56 as a number.
MANGLED = re.compile(r"\d+([.,]\d+)?[eE][+-]\d+|\d+[.,]\d+[eE]\d+")
# git searches the disk again for each id that it lacks, so past this many it is quicker to list every commit.
MOST_LOOKUPS = 5000
# In a partial clone, git would ask the remote for each id that it lacks.
OFFLINE = {"GIT_NO_LAZY_FETCH": "1"}


def given(repository: Repository, revision: str) -> str:
    """The commit that `--commit` names."""
    if FULL.fullmatch(revision.lower()):
        return revision.lower()
    if commit := repository.lookup(revision):
        return commit
    raise PerfbotError(
        f"--commit {quote(revision)} is not a revision of this repository. "
        "Fetch it, or give the commit's full id."
    )


def settle(repository: Repository, readings: list[ImportedFile], default: str | None) -> set[str]:
    """Returns the commits that the repository lacks."""
    tags: dict[str, str] | None = None
    for reading in readings:
        if default and reading.batches and all(batch.commit for batch in reading.batches):
            reading.warnings.append("it names its own commits, so --commit does not apply to it")
        kept = []
        for batch in reading.batches:
            name = batch.commit or default
            if name and not PREFIX.fullmatch(name):
                tags = _tags(repository) if tags is None else tags
                name = tags.get(name)
            if name:
                batch.commit = batch.named = name.lower()
                kept.append(batch)
            elif batch.line and reading.options.skip_invalid:
                reading.leave_out("rows without a usable commit", f"line {batch.line}", len(batch.points))
            else:
                raise refusal(reading, _fault(batch))
        reading.batches = kept

    batches = [batch for reading in readings for batch in reading.batches]
    names = {batch.commit for batch in batches if batch.commit}
    dates = _dates(repository, names)
    full = sorted({*dates, *(name for name in names if len(name) in (40, 64))})
    earliest: dict[str, int] = {}
    for batch in batches:
        commit = batch.commit = expand(batch.commit or "", full)
        if batch.committed_at is not None:
            earliest[commit] = min(batch.committed_at, earliest.get(commit, batch.committed_at))
    for batch in batches:
        batch.committed_at = dates.get(batch.commit or "", earliest.get(batch.commit or ""))
    for reading in readings:
        _refuse_unplaced(reading)
    kept_commits = {batch.commit for reading in readings for batch in reading.batches if batch.commit}
    return kept_commits - dates.keys()


def _refuse_unplaced(reading: ImportedFile) -> None:
    """A commit that git lacks and the file does not date has no place among those that have one."""
    unplaced = [
        one for one in reading.batches if one.committed_at is None and one.measured_at is None and one.line
    ]
    if not unplaced or len(unplaced) == len(reading.batches):
        return
    if not reading.options.skip_invalid:
        raise refusal(
            reading,
            f"line {unplaced[0].line}: the commit {unplaced[0].commit} is not in this repository and has no date, "
            "so its place in history is unknown. Fetch it, give it a date, or pass --skip-invalid to leave it out.",
        )
    for batch in unplaced:
        reading.leave_out("rows of unknown commits without a date", f"line {batch.line}", len(batch.points))
    gone = set(map(id, unplaced))
    reading.batches = [batch for batch in reading.batches if id(batch) not in gone]


def _fault(batch: Batch) -> str:
    line = f"line {batch.line}: " if batch.line else ""
    otherwise = ", or pass --skip-invalid to leave such rows out" if batch.line else ""
    if not batch.commit:
        return f"{line}it names no commit. Pass --commit with the commit that was measured{otherwise}."
    if MANGLED.fullmatch(batch.commit):
        return (
            f"{line}the commit {quote(batch.commit)} is an id that a spreadsheet turned into a number. "
            f"Format the column as text and enter the id again{otherwise}."
        )
    return f"{line}{quote(batch.commit)} is neither a commit id nor a tag here. Correct it{otherwise}."


def _tags(repository: Repository) -> dict[str, str]:
    listing = repository.git("tag", "--list", "--format=%(refname:strip=2) %(objectname) %(*objectname)")
    return {words[0]: words[-1] for line in listing.split("\n") if (words := line.strip(" ").split(" "))[0]}


def _dates(repository: Repository, names: Collection[str]) -> dict[str, int]:
    """The dates of the repository's commits, at least of those that the names stand for."""
    if len(names) > MOST_LOOKUPS:
        listing = repository.git("rev-list", "--all", "--reflog", "--timestamp", env=OFFLINE)
    else:
        asked = "".join(f"{name}^{{commit}}\n" for name in names).encode()
        answers = repository.git("cat-file", "--batch-check=%(objectname)", stdin=asked, env=OFFLINE)
        found = "".join(f"{line}\n" for line in answers.splitlines() if FULL.fullmatch(line))
        if not found:
            return {}
        listing = repository.git("rev-list", "--no-walk", "--timestamp", "--stdin", stdin=found.encode())
    return {commit: int(seconds) for seconds, commit in map(str.split, listing.splitlines())}

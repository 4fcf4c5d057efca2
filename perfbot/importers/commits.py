"""Gives each batch its commit's full id and date, with a fixed number of git commands."""

import re

from perfbot.errors import PerfbotError
from perfbot.git import Repository, expand
from perfbot.importers.model import Batch, ImportedFile, quote
from perfbot.importers.sources import refusal

PREFIX = re.compile(r"[0-9a-fA-F]{4,64}")
FULL = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
# A spreadsheet reads an id such as 1234e56 as a number.
MANGLED = re.compile(r"\d+([.,]\d+)?[eE][+-]\d+|\d+[.,]\d+[eE]\d+")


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
    tags = repository.tags()
    listing = repository.git("rev-list", "--all", "--reflog", "--timestamp")
    dates = {commit: int(seconds) for seconds, commit in map(str.split, listing.splitlines())}
    for reading in readings:
        if default and reading.batches and all(batch.commit for batch in reading.batches):
            reading.warnings.append("it names its own commits, so --commit does not apply to it")
        for batch in reading.batches:
            name = batch.commit or default or ""
            if PREFIX.fullmatch(name) or name in tags:
                batch.commit = batch.named = name.lower() if PREFIX.fullmatch(name) else tags[name]
            else:
                _reject(reading, batch, "rows without a usable commit", _fault(name))

    batches = [batch for reading in readings for batch in reading.batches if batch.points]
    full = sorted({*dates, *(batch.commit for batch in batches if FULL.fullmatch(batch.commit))})
    # Of several dates that files give to one commit, the earliest holds.
    placed = dict(dates)
    for batch in sorted(batches, key=lambda batch: batch.committed_at or 0):
        batch.commit = expand(batch.commit, full)
        if batch.committed_at is not None:
            placed.setdefault(batch.commit, batch.committed_at)
    for reading in readings:
        # A commit that git lacks and the file does not date has no place among those that have one.
        is_dated = any(batch.commit in placed for batch in reading.batches)
        for batch in reading.batches:
            batch.committed_at = placed.get(batch.commit)
            if is_dated and batch.line and batch.points and batch.committed_at is None:
                fault = (
                    f"the commit {batch.commit} is not in this repository and has no date, "
                    "so its place in history is unknown. Fetch it or give it a date"
                )
                _reject(reading, batch, "rows of unknown commits without a date", fault)
        reading.batches = [batch for batch in reading.batches if batch.points]
    return {batch.commit for batch in batches if batch.points} - dates.keys()


def _reject(reading: ImportedFile, batch: Batch, reason: str, fault: str) -> None:
    """Stop the import or, for rows of a CSV under --skip-invalid, empty the batch."""
    if not batch.line:
        raise refusal(reading, f"{fault}.")
    if not reading.options.skip_invalid:
        raise refusal(reading, f"line {batch.line}: {fault}, or pass --skip-invalid to leave such rows out.")
    reading.leave_out(reason, f"line {batch.line}", len(batch.points))
    batch.points = []


def _fault(name: str) -> str:
    if not name:
        return "it names no commit. Pass --commit with the commit that was measured"
    if MANGLED.fullmatch(name):
        return (
            f"the commit {quote(name)} is an id that a spreadsheet turned into a number. "
            "Format the column as text and enter the id again"
        )
    return f"{quote(name)} is neither a commit id nor a tag here. Correct it"

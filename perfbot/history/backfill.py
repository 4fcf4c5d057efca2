"""`perfbot backfill`, and the bot's: the commits of a range, which of them are stored, and measuring the rest."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.measure import machine
from perfbot.measure.job import Job
from perfbot.measure.workspace.workspace import WORKING_TREE
from perfbot.records import FORMAT, CommitId, Comparison
from perfbot.store import Store


class PastCommit(Struct, frozen=True, kw_only=True):
    commit: CommitId
    subject: str
    # `stored` by an earlier backfill. `failed` if no case could run there.
    outcome: Literal["measured", "stored", "failed"]
    reason: str | None = None
    comparison: Comparison | None = None


class Backfill(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    interrupted: bool = False
    # Oldest first. After an interruption, those that were not reached are missing.
    commits: tuple[PastCommit, ...] = ()


def ends(text: str) -> tuple[str, str]:
    """OLD and NEW, which may be empty."""
    if text.count("..") != 1 or "..." in text or text.startswith("."):
        raise PerfbotError(f"{text!r} is not a range. Write OLD..NEW, such as v1.2..main.")
    old, new = text.split("..")
    return old, new


def between(repository: Repository, old: str, new: str) -> list[str]:
    """The first-parent commits after `old`, oldest first."""
    start, end = repository.resolve(old), repository.resolve(new)
    try:
        is_older = start != end and repository.merge_base(start, end) == start
    except PerfbotError:
        is_older = False
    if not is_older:
        raise PerfbotError(
            f"{old!r} is not a first-parent ancestor of {end[:8]}. Write OLD..NEW, with the older commit first. "
            "A shallow clone may need `git fetch --unshallow`."
        )
    return repository.git("rev-list", "--first-parent", "--reverse", f"{start}..{end}", "--").split()


def stored(job: Job, commits: Sequence[str]) -> set[str]:
    """Those that ran in an earlier backfill of the same benchmarks. Failed ones may run by now."""
    store = Store(job.repository.project)
    runs = store.runs(machine=machine.describe(job.machine).name)
    wanted, digest = set(commits), _digest(job)
    return {
        run.commit
        for run in (store.files.read(head.name) for head in runs if head.base and head.commit in wanted)
        if run.backfill == digest
        # Only a larger budget can add to a run that had too little.
        and (run.short_budget is None or run.short_budget >= job.settings.budget)
        and (not run.cases or any(case.outcome == "ok" for case in run.cases))
    }


def measure(job: Job, commits: Sequence[str]) -> Iterator[PastCommit]:
    """Compares each with its parent, oldest first. Raises KeyboardInterrupt for one that was cut off."""
    repository = job.repository
    # Whatever a past commit did to the outputs has been merged, and its speed is still wanted.
    job = dataclasses.replace(job, backfill=_digest(job), accepts_output=True, quiet=True)
    # For a commit that cannot run, the last one before it that could: no change then falls in a gap.
    stand_ins: dict[str, str] = {}
    is_sound = False
    for commit in commits:
        parent = repository.parent(commit) or commit
        base, comparison = stand_ins.get(parent, parent), None
        try:
            comparison = job.compare(base, commit, merge_base=False)
            if comparison.interrupted:
                raise KeyboardInterrupt
            reason = _why_nothing_ran(comparison)
        except PerfbotError as error:
            reason = str(error)
            if not is_sound:
                # A mistake in the options or the settings is no old commit's fault, and raises here too.
                with job.set_up(None, None if job.benchmarks_from == WORKING_TREE else job.benchmarks_from):
                    is_sound = True
        if reason:
            stand_ins[commit] = base
        yield PastCommit(
            commit=commit,
            subject=repository.subject(commit),
            outcome="failed" if reason else "measured",
            reason=reason,
            comparison=comparison,
        )


def _why_nothing_ran(comparison: Comparison) -> str | None:
    cases = [case for case in comparison.cases if case.outcome != "removed"]
    if any(case.outcome != "skipped" and case.side not in ("head", "both") for case in cases):
        return None
    cases.sort(key=lambda case: case.outcome == "skipped")
    return next(
        (case.reason for case in cases if case.reason), "It has no cases." if not comparison.shard else None
    )


def _digest(job: Job) -> str:
    """Of the benchmarks' files and the chosen cases. Committing the files leaves it as it is."""
    repository = job.repository
    paths = [f":(literal){repository.prefix / path}" for path in job.settings.benchmark_paths]
    if job.benchmarks_from == WORKING_TREE:
        listed = repository.git("ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths)
        names = [
            name
            for name in listed.split("\0")
            if "__pycache__" not in name and (repository.root / name).is_file()
        ]
        blobs = repository.git("hash-object", "--", *names).split()
    else:
        listed = repository.git("ls-tree", "-r", "-z", job.benchmarks_from or "HEAD", "--", *paths)
        blobs = [entry.split()[2] for entry in listed.split("\0") if entry]
    # A backfill that only counted leaves the timing still to do.
    blobs += ["counts only"] if job.settings.counts_only else []
    return hashlib.sha256(repr((sorted(blobs), job.selection)).encode()).hexdigest()[:16]

"""What the command line, the bot and users' programs call. Every function raises PerfbotError for bad input."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from perfbot import logs, settings
from perfbot.bisect import run as bisection
from perfbot.bisect.records import Bisection
from perfbot.errors import Interrupted, PerfbotError, suggest
from perfbot.explain import explanation, regressions
from perfbot.explain.records import Explanation
from perfbot.git import Repository
from perfbot.history import backfill as backfilling
from perfbot.history.backfill import Backfill, PastCommit
from perfbot.history.last_run import mark_ran_before
from perfbot.measure import devices
from perfbot.measure.job import Job
from perfbot.measure.workspace import checkout
from perfbot.measure.workspace.discovery import Selection
from perfbot.measure.workspace.workspace import WORKING_TREE
from perfbot.records import Comparison, Run, Source
from perfbot.report.backfill import progress
from perfbot.settings import Percent, Seconds, Shards
from perfbot.text import numbers

Folder = str | os.PathLike[str]
Result = TypeVar("Result", Run, Comparison, Backfill)


class Options(Struct, frozen=True, kw_only=True):
    """The commands' options, by their long names. `keyword` is `-k`, and `overrides` is `--set`."""

    keyword: tuple[str, ...] = ()
    variant: tuple[str, ...] = ()
    subset: str | None = None
    # Exact ids.
    cases: tuple[str, ...] = ()
    shard: tuple[Shards, Shards] | None = None
    overrides: dict[str, Any] = {}
    benchmarks_from: str | None = None
    accept_output: bool = False
    python: str | None = None
    # Requirements that one side also gets, as pip takes them, and an interpreter for one side.
    base_with: tuple[str, ...] = ()
    head_with: tuple[str, ...] = ()
    base_python: str | None = None
    head_python: str | None = None
    timeout: Seconds | None = None
    budget: Seconds | None = None
    threshold: Percent | None = None
    counts_only: bool = False
    require: tuple[str, ...] = ()
    require_device: devices.Kind | None = None
    machine: Annotated[str, Meta(min_length=1)] | None = None
    source: Source = "local"
    branch: str | None = None
    # Shows progress and warnings on standard error.
    progress: bool = False


def compare(
    base: str,
    head: str | None = None,
    *,
    root: Folder = ".",
    merge_base: bool = True,
    affected: bool | None = None,
    **options: Any,
) -> Comparison:
    """Measures `head` against its merge base with `base`, and stores both. With no head, the working tree.

    `affected` is True for `--affected`, and False for `--all`.
    Ctrl-C raises `Interrupted`, a KeyboardInterrupt whose `result` holds what was measured.
    """
    with open_job(root, options) as job:
        explainer = regressions.with_causes if job.settings.explain else None
        comparison = job.compare(base, head, merge_base=merge_base, explainer=explainer, affected=affected)
        return _whole(mark_ran_before(job.repository, comparison))


def run(rev: str | None = None, *, root: Folder = ".", **options: Any) -> Run:
    """Measures one commit, and stores the result. With no revision, the working tree."""
    with open_job(root, options) as job:
        return _whole(job.run(rev))


def versus(a: str, b: str, rev: str | None = None, *, root: Folder = ".", **options: Any) -> Comparison:
    """Compares two cases of one commit or of the working tree, `a` as base and `b` as head. Stores nothing."""
    with open_job(root, options) as job:
        return _whole(
            dataclasses.replace(job.with_settings(counts_only=False), versus=(a, b), stores=False).compare(
                None, rev
            )
        )


def backfill(commits: str, *, root: Folder = ".", restart: bool = False, **options: Any) -> Backfill:
    """Measures each first-parent commit of "OLD..NEW" into history, but for those that a backfill has stored."""
    old, new = backfilling.ends(commits)
    for key, default in (("benchmarks_from", WORKING_TREE), ("source", "backfill")):
        options[key] = options.get(key) or default
    with open_job(root, options) as job:
        if job.selection.overrides:
            raise PerfbotError(
                "A backfill takes no --set, since it makes history. Change the benchmark instead."
            )
        wanted = backfilling.between(job.repository, old, new or "HEAD")
        found = {
            commit: PastCommit(commit=commit, subject=job.repository.subject(commit), outcome="stored")
            for commit in (() if restart else backfilling.stored(job, wanted))
        }
        left = [commit for commit in wanted if commit not in found]
        logs.LOG.info(
            f"Measuring {len(left):,} of the range's {numbers.count(len(wanted), 'commit')}, "
            f"with a budget of {job.settings.budget:g} s for each."
        )
        with contextlib.suppress(KeyboardInterrupt):
            tell = progress(len(left))
            for past in backfilling.measure(job, left):
                if past.comparison and not past.comparison.runs:
                    raise PerfbotError(
                        f"The results of {past.commit[:8]} could not be stored, so the backfill stops. "
                        "Check the free disk space and the permissions of .perfbot, then run it again to resume."
                    )
                found[past.commit] = past
                tell(past)
        reached = tuple(found[commit] for commit in wanted if commit in found)
        return _whole(Backfill(commits=reached, interrupted=len(reached) < len(wanted)))


def explain(
    base: str,
    head: str | None = None,
    *,
    root: Folder = ".",
    merge_base: bool = True,
    profile: Path | None = None,
    **options: Any,
) -> Explanation:
    """Says where `head` spends more time, and stores no result."""
    if profile and not profile.parent.is_dir():
        raise PerfbotError(f"The folder {profile.parent} does not exist. Create it, or change --profile.")
    with open_job(root, options) as job:
        return explanation.explain(
            job.with_settings(counts_only=False), base, head, merge_base=merge_base, file=profile
        )


def bisect(
    good: str,
    bad: str,
    *,
    root: Folder = ".",
    metric: str | None = None,
    restart: bool = False,
    **options: Any,
) -> Bisection:
    """Finds the commit that made a case slower. Called again after an interruption, it resumes."""
    with open_job(root, options) as job:
        return bisection.bisect(job, good, bad, metric=metric, restart=restart)


@contextlib.contextmanager
def open_job(root: Folder, given: Mapping[str, Any]) -> Iterator[Job]:
    """The job that the options describe, for as long as its progress may be shown."""
    options = _read(given)
    if not os.path.isdir(root):
        raise PerfbotError(f"{root} is not a folder. Give the path of your project's clone.")
    repository = Repository.find(Path(root).resolve())
    donor = options.benchmarks_from
    if donor and donor != WORKING_TREE:
        donor = repository.resolve(donor)
        # An old commit may be checked out, from before the project had settings.
        repository = repository.with_project(Path(root), donor)
        stored = settings.at_commit(repository, donor)
    else:
        stored = settings.load(repository.project)
        if donor and not checkout.changed_files(repository):
            # Unlike the tree, a commit stays as it is while its user goes on working.
            donor = repository.resolve("HEAD")
    flags = {
        key: value
        for key in ("budget", "threshold", "timeout", "python", "counts_only")
        if (value := getattr(options, key))
    }
    if os.sep in flags.get("python", ""):
        flags["python"] = os.path.abspath(os.path.expanduser(flags["python"]))
    job = Job(
        repository,
        replace(stored, **flags, required_variants=(*stored.required_variants, *options.require)),
        Selection(
            options.keyword, options.variant, options.subset, options.cases, options.shard, options.overrides
        ),
        machine=options.machine,
        require_device=options.require_device,
        source=options.source,
        branch=options.branch,
        benchmarks_from=donor,
        accepts_output=options.accept_output,
        fixed=frozenset(flags),
        shows_progress=options.progress,
    )
    with logs.on_standard_error() if options.progress else contextlib.nullcontext():
        try:
            yield job
        except OSError as error:
            raise PerfbotError(f"{error}. Check the disk's space and permissions.") from error


def _read(given: Mapping[str, Any]) -> Options:
    values = {}
    for key, value in given.items():
        if key not in Options.__struct_fields__:
            raise PerfbotError(f"Unknown option {key!r}. {suggest(key, Options.__struct_fields__)}")
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        elif isinstance(value, str) and key == "shard":
            value = value.split("/")
        elif isinstance(value, str) and getattr(Options(), key) == ():
            value = [value]
        if value is not None:
            values[key] = value
    try:
        options = msgspec.convert(values, Options, strict=False)
        overrides = msgspec.json.decode(msgspec.json.encode(options.overrides))
    except (msgspec.ValidationError, TypeError, UnicodeError) as error:
        problem = str(error).replace("$.", "").replace(" - at", " for").replace(" | null", "")
        raise PerfbotError(f"{problem}. Correct that option.") from None
    if options.shard and options.shard[0] > options.shard[1]:
        raise PerfbotError("`shard` is (I, N), with I from 1 to N. Correct that option.")
    return replace(options, overrides=overrides)


def _whole(result: Result) -> Result:
    if result.interrupted:
        raise Interrupted(result)
    return result

"""What the command line, the bot and users' programs call. Every function raises PerfbotError for bad input."""

import contextlib
import dataclasses
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypedDict, TypeVar, get_type_hints

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from perfbot import logs, settings
from perfbot.bisect import run as bisection
from perfbot.bisect.records import Bisection
from perfbot.errors import Interrupted, PerfbotError, suggest
from perfbot.explain import causes, commands
from perfbot.explain.records import CommitProfile, Explanation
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
from perfbot.settings import Percent, Seconds
from perfbot.text import numbers

if sys.version_info >= (3, 11):
    from typing import Unpack
else:
    from typing_extensions import Unpack

MAX_SHARDS = 256
Folder = str | os.PathLike[str]
Texts = str | Sequence[str]
Result = TypeVar("Result", Run, Comparison, Backfill)


class CommonOptions(TypedDict, total=False):
    """The options of every function that measures. They are the commands' long options, with underscores."""

    # This is `-k`.
    keyword: Texts
    variant: Texts
    subset: str | None
    # Exact ids.
    cases: Texts
    # (I, N), or "I/N".
    shard: tuple[int, int] | str | None
    # This is `--set`.
    overrides: dict[str, Any]
    benchmarks_from: str | None
    accept_output: bool
    python: str | None
    timeout: Seconds | None
    budget: Seconds | None
    threshold: Percent | None
    counts_only: bool
    require: Texts
    require_device: devices.Kind | None
    machine: Annotated[str, Meta(min_length=1)] | None
    source: Source
    branch: str | None
    # Shows progress and warnings on standard error.
    progress: bool


class Options(CommonOptions, total=False):
    """The options of `compare` and `explain`, which can give each side its own requirements and interpreter."""

    base_with: Texts
    head_with: Texts
    base_python: str | None
    head_python: str | None


def compare(
    base: str,
    head: str | None = None,
    *,
    root: Folder = ".",
    merge_base: bool = True,
    affected: bool | None = None,
    **options: Unpack[Options],
) -> Comparison:
    """Measures `head` against its merge base with `base`, and stores both. With no head, the working tree.

    `affected` is True for `--affected`, and False for `--all`.
    Ctrl-C raises `Interrupted`, a KeyboardInterrupt whose `result` holds what was measured.

    Example:
        for case in perfbot.compare("main", keyword="decode", budget=120).cases:
            print(case.id, case.outcome)
        perfbot.compare("HEAD", head_with="torch==2.14")
    """
    with open_job(root, options, Options) as job:
        explainer = causes.with_causes if job.settings.explain else None
        comparison = job.compare(base, head, merge_base=merge_base, explainer=explainer, affected=affected)
        return _whole(mark_ran_before(job.repository, comparison))


def run(rev: str | None = None, *, root: Folder = ".", **options: Unpack[CommonOptions]) -> Run:
    """Measures one commit, and stores the result. With no revision, the working tree.

    Example:
        for case in perfbot.run("v1.2", keyword="decode").cases:
            print(case.id, case.metrics["latency"].value)
    """
    with open_job(root, options) as job:
        return _whole(job.run(rev))


def versus(
    a: str, b: str, rev: str | None = None, *, root: Folder = ".", **options: Unpack[CommonOptions]
) -> Comparison:
    """Compares two cases of one commit or of the working tree, `a` as base and `b` as head. Stores nothing.

    Example:
        (case,) = perfbot.versus("Attention[eager]", "Attention[fused]").cases
        print(case.outcome, case.metrics["latency"].change)
    """
    with open_job(root, options, counts_only=False) as job:
        return _whole(dataclasses.replace(job, versus=(a, b), stores=False).compare(None, rev))


def backfill(
    commits: str, *, root: Folder = ".", restart: bool = False, **options: Unpack[CommonOptions]
) -> Backfill:
    """Measures each first-parent commit of "OLD..NEW" into history. Skips those that a backfill has stored.

    Example:
        for past in perfbot.backfill("v1.2..main", budget=60).commits:
            print(past.commit, past.outcome)
    """
    old, new = backfilling.ends(commits)
    options["benchmarks_from"] = options.get("benchmarks_from") or WORKING_TREE
    options["source"] = options.get("source") or "backfill"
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
    profile: Folder | None = None,
    **options: Unpack[Options],
) -> Explanation:
    """Says where `head` spends more or less time than `base`. `profile` names the file for speedscope.

    Example:
        for case in api.explain("main", keyword="decode").cases:
            print(case.id, [cause.name for cause in case.causes])
    """
    with open_job(root, options, Options, counts_only=False) as job:
        return commands.explain(job, base, head, merge_base=merge_base, file=profile)


def profile(
    rev: str | None = None,
    *,
    root: Folder = ".",
    profile: Folder | None = None,
    **options: Unpack[CommonOptions],
) -> CommitProfile:
    """Says where one commit or the working tree spends its time. `profile` names the file for speedscope.

    Example:
        for function in perfbot.profile(keyword="decode").cases[0].functions[:5]:
            print(f"{function.share:.0%} {function.name}")
    """
    with open_job(root, options, counts_only=False) as job:
        return commands.profile(job, rev, profile)


def bisect(
    good: str,
    bad: str,
    *,
    root: Folder = ".",
    package: str | None = None,
    metric: str | None = None,
    restart: bool = False,
    **options: Unpack[CommonOptions],
) -> Bisection:
    """Finds the commit, or the release of `package`, that made a case slower. After an interruption, it resumes.

    Example:
        print(api.bisect("v1.2", "main", keyword="decode").commit)
        print(api.bisect("4.53.0", "4.54.1", package="transformers").version)
    """
    with open_job(root, options) as job:
        return bisection.bisect(job, good, bad, package, metric, restart=restart)


@contextlib.contextmanager
def open_job(
    root: Folder, given: Mapping[str, Any], kind: type = CommonOptions, **forced: Any
) -> Iterator[Job]:
    """Yields the job that the options describe, while its progress may be shown. `forced` are settings."""
    options = _validated(given, kind)
    if not os.path.isdir(root):
        raise PerfbotError(f"{root} is not a folder. Give the path of your project's clone.")
    repository = Repository.find(Path(root).resolve())
    donor = options["benchmarks_from"]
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
    flags = {key: options[key] for key in settings.Settings.__struct_fields__ if options.get(key)}
    if "python" in flags:
        flags["python"] = _from_here(flags["python"])
    keywords, variants, ids, required = (
        _listed(options[key]) for key in ("keyword", "variant", "cases", "require")
    )
    sides = ("base_with", "head_with", "base_python", "head_python")
    stacks = {key: list(map(_from_here, _listed(options[key]))) for key in sides if options.get(key)}
    job = Job(
        repository,
        replace(stored, required_variants=stored.required_variants + required),
        Selection(
            keywords, variants, options["subset"], ids, _shard(options["shard"]), options["overrides"], stacks
        ),
        machine=options["machine"],
        require_device=options["require_device"],
        source=options["source"] or "local",
        branch=options["branch"],
        benchmarks_from=donor,
        accepts_output=bool(options["accept_output"]),
        shows_progress=options["progress"],
    )
    with logs.on_standard_error() if job.shows_progress else contextlib.nullcontext():
        try:
            yield job.with_settings(**flags | forced)
        except OSError as error:
            raise PerfbotError(f"{error}. Check the disk's space and permissions.") from error


def _validated(given: Mapping[str, Any], kind: type) -> dict[str, Any]:
    """Return every option of that kind, with None for those that were not given."""
    names = get_type_hints(kind)
    values = {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in given.items()
        if value not in (None, (), [])
    }
    for key in values.keys() - names:
        raise PerfbotError(f"Unknown option {key!r}. {suggest(key, names)}")
    try:
        # The overrides reach a worker as JSON.
        values["overrides"] = msgspec.json.decode(msgspec.json.encode(values.get("overrides", {})))
        return dict.fromkeys(names) | msgspec.convert(values, kind, strict=False)
    except (msgspec.ValidationError, TypeError, UnicodeError) as error:
        problem = str(error).replace("$.", "").replace(" - at", " for").replace(" | null", "")
        raise PerfbotError(f"{problem}. Correct that option.") from None


def _listed(value: Texts | None) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value or ())


def _from_here(text: str) -> str:
    """Make a path absolute, as pip and the workers run in other folders. A bare word stays a name."""
    path = os.path.expanduser(text)
    is_path = os.path.isfile(path) or (os.sep in path and os.path.isdir(path))
    return os.path.abspath(path) if is_path else text


def _shard(value: tuple[int, int] | str | None) -> tuple[int, int] | None:
    if isinstance(value, str):
        match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", value)
        value = (int(match[1]), int(match[2])) if match else (0, 0)
    if value and not 1 <= value[0] <= value[1] <= MAX_SHARDS:
        raise PerfbotError(f"A shard is I/N, with I from 1 to N and N up to {MAX_SHARDS}, such as 2/4.")
    return value


def _whole(result: Result) -> Result:
    if result.interrupted:
        raise Interrupted(result)
    return result

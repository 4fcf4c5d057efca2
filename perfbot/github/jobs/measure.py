"""The steps on the measuring machine.

Only `fetch` has a token. A benchmark can read its parent's environment, so the steps that measure get none.
"""

import contextlib
import logging
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from perfbot import api, settings
from perfbot.bisect.records import Bisection
from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.github import actions, machines
from perfbot.github.jobs.artifact import MANIFEST, MAX_ERROR, Entry, Manifest, write
from perfbot.github.jobs.plan import CommitPair, JobPlan
from perfbot.history import backfill
from perfbot.records import Comparison
from perfbot.report.bisect import render
from perfbot.report.comparison import markdown
from perfbot.store import Store
from perfbot.store.branch import receive_push
from perfbot.text import escape

log = logging.getLogger(__name__)

# For each head, its comparison or the reason that it has none.
Results = Iterator[tuple[str, Comparison | str]]


def fetch(plan: JobPlan) -> None:
    """Bring all that measuring needs a token for, unless the job has been overtaken while it waited."""
    repository = machines.project_of(plan.machine)
    actions.set_outputs(project=str(repository.project))
    if plan.is_overtaken(repository):
        log.info("%s has moved on, so nothing is measured.", plan.ref)
        return actions.set_outputs(overtaken=True)
    commits = [repository.resolve(commit) for pair in plan.pairs for commit in (pair.base, pair.head)]
    # Builds take their version from tags, and a bisection needs the commits in between.
    actions.fetch_whole(repository, "--tags", *commits)
    # It fails where Git LFS is not installed, and then nothing would read its files.
    repository.call("lfs", "fetch", "origin", *commits)
    if plan.pull_request:
        with actions.optional("Measuring without a stored run of the base, which may take longer."):
            name = settings.load(repository.project).github.data_branch
            receive_push(repository, name, plan.pairs[0].base, plan.machine)
    _check_out(repository, commits, _environment(plan, repository) or repository.resolve("HEAD"))


def _environment(plan: JobPlan, repository: Repository) -> str | None:
    """Return the commit whose set-up script and settings a dispatched run takes, as an automatic run would.

    That is a pull request's merge commit, but only if it merges the head that was approved.
    """
    if not (plan.nightly or (plan.source == "dispatch" and plan.pull_request)):
        return None
    head = repository.resolve(plan.pairs[0].head)
    with contextlib.suppress(PerfbotError):
        merge = repository.resolve(f"refs/pull/{plan.pull_request}/merge")
        if repository.resolve(f"{merge}^2") == head:
            return merge
    # A commit from before perfbot has no set-up.
    return head if repository.read_file(head, machines.workflow_path(plan.machine)) else None


def _check_out(repository: Repository, commits: Sequence[str], start: str) -> None:
    """Fetch the submodules of all the commits, and leave `start` checked out."""

    # Commits that pin the same submodules need only one fetch.
    by_pins = {
        tuple(re.findall("(?m)^160000.*", repository.git("ls-tree", "-r", commit))): commit
        for commit in commits
    }
    by_pins.pop((), None)
    # Git takes a submodule's address and commit only from what is checked out.
    for commit in (*by_pins.values(), start):
        repository.git("checkout", "--quiet", "--detach", commit)
        if repository.call("submodule", "update", "--quiet", "--init", "--recursive").returncode:
            log.warning(
                "A submodule of %s could not be fetched. A private one needs the input `token`.", commit[:8]
            )


def run(plan: JobPlan, shard: int, folder: Path, given: dict[str, Any]) -> None:
    """Measure one shard into the artifact's folder. A slowdown does not fail the job: that is for the status.

    `given` holds the action's inputs that are options of the API.
    """
    if not plan.trusted:
        # The workflow withholds it too, but the runner's own environment may have one.
        for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
            os.environ.pop(name, None)
    repository = machines.project_of(plan.machine)
    root = repository.project
    # The action's `python` input wins over the setting, and the setting over the team's environment.
    usual = None if settings.load(root).python else shutil.which("python") or shutil.which("python3")
    inputs = {name: value for name, value in given.items() if value}
    options = {"python": usual, "progress": True, **inputs, **plan.options_of(shard)}
    if plan.leads:
        return _watch(plan, root, options, folder)
    if plan.bisect:
        bisection = _bisect(plan.pairs[0], root, options)
        if bisection.outcome == "failed":
            raise PerfbotError(bisection.reason)
        return
    write(folder / MANIFEST, Manifest(plan, shard))
    failed = []
    measure = _backfill if plan.source == "backfill" else _compare
    for head, result in measure(plan, repository, options):
        if isinstance(result, str):
            log.error("%s", result)
            write(folder / f"{head}.json", Entry(error=result[:MAX_ERROR]))
            failed.append(head[:8])
        else:
            write(folder / f"{head}.json", Entry(result, tuple(map(Store(root).files.read, result.runs))))
            actions.add_summary(
                markdown.comment([result], limit=actions.MAX_SUMMARY_BYTES // len(plan.pairs))
            )
    if failed:
        raise PerfbotError(f"Could not measure {', '.join(failed)}. The cause is above.")


def _compare(plan: JobPlan, repository: Repository, options: dict[str, Any]) -> Results:
    for pair in plan.pairs:
        try:
            comparison = api.compare(
                pair.base,
                pair.head,
                root=repository.project,
                merge_base=False,
                # A run that someone narrowed by hand measures all that they asked for.
                affected=None if plan.pull_request and not plan.narrowed else False,
                benchmarks_from=_benchmarks_from(repository, pair),
                accept_output=pair.head in plan.accepted_outputs,
                **options,
            )
            yield pair.head, comparison
        except PerfbotError as error:
            yield pair.head, str(error)


def _backfill(plan: JobPlan, repository: Repository, options: dict[str, Any]) -> Results:
    left = [pair.head for pair in reversed(plan.pairs)]
    try:
        with api.open_job(repository.project, options) as job:
            for past in backfill.measure(job, tuple(left)):
                left.remove(past.commit)
                yield past.commit, past.comparison or str(past.reason)
    except PerfbotError as error:
        yield from ((commit, str(error)) for commit in left)


def _watch(plan: JobPlan, root: Path, options: dict[str, Any], folder: Path) -> None:
    """Bisect each lead. One that cannot be measured does not cost the others."""
    for number, lead in enumerate(plan.leads):
        path = folder / f"{number}.json"
        # Without this, a lead that outlasts the job's time limit would be first in line for ever.
        write(path, Entry(error="The job ended during this bisection."))
        try:
            write(path, Entry(bisection=_bisect(lead, root, {**options, "cases": lead.cases})))
        except PerfbotError as error:
            log.warning("%s", error)
            write(path, Entry(error=str(error)[:MAX_ERROR]))


def _bisect(pair: CommitPair, root: Path, options: dict[str, Any]) -> Bisection:
    """The report is the step summary."""
    try:
        bisection = api.bisect(pair.base, pair.head, root=root, **options)
    except PerfbotError as error:
        actions.add_summary(f"**Bisect:** {escape.sentence(str(error))}")
        raise
    actions.add_summary(render(bisection, "markdown"))
    log.info("%s", bisection.reason)
    return bisection


def _benchmarks_from(repository: Repository, pair: CommitPair) -> str | None:
    """Commits from before the first benchmark are measured with those of the job's checkout."""
    paths = [str(repository.prefix / path) for path in settings.load(repository.project).benchmark_paths]
    base, head, own = (
        repository.git("ls-tree", repository.resolve(commit), "--", *paths)
        for commit in (pair.base, pair.head, "HEAD")
    )
    return "HEAD" if own and not base and not head else None

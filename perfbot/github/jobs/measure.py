"""The steps on the measuring machine.

Only `fetch` has a token. A benchmark can read its parent's environment, so the steps that measure get none.
"""

import contextlib
import logging
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from perfbot import api, settings
from perfbot.bisect.records import Bisection
from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.github import actions, machines
from perfbot.github.jobs.artifact import ArtifactWriter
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
        try:
            name = settings.load(repository.project).github.data_branch
            receive_push(repository, name, plan.pairs[0].base, plan.machine)
        except PerfbotError as error:
            # Without it the result is as right, and slower.
            log.info("No stored run of the base: %s", error)
    _check_out(repository, commits, _environment(plan, repository) or repository.resolve("HEAD"))


def _environment(plan: JobPlan, repository: Repository) -> str | None:
    """Return the commit that an automatic run would have checked out, for a dispatch that stands in for one.

    That is a pull request's merge commit, but only if it merges the head that was approved.
    """
    is_stand_in = plan.nightly or (plan.source == "dispatch" and plan.pull_request)
    # A workflow that runs its set-up before this step has set up the default branch.
    if not is_stand_in or not os.environ.get("PERFBOT_SET_UP"):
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

    def pinned(commit: str) -> tuple[str, ...]:
        return tuple(
            one for one in repository.git("ls-tree", "-r", commit).splitlines() if one.startswith("160000")
        )

    others = {pins: commit for commit in commits if (pins := pinned(commit))}
    # Git takes a submodule's address and commit only from what is checked out.
    for commit in (*others.values(), start):
        repository.git("checkout", "--quiet", "--detach", commit)
        if repository.call("submodule", "update", "--quiet", "--init", "--recursive").returncode:
            log.warning(
                "A submodule of %s could not be fetched. A private one needs the input `token`.", commit[:8]
            )


def run(plan: JobPlan, shard: int, folder: Path, given: Mapping[str, Any]) -> None:
    """Measures one shard into the artifact's folder. A slowdown does not fail it: that is for the status.

    `given` holds the action's inputs that are options of the API.
    """
    if not plan.trusted:
        # The workflow withholds it too, but the runner's own environment may have one.
        for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
            os.environ.pop(name, None)
    if plan.bisect:
        result = bisect(plan.pairs[0].base, plan.pairs[0].head, plan.machine, given, **options(plan, shard))
        if result.outcome == "failed":
            raise PerfbotError(result.reason)
        return
    repository = machines.project_of(plan.machine)
    writer, store, failed = ArtifactWriter(folder, plan, shard), Store(repository.project), []
    chosen = {**_common_options(plan.machine, given), **options(plan, shard)}
    measure = _backfill if plan.source == "backfill" else _compare
    for head, comparison in measure(plan, repository, chosen):
        if isinstance(comparison, str):
            log.error("%s", comparison)
            writer.add_error(head, comparison)
            failed.append(head[:8])
            continue
        writer.add(comparison, [store.files.read(name) for name in comparison.runs])
        limit = actions.MAX_SUMMARY_BYTES // len(plan.pairs)
        actions.add_summary(markdown.comment([comparison], limit=limit))
    if failed:
        raise PerfbotError(f"Could not measure {', '.join(failed)}. The cause is above.")


def _compare(plan: JobPlan, repository: Repository, chosen: Mapping[str, Any]) -> Results:
    for pair in plan.pairs:
        try:
            yield (
                pair.head,
                api.compare(
                    pair.base,
                    pair.head,
                    root=repository.project,
                    merge_base=False,
                    # A run that someone narrowed by hand measures all that they asked for.
                    affected=None if plan.pull_request and not plan.narrowed else False,
                    benchmarks_from=_benchmarks_from(repository, pair),
                    accept_output=pair.head in plan.accepted_outputs,
                    **chosen,
                ),
            )
        except PerfbotError as error:
            yield pair.head, str(error)


def _backfill(plan: JobPlan, repository: Repository, chosen: Mapping[str, Any]) -> Results:
    left = [pair.head for pair in reversed(plan.pairs)]
    try:
        with api.open_job(repository.project, {**chosen, "benchmarks_from": "HEAD"}) as job:
            for one in backfill.measure(job, tuple(left)):
                left.remove(one.commit)
                yield one.commit, one.comparison or str(one.reason)
    except PerfbotError as error:
        yield from ((commit, str(error)) for commit in left)


def options(plan: JobPlan, shard: int) -> dict[str, Any]:
    return {
        "source": plan.source,
        "branch": plan.branch,
        "shard": (shard, plan.shards) if plan.shards > 1 else None,
        "subset": plan.subset,
        "budget": plan.budget,
        "keyword": plan.keyword,
        "overrides": plan.overrides,
        "variant": plan.variants,
    }


def bisect(good: str, bad: str, machine: str, given: Mapping[str, Any], **chosen: Any) -> Bisection:
    """The report is the step summary."""
    try:
        result = api.bisect(
            good, bad, root=machines.project_of(machine).project, **_common_options(machine, given), **chosen
        )
    except PerfbotError as error:
        actions.add_summary(f"**Bisect:** {escape.sentence(str(error))}")
        raise
    actions.add_summary(render(result, "markdown"))
    log.info("%s", result.reason)
    return result


def _common_options(machine: str, given: Mapping[str, Any]) -> dict[str, Any]:
    root = machines.project_of(machine).project
    # The action's `python` input wins over the setting, and the setting over the team's environment.
    python = None if settings.load(root).python else shutil.which("python") or shutil.which("python3")
    inputs = {name: value for name, value in given.items() if value}
    return {"machine": machine, "python": python, "progress": True, **inputs}


def _benchmarks_from(repository: Repository, pair: CommitPair) -> str | None:
    """Commits from before the first benchmark are measured with those of the job's checkout."""
    paths = [str(repository.prefix / path) for path in settings.load(repository.project).benchmark_paths]
    base, head, own = (
        repository.git("ls-tree", repository.resolve(commit), "--", *paths)
        for commit in (pair.base, pair.head, "HEAD")
    )
    return "HEAD" if own and not base and not head else None

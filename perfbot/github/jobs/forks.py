"""Who pushed what to a pull request's branch, and when, by GitHub's records: a commit's own can be forged."""

import contextlib
from typing import Any

from perfbot.errors import PerfbotError
from perfbot.github import actions
from perfbot.github.client import Client
from perfbot.github.events import Pull, WorkflowRun


def head_at(client: Client, pull: Pull, moment: str) -> str:
    """Return the commit that was head at that time."""
    pushed_at = pull.head.repo.pushed_at if pull.head.repo else None
    if isinstance(pushed_at, str) and pushed_at < moment:
        return pull.head.sha
    if heads := [(run.created_at, run.head_sha) for run in _runs(client, pull) if run.created_at < moment]:
        return max(heads)[1]
    raise PerfbotError(
        "The branch may have changed since you asked. Look at its new commits, then ask again."
    )


def is_by_writers(client: Client, pull: Pull, run: WorkflowRun) -> bool:
    """Whether its author, the fork's owner and everyone who has pushed to its branch have write access.

    The last push will not do, as "Update branch" puts a maintainer's on top of anyone's.
    """
    if not pull.user or not pull.head.repo:
        return False
    fork = pull.head.repo.full_name
    # This fails for an organisation, which has no access level of its own.
    with actions.optional("The fork's commit needs approval."):
        if not all(map(client.has_write_access, {pull.user.login, fork.partition("/")[0]})):
            return False
        # A commit's first run is that of its push. Labels start the later ones.
        pushers = {earlier.head_sha: earlier.actor for earlier in (run, *_runs(client, pull))}.values()
        logins = {pusher.login if pusher else "ghost" for pusher in pushers}
        # This adds the pushes that started no run. The token can read it only for a public fork.
        with contextlib.suppress(PerfbotError):
            pushes = client.read(f"/repos/{fork}/activity", list[Any], "contents: read", ref=pull.head.ref)
            logins.update((push["actor"] or {"login": "ghost"})["login"] for push in pushes)
        return all(map(client.has_write_access, logins))
    return False


def _runs(client: Client, pull: Pull) -> list[WorkflowRun]:
    """Return the branch's runs, newest first. Each push starts one, or leaves one waiting for approval."""
    runs = client.runs(event="pull_request", branch=pull.head.ref)
    return [run for run in runs if run.head_repository and pull.head.is_in(run.head_repository.full_name)]

"""GitHub's API through PyGithub, with one rule for retries and errors that say what to do."""

import contextlib
import functools
import itertools
import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import github
import msgspec
import requests
from github.GithubObject import NotSet
from github.IssueComment import IssueComment

from perfbot.errors import PerfbotError
from perfbot.github import actions
from perfbot.github.events import Pull, Status, WorkflowRun

log = logging.getLogger(__name__)

RETRIES = 5
FIRST_BACKOFF = 0.5
MAX_RATE_LIMIT_WAIT = 120
# In a workflow nobody is waiting, and nothing would try again.
MAX_WAIT_IN_WORKFLOW = 1200
# GitHub asks for at least a minute where it names no time.
UNSTATED_RATE_LIMIT_WAIT = 60
MAX_DESCRIPTION = 140
PAGE_SIZE = 100
ACTIONS_LOGIN = "github-actions[bot]"

Result = TypeVar("Result")


class _Listing(msgspec.Struct):
    workflow_runs: tuple[WorkflowRun, ...] = ()
    statuses: tuple[Status, ...] = ()


class Client:
    def __init__(self, repository: str) -> None:
        if not re.fullmatch(r"[\w-][\w.-]*/[\w.-]+", repository, re.ASCII) or repository.endswith("/.."):
            raise PerfbotError(f"{repository!r} is not a repository. Write it as OWNER/NAME.")
        token = (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN") or "").strip()
        if not re.fullmatch(r"[!-~]+", token):
            raise PerfbotError(
                "GITHUB_TOKEN does not hold a token. In a workflow, pass ${{ github.token }} through `env:`; "
                "in a terminal, try GITHUB_TOKEN=$(gh auth token)."
            )
        self.url = (os.environ.get("GITHUB_API_URL") or "https://api.github.com").rstrip("/")
        if not re.match(r"https?://[^/]", self.url):
            raise PerfbotError(f"GITHUB_API_URL is {self.url!r}. Set it to an address that starts https://.")
        self.name = repository
        self.web_url = f"{actions.server_url()}/{repository}"
        # PyGithub's own retries and pauses are off. Repeating a POST duplicates a comment, and an edit that
        # is repeated or delayed overwrites what others wrote meanwhile: `call` starts again from the reading.
        self.github = github.Github(
            auth=github.Auth.Token(token),
            base_url=self.url,
            retry=None,
            seconds_between_requests=None,
            seconds_between_writes=None,
            per_page=PAGE_SIZE,
            timeout=30,
            lazy=True,
        )
        self.repository = self.github.get_repo(repository)
        # Besides the token's owner, whose comments are perfbot's. An app learns its login by posting.
        self.logins = {ACTIONS_LOGIN}

    def call(
        self, action: Callable[[], Result], doing: str, permission: str, *, once: bool = False
    ) -> Result:
        """Run an action, and again after a rate limit, and unless `once` after a server or network error."""
        for attempt in itertools.count():
            wait: float | None = None if once else FIRST_BACKOFF * 2**attempt
            try:
                return action()
            except github.GithubException as error:
                message = error.data.get("message") if isinstance(error.data, dict) else None
                cause = actions.one_line(f"GitHub answered {error.status} ({message or 'no message'})")[:300]
                remedy = "Try again later."
                if (limited := _rate_limit_wait(error, str(message))) is not None:
                    patience = (
                        MAX_WAIT_IN_WORKFLOW if os.environ.get("GITHUB_ACTIONS") else MAX_RATE_LIMIT_WAIT
                    )
                    wait = limited if limited <= patience else None
                    remedy = f"The rate limit is reached. Try again in {limited / 60 + 0.5:.0f} minutes."
                elif error.status < 500:
                    wait, remedy = None, self._remedy(error.status, permission)
            except (requests.RequestException, ValueError, msgspec.ValidationError) as error:
                cause = f"no usable answer from {self.url} ({type(error).__name__})"
                remedy = "Check the network and GITHUB_API_URL."
            if wait is None or attempt == RETRIES:
                break
            log.warning("%s. Trying again in %.1f s.", cause, wait)
            time.sleep(wait)
        raise PerfbotError(f"Cannot {doing}: {cause}. {remedy}")

    def read(self, path: str, kind: type[Result], permission: str, **query: object) -> Result:
        """Return one page of a reply. A path without a leading slash starts at the repository."""
        url = path if path.startswith("/") else f"/repos/{self.name}/{path}"

        def get() -> Result:
            _, reply = self.github.requester.requestJsonAndCheck("GET", url, {"per_page": PAGE_SIZE, **query})
            return msgspec.convert(reply, kind)

        return self.call(get, f"read {path}", permission)

    def pull(self, number: int) -> Pull:
        return self.read(f"pulls/{number}", Pull, "pull-requests: read")

    def pulls_from(self, repository: str, branch: str) -> list[Pull]:
        """The pull requests, open or not, whose head is that branch of that repository."""
        head = f"{repository.split('/')[0]}:{branch}"
        pulls = self.read("pulls", list[Pull], "pull-requests: read", state="all", head=head)
        return [pull for pull in pulls if pull.head.is_in(repository) and pull.head.ref == branch]

    def pulls_of(self, commit: str) -> list[Pull]:
        """The pull requests that brought a commit."""
        return self.read(f"commits/{commit}/pulls", list[Pull], "pull-requests: read")

    def runs(self, **query: object) -> Iterator[WorkflowRun]:
        """Yield the workflow runs that match, newest first."""
        for page in itertools.count(1):
            runs = self.read("actions/runs", _Listing, "actions: read", page=page, **query).workflow_runs
            yield from runs
            if len(runs) < PAGE_SIZE:
                return

    def status(self, commit: str, context: str) -> Status | None:
        statuses = self.read(f"commits/{commit}/status", _Listing, "statuses: read").statuses
        return next((status for status in statuses if status.context == context), None)

    def set_status(self, commit: str, context: str, state: str, description: str, url: str | None) -> None:
        # GitHub refuses a description that holds a character of four bytes.
        description = re.sub(r"[^\x20-\uffff]", " ", description)
        if len(description) > MAX_DESCRIPTION:
            description = description[: MAX_DESCRIPTION - 1] + "…"
        self.call(
            lambda: self.repository.get_commit(commit).create_status(
                state, url or NotSet, description, context
            ),
            f"set the status {context}",
            "statuses: write",
        )
        log.info("%s on %s: %s.", context, commit[:8], state)

    def has_write_access(self, login: str) -> bool:
        # `author_association` will not do: a member or a collaborator may have read access only.
        level = self.call(
            lambda: self.repository.get_collaborator_permission(login), "check access", "contents: read"
        )
        return level in ("admin", "maintain", "write")

    def labeller(self, number: int, label: str) -> str | None:
        """Who last set a label, if GitHub has a record of it."""

        def find() -> str | None:
            login = None
            with contextlib.suppress(github.UnknownObjectException):
                for event in self.repository.get_issue(number).get_events():
                    if event.event == "labeled" and event.label and event.label.name.lower() == label.lower():
                        login = event.actor.login if event.actor else "ghost"
            return login

        return self.call(find, f"list the events of #{number}", "pull-requests: read")

    def own_comments(self, comments: Iterable[IssueComment], marker: str) -> list[IssueComment]:
        """Return perfbot's comments that start with the marker. People copy comments, so that alone proves nothing."""
        marked = (comment for comment in comments if comment.user and (comment.body or "").startswith(marker))
        return [
            comment
            for comment in marked
            if comment.user.login in self.logins or comment.user.login == self._owner
        ]

    @functools.cached_property
    def _owner(self) -> str | None:
        """The login behind the token. Only a personal token may ask for it."""
        try:
            return self.github.get_user().login
        except github.GithubException as error:
            if error.status not in (401, 403, 404) or "rate limit" in str(error).lower():
                raise
            return None

    def _remedy(self, status: int, permission: str) -> str:
        remedies = {
            401: "Check that GITHUB_TOKEN is right and has not expired.",
            403: f"The token lacks the permission `{permission}`: add it to the job's `permissions:`, or to "
            "the personal token. A job that a fork's pull request starts can never write.",
            404: f"Check that it is in {self.name}, and that the token has the permission `{permission}`.",
        }
        return remedies.get(
            status, "Correct the request. If a workflow lacks an input, see docs/github.md#upgrading."
        )


def _rate_limit_wait(error: github.GithubException, message: str) -> float | None:
    if error.status not in (403, 429):
        return None
    headers = error.headers or {}
    if headers.get("retry-after", "").isdigit():
        return float(headers["retry-after"])
    spent = headers.get("x-ratelimit-remaining") == "0" or message.lower().startswith("api rate limit")
    if spent and headers.get("x-ratelimit-reset", "").isdigit():
        return max(int(headers["x-ratelimit-reset"]) - time.time(), 0) + 1
    return UNSTATED_RATE_LIMIT_WAIT if error.status == 429 or "rate limit" in message.lower() else None

"""Keeps exactly one comment on a pull request, whoever else is writing it.

GitHub has no compare-and-swap for comments. So a writer reads, changes and writes; waits; and goes round again
until a reading shows its change. A write that is slow to land could undo a rival's after that rival has left,
so its writer keeps reading meanwhile, and puts back what it saw. Whichever is overwritten, one of them knows.
"""

import os
import random
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import github
import requests
from github.IssueComment import IssueComment
from msgspec.structs import replace

from perfbot.errors import PerfbotError
from perfbot.files import locked
from perfbot.github.client import Client
from perfbot.github.comment import document
from perfbot.github.comment.document import CommentState

SETTLE_SECONDS = 2.0
WATCH_SECONDS = 0.5
MAX_ROUNDS = 12


class PullComment:
    def __init__(self, client: Client, number: int, *, notifies: bool = False) -> None:
        """GitHub tells nobody of an edit. So with `notifies`, a section that turns red moves to a new comment."""
        self.client = client
        self.number = number
        self.notifies = notifies
        self.url: str | None = None
        self._issue = client.repository.get_issue(number)
        self._posted: set[str] = set()
        self._removed: set[int] = set()
        # What rivals wrote while a write of ours was on its way.
        self._seen = CommentState()
        # The seconds that each reading of the comments took.
        self._readings: list[float] = []

    def read(self) -> CommentState:
        comments = self.client.call(
            self._own_comments, f"list the comments of #{self.number}", "pull-requests: read"
        )
        return document.parse(_survivor(comments).body if comments else "")

    def update(self, change: Callable[[CommentState], CommentState]) -> CommentState:
        """Apply a change, which must be harmless to repeat. A document with no sections is not posted."""
        for _ in range(MAX_ROUNDS):
            settled = self.client.call(
                lambda: self._round(change), f"comment on #{self.number}", "pull-requests: write"
            )
            if settled:
                return settled
            time.sleep(max(SETTLE_SECONDS, 2 * min(self._readings)) * random.SystemRandom().uniform(1, 1.5))
        raise PerfbotError(f"The comment on #{self.number} keeps being overwritten. Run this job again.")

    def _round(self, change: Callable[[CommentState], CommentState]) -> CommentState | None:
        """Return the document if the comment shows the change. Otherwise write it, and return None."""
        with self._local_turn():
            head = self.client.repository.get_pull(self.number).head.sha
            usual = min(self._readings, default=0.0)
            began = time.monotonic()
            comments = self._own_comments()
            self._readings.append(time.monotonic() - began)
            # A reading that stalled may be stale, unless this thread is always that slow to read.
            if self._readings[-1] > 2 * max(WATCH_SECONDS, usual):
                return None
            standing = document.parse(comments[0].body if comments else "")
            joined = replace(standing, head=head).joined(self._seen)
            for duplicate in comments[1:]:
                joined = joined.joined(document.parse(duplicate.body))
            result = change(joined)
            moves = self.notifies and bool(comments) and not result.alarms <= joined.alarms
            body = document.render(replace(result, moves=result.moves + moves))
            if not result.sections or (len(comments) == 1 and body == document.render(standing)):
                self.url = (
                    f"{self.client.web_url}/pull/{self.number}#issuecomment-{comments[0].id}"
                    if comments
                    else None
                )
                return result
            if comments and not moves:
                survivor = _survivor(comments)
                comments.remove(survivor)
                self._edit(survivor, body)
                for duplicate in comments:
                    self._remove(duplicate)
            else:
                # The next round merges any older comment into this one, with what rivals have added to it.
                self._posted.add(body)
                self.client.logins.add(self._issue.create_comment(body).user.login)
            return None

    def _own_comments(self) -> list[IssueComment]:
        """Return perfbot's comments, oldest first."""
        comments = [comment for comment in self._issue.get_comments() if comment.id not in self._removed]
        # The reply to a POST can get lost, and with it the only word of who an app's token is.
        self.client.logins.update(comment.user.login for comment in comments if comment.body in self._posted)
        return self.client.own_comments(comments, document.MARKER)

    def _edit(self, comment: IssueComment, body: str) -> None:
        try:
            with ThreadPoolExecutor(1) as pool:
                edit = pool.submit(comment.edit, body)
                while wait([edit], WATCH_SECONDS).not_done:
                    self._watch(comment.id)
            edit.result()
        except github.UnknownObjectException:
            # Either it was just deleted, and the next round posts anew, or the token may not write.
            if any(other.id == comment.id for other in self._own_comments()):
                raise

    def _watch(self, comment_id: int) -> None:
        # A client has one connection, which the edit is using.
        thread = Client(self.client.name).repository.get_issue(self.number)
        with suppress(github.GithubException, requests.RequestException):
            for comment in thread.get_comments():
                if comment.id == comment_id:
                    self._seen = document.parse(comment.body).joined(self._seen)

    def _remove(self, duplicate: IssueComment) -> None:
        try:
            duplicate.delete()
        except github.GithubException:
            self._edit(duplicate, "This report has moved into perfbot's other comment.")
        self._removed.add(duplicate.id)

    def _local_turn(self) -> AbstractContextManager[None]:
        """Writers on one host can do better than racing: they take turns."""
        folder = Path(os.environ.get("PERFBOT_LOCK_DIR") or tempfile.gettempdir())
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"perfbot-comment-{os.getuid()}-{self.number}.lock"
        path.touch()
        return locked(path)


def _survivor(comments: list[IssueComment]) -> IssueComment:
    """Return the duplicate that every writer keeps: the one that moved last, and among equals the oldest."""
    return max(comments, key=lambda comment: document.parse(comment.body).moves)

"""A branch's first-parent chain, and where commits, tags and dates fall on it."""

import contextlib
import functools
import itertools
import re
from datetime import timezone

from dateutil.parser import isoparse

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.records import timestamp

USUAL_DEFAULTS = ("main", "master", "trunk")
# Each commit's time, as runs store it, and its id.
LISTING = ("log", "--first-parent", "--no-show-signature", "--format=%cd %H", "--date=format-local:%FT%TZ")


class Branch:
    """Positions count from 0, the oldest commit. A repository with no commits has an empty chain."""

    def __init__(self, repository: Repository, name: str | None, tip: str | None) -> None:
        self.repository, self.name, self.tip = repository, name, tip
        listing = repository.git(*LISTING, tip, "--", env={"TZ": "UTC"}) if tip else ""
        words = listing.split()
        self.commits = words[1::2][::-1]
        self.positions = {commit: position for position, commit in enumerate(self.commits)}
        # Each question to git starts a process, and a comparison asks about both its ends several times.
        self._lookup = functools.cache(repository.lookup)
        # Clocks go wrong. A commit is at least as old as its descendants, which keeps the times in order.
        self.dates = list(itertools.accumulate(words[0::2], min))[::-1]

    @classmethod
    def named(cls, repository: Repository, name: str | None) -> "Branch":
        """With no name, the branch that is checked out. A detached HEAD inside the default branch stands for it."""
        if name:
            tip = _newest(repository, name)
            if not tip:
                raise PerfbotError(
                    f"Unknown branch or revision {name!r}. Check it with `git branch --all`, or fetch it first."
                )
            return cls(repository, name.removeprefix("origin/"), tip)
        if name := repository.branch():
            return cls(repository, name, _newest(repository, name, "HEAD"))
        head = repository.lookup("HEAD")
        default = cls.default(repository)
        return default if head in default.positions else cls(repository, None, head)

    @classmethod
    def default(cls, repository: Repository) -> "Branch":
        name, tip = default_tip(repository)
        return cls(repository, name, tip or repository.lookup("HEAD"))

    def lookup(self, name: str) -> str | None:
        """Return the commit that a name stands for here or on `origin`, which need not be on this branch."""
        if name in self.positions:
            return name
        return self._lookup(name) or self._lookup(f"refs/remotes/origin/{name}")

    def position_of(self, commit: str) -> int:
        """The position of a commit, or of its newest ancestor on the chain, or -1."""
        if commit in self.positions or not self.tip:
            return self.positions.get(commit, -1)
        later = self.repository.git("rev-list", "--first-parent", "--count", self.tip, f"^{commit}", "--")
        return len(self.commits) - int(later) - 1


def default_tip(repository: Repository) -> tuple[str | None, str | None]:
    """The default branch's name and newest commit."""
    declared = repository.call("symbolic-ref", "--quiet", "refs/remotes/origin/HEAD").stdout
    first = declared.decode(errors="replace").strip().removeprefix("refs/remotes/origin/")
    for name in filter(None, (first, *USUAL_DEFAULTS)):
        if tip := _newest(repository, name):
            return name, tip
    return repository.branch(), None


def _newest(repository: Repository, name: str, local_name: str | None = None) -> str | None:
    """A local branch that is merely behind `origin` would hide the newest results."""
    local = repository.lookup(local_name or name)
    remote = repository.lookup(f"refs/remotes/origin/{name}") if name != "HEAD" else None
    if local and remote and repository.call("merge-base", "--is-ancestor", local, remote).returncode == 0:
        return remote
    return local or remote


def parse_moment(text: str, *, end_of_day: bool) -> str | None:
    """An ISO 8601 date or time as a stored timestamp. Without a zone it is in UTC."""
    if not re.match(r"\d{4}-\d\d-\d\d", text):
        return None
    with contextlib.suppress(ValueError, OverflowError):
        is_day = len(text) == len("2000-01-01")
        moment = isoparse(text.upper() + ("T23:59:59" if is_day and end_of_day else ""))
        return timestamp(moment.replace(tzinfo=moment.tzinfo or timezone.utc)).zfill(20)
    return None

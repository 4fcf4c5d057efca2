"""The commits on the dashboard: their order, their subjects and where they link to."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from itertools import pairwise

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.history import Series

# A user name and password are matched only to be left out: the page is published.
_WEB = re.compile(r"(?P<scheme>https?)://(?:[^/]*@)?(?P<host>[\w.-]+(?::\d+)?)/(?P<path>[\w.~%/-]+)")
_SSH = re.compile(r"(?:ssh|git)://(?:[^/]*@)?(?P<host>[\w.-]+)(?::\d+)?/(?P<path>[\w.~%/-]+)")
_SCP = re.compile(r"(?:[^/]*@)?(?P<host>[\w-]+\.[\w.-]+):(?P<path>[\w.~%-][\w.~%/-]*)")
SUBJECT_LENGTH = 120


def web_address(repository: Repository, given: str | None) -> str | None:
    if given is not None and not _WEB.fullmatch(given):
        raise PerfbotError(
            "--repository-url is not a web address. Give one like https://github.com/OWNER/NAME."
        )
    remote = given or repository.call("config", "remote.origin.url").stdout.decode(errors="replace").strip()
    match = _WEB.fullmatch(remote) or _SSH.fullmatch(remote) or _SCP.fullmatch(remote)
    if not match:
        return None
    path = match["path"].strip("/").removesuffix(".git")
    return f"{match.groupdict().get('scheme', 'https')}://{match['host']}/{path}"


def in_order(series: Iterable[Series]) -> dict[str, str]:
    """Each commit's date, in one order that agrees with every series. Dates settle the rest."""
    dates: dict[str, str] = {}
    following: defaultdict[str, set[str]] = defaultdict(set)
    for one in series:
        dates.update((point.commit, point.date) for point in one.points)
        for before, after in pairwise(one.points):
            following[before.commit].add(after.commit)
    waiting = Counter(commit for commits in following.values() for commit in commits)
    ready = sorted((date, commit) for commit, date in dates.items() if not waiting[commit])
    order = {}
    while ready:
        date, commit = heapq.heappop(ready)
        order[commit] = date
        for later in following[commit]:
            waiting[later] -= 1
            if not waiting[later]:
                heapq.heappush(ready, (dates[later], later))
    # Should series ever contradict each other, their commits are still shown.
    return order | dict(sorted(dates.items(), key=lambda item: item[1]))


def subjects(repository: Repository, commits: Container[str]) -> dict[str, str]:
    """For the commits that this clone has."""
    listed = repository.call("rev-list", "--all", "--pretty=oneline").stdout.decode(errors="replace")
    entries = (line.partition(" ") for line in listed.split("\n"))
    return {commit: subject[:SUBJECT_LENGTH] for commit, _, subject in entries if commit in commits}

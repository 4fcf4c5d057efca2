"""A pull request's commit status.

A status belongs to a commit, and two pull requests can share one. So the data branch notes which have asked
for a verdict on it, and the worst of theirs is the status. The note is `NUMBER` while one waits for approval,
and `NUMBER-BASE` once it has been reported.
"""

import re

from perfbot.github import machines
from perfbot.github.client import Client
from perfbot.github.comment.document import MachineSection
from perfbot.github.comment.writer import PullComment
from perfbot.store.branch import DataBranch

WORST_FIRST = ("failure", "error", "pending", "success")


def path(commit: str, machine: str, number: int | str) -> str:
    return f"pulls/{commit[:2]}/{commit}/{machine}/{number}"


def reported(branch: DataBranch, commit: str, machine: str, number: int, base: str = "") -> bool:
    """Whether a check of that pull request has been reported for the commit, against `base` if it is given."""
    return any(name.startswith(path(commit, machine, f"{number}-{base}")) for name in branch.files)


def post(client: Client, branch: DataBranch, number: int, section: MachineSection) -> None:
    commit = section.head
    statuses = [(*section.status, section.url)]
    others = re.findall(rf"(?m)^{path(commit, section.machine, '')}(\d+)", "\n".join(branch.files))
    for pull in map(client.pull, sorted({*map(int, others)} - {number})):
        if pull.state != "open" or pull.head.sha != commit:
            continue
        theirs = PullComment(client, pull.number).read().find(section.machine)
        twin = f"#{pull.number} has the same commit"
        if theirs and theirs.head == commit:
            statuses.append((theirs.status[0], f"{twin}. {theirs.status[1]}", theirs.url))
        elif not reported(branch, commit, section.machine, pull.number):
            # A result that the comment lacks has passed.
            statuses.append(("pending", f"{twin}, and no result yet. Comment /perfbot run there.", None))
    worst = min(statuses, key=lambda status: WORST_FIRST.index(status[0]))
    client.set_status(commit, machines.status_context(section.machine), *worst)

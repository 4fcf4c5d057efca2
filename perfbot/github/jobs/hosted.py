"""What the jobs on hosted runners share. They check out the default branch, and take its settings."""

import fnmatch
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from perfbot import settings
from perfbot.errors import PerfbotError
from perfbot.github import actions, machines
from perfbot.github.client import Client
from perfbot.github.comment import issue
from perfbot.github.comment.writer import PullComment
from perfbot.github.events import Pull
from perfbot.github.jobs import dispatch
from perfbot.github.jobs.dispatch import DispatchInputs
from perfbot.github.jobs.plan import CommitPair
from perfbot.store import Store
from perfbot.store.branch import DataBranch

# Each costs a request.
MOST_MERGED_COMMITS = 100


class HostedJob:
    """One machine's view of the repository. Use it inside `actions.git_credentials`."""

    def __init__(self, machine: str) -> None:
        self.machine = machine
        self.event = actions.event()
        self.default_branch = self.event.repository.default_branch
        self.repository = machines.project_of(machine)
        self.settings = settings.load(self.repository.project)
        self.options = self.settings.github.for_machine(machine)
        self.client = Client(self.event.repository.full_name)
        self.data = DataBranch(self.repository, self.settings.github.data_branch)
        self.context = machines.status_context(machine)
        self.labels = "; ".join(machines.labels(self.repository.root, machine))
        self.missing_triggers = machines.missing_triggers(self.repository.root, machine, self.options)
        self.errors: list[str] = []

    @contextmanager
    def carrying_on(self) -> Iterator[None]:
        """One missing permission does not cost the other outputs. The job fails when it finishes."""
        try:
            yield
        except PerfbotError as error:
            self.errors.append(str(error))

    def finish(self) -> None:
        if self.errors:
            raise PerfbotError("\nerror: ".join(self.errors))

    def comment(self, number: int) -> PullComment:
        return PullComment(self.client, number, notifies=True)

    def receive(self, commits: Iterable[str]) -> None:
        """Bring these commits' runs from the data branch into the checkout's store."""
        self.data.fetch()
        self.data.receive(Store(self.repository.project), set(commits))

    def chain(self, branch: str) -> list[str]:
        """Fetch a branch, and return its first-parent commits, newest first."""
        tracking = f"refs/remotes/origin/{branch}"
        actions.fetch_whole(self.repository, "--no-tags", f"+refs/heads/{branch}:{tracking}")
        return self.repository.git("rev-list", "--first-parent", tracking).split()

    def chain_from(self, commit: str, branch: str) -> list[str]:
        chain = self.chain(branch)
        if commit not in chain:
            raise PerfbotError(
                f"{commit[:8]} is not on the first-parent chain of {branch}, so it has no "
                f"place in its history. `git log --first-parent {branch}` lists those that have."
            )
        return chain[chain.index(commit) :]

    def branches(self) -> list[str]:
        """Return the branches that have a history, the default one first."""
        names = re.findall(r"\trefs/heads/(.+)", self.repository.git("ls-remote", "--heads", "origin"))
        matching = [name for glob in self.options.branches for name in fnmatch.filter(names, glob)]
        return [self.default_branch, *sorted(set(matching) - {self.default_branch, self.data.name})]

    def merged_pulls(self, pair: CommitPair) -> Iterator[Pull]:
        """Yield the pull requests that lie between two commits of a branch."""
        listing = ("rev-list", "--first-parent", f"-{MOST_MERGED_COMMITS}", pair.head, f"^{pair.base}")
        for commit in self.repository.git(*listing).split():
            yield from self.client.pulls_of(commit)

    def start(self, inputs: DispatchInputs) -> None:
        """Start the machine's workflow. A pull request's check is pending from now on."""
        url = dispatch.start(self.client, machines.workflow_path(self.machine), inputs, self.default_branch)
        if inputs.pull_request and not inputs.narrows:
            self.set_pending(inputs.revision, url)

    def set_pending(self, commit: str, url: str | None) -> None:
        description = f"Waiting for a result from a runner with the labels {self.labels}."
        self.client.set_status(commit, self.context, "pending", description, url)

    def raise_issue(self, key: object, text: str) -> None:
        """Tell the machine's issue, if the settings ask for one. News with the same key is told once."""
        if self.options.issues:
            with self.carrying_on():
                issue.tell(self.client, self.machine, key, text)

"""The parts of GitHub's events and replies that perfbot reads."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from perfbot.records import CommitId


class User(Struct, frozen=True):
    login: str


class Repo(Struct, frozen=True):
    full_name: str
    default_branch: str = "main"
    private: bool = True
    # A date in replies and most events, and a number in a push's.
    pushed_at: str | int | None = None


class Tip(Struct, frozen=True):
    sha: CommitId
    ref: str
    # None once a fork is deleted.
    repo: Repo | None = None

    def is_in(self, repository: str) -> bool:
        return self.repo is not None and self.repo.full_name.lower() == repository.lower()


class Label(Struct, frozen=True):
    name: str


class Pull(Struct, frozen=True):
    number: int
    head: Tip
    base: Tip
    state: str = "open"
    draft: bool = False
    labels: tuple[Label, ...] = ()
    user: User | None = None

    @property
    def is_fork(self) -> bool:
        return not (self.base.repo and self.head.is_in(self.base.repo.full_name))


class MergeGroup(Struct, frozen=True):
    head_sha: CommitId
    head_ref: str
    base_sha: CommitId


class WorkflowRun(Struct, frozen=True):
    head_sha: CommitId
    event: str = ""
    path: str = ""
    html_url: str = ""
    created_at: str = ""
    # A re-run starts again.
    run_started_at: str = ""
    updated_at: str = ""
    head_branch: str | None = None
    head_repository: Repo | None = None
    # Whose action caused the event. A re-run leaves it as it is.
    actor: User | None = None
    # None until the run has ended.
    conclusion: str | None = None


class Status(Struct, frozen=True):
    context: str
    state: str
    description: str | None = None
    target_url: str | None = None


class Issue(Struct, frozen=True):
    number: int
    pull_request: dict[str, Any] | None = None


class NewComment(Struct, frozen=True):
    id: int
    body: str
    user: User
    created_at: Annotated[str, Meta(pattern=r"\A\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ\Z")]


class Event(Struct, frozen=True):
    repository: Repo
    action: str | None = None
    pull_request: Pull | None = None
    label: Label | None = None
    merge_group: MergeGroup | None = None
    ref: str = ""
    before: str = ""
    after: str = ""
    inputs: dict[str, Any] | None = None
    workflow_run: WorkflowRun | None = None
    issue: Issue | None = None
    comment: NewComment | None = None

"""What a workflow run measures. It is worked out from the event and the default branch's settings alone."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.records import CommitId, timestamp
from perfbot.settings import Event, Shards

# Measuring a branch's new commits, comparing its tip under `nightly_with`, and bisecting the slowdowns in history.
NightlyTask = Literal["push", "with", "watch"]
# The options that give a side other packages or another interpreter.
STACK_OPTIONS = {"base_with", "head_with", "base_python", "head_python"}


class CommitPair(Struct, frozen=True):
    base: CommitId
    head: CommitId


class Lead(CommitPair, frozen=True):
    """A range that the watch bisects. `series` holds pairs of a case's id and a metric."""

    series: tuple[tuple[str, str], ...]

    @property
    def cases(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(case for case, _ in self.series))


class SkipReason(Struct, frozen=True):
    kind: Literal["paths", "label", "no label", "draft", "approval", "over", "moved", "reuse"]
    reason: str
    # A commit that will be measured later must not be mergeable until then.
    state: str = "pending"
    label: str = ""


class JobPlan(Struct, kw_only=True, omit_defaults=True):
    machine: str
    source: Event
    # Newest first, so that a job that runs out of time has measured what matters most.
    pairs: tuple[CommitPair, ...] = ()
    branch: str | None = None
    pull_request: int | None = None
    skip: SkipReason | None = None
    # The job is wanted only while this ref of `origin` is at its head.
    ref: str | None = None
    # Its concurrency group, in which a newer job replaces an older one.
    group: str = ""
    nightly: NightlyTask | None = None
    # It is not the pull request's usual check, so it cannot stand in for that.
    narrowed: bool = False
    # Its pairs are ranges to bisect: one that a manual run named, or the watch's leads.
    bisect: bool = False
    leads: tuple[Lead, ...] = ()
    # All the code is the repository's own, and none a fork's.
    trusted: bool = True
    shards: Shards = 1
    # Options of the API, such as the subset and those of a manual run.
    options: dict[str, Any] = {}
    # The heads whose change of output someone has accepted.
    accepted_outputs: tuple[CommitId, ...] = ()
    notices: tuple[str, ...] = ()
    started: str = msgspec.field(default_factory=timestamp)

    @property
    def is_check(self) -> bool:
        """Whether it decides the status of a pull request's head."""
        return self.pull_request is not None and self.source != "merge_group" and not self.narrowed

    @property
    def is_history(self) -> bool:
        return self.source in ("push", "backfill")

    def options_of(self, shard: int) -> dict[str, Any]:
        """Return the options of the API for one shard."""
        part = (shard, self.shards) if self.shards > 1 else None
        return dict(self.options, machine=self.machine, source=self.source, branch=self.branch, shard=part)

    def is_overtaken(self, repository: Repository) -> bool:
        return any(
            self.ref and pair.head not in repository.git("ls-remote", "origin", self.ref)
            for pair in self.pairs
        )


def parse(text: str) -> JobPlan:
    try:
        return msgspec.json.decode(text, type=JobPlan)
    except msgspec.MsgspecError as error:
        raise PerfbotError(
            f"The plan is not valid: {error}. Pass the `plan` output of the plan job."
        ) from None

"""The `[github]` table of the settings."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

Event = Literal["pull_request", "merge_group", "push", "backfill", "dispatch"]
# An Actions matrix holds at most 256 jobs.
Shards = Annotated[int, Meta(ge=1, le=256)]
Commits = Annotated[int, Meta(ge=1, le=500)]


class Subsets(Struct, frozen=True, kw_only=True):
    """The subset of cases for each event; all of them where none is named."""

    pull_request: str | None = None
    merge_group: str | None = None
    push: str | None = None
    backfill: str | None = None
    dispatch: str | None = None

    def of(self, event: Event) -> str | None:
        # A merge queue repeats the pull request's check, and a backfill continues the pushes' series.
        like = {"merge_group": self.pull_request, "backfill": self.push}
        return getattr(self, event) or like.get(event)


class MachineSettings(Struct, frozen=True, kw_only=True):
    """What `[github]` sets for every machine, and `[github.machines.NAME]` for one."""

    paths: tuple[str, ...] | None = None
    ignore_paths: tuple[str, ...] | None = None
    drafts: bool | None = None
    labels: tuple[str, ...] | None = None
    skip_labels: tuple[str, ...] | None = None
    shards: Shards | None = None
    subset: Subsets = Subsets()


class GitHubSettings(MachineSettings, frozen=True, kw_only=True):
    skip_labels: tuple[str, ...] | None = ("skip-perfbot",)
    push_limit: Commits = 10
    backfill_limit: Commits = 30
    data_branch: Annotated[str, Meta(pattern=r"\A\w[\w./-]*\Z")] = "perfbot-data"
    store_pull_requests: bool = True
    machines: dict[str, MachineSettings] = {}

    def for_machine(self, name: str) -> "GitHubSettings":
        own = self.machines.get(name, MachineSettings())
        subset = structs.replace(self.subset, **_given(own.subset))
        return structs.replace(self, **{**_given(own), "subset": subset})


def _given(table: Struct) -> dict[str, object]:
    return {key: value for key, value in structs.asdict(table).items() if value is not None}

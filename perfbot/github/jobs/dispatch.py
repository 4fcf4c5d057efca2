"""The inputs of a run on request, and starting one."""

import os
import shlex
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.github.client import Client
from perfbot.github.machines import repository_in
from perfbot.history.backfill import ends
from perfbot.settings import Seconds, parse_overrides

Line = Annotated[str, Meta(max_length=1000, pattern=r"\A[^\x00-\x1f]*\Z")]


class DispatchInputs(Struct, frozen=True, kw_only=True, omit_defaults=True):
    revision: Line | None = None
    base: Line | None = None
    pull_request: Annotated[int, Meta(ge=1)] | None = None
    filter: Line | None = None
    model_id: Line | None = None
    variants: tuple[Line, ...] = ()
    # KEY=VALUE words, quoted as for a shell.
    set: Line | None = None
    budget: Seconds | None = None
    backfill: Line | None = None
    bisect: Line | None = None
    # One of the night's tasks: the history of the branch in `revision`, or the watch.
    nightly: Literal["push", "watch"] | None = None

    @property
    def narrows(self) -> bool:
        """Whether the run measures something other than a pull request's usual check."""
        return bool(self.base or self.filter or self.variants or self.overrides())

    def overrides(self) -> dict[str, Any]:
        try:
            found = parse_overrides(shlex.split(self.set or ""))
        except ValueError:
            raise PerfbotError(f"{self.set!r} has a quote that is not closed. Correct that input.") from None
        return found | ({"model_id": self.model_id} if self.model_id else {})


def parse_inputs(form: Mapping[str, Any]) -> DispatchInputs:
    """Inputs from the text of the workflow's form, where an empty field is one left out."""
    given: dict[str, Any] = {key: str(value).strip() for key, value in form.items() if value is not None}
    given = {key: value for key, value in given.items() if value}
    given["variants"] = given.get("variants", "").replace(",", " ").split()
    if "pull_request" in given:
        given["pull_request"] = given["pull_request"].removeprefix("#")
    try:
        inputs = msgspec.convert(given, DispatchInputs, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("$.", "").replace(" - at", " for").replace(" | null", "")
        raise PerfbotError(f"{problem}. Correct that input.") from None
    if inputs.overrides() and inputs.backfill:
        raise PerfbotError(
            "A backfill takes no model id or parameters, since it makes history. Leave them out."
        )
    if commits := inputs.backfill or inputs.bisect:
        if inputs.revision or inputs.base or inputs.pull_request or (inputs.backfill and inputs.bisect):
            what = "backfill" if inputs.backfill else "bisection"
            raise PerfbotError(
                f"A {what} takes no revision, base, pull request or second range. Leave them out."
            )
        ends(commits)
    return inputs


def start(client: Client, workflow: str, inputs: DispatchInputs, branch: str) -> str:
    """Start the workflow at that path, as the branch defines it, and return the address of its runs."""
    form = {key: str(value) for key, value in msgspec.to_builtins(inputs).items()}
    if inputs.variants:
        form["variants"] = " ".join(inputs.variants)
    name = PurePosixPath(workflow).name
    client.call(
        lambda: client.repository.get_workflow(name).create_dispatch(branch, form, throw=True),
        f"start {name} on {branch}",
        "actions: write",
        once=True,
    )
    return f"{client.web_url}/actions/workflows/{name}"


def repository_name(repository: Repository) -> str:
    """OWNER/NAME of the repository that this is a clone of."""
    url = repository.call("config", "remote.origin.url").stdout.decode()
    if name := repository_in(url) or os.environ.get("GITHUB_REPOSITORY"):
        return name
    raise PerfbotError("The remote `origin` is not on GitHub. Name the repository with --repo OWNER/NAME.")

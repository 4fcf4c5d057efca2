"""The inputs of a manual run, and starting one."""

import shlex
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from perfbot.errors import PerfbotError
from perfbot.github.client import Client
from perfbot.github.jobs.plan import NightlyTask
from perfbot.history.backfill import ends
from perfbot.settings import Seconds, check_requirements, parse_overrides

Line = Annotated[str, Meta(max_length=1000, pattern=r"\A[^\x00-\x1f]*\Z")]


class DispatchInputs(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The form of a machine's workflow. An input that holds several values has them quoted as for a shell."""

    revision: Line = ""
    base: Line = ""
    pull_request: Annotated[int, Meta(ge=1)] | None = None
    filter: Line = ""
    model_id: Line = ""
    variants: Line = ""
    set: Line = ""
    base_with: Line = ""
    head_with: Line = ""
    base_python: Line = ""
    head_python: Line = ""
    budget: Seconds | None = None
    backfill: Line = ""
    bisect: Line = ""
    nightly: NightlyTask | None = None

    def __post_init__(self) -> None:
        """Refuse bad values before any run is started."""
        self.changes()

    def changes(self) -> dict[str, Any]:
        """Return the options of the API by which the run differs from the usual check."""
        model = {"model_id": self.model_id} if self.model_id else {}
        options = {
            "keyword": self.filter,
            "variant": _words(self.variants.replace(",", " ")),
            "overrides": parse_overrides(_words(self.set)) | model,
            "base_with": check_requirements(_words(self.base_with)),
            "head_with": check_requirements(_words(self.head_with)),
            "base_python": self.base_python,
            "head_python": self.head_python,
        }
        return {name: value for name, value in options.items() if value}

    @property
    def narrows(self) -> bool:
        """Whether the run measures something other than a pull request's usual check."""
        return bool(self.base or self.changes())

    def form(self) -> dict[str, str]:
        return {name: str(value) for name, value in msgspec.to_builtins(self).items()}


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise PerfbotError(f"{text!r} has a quote that is not closed. Correct that input.") from None


def parse_inputs(form: Mapping[str, Any]) -> DispatchInputs:
    """Check a form's values, each of which is text or a list of words. An empty one is left out."""
    texts = {
        name: shlex.join(value) if isinstance(value, list | tuple) else str(value or "").strip()
        for name, value in form.items()
    }
    texts["pull_request"] = texts.get("pull_request", "").removeprefix("#")
    try:
        inputs = msgspec.convert(
            {name: text for name, text in texts.items() if text}, DispatchInputs, strict=False
        )
    except msgspec.ValidationError as error:
        problem = str(error).replace("$.", "").replace(" - at", " for").replace(" | null", "")
        raise PerfbotError(f"{problem}. Correct that input.") from None
    if commits := inputs.backfill or inputs.bisect:
        ends(commits)
        # A backfill makes history, so it takes nothing that changes a case.
        kind, *allowed = ("backfill",) if inputs.backfill else ("bisect", "set", "model_id")
        for name in inputs.form().keys() - {kind, *allowed, "filter", "variants", "budget"}:
            raise PerfbotError(f"A {kind} takes no `{name}`. Leave that input out.")
    return inputs


def start(client: Client, workflow: str, inputs: DispatchInputs, branch: str) -> str:
    """Start the workflow at that path, as the branch defines it, and return the address of its runs."""
    name = PurePosixPath(workflow).name
    client.call(
        lambda: client.repository.get_workflow(name).create_dispatch(branch, inputs.form(), throw=True),
        f"start {name} on {branch}",
        "actions: write",
        once=True,
    )
    return f"{client.web_url}/actions/workflows/{name}"

"""`/perfbot run`, `accept` and `accept-output`, in a comment on a pull request."""

import getopt
import logging
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dateutil.parser import isoparse

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.github import actions, events, machines
from perfbot.github.client import Client
from perfbot.github.comment import status
from perfbot.github.comment.document import OUTPUT, Acceptance, CommentState
from perfbot.github.comment.writer import PullComment
from perfbot.github.jobs import dispatch, forks
from perfbot.github.jobs.hosted import HostedJob
from perfbot.text import escape

log = logging.getLogger(__name__)

RUN_OPTIONS = ["machine=", "set=", "base-with=", "head-with=", "base-python=", "head-python="]
USAGE = (
    "The commands are `/perfbot run`, `/perfbot accept` and `/perfbot accept-output`. The first takes "
    "`--machine NAME`, `-k TEXT`, `--set KEY=VALUE`, `--base-with REQ`, `--head-with REQ`, `--base-python PATH` "
    "and `--head-python PATH`. Put a value in quotes if it has a space."
)


def parse(body: str) -> tuple[str, dict[str, Any]] | None:
    """Return the command on a comment's first line with its options, named as the workflow's inputs, or None."""
    match = re.match(r"(?i)\s*/perfbot(?!\S)[^\S\n]*(\S*)(.*)", body)
    if not match:
        return None
    name = match[1].lower().rstrip(".,:")
    if name in ("accept", "accept-output"):
        # Whatever follows is the reason, which the comment itself keeps.
        return name, {}
    with suppress(ValueError, getopt.GetoptError):
        # Phones turn quotes into curly ones, and two hyphens into a dash.
        typed = re.sub(r"(?<!\S)—(?=\w)", "--", match[2].translate(str.maketrans("“”‘’", "\"\"''")))
        options, others = getopt.getopt(shlex.split(typed), "k:", RUN_OPTIONS)
        form: dict[str, Any] = {}
        for flag, value in options:
            form.setdefault(flag.lstrip("-").replace("-", "_"), []).append(value)
        for flag, single in (("k", "filter"), ("base_python", "base_python"), ("head_python", "head_python")):
            # A second value is a ValueError.
            (form[single],) = form.pop(flag, [""])
        if name == "run" and not others and all(value.strip() for _, value in options):
            return name, form
    raise PerfbotError(f"That is not a command. {USAGE}")


def run() -> None:
    event = actions.event()
    issue, asked = event.issue, event.comment
    if not issue or not asked or issue.pull_request is None or event.action != "created":
        log.info("This is not a new comment on a pull request.")
        return
    client = Client(event.repository.full_name)
    thread = client.repository.get_issue(issue.number)
    who = asked.user.login
    if not client.has_write_access(who):
        log.info("%s has no write access, so the command is ignored.", who)
        return
    try:
        command = parse(asked.body)
        if not command:
            return
        name, form = command
        if name == "run":
            _run(client, issue.number, asked, form)
        else:
            _accept(client, issue.number, asked, outputs=name == "accept-output")
    except PerfbotError as error:
        reply = escape.sentence(str(error))
        client.call(lambda: thread.create_comment(reply), "reply", "pull-requests: write", once=True)
        raise
    client.call(lambda: thread.get_comment(asked.id).create_reaction("+1"), "react", "pull-requests: write")


def _run(client: Client, number: int, asked: events.NewComment, form: dict[str, Any]) -> None:
    head = forks.head_at(client, client.pull(number), asked.created_at)
    inputs = dispatch.parse_inputs({**form, "revision": head, "pull_request": number})
    names = " ".join(form.get("machine", ())).replace(",", " ").split()
    root = Repository.find().root
    machines.require(root, *names)
    for machine in dict.fromkeys(names or machines.installed(root)):
        HostedJob(machine).start(inputs)


def _accept(client: Client, number: int, asked: events.NewComment, *, outputs: bool) -> None:
    """Accept the changed outputs, or else the findings, of each section that the commenter can have seen."""
    moment = isoparse(asked.created_at).timestamp()

    def seen(document: CommentState) -> Iterator[Acceptance]:
        for section in document.sections:
            what = (section.outputs == "differ" and OUTPUT) if outputs else section.findings
            # A report that came after the command is not what they accepted. GitHub's clock has whole seconds.
            was_seen = section.head == document.head and section.written < moment + 1
            # A manual run measured something else, so accepting its slowdown would excuse one that nobody saw.
            if what and was_seen and section.kind != "manual":
                yield Acceptance(section.machine, section.head, what, asked.user.login)

    document = PullComment(client, number).update(lambda document: document.with_acceptances(seen(document)))
    names = {acceptance.machine for acceptance in seen(document)}
    if not names:
        nothing = "no change of output" if outputs else "no slowdown, removal or unchecked case"
        raise PerfbotError(
            f"There is nothing to accept: {nothing} had been reported for the head commit when you asked. "
            "Wait for the report of the usual check, then ask again. A manual run needs no accepting."
        )
    for machine in names:
        check = document.find(machine)
        if outputs:
            HostedJob(machine).start(dispatch.DispatchInputs(revision=document.head, pull_request=number))
        elif check and check.head == document.head and check.accepted_by:
            branch = HostedJob(machine).data
            branch.fetch()
            status.post(client, branch, number, check)

"""`/perfbot run`, `accept` and `accept-output`, in a comment on a pull request."""

import getopt
import logging
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.github import actions, events, machines
from perfbot.github.client import Client
from perfbot.github.comment import status
from perfbot.github.comment.document import OUTPUT, Acceptance, CommentState, MachineSection
from perfbot.github.comment.writer import PullComment
from perfbot.github.jobs import dispatch, forks
from perfbot.github.jobs.hosted import HostedJob
from perfbot.text import escape

log = logging.getLogger(__name__)

USAGE = (
    "The commands are `/perfbot run`, with `--machine NAME`, `-k TEXT` or `--set KEY=VALUE` if you like, "
    "`/perfbot accept` and `/perfbot accept-output`."
)


def parse(body: str) -> tuple[str, dict[str, str]] | None:
    """The command on a comment's first line, and the workflow's inputs for its options. None for any other."""
    words = body.lstrip().partition("\n")[0].split(None, 2)
    if not words or words[0].lower() != "/perfbot":
        return None
    name, rest = "".join(words[1:2]).lower().rstrip(".,:"), "".join(words[2:]).strip()
    if name in ("accept", "accept-output"):
        # Whatever follows is the reason, which the comment itself keeps.
        return name, {}
    with suppress(ValueError, getopt.GetoptError):
        # Phones turn quotes into curly ones, and two hyphens into a dash.
        typed = re.sub(r"(?<!\S)—(?=\w)", "--", rest.translate(str.maketrans("“”‘’", "\"\"''")))
        options, others = getopt.getopt(shlex.split(typed), "k:", ["set=", "machine="])
        filters, sets, names = (
            [value for key, value in options if key == flag] for flag in ("-k", "--set", "--machine")
        )
        if name == "run" and not others and len(filters) < 2 and all(map(str.strip, filters + names)):
            return name, {"filter": "".join(filters), "set": shlex.join(sets), "machine": " ".join(names)}
    raise PerfbotError(f"That is not a command. {USAGE}")


def run() -> None:
    event = actions.event(events.Event)
    issue, asked = event.issue, event.comment
    if not issue or not asked or issue.pull_request is None or event.action != "created":
        log.info("This is not a new comment on a pull request.")
        return
    client = Client(event.repository.full_name)
    thread, who = client.repository.get_issue(issue.number), asked.user.login
    if not client.has_write_access(who):
        log.info("%s has no write access, so the command is ignored.", who)
        return
    try:
        command = parse(asked.body)
        if not command:
            return
        if command[0] == "accept":
            _accept(client, issue.number, asked)
        elif command[0] == "accept-output":
            for one in _record(client, issue.number, asked, _changed_output, "no change of output")[1]:
                HostedJob(one.machine).start(
                    dispatch.DispatchInputs(revision=one.head, pull_request=issue.number)
                )
        else:
            head = forks.head_at(client, client.pull(issue.number), asked.created_at)
            inputs = dispatch.parse_inputs({**command[1], "revision": head, "pull_request": issue.number})
            root, names = Repository.find().root, command[1]["machine"].replace(",", " ").split()
            for machine in names:
                machines.require(root, machine)
            for machine in dict.fromkeys(names or machines.installed(root)):
                HostedJob(machine).start(inputs)
    except PerfbotError as error:
        reply = escape.sentence(str(error))
        client.call(lambda: thread.create_comment(reply), "reply", "pull-requests: write", once=True)
        raise
    client.call(lambda: thread.get_comment(asked.id).create_reaction("+1"), "react", "pull-requests: write")


def _changed_output(section: MachineSection) -> str | None:
    return OUTPUT if section.outputs == "differ" else None


def _record(
    client: Client,
    number: int,
    asked: events.NewComment,
    what: Callable[[MachineSection], str | None],
    nothing: str,
) -> tuple[CommentState, set[Acceptance]]:
    """Notes in the comment that they accept `what` of each section that they saw."""
    moment = datetime.fromisoformat(asked.created_at.replace("Z", "+00:00")).timestamp()

    def seen(document: CommentState) -> list[Acceptance]:
        # A report that came after the command is not what they accepted. GitHub's clock has whole seconds.
        return [
            Acceptance(
                machine=one.machine,
                head=one.head,
                findings=accepted,
                by=asked.user.login,
                at=asked.created_at,
            )
            for one in document.sections
            if (accepted := what(one)) and one.head == document.head and one.written < moment + 1
        ]

    document = PullComment(client, number).update(lambda document: document.with_acceptances(seen(document)))
    if not seen(document):
        raise PerfbotError(
            f"There is nothing to accept: {nothing} had been reported for the head commit when you asked. "
            "Wait for the report, then ask again."
        )
    return document, set(seen(document))


def _accept(client: Client, number: int, asked: events.NewComment) -> None:
    document, _ = _record(
        client, number, asked, lambda one: one.findings, "no slowdown, removal or unchecked case"
    )
    for section in document.sections:
        if section.place[1:] == ("check", "") and section.head == document.head and section.accepted_by:
            branch = HostedJob(section.machine).data
            branch.fetch()
            status.post(client, branch, number, section)

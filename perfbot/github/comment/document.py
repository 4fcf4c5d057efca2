"""The comment as data: a section for each machine, and who accepted what. No network in here.

The first line holds the state, and a marker precedes each section's report, so that a writer can keep the
sections of machines whose results it never saw.
"""

import base64
import time
from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from perfbot.text import escape

MARKER = "<!-- perfbot:comment "
SECTION = "<!-- perfbot:section -->"
REPORT = "<!-- perfbot:report -->"
# GitHub's limit is 65,536 characters.
MAX_BYTES = 60_000
# Five full sections fit. With more, some shrink to their verdict.
SECTION_BYTES = 11_000
MAX_ACCEPTANCES = 40
# In place of a digest of findings: the outputs of that commit may differ from base's.
OUTPUT = "output"

# The pull request's own check, a narrowed run that someone asked for, and its turn in the merge queue.
Kind = Literal["check", "manual", "queue"]
# Head's against base's.
Outputs = Literal["same", "differ", "accepted"]
TITLES = {
    "check": "",
    "manual": ", a manual run that leaves the status alone,",
    "queue": " in the merge queue",
}


class MachineSection(Struct, frozen=True, kw_only=True, omit_defaults=True):
    machine: str
    kind: Kind = "check"
    # Tells apart the jobs of a CI matrix that share the machine's name.
    job: str = ""
    base: str = ""
    head: str
    # When the measuring began, and when it was reported.
    started: str
    written: float = msgspec.field(default_factory=time.time)
    # Comments that are still open may hold "cancelled", which counts as "partial".
    extent: Literal["whole", "partial", "cancelled", "skipped"] = "whole"
    # The commit status, before any acceptance.
    state: str
    description: str
    url: str | None = None
    has_inconclusive: bool = False
    outputs: Outputs = "same"
    # The digest of what can be accepted, and whether that is all that keeps it from being green.
    findings: str | None = None
    acceptable: bool = False
    accepted_by: tuple[str, ...] = ()
    report: str = ""

    @property
    def place(self) -> tuple[str, Kind, str]:
        return self.machine, self.kind, self.job

    def outranks(self, other: "MachineSection") -> bool:
        """Between two runs of one commit the newer stands, unless it says less."""
        # Manual and queued runs, and those against another base, each answer a question of their own.
        if self.kind == "check" and (self.base == other.base or not (self.base and other.base)):
            if {self.outputs, other.outputs} == {"differ", "accepted"}:
                return self.outputs == "accepted"
            if self._weight != other._weight:
                return self._weight > other._weight
            if self._overrules(other) or other._overrules(self):
                return self._overrules(other)
        return (self.started, self.written) > (other.started, other.written)

    @property
    def _weight(self) -> int:
        """How much it says: 2 for a verdict, 1 for measurements without one, and 0 for nothing."""
        if self.extent != "skipped" and self.status[0] != "error":
            return 2
        return 1 if self.extent == "whole" else 0

    def _overrules(self, other: "MachineSection") -> bool:
        """A confirmed slowdown is not cleared by a run that could not tell."""
        could_not_tell = other.state == "error" or (other.state == "success" and other.has_inconclusive)
        return self.state == "failure" and self.acceptable and could_not_tell

    @property
    def status(self) -> tuple[str, str]:
        if self.accepted_by and self.acceptable:
            what = self.description.split(": ", 1)[-1]
            return "success", f"Accepted by {', '.join(self.accepted_by)}: {what}"
        return self.state, self.description


class Acceptance(Struct, frozen=True):
    machine: str
    # The commit whose report was accepted.
    head: str
    findings: str
    by: str


class CommentState(Struct, frozen=True, kw_only=True):
    # The pull request's head, as the last writer saw it.
    head: str = ""
    sections: tuple[MachineSection, ...] = ()
    acceptances: tuple[Acceptance, ...] = ()
    # How often it has moved to a new comment, so that people would be notified.
    moves: int = 0

    def find(self, machine: str, kind: Kind = "check", job: str = "") -> MachineSection | None:
        return next((section for section in self.sections if section.place == (machine, kind, job)), None)

    @property
    def alarms(self) -> set[tuple[object, str]]:
        """The places and states of the sections that are red."""
        return {
            (section.place, section.status[0])
            for section in self.sections
            if section.status[0] in ("failure", "error")
        }

    def accepted_by(self, machine: str, head: str, what: str | None) -> tuple[str, ...]:
        """Return who accepted a digest of findings, or OUTPUT, for that machine's report on that commit."""
        return tuple(
            acceptance.by
            for acceptance in self.acceptances
            if (acceptance.machine, acceptance.head, acceptance.findings) == (machine, head, what)
        )

    def with_section(self, new: MachineSection) -> "CommentState":
        """Add the section, unless the one in its place is newer."""
        old = self.find(*new.place)
        if old and old.head == new.head and not new.outranks(old):
            return self
        # Of two outdated commits, nothing says which is the newer: an old run can be started again.
        if old and new.head not in (old.head, self.head):
            return self
        kept = [section for section in self.sections if section is not old]
        if new.head == self.head:
            # Only another machine's check is sure to be repeated. The rest could stay outdated for ever.
            awaited = [
                section
                for section in kept
                if section.kind == "check" and (section.machine, section.kind) != new.place[:2]
            ]
            kept = [section for section in kept if section.head == self.head or section in awaited]
        return replace(self, sections=tuple(sorted([*kept, new], key=lambda section: section.place)))

    def with_acceptances(self, new: Iterable[Acceptance]) -> "CommentState":
        document = replace(
            self, acceptances=tuple(dict.fromkeys((*self.acceptances, *new)))[-MAX_ACCEPTANCES:]
        )
        sections = []
        for section in self.sections:
            logins = section.accepted_by or document.accepted_by(
                section.machine, section.head, section.findings
            )
            sections.append(replace(section, accepted_by=logins))
        return replace(document, sections=tuple(sections))

    def joined(self, other: "CommentState") -> "CommentState":
        document = replace(self, moves=max(self.moves, other.moves))
        for section in other.sections:
            document = document.with_section(section)
        return document.with_acceptances(other.acceptances)


def parse(body: str) -> CommentState:
    """A comment that was edited beyond reading counts as empty, and is written anew."""
    first, _, rest = body.replace("\r\n", "\n").partition("\n")
    reports = [part.partition(REPORT)[2].strip().removesuffix("\n\n---") for part in rest.split(SECTION)[1:]]
    try:
        state = base64.b64decode(first.removeprefix(MARKER).removesuffix("-->"))
        document = msgspec.json.decode(state, type=CommentState)
        sections = zip(document.sections, reports, strict=True)
        return replace(document, sections=tuple(replace(section, report=text) for section, text in sections))
    except (ValueError, msgspec.MsgspecError):
        return CommentState()


def render(document: CommentState) -> str:
    bare = replace(document, sections=tuple(replace(section, report="") for section in document.sections))
    state = base64.b64encode(msgspec.json.encode(bare)).decode()
    parts = [
        f"{SECTION}\n{_heading(section, document)}\n\n{REPORT}\n"
        + section.report.replace("<!-- perfbot:", "<!-- perfbot ").strip()
        for section in document.sections
    ]
    body = f"{MARKER}{state} -->\n" + "\n\n---\n\n".join(parts)
    whole = [section for section in document.sections if section.report != _verdict(section)]
    if len(body.encode()) <= MAX_BYTES or not whole:
        return body
    # Those that pass give way first, and among equals the longest.
    chosen = max(whole, key=lambda section: (section.status[0] == "success", len(section.report)))
    sections = (
        replace(section, report=_verdict(section)) if section is chosen else section
        for section in document.sections
    )
    return render(replace(document, sections=tuple(sections)))


def _verdict(section: MachineSection) -> str:
    rest = f"[the full report]({section.url})" if section.url else "`perfbot report --format text`"
    return f"### {escape.prose(section.description, 200)}\n\nThe rest is in {rest}."


def _heading(section: MachineSection, document: CommentState) -> str:
    lines = [f"**{escape.code(section.machine, 80)}**{TITLES[section.kind]} at `{section.head[:8]}`"]
    if section.head != document.head:
        lines.append(f"> **Outdated:** this result is no longer for the head commit, `{document.head[:8]}`.")
    if logins := document.accepted_by(section.machine, section.head, OUTPUT):
        lines.append(
            f"> **Output change accepted** for this commit by {', '.join(map(escape.code, logins))}."
        )
    if section.accepted_by:
        names = ", ".join(map(escape.code, section.accepted_by))
        rest = "" if section.acceptable else " That does not cover what failed or is missing."
        lines.append(f"> ✅ **Accepted** by {names}.{rest}")
    return "\n\n".join(lines)

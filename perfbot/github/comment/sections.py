"""Results in, a machine's section and verdict out; and `perfbot github comment`, which posts saved ones."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from perfbot import records, settings
from perfbot.errors import Exit, PerfbotError
from perfbot.git import Repository
from perfbot.github import actions
from perfbot.github.client import Client
from perfbot.github.comment import findings
from perfbot.github.comment.document import SECTION_BYTES, CommentState, MachineSection
from perfbot.github.comment.findings import CaseFinding
from perfbot.github.comment.writer import PullComment
from perfbot.records import Comparison, timestamp
from perfbot.report import History, headline
from perfbot.report.comparison import markdown
from perfbot.report.comparison.merge import exit_status, merge, set_up
from perfbot.store import Store
from perfbot.store.branch import DataBranch

log = logging.getLogger(__name__)

# The outcomes that are no news in a pull request that passes.
QUIET = ("unchanged", "unaffected", "skipped", "inconclusive")
STATES = {Exit.OK: "success", Exit.REGRESSION: "failure", Exit.FAILURE: "failure", Exit.CANNOT_RUN: "error"}


@dataclass(frozen=True)
class MachineResults:
    """What one machine has to say about one commit."""

    machine: str
    base: str
    head: str
    comparisons: Sequence[Comparison]
    root: Path
    repository_url: str
    problems: Sequence[str] = ()
    notices: Sequence[str] = ()
    history: History | None = None

    def markdown(self, limit: int, rest_url: str | None = None) -> str:
        def render(template: Path | None, *notices: str) -> str:
            return markdown.comment(
                self.comparisons,
                limit=limit,
                template=template,
                history=self.history,
                repository_url=self.repository_url,
                rest_url=rest_url,
                problems=self.problems,
                notices=(*self.notices, *notices),
            )

        template = settings.load(self.root).template
        try:
            return render(self.root / template if template else None)
        except PerfbotError as error:
            # A broken template must not cost the verdict.
            return render(None, str(error))

    @property
    def findings(self) -> list[CaseFinding]:
        return findings.of(one.comparison for one in merge(self.comparisons))

    @property
    def has_news(self) -> bool:
        """Whether it tells more than that nothing changed."""
        cases = (case for comparison in self.comparisons for case in comparison.cases)
        return bool(self.notices) or any(case.outcome not in QUIET or case.output_change for case in cases)

    def section(self, started: str) -> MachineSection:
        merged, found = merge(self.comparisons), self.findings
        is_whole = not self.problems and not any(
            one.missing_shards or one.comparison.interrupted for one in merged
        )
        status = exit_status(merged, missing=bool(self.problems))
        description = headline(self.comparisons, problems=self.problems)
        changed = [one for one in self.comparisons if any(case.output_change for case in one.cases)]
        return MachineSection(
            machine=self.machine,
            base=self.base,
            head=self.head,
            started=started,
            extent="whole" if is_whole else "partial",
            state=STATES[status],
            description=description if self.comparisons else actions.one_line(self.problems[0])[:140],
            url=actions.run_url(),
            has_inconclusive=any(
                case.outcome == "inconclusive" for one in self.comparisons for case in one.cases
            ),
            outputs="same" if not changed else "accepted" if changed[0].accept_output else "differ",
            findings=findings.digest(found),
            acceptable=bool(found) and is_whole and status != Exit.FAILURE,
            report=self.markdown(SECTION_BYTES, actions.run_url()),
        )


def with_earlier_acceptance(
    section: MachineSection, found: Sequence[CaseFinding], document: CommentState, branch: DataBranch
) -> MachineSection:
    """The section, marked as accepted if it shows nothing beyond what was accepted for its machine."""
    accepted = [
        (one.by, finding)
        for one in document.acceptances
        if one.machine == section.machine
        for finding in (found if one.findings == section.findings else findings.load(branch, one.findings))
        # Nothing is known of a case that was not checked, so accepting it says nothing of later commits.
        if finding.what != "unchecked" or one.head == document.head
    ]
    if not found or not findings.covered(found, (finding for _, finding in accepted)):
        return section
    cases = {one.case for one in found}
    return replace(section, accepted_by=tuple(dict.fromkeys(by for by, one in accepted if one.case in cases)))


def add_summaries(reports: Sequence[MachineResults]) -> None:
    """Call it before writing to GitHub, so that the report is somewhere even if that fails."""
    for report in reports:
        actions.add_summary(report.markdown(actions.MAX_SUMMARY_BYTES // len(reports)))


def recent_history(root: Path, comparisons: Sequence[Comparison]) -> History | None:
    if not comparisons or not Store(root).files.ids():
        return None
    # Slow to import, and most callers have no history.
    from perfbot.history import recent

    return recent(root, comparisons)


def post(repository: str, number: int, files: Sequence[Path]) -> str | None:
    """Gives each machine and set-up in the files its section, and keeps the others'. Returns the comment's address."""
    comparisons = [records.read(file, Comparison) for file in files]
    try:
        root = Repository.find().project
    except PerfbotError:
        root = Path.cwd()
    url = f"{actions.server_url()}/{repository}"
    reports, sections = [], []
    for merged in merge(comparisons):
        one = merged.record
        reports.append(
            MachineResults(
                one.machine.name, one.base, one.head, [one], root, url, history=recent_history(root, [one])
            )
        )
        job = msgspec.json.encode((set_up(one), one.overrides, one.filters, one.shard), order="sorted")
        sections.append(replace(reports[-1].section(timestamp()), job=hashlib.sha256(job).hexdigest()[:8]))
    add_summaries(reports)

    def change(document: CommentState) -> CommentState:
        for section in sections:
            document = document.with_section(section)
        return document.with_acceptances(())

    comment = PullComment(Client(repository), number)
    document = comment.update(change)
    for section in sections:
        standing = document.find(*section.place)
        if standing and standing.written != section.written:
            log.warning(
                "Kept the newer or more decisive result that the comment has for %r.", section.machine
            )
        elif section.head != document.head:
            log.warning("%s is no longer the pull request's head: marked as outdated.", section.head[:8])
    return comment.url

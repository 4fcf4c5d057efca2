"""Results in, a machine's section and verdict out; and `perfbot github comment`, which posts saved ones."""

import hashlib
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from perfbot import records, settings
from perfbot.errors import Exit, PerfbotError
from perfbot.git import project_folder
from perfbot.github import actions
from perfbot.github.client import Client
from perfbot.github.comment import findings
from perfbot.github.comment.document import SECTION_BYTES, CommentState, MachineSection, Outputs
from perfbot.github.comment.findings import CaseFinding
from perfbot.github.comment.writer import PullComment
from perfbot.history import recent
from perfbot.records import CaseComparison, Comparison, Run, timestamp
from perfbot.report import headline
from perfbot.report.comparison import markdown
from perfbot.report.comparison.merge import exit_status, merge, set_up
from perfbot.store.branch import DataBranch

log = logging.getLogger(__name__)

# The outcomes that are no news in a pull request that passes.
QUIET = ("unchanged", "unaffected", "skipped", "inconclusive")
STATES = {Exit.OK: "success", Exit.REGRESSION: "failure", Exit.FAILURE: "failure", Exit.CANNOT_RUN: "error"}


class MachineResults(msgspec.Struct):
    """What one machine has to say about one commit."""

    machine: str
    base: str
    head: str
    root: Path
    repository_url: str
    comparisons: list[Comparison] = []
    # What is missing, and why.
    problems: list[str] = []
    notices: list[str] = []
    runs: list[Run] = []

    def markdown(self, limit: int, rest_url: str | None = None) -> str:
        render = partial(
            markdown.comment,
            self.comparisons,
            limit=limit,
            history=recent(self.root, self.comparisons),
            repository_url=self.repository_url,
            rest_url=rest_url,
            problems=self.problems,
        )
        template = settings.load(self.root).template
        try:
            return render(template=self.root / template if template else None, notices=self.notices)
        except PerfbotError as error:
            # A broken template must not cost the verdict.
            return render(notices=[*self.notices, str(error)])

    @property
    def findings(self) -> list[CaseFinding]:
        return findings.of(part.comparison for part in merge(self.comparisons))

    @property
    def cases(self) -> list[CaseComparison]:
        return [case for comparison in self.comparisons for case in comparison.cases]

    @property
    def has_news(self) -> bool:
        """Whether it tells more than that nothing changed."""
        return bool(self.notices) or any(
            case.outcome not in QUIET or case.output_change for case in self.cases
        )

    def section(self, started: str) -> MachineSection:
        merged = merge(self.comparisons)
        is_whole = not self.problems and not any(
            part.missing_shards or part.comparison.interrupted for part in merged
        )
        status = exit_status(merged, missing=bool(self.problems))
        description = headline(self.comparisons, problems=self.problems)
        outputs: Outputs = "same"
        if any(case.output_change for case in self.cases):
            outputs = "accepted" if self.comparisons[0].accept_output else "differ"
        return MachineSection(
            machine=self.machine,
            base=self.base,
            head=self.head,
            started=started,
            extent="whole" if is_whole else "partial",
            state=STATES[status],
            description=description if self.comparisons else actions.one_line(self.problems[0])[:140],
            url=actions.run_url(),
            has_inconclusive=any(case.outcome == "inconclusive" for case in self.cases),
            outputs=outputs,
            findings=findings.digest(self.findings),
            acceptable=bool(self.findings) and is_whole and status != Exit.FAILURE,
            report=self.markdown(SECTION_BYTES, actions.run_url()),
        )


def with_earlier_acceptance(
    section: MachineSection, own: Sequence[CaseFinding], document: CommentState, branch: DataBranch
) -> MachineSection:
    """Return the section, marked as accepted if its own findings go no further than those accepted for its machine."""
    accepted = [
        (acceptance.by, finding)
        for acceptance, finding in findings.accepted(document, section.machine, branch)
        # Nothing is known of a case that was not checked, so accepting it says nothing of later commits.
        if finding.what != "unchecked" or acceptance.head == document.head
    ]
    if not findings.covered(own, (finding for _, finding in accepted)):
        return section
    cases = {finding.case for finding in own}
    return replace(
        section, accepted_by=tuple(sorted({by for by, finding in accepted if finding.case in cases}))
    )


def add_summaries(reports: Sequence[MachineResults]) -> None:
    """Call it before writing to GitHub, so that the report is somewhere even if that fails."""
    for report in reports:
        actions.add_summary(report.markdown(actions.MAX_SUMMARY_BYTES // len(reports)))


def post(repository: str, number: int, files: Sequence[Path]) -> str | None:
    """Give each machine and set-up in the files its section, keep the others', and return the comment's address."""
    root = project_folder()
    url = f"{actions.server_url()}/{repository}"
    reports = []
    sections = []
    for merged in merge(records.read(file, Comparison) for file in files):
        result = merged.record
        report = MachineResults(result.machine.name, result.base, result.head, root, url, [result])
        job = msgspec.json.encode(
            (set_up(result), result.overrides | result.stacks, result.filters, result.shard), order="sorted"
        )
        reports.append(report)
        sections.append(replace(report.section(timestamp()), job=hashlib.sha256(job).hexdigest()[:8]))
    add_summaries(reports)

    comment = PullComment(Client(repository), number)
    document = comment.update(lambda document: document.joined(CommentState(sections=tuple(sections))))
    for section in sections:
        standing = document.find(*section.place)
        if standing and standing.written != section.written:
            log.warning(
                "Kept the newer or more decisive result that the comment has for %r.", section.machine
            )
        elif section.head != document.head:
            log.warning("%s is no longer the pull request's head: marked as outdated.", section.head[:8])
    return comment.url

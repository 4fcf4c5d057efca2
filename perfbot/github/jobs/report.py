"""The report job: from artifacts to the step summary, the data branch, the comment and the status.

It holds the token that can write, so it runs nothing but the default branch's code.
"""

import itertools
import logging
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from pathlib import Path

import msgspec
from msgspec.structs import replace

from perfbot.errors import PerfbotError
from perfbot.github import actions, machines
from perfbot.github.comment import findings, status
from perfbot.github.comment.document import CommentState, MachineSection
from perfbot.github.comment.sections import (
    MachineResults,
    add_summaries,
    with_earlier_acceptance,
)
from perfbot.github.events import WorkflowRun
from perfbot.github.jobs import artifact, dispatch, forks
from perfbot.github.jobs.artifact import Refused
from perfbot.github.jobs.dispatch import DispatchInputs
from perfbot.github.jobs.plan import CommitPair, JobPlan, SkipReason
from perfbot.github.jobs.planner import Planner, backfill_notice
from perfbot.github.jobs.replan import plan_again
from perfbot.history.last_run import mark_ran_before
from perfbot.records import Run, timestamp, without_samples
from perfbot.store.branch import run_path
from perfbot.text import escape

log = logging.getLogger(__name__)

# The sparklines need only the default branch's latest commits.
HISTORY_COMMITS = 200
NO_LONGER_SKIPPED = SkipReason(
    "over", "The reason to skip has gone. If no run is under way, comment /perfbot run."
)
HELD = SkipReason(
    "approval", "Waiting: someone with write access must approve the run, or comment /perfbot run."
)
# What pull requests may add to the data branch: for one report, for all of one's reports, and as findings.
MAX_REPORT_BYTES = 2 * 2**20
MAX_PULL_BYTES = 16 * 2**20
MAX_FINDINGS_BYTES = 2**18
ALARMS = ("regressed", "over_limit", "failed", "wrong_output")
ENDINGS = {
    "cancelled": "the job was cancelled, or ran out of time.",
    "timed_out": "the job timed out.",
    "failure": "the job failed, or lost its runner.",
    "startup_failure": "the workflow could not start.",
}
# GitHub gives up on a job that has waited a day for a runner.
QUEUE_LIMIT = timedelta(hours=23)
# A skip that cancels a dispatched run has ended by the time that run reports.
JUST_NOW = timedelta(minutes=5)


class ReportJob(Planner):
    def run(self, plan: JobPlan | None, conclusion: str | None, folder: Path) -> None:
        """A dispatch passes its plan and its measure job's result. A `workflow_run` passes neither."""
        self.folder = folder
        run = self.event.workflow_run
        conclusion = run.conclusion if run else conclusion
        if conclusion == "skipped" or (self._has(artifact.IDLE) and not self._has(artifact.MANIFEST)):
            log.info("That run had nothing to do, so the last report stands.")
        elif plan:
            self._report(plan, conclusion, actions.run_url())
        elif not run or run.event in ("workflow_dispatch", "schedule"):
            log.info("That run reports for itself.")
        elif self.event.action == "requested":
            self._expect(self._plan_of(run), run.html_url)
        else:
            self._report(self._plan_of(run), conclusion, run.html_url)
        self.finish()

    def _has(self, name: str) -> bool:
        return any(self.folder.rglob(name))

    def _plan_of(self, run: WorkflowRun) -> JobPlan:
        # A fork can give any workflow the name of a measure workflow.
        machines.require(self.repository.root, self.machine)
        try:
            try:
                claim = next((manifest.plan for manifest in artifact.manifests(self.folder).values()), None)
                return plan_again(run, self, claim)
            except Refused:
                # Reading the artifact refuses it again, and by then the comment can say so.
                return plan_again(run, self, None)
        except PerfbotError as error:
            context = machines.status_context(self.machine, history=run.event == "push")
            self.client.set_status(run.head_sha, context, "error", str(error), actions.run_url())
            actions.set_outputs(told=True)
            raise

    def _expect(self, plan: JobPlan, url: str) -> None:
        """Set the pending status that a fork's run cannot. A run for a pair with a result may well be idle."""
        if plan.pull_request and not plan.skip:
            self.data.fetch()
            pair = plan.pairs[0]
            if not status.reported(self.data, pair.head, self.machine, plan.pull_request, pair.base):
                self.set_pending(pair.head, url)

    def _report(self, plan: JobPlan, conclusion: str | None, log_url: str | None) -> None:
        ending = ENDINGS.get(conclusion or "", "the job uploaded nothing.")
        was_stopped = conclusion == "cancelled" or self._has(artifact.IDLE)
        if was_stopped and self._is_unwanted(plan):
            return log.info("That run's pull request was closed, or has a newer commit.")
        if (
            conclusion == "cancelled"
            and not self._has(artifact.MANIFEST)
            and plan.started < _ago(QUEUE_LIMIT)
        ):
            ending = f"no runner with the labels {self.labels} took the job, and it was cancelled."
        elif was_stopped and not plan.skip and self._has_twin(plan, log_url):
            return log.info("Another run has taken that one's place.")
        # GitHub ends a run that needs its approval at once, and runs it again once approved. A run that waits for
        # perfbot's is ignored whatever it uploaded, since a fork can edit its workflow to make results up.
        if conclusion == "action_required" or (plan.skip and plan.skip.kind in ("approval", "moved")):
            return self._skipped(plan, plan.skip or HELD)
        try:
            shards = artifact.manifests(self.folder)
            # A fork can write the note, so by itself that never makes a status green.
            if (plan.skip and (was_stopped or not shards)) or (self._has(artifact.SKIPPED) and not shards):
                return self._skipped(plan, plan.skip or NO_LONGER_SKIPPED)
            reports = self._blank_reports(plan)
            artifact.read(shards, plan, self.repository, ending, reports)
        except Refused as error:
            self.errors.append(f"The result from {plan.machine} was refused, and nothing stored: {error}.")
            reports = self._blank_reports(plan, self.errors[-1])
        self._publish(plan, reports, log_url)

    def _blank_reports(self, plan: JobPlan, *problems: str) -> list[MachineResults]:
        root, url = self.repository.project, self.client.web_url
        return [
            MachineResults(self.machine, pair.base, pair.head, root, url, [], [*problems])
            for pair in plan.pairs
        ]

    def _is_unwanted(self, plan: JobPlan) -> bool:
        is_closed = plan.pull_request and self.client.pull(plan.pull_request).state != "open"
        return bool(is_closed) or plan.is_overtaken(self.repository)

    def _has_twin(self, plan: JobPlan, url: str | None) -> bool:
        """Whether another run for this commit cancelled this one. One that is under way gets the status's link."""
        if not plan.pull_request:
            return False
        head = plan.pairs[0].head
        standing = self.client.status(head, self.context)
        linked = standing and standing.target_url
        # A dispatched run belongs to the default branch's commit, so only the status tells what it measures.
        dispatched = itertools.islice(self.client.runs(event="workflow_dispatch"), 100)
        for run in itertools.chain(dispatched, self.client.runs(head_sha=head)):
            is_other = run.html_url != url and machines.of_workflow(run.path) == self.machine
            is_alike = plan.narrowed or run.html_url == linked or run.head_sha == head
            has_stopped_it = (
                plan.source == "dispatch" and run.conclusion == "success" and run.updated_at > _ago(JUST_NOW)
            )
            if is_other and is_alike and (not run.conclusion or has_stopped_it):
                if not run.conclusion and not plan.narrowed:
                    self.set_pending(head, run.html_url)
                return True
        return False

    def _publish(self, plan: JobPlan, reports: list[MachineResults], log_url: str | None) -> None:
        with self.carrying_on():
            has_results = any(report.comparisons for report in reports)
            self.receive(self.chain(self.default_branch)[:HISTORY_COMMITS] if has_results else ())
        runs = [run for report in reports for run in report.runs]
        notices = [*plan.notices, *self.missing_triggers]
        if not plan.is_history:
            runs = self._within_limits(plan, runs, notices)
        elif holes := [report for report in reports if report.problems]:
            notices.append(backfill_notice("History has a hole.", holes[-1].base, holes[0].head))
        for report in reports:
            report.notices = notices
            report.comparisons = [mark_ran_before(self.repository, part) for part in report.comparisons]
        add_summaries(reports)
        with self.carrying_on():
            self._store(plan, runs, reports)
        for report in reports:
            section = report.section(plan.started)
            if not report.comparisons:
                # The measure job's log then says more than the summary.
                section = replace(section, url=log_url)
            with self.carrying_on():
                section = self._announce(plan, section, report)
            if plan.nightly:
                self._after_the_night(plan, section, report)

    def _within_limits(self, plan: JobPlan, runs: list[Run], notices: list[str]) -> list[Run]:
        """Return the runs to store of those that are not history, which may be a fork's. Adds to `notices`."""
        room = MAX_REPORT_BYTES
        if plan.pull_request:
            if not self.settings.github.store_pull_requests:
                return []
            own = [path for path in self.data.files if f"/{artifact.id_prefix(plan)}" in path]
            room = min(room, MAX_PULL_BYTES - sum(self.data.sizes(own).values()))
        for kept in (runs, [without_samples(run) for run in runs]):
            if not kept or len(msgspec.json.encode(kept)) <= room:
                return kept
        limits = f"{MAX_REPORT_BYTES >> 20} MB for a report and {MAX_PULL_BYTES >> 20} MB for a pull request"
        notices.append(f"These runs are not kept on the data branch, whose limit is {limits}.")
        return []

    def _store(self, plan: JobPlan, runs: Sequence[Run], reports: Sequence[MachineResults]) -> None:
        files = {run_path(run): msgspec.json.encode(run) for run in runs}
        for report in reports:
            name, data = findings.digest(report.findings), msgspec.json.encode(report.findings)
            if plan.pull_request and name and len(data) <= MAX_FINDINGS_BYTES:
                files[findings.path(name)] = data
            if plan.is_check and report.comparisons:
                files[status.path(report.head, plan.machine, f"{plan.pull_request}-{report.base}")] = b""
        self.data.publish(files)

    def _skipped(self, plan: JobPlan, skip: SkipReason) -> None:
        number, pair = plan.pull_request, plan.pairs[0]
        if number is None or self._starts_unasked(plan, number, skip):
            return
        state, description = skip.state, skip.reason
        standing = self.comment(number).read().find(plan.machine)
        # Only a commit that changes nothing measured, or a new measurement, ends a failure.
        has_failed = standing and standing.status[0] == "failure" and skip.kind not in ("paths", "reuse")
        failure = standing if has_failed else None
        if failure and state == "success":
            state = "failure"
            description = f"A label does not clear the failure of {failure.head[:8]}. Comment /perfbot run."
        elif skip.label and not self._may_skip(self.client.labeller(number, skip.label)):
            state = "pending"
            description = (
                f"Waiting: only someone with write access can skip this with the label {skip.label}."
            )
        section = MachineSection(
            machine=plan.machine,
            base=pair.base,
            head=pair.head,
            started=plan.started,
            extent="skipped",
            state=state,
            description=description,
            url=actions.run_url(),
            report=escape.prose(description),
        )
        actions.add_summary(section.report)
        if skip.kind == "approval":
            with self.carrying_on():
                self.data.fetch()
                self.data.publish({status.path(pair.head, plan.machine, number): b""})
        if failure:
            self._set_status(plan, pair.head, failure if failure.head == pair.head else section)
        else:
            self._announce(plan, section, None)

    def _starts_unasked(self, plan: JobPlan, number: int, skip: SkipReason) -> bool:
        """Start the check that the skip waits for, if it needs nobody's approval. Return whether it started."""
        run = self.event.workflow_run
        if not run or skip.kind not in ("approval", "moved") or self._is_unwanted(plan):
            return False
        with actions.optional("The check was not started."):
            if (plan.trusted and skip.kind == "moved") or forks.is_by_writers(
                self.client, self.client.pull(number), run
            ):
                self.start(DispatchInputs(revision=run.head_sha, pull_request=number))
                return True
        return False

    def _may_skip(self, login: str | None) -> bool:
        """An app sets labels by rules that the repository's owners gave it."""
        return not login or login.endswith("[bot]") or self.client.has_write_access(login)

    def _announce(
        self, plan: JobPlan, section: MachineSection, report: MachineResults | None
    ) -> MachineSection:
        """Write the comment and the status, and return the section that decided the status."""
        commit = section.head
        with self.carrying_on():
            if plan.source == "push" and report and report.findings:
                document = CommentState()
                for pull in self.merged_pulls(CommitPair(section.base, commit)):
                    document = self.comment(pull.number).read().with_acceptances(document.acceptances)
                section = with_earlier_acceptance(section, report.findings, document, self.data)
            elif plan.pull_request:
                section = self._comment(plan, plan.pull_request, section, report)
        self._set_status(plan, commit, section)
        return section

    def _set_status(self, plan: JobPlan, commit: str, section: MachineSection) -> None:
        if plan.pull_request and plan.is_check:
            with self.carrying_on():
                # Another pull request may have reported on this commit meanwhile.
                self.data.fetch()
            status.post(self.client, self.data, plan.pull_request, section)
        elif plan.source in ("push", "merge_group"):
            context = machines.status_context(plan.machine, history=plan.is_history)
            self.client.set_status(commit, context, *section.status, section.url)
        # The workflow's last step sets an error if this job fails without having set a status.
        actions.set_outputs(told=True)

    def _comment(
        self, plan: JobPlan, number: int, section: MachineSection, report: MachineResults | None
    ) -> MachineSection:
        """Write the comment, and return the section that decides the commit's status, which may be another run's."""
        own = report.findings if report else []
        queued = plan.source == "merge_group"
        if queued:
            section = replace(section, kind="queue", head=self.client.pull(number).head.sha)
        elif plan.narrowed:
            section = replace(section, kind="manual")
        is_quiet = plan.is_check and self.options.comment == "changes" and report and not report.has_news

        def change(document: CommentState) -> CommentState:
            judged = with_earlier_acceptance(section, own, document, self.data)
            unremarkable = not report or ((queued or is_quiet) and judged.status[0] == "success")
            if unremarkable and not document.find(section.machine, section.kind):
                return document
            return document.with_section(judged)

        document = self.comment(number).update(change)
        standing = document.find(section.machine, section.kind)
        if standing and standing.head == section.head and not queued:
            return standing
        return with_earlier_acceptance(section, own, document, self.data)

    def _after_the_night(self, plan: JobPlan, section: MachineSection, report: MachineResults) -> None:
        """Start what would follow a push, and tell the machine's issue."""
        if plan.is_history:
            with self.carrying_on():
                if section.findings:
                    self.start(DispatchInputs(nightly="watch"))
                if "/pages.yml" in machines.workflow_text(self.repository.root, machines.SHARED):
                    dispatch.start(self.client, machines.SHARED, DispatchInputs(), self.default_branch)
            subject = f"of {escape.code(str(plan.branch))}"
            news: object = section.findings or section.description
        else:
            subject = f"with {escape.code(', '.join(plan.options['head_with']))}"
            # The same cases will be slower every night, each time by another amount.
            news = section.state, sorted(case.id for case in report.cases if case.outcome in ALARMS)
        if section.status[0] != "success":
            self.raise_issue(
                (subject, news), f"[The nightly run]({section.url}) {subject}:\n\n{section.report}"
            )


def machine_of_event() -> str:
    """Return the machine of the workflow run that started this one, or else that run's path."""
    run = actions.event().workflow_run
    if not run:
        raise PerfbotError("There is nothing to report on. Start on `workflow_run`, or pass a plan.")
    return machines.of_workflow(run.path) or run.path


def _ago(span: timedelta) -> str:
    return timestamp(datetime.now(timezone.utc) - span)

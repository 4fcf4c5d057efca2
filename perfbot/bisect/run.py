"""A whole bisection: the ends, the search, and its answer in words."""

import dataclasses
import logging
import math
from typing import NamedTuple

from msgspec.structs import replace

from perfbot.bisect import lineage
from perfbot.bisect.journal import SavedSteps
from perfbot.bisect.probe import Prober, reading, why_unmeasured
from perfbot.bisect.records import Bisection, Shift, short
from perfbot.bisect.search import Answer, Reading, Search
from perfbot.errors import PerfbotError, suggest
from perfbot.git import Repository
from perfbot.measure import machine
from perfbot.measure.job import Job
from perfbot.measure.workspace.base_options import JUDGING_SETTINGS
from perfbot.metrics import BUILT_IN, COUNTS, LATENCY, is_misspelt
from perfbot.records import FAILURES, Comparison, MetricComparison
from perfbot.text import escape, numbers

log = logging.getLogger(__name__)


class Lead(NamedTuple):
    """One metric of one case between the ends. The greatest is followed, so the fields are in order of weight."""

    has_regressed: bool
    # As in a comparison, the other metrics count only when they regress.
    leads: bool
    is_unsure: bool
    change: Reading
    case: str
    metric: str
    total: MetricComparison


def bisect(
    job: Job, good: str, bad: str, package: str | None, metric: str | None, *, restart: bool
) -> Bisection:
    """Follows the worst regression among the job's cases. Called again after an interruption, it resumes."""
    if metric is not None:
        if is_misspelt(metric):
            raise PerfbotError(f"Unknown metric {metric!r}. {suggest(metric, BUILT_IN)}")
        if job.settings.counts_only and metric not in COUNTS:
            raise PerfbotError(
                f"{metric} is no count, and only counts are taken. Choose from {', '.join(COUNTS)}."
            )
        job = job.with_settings(deciding_metrics=(metric,), counts_only=metric in COUNTS)
    # A commit in the range that edits the thresholds must not change what is looked for.
    job = dataclasses.replace(job, stores=False, fixed=JUDGING_SETTINGS)
    repository = job.repository
    if package is None:
        points = lineage.path(repository, repository.resolve(good), repository.resolve(bad))
    else:
        points = lineage.releases(job, package, good, bad)
    commit = repository.resolve("HEAD") if package else points[-1]
    # The budget is left out: a reason to interrupt is to come back with another one.
    question = (points, commit, package, metric, job.with_settings(budget=1.0).settings)
    how = (job.selection, job.benchmarks_from, job.accepts_output, machine.describe(job.machine))
    journal = SavedSteps(repository.project, (question, how))
    if not restart:
        journal.resume()
    try:
        result = _bisect(Prober(job, points, commit, package, journal), metric)
    except KeyboardInterrupt:
        log.info("The finished steps are saved. Run the same command again to resume.")
        raise
    except PerfbotError:
        # An error about the ends would come back for ever, even once its cause is mended.
        if len(journal.entries) == 1:
            journal.discard()
        raise
    journal.discard()
    return result


def _bisect(prober: Prober, only_metric: str | None) -> Bisection:
    points = prober.points
    ends = prober.compare(prober.job, points[0], points[-1])
    leads = _leads(ends, only_metric)
    regressed = {lead.case for lead in leads if lead.has_regressed}
    failed = [case.id for case in ends.cases if case.outcome in FAILURES]
    warnings = [
        f"{case.id} was not compared: {escape.clip(case.reason, 600)}"
        for case in ends.cases
        if case.reason and case.outcome not in ("skipped", "removed")
    ]
    if failed and not regressed:
        prober.case = failed[0]
    elif leads:
        lead = max(leads)
        prober.follow(lead.case, lead.metric, lead.total.unit)
    else:
        remedy = (
            f"Pass --budget {ends.least_budget:g}."
            if ends.least_budget
            else "Choose ends at which BAD's benchmarks run on this machine."
        )
        raise PerfbotError(
            f"The ends cannot be compared. {escape.plain(why_unmeasured(ends), 1000)} {remedy}"
        )
    others = [f"{case} regressed too. Bisect it with -k." for case in sorted(regressed - {prober.case})]
    step = prober.note("ends", points[0], points[-1], ends)
    result = Bisection(
        outcome="inconclusive",
        reason="No regression was confirmed between the ends, nor ruled out. A larger --budget may settle it.",
        package=prober.package,
        good=step.base,
        bad=step.head,
        machine=ends.machine.name,
        case=prober.case,
        metric=prober.metric or None,
        total=step.metric,
        warnings=(*others, *warnings),
        steps=prober.steps,
    )
    if regressed:
        return _search(prober, result, lead)
    if failed:
        reason = f"There is no slowdown to follow, but {prober.case} cannot be compared between the ends."
        return replace(result, outcome="failed", reason=reason)
    if lead.is_unsure or ends.least_budget:
        return result
    reason = f"There is no regression between {short(step.base)} and {short(step.head)}."
    return replace(result, outcome="no_regression", reason=reason)


def _leads(ends: Comparison, only_metric: str | None) -> list[Lead]:
    known = {*BUILT_IN, *(name for case in ends.cases for name in case.metrics)}
    if only_metric is not None and only_metric not in known:
        raise PerfbotError(f"Unknown metric {only_metric!r}. {suggest(only_metric, known)}")
    leads = []
    for case in ends.cases:
        for name, metric in case.metrics.items():
            if (change := reading(metric)) and (name == only_metric if only_metric else metric.decides):
                has_regressed, is_unsure = metric.verdict == "regressed", metric.verdict == "inconclusive"
                leads.append(
                    Lead(
                        has_regressed,
                        has_regressed or name == LATENCY,
                        is_unsure,
                        change,
                        case.id,
                        name,
                        metric,
                    )
                )
    return leads


def _search(prober: Prober, result: Bisection, lead: Lead) -> Bisection:
    points, repository = prober.points, prober.job.repository
    log.info(
        f"Searching {numbers.count(len(points) - 1, result.noun)} for the change in the "
        f"{numbers.label(lead.metric)} of {escape.plain(lead.case)}."
    )
    search = Search(
        len(points) - 1, lead.change, math.log1p((lead.total.threshold or 0) / 100), prober.measure
    )
    answer = search.run()
    latest = {(step.base, step.head): step.metric for step in prober.steps if step.metric}
    shifts = []
    for span in answer.shifts:
        base, head = points[span.base], points[span.head]
        subject = prober.package or repository.subject(head)
        shifts.append(Shift(base, head, span.head - span.base, subject, latest[base, head]))
    result = replace(
        result,
        candidates=tuple(points[number] for number in answer.candidates),
        shifts=tuple(shifts),
        skipped=tuple(points[number] for number in sorted(search.broken)),
        steps=prober.steps,
    )
    if answer.kind != "found":
        return _without_culprit(result, answer)
    return _with_culprit(
        result, repository, next(shift for shift in shifts if shift.head in result.candidates)
    )


def _with_culprit(result: Bisection, repository: Repository, shift: Shift) -> Bisection:
    culprit, change = shift.head, numbers.change(shift.metric, result.metric or "")
    if result.package:
        reason = f"{result.package} {culprit} is the cause. Against {shift.base}: {change}."
        return replace(result, outcome="found", version=culprit, reason=reason)
    first, *merged = repository.git("rev-parse", f"{culprit}^@").split()
    if first != shift.base:
        reason = (
            f"The slowdown came with the merge {culprit[:8]}, from the branch that GOOD was merged into. "
            f"Bisect from an older commit of that branch to {culprit[:8]}."
        )
        candidates = tuple(lineage.between(repository, shift.base, culprit))
        return replace(result, outcome="narrowed", reason=reason, candidates=candidates)
    reason = f"{culprit[:8]} is the cause. Against its parent: {change}."
    if merged and (fork := repository.call("merge-base", first, merged[0]).stdout.decode().strip()):
        reason += f" It is a merge: `perfbot bisect {fork[:12]} {merged[0][:12]}` searches its branch."
    return replace(result, outcome="found", commit=culprit, reason=reason)


def _without_culprit(result: Bisection, answer: Answer) -> Bisection:
    if answer.kind == "vanished":
        reason = (
            "The ends differed, but the parts of the range do not add up to it. Try on a quieter machine."
        )
        return replace(result, reason=reason)
    if answer.kind == "spread":
        reason = f"The slowdown is spread over several {result.noun}s. No single one accounts for it."
        return replace(result, outcome="spread", reason=reason)
    names = list(map(short, result.candidates))
    place = (
        " or ".join(names) if len(names) <= 3 else f"{len(names)} {result.noun}s, {names[0]} to {names[-1]}"
    )
    why = (
        "Some of them do not run, so they cannot be told apart."
        if answer.kind == "blocked"
        else "No single one could be confirmed. A larger --budget or a quieter machine may settle it."
    )
    return replace(result, outcome="narrowed", reason=f"Only narrowed to a range: {place}. {why}")

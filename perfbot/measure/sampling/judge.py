"""The one place where a case gets its outcome. `judge` is pure, and the scheduler keeps its result.

Its rule is a ledger. Base's case, each of its deciding metrics and each limit is an entry, and the case passes only if
every entry was compared, in the same unit, and is not worse. `findings.py` compares the single metrics.
"""

from collections.abc import Iterator
from dataclasses import replace

from perfbot import tuning
from perfbot.measure.sampling import counts
from perfbot.measure.sampling.findings import compare_metrics, find_excesses, in_doubt_of_turns, turns_mislead
from perfbot.measure.sampling.judgement import Finding, Judgement, Reason
from perfbot.measure.sampling.trial import Trial
from perfbot.metrics import BUILT_IN, COUNTS, FIRST_CALL, GROWTH, IMPORT_TIME
from perfbot.records import Outcome
from perfbot.stats.model import Floats

Ruling = tuple[Outcome, Reason]


def judge(trial: Trial, prior: Floats | None = None) -> Judgement:
    """Judge the rounds so far. `prior` is on the offset between two processes, and is all that other cases add."""
    # Haybittle and Peto's rule: every interim analysis has one strict level, and the last a looser one.
    is_last = bool(
        trial.stopped_by
        or (trial.is_paired and "base" in trial.faults)
        or len(trial.rounds) >= (trial.fixed_rounds or tuning.MOST_ROUNDS)
    )
    share = tuning.FINAL_SHARE if is_last else tuning.INTERIM_SHARE
    findings = compare_metrics(trial, prior, share * tuning.ALPHA / max(trial.cases, tuning.LEAST_CASES))
    misleading = turns_mislead(trial)
    judgement = Judgement(
        findings=in_doubt_of_turns(trial, findings) if misleading == "apparent" else findings,
        excesses=find_excesses(trial, findings),
        turns_mislead=misleading,
    )
    if ruling := _without_measuring(trial):
        return replace(judgement, outcome=ruling[0], reasons=ruling[1:], is_final=True)
    judgement = _by_the_ledger(trial, judgement)
    return replace(judgement, is_final=is_last or _is_settled(trial, judgement))


def _without_measuring(trial: Trial) -> Ruling | None:
    """Return the outcome that no measurement can change, if there is one."""
    head_fault = trial.faults.get("head")
    if trial.left_out:
        return trial.left_out, Reason(trial.left_out)
    if head_fault and head_fault.kind != "unavailable":
        return "failed", Reason("fault")
    # Base runs first, and leaves the pair if it cannot. So a case that is still paired is one that only head skips.
    if head_fault and trial.is_paired:
        # A suite's own mark skips a test on purpose, like deleting it, which someone may accept.
        is_marked = trial.spec.suite and trial.spec.unavailable
        return ("removed" if is_marked else "failed"), Reason("lost")
    if head_fault and trial.spec.variant in trial.settings.required_variants:
        return "failed", Reason("required")
    if head_fault:
        return "skipped", Reason("fault")
    if trial.base_failure or (trial.rival and "base" in trial.faults):
        return "failed", Reason("no_base")
    if trial.output.problem:
        return "wrong_output", Reason("wrong_output")
    return None


def _by_the_ledger(trial: Trial, judgement: Judgement) -> Judgement:
    """Return the judgement with its outcome and reasons. The first rule that applies holds."""

    def ruled(outcome: Outcome, *reasons: Reason) -> Judgement:
        return replace(judgement, outcome=outcome, reasons=reasons)

    if any(excess.is_sure for excess in judgement.excesses.values()):
        return ruled("over_limit", *(Reason("over_limit", name) for name in judgement.excesses))
    if not trial.has_base and trial.rounds:
        return replace(judgement, outcome="ok")
    deciding = [finding for finding in judgement.findings.values() if finding.kind.decides]
    if any(finding.verdict == "regressed" for finding in deciding):
        return ruled("regressed")
    if gaps := [*_missing_rounds(trial), *_entries_not_compared(trial, judgement)]:
        return ruled("inconclusive", *gaps)
    if not trial.is_paired:
        return ruled("new", Reason("new"))
    if trial.settings.counts_only and not judgement.findings:
        return ruled("skipped", Reason("nothing_to_count"))
    if doubt := next(_doubts(trial, judgement), None):
        return ruled("inconclusive", doubt)
    verdicts = {finding.verdict for finding in deciding if finding.kind.leads}
    if "inconclusive" in verdicts:
        # The only inconclusive case that may pass: `passing.py` holds its interval to `inconclusive_limit`.
        return ruled("inconclusive", Reason("undecided"))
    return ruled("improved" if "improved" in verdicts else "unchanged")


def _missing_rounds(trial: Trial) -> Iterator[Reason]:
    base_fault = trial.faults.get("base")
    if not trial.rounds:
        yield _cut_short(trial)
    elif base_fault and (trial.is_paired or (trial.on_base and base_fault.kind != "unavailable")):
        # Only a case that base lacks, or skips by its own files, is new.
        yield Reason("base_failed")
    elif trial.package_problem and trial.is_paired:
        yield Reason("other_packages")


def _cut_short(trial: Trial) -> Reason:
    if trial.stopped_by == "interruption":
        return Reason("interrupted")
    return Reason("hangs" if trial.stopped_by == "hangs" else "too_few_rounds")


def _entries_not_compared(trial: Trial, judgement: Judgement) -> Iterator[Reason]:
    """Yield what base has, or the limits ask for, and head's rounds do not answer."""
    if not trial.rounds:
        return
    if trial.is_paired and counts.problem(trial):
        yield Reason("not_counted")
    for name, finding in judgement.findings.items():
        if not finding.kind.decides or finding.base is None:
            continue
        if finding.other_unit:
            yield Reason("unit_changed", name)
        elif finding.is_unsteady:
            yield Reason("unsteady", name)
        elif finding.change is None and not (name == FIRST_CALL and trial.observed("head", "compile_time")):
            # A first call that compiles is reported as `compile_time` instead.
            yield Reason("metric_dropped", name)
    for name in unchecked_limits(trial, judgement):
        # A built-in metric that neither side has, such as an eager case's compile time, cannot have been hidden.
        if name in judgement.findings or name not in BUILT_IN:
            yield Reason("limit_unchecked", name)
    for name in judgement.excesses:
        yield Reason("near_limit", name)


def unchecked_limits(trial: Trial, judgement: Judgement) -> list[str]:
    """Return the metrics that have a limit, and no value from head."""
    limited = {name for name, _ in trial.limits if name in COUNTS or not trial.settings.counts_only}
    given = {name for name, finding in judgement.findings.items() if finding.head is not None}
    return sorted(limited - given)


def _doubts(trial: Trial, judgement: Judgement) -> Iterator[Reason]:
    """Yield what keeps a case whose entries were all compared from passing."""
    deciding = {name: finding for name, finding in judgement.findings.items() if finding.kind.decides}
    leading = [finding for finding in deciding.values() if finding.kind.leads]
    limit = trial.settings.inconclusive_limit / 100
    if not any(finding.change is not None for finding in leading):
        yield Reason("no_deciding_metric")
    if any(finding.interval is None for finding in leading if finding.change is not None):
        yield _cut_short(trial)
    if judgement.turns_mislead in ("apparent", "sure"):
        yield Reason("turns_mislead")
    for name, finding in deciding.items():
        if finding.rare_cost == "apparent":
            yield Reason("rare_cost", name)
        elif finding.worse == "apparent" and not finding.kind.leads and finding.bound >= limit:
            yield Reason("looks_worse", name)
    if not trial.has_long_round:
        yield Reason("no_long_round")


def _is_settled(trial: Trial, judgement: Judgement) -> bool:
    """The stopping rule: whether the outcome stands, so that the case needs no further round."""
    if len(trial.rounds) < trial.least_rounds or counts.is_due(trial) or trial.fixed_rounds:
        return False
    if trial.lacks_layouts_for(judgement.outcome):
        return False
    deciding = [finding for finding in judgement.findings.values() if finding.kind.decides]
    if judgement.outcome == "over_limit" or trial.settings.counts_only:
        return True
    if judgement.outcome == "regressed":
        regressed = (finding for finding in deciding if finding.verdict == "regressed")
        return judgement.turns_mislead != "apparent" and any(
            _is_precise(trial, finding) for finding in regressed
        )
    # Further rounds cannot add a value that a side has only once, such as its time to compile.
    repeated = trial.rounds[-1].sides["head"].metrics.keys() | {GROWTH, IMPORT_TIME}
    is_suspect = judgement.turns_mislead or repeated.intersection((*judgement.suspects, *judgement.excesses))
    is_undecided = any(
        finding.verdict == "inconclusive" or not _is_precise(trial, finding)
        for finding in deciding
        if finding.kind.leads
    )
    return trial.has_long_round and not (is_suspect or is_undecided)


def _is_precise(trial: Trial, finding: Finding) -> bool:
    """Whether the size of the change is known well enough to report, or has had its time."""
    if not finding.estimate or sum(round_.seconds for round_ in trial.rounds) >= tuning.PATIENT_SECONDS:
        return True
    enough = max(tuning.PRECISE_THRESHOLDS * finding.margin, tuning.PRECISE_SHARE * abs(finding.change or 0))
    return finding.estimate.half_width <= enough or len(trial.rounds) >= tuning.PATIENT_ROUNDS

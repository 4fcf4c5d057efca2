"""Puts a judgement's reasons, and what else a user should know of a case, into words. Nothing reads these back."""

from collections.abc import Iterator, Sequence

from perfbot.errors import suggest
from perfbot.measure.process.worker import Fault
from perfbot.measure.sampling import counts
from perfbot.measure.sampling.judge import unchecked_limits
from perfbot.measure.sampling.judgement import Reason
from perfbot.measure.sampling.trial import Trial
from perfbot.metrics import BUILT_IN, FIRST_CALL, START_UP, label
from perfbot.records import ReasonCode
from perfbot.text import numbers

MORE_BUDGET = "Increase `--budget`."
# The reasons that need no detail but the name of their metric.
REASONS: dict[ReasonCode, str] = {
    "removed": "Head no longer defines it.",
    "unaffected": "Nothing that it runs or reads differs.",
    "nothing_to_count": "It runs no torch operator, so there is nothing to count. Its output was checked.",
    "interrupted": "The run was interrupted before it was measured in full.",
    "hangs": "Cases that hung or failed used up the time before this one was finished. Fix those first.",
    "metric_dropped": "Base gives {metric} and head does not, so that was not compared.",
    "unsteady": "{metric} differs from run to run.",
    "no_deciding_metric": "It has no metric that decides.",
    "looks_worse": f"Its {{metric}} looks worse, and the budget ended before that was settled. {MORE_BUDGET}",
    "rare_cost": (
        "A few unusually slow calls raise its mean {metric}, and the budget ended before that could be confirmed. "
        f"{MORE_BUDGET}"
    ),
    "turns_mislead": f"It ran at a different speed alone than when alternating with the other commit. {MORE_BUDGET}",
    "no_long_round": f"The budget ended before the long round that looks for rare costs and leaks. {MORE_BUDGET}",
}
ALONE = "So each side ran alone, one after the other, which is less precise."
CROWDED = "Both sides do not fit on the machine at once."
DISTURBED = (
    "Pausing it changed its speed, perhaps because of background work, a shared file or a busy machine."
)
OWN_BENCHMARK = "Head's benchmark cannot run on base, so base ran its own."
CHANGES_INPUT = "A call changes its own input, so only first calls show its cost. Renew it in `before_call`."
UNSTEADY = "What differs from run to run was not compared, in {}. Seed it, or leave it out of the result."
ALL_NAN = (
    "Both sides give nothing but NaN for {}, so their agreement says nothing. Check the inputs and the dtype."
)
MOST_FIELDS = 3
NO_REFERENCE = "Its output was not checked against eager's, because the eager case did not run."


def reason(trial: Trial) -> str | None:
    sentences = (_in_words(trial, reason) for reason in trial.judgement.reasons)
    # A Command's warning then quotes what it printed in place of its figures.
    is_dropped = trial.spec.is_program and any(
        reason.code == "metric_dropped" for reason in trial.judgement.reasons
    )
    printed = trial.rounds[0].sides["head"].warnings if is_dropped else ()
    return " ".join(filter(None, (*sentences, *printed))) or None


def _in_words(trial: Trial, reason: Reason) -> str | None:
    base = trial.faults["base"].message if "base" in trial.faults else ""
    head = trial.faults["head"].message if "head" in trial.faults else ""
    name = reason.metric or ""
    match reason.code:
        case "fault" if trial.base_failure and trial.judgement.outcome == "failed":
            return f"{head}\n{trial.base_failure}"
        case "nothing_to_count" if trial.spec.is_program:
            return "It runs a program, whose operators cannot be counted."
        case "fault":
            return head
        case "lost":
            return f"It ran on base, but not on head. {head}"
        case "required":
            return f"This variant is required here. {head}"
        case "no_base":
            return trial.base_failure or base
        case "base_failed" if trial.is_paired:
            return f"Base failed in round {len(trial.rounds) + 1}. {base}"
        case "base_failed":
            return f"It fails on base, so there was nothing to compare with. {base}"
        case "new":
            return f"It cannot run on base. {base}"
        case "wrong_output":
            return trial.output.problem
        case "other_packages":
            return trial.package_problem
        case "too_few_rounds":
            covered = f"{len(trial.rounds)} of the {max(trial.least_rounds, len(trial.rounds) + 1)} rounds"
            return f"The budget of {trial.settings.budget:g} s covered {covered} that a verdict needs."
        case "looks_worse" if name not in trial.rounds[-1].sides["head"].metrics and name in START_UP:
            return (
                f"Its {label(name)} looks worse. It is measured only once, which is too little for a verdict."
            )
        case "not_counted":
            return f"It could not be counted. {counts.problem(trial)}"
        case "unit_changed":
            finding = trial.judgement.findings[name]
            units = f"in {finding.kind.unit} and head in {finding.other_unit}"
            return f"Base gives {label(name)} {units}, so that was not compared. Keep the unit."
        case "limit_unchecked":
            return unchecked_limit(trial, name)
        case "over_limit" | "near_limit":
            return excess(trial, name)
    return REASONS.get(reason.code, "").format(metric=label(name))


def excess(trial: Trial, name: str) -> str:
    past, kind = trial.judgement.excesses[name], trial.judgement.findings[name].kind
    level, limit = (numbers.quantity(value, kind.unit) for value in (past.level, past.limit))
    if level == limit:
        level, limit = (f"{value:.12g} {kind.unit}" for value in (past.level, past.limit))
    doubt = "" if past.is_sure else ", but by less than its noise"
    return f"{label(name)} is {level}, {'under' if kind.higher_is_better else 'over'} its limit of {limit}{doubt}."


def unchecked_limit(trial: Trial, name: str) -> str:
    findings = trial.judgement.findings
    hint = "Base has it." if name in findings else suggest(name, findings)
    if not hint and name not in BUILT_IN:
        hint = "Record it in the benchmark's own process, or narrow the limit to the cases that have it."
    return f"The limit on {name} was not checked, because head did not report that metric. {hint}".strip()


def warnings(trial: Trial) -> tuple[str, ...]:
    of_workers = (
        warning for round_ in trial.rounds for side in round_.sides.values() for warning in side.warnings
    )
    # Lines after the first quote a program's output, which differs from round to round.
    distinct = {warning.partition("\n")[0]: warning for warning in of_workers}
    return tuple(dict.fromkeys((*distinct.values(), *_of_method(trial), *_of_results(trial))))


def _of_method(trial: Trial) -> Iterator[str]:
    if trial.alone and "head" not in trial.faults:
        cause = DISTURBED
        if isinstance(fault := trial.alone, Fault):
            cause = (
                CROWDED
                if fault.kind == "crowded"
                else f"While the other side's process was alive, {fault.side} failed: {fault.message}"
            )
        yield f"{cause.rstrip('.')}. {ALONE}"
    if trial.base_runs_own and "head" not in trial.faults:
        yield OWN_BENCHMARK
    for sentence, fields in ((UNSTEADY, trial.output.unsteady), (ALL_NAN, trial.output.all_nan)):
        if fields:
            yield sentence.format(
                ", ".join(sorted(fields)[:MOST_FIELDS]) + " and more" * (len(fields) > MOST_FIELDS)
            )
    if trial.output.lacks_reference:
        yield NO_REFERENCE
    if trial.package_problem and trial.judgement.outcome not in ("inconclusive", "skipped"):
        yield trial.package_problem


def _of_results(trial: Trial) -> Iterator[str]:
    judgement = trial.judgement
    if not trial.rounds or "head" in trial.faults:
        return
    if trial.is_paired:
        base, head = (trial.rounds[-1].sides[side] for side in trial.sides)
        # A partial fallback, which the timings alone may not show.
        for key in ("kernelized_layers", "quantized_layers"):
            if key in head.proof and head.proof[key] < base.proof.get(key, 0):
                yield f"{key.replace('_', ' ').capitalize()} went from {base.proof[key]} to {head.proof[key]}."
        if FIRST_CALL in judgement.findings and head.changed_input and judgement.outcome == "regressed":
            yield CHANGES_INPUT
    for name in unchecked_limits(trial, judgement):
        if Reason("limit_unchecked", name) not in judgement.reasons:
            yield unchecked_limit(trial, name)


def job_warnings(trials: Sequence[Trial], *, is_whole: bool) -> list[str]:
    """`is_whole` says that no filter or shard has left a case out."""
    if cut_off := sum(trial.stopped_by == "hangs" for trial in trials):
        return [
            f"Cases that hung or failed used up the time, so {numbers.count(cut_off, 'case')} did not finish."
        ]
    is_whole &= not any(trial.left_out == "unaffected" for trial in trials)
    measured = [trial for trial in trials if not trial.left_out]
    return _unused_names(measured) if is_whole and measured else []


def _unused_names(trials: Sequence[Trial]) -> list[str]:
    """Return warnings of names in the settings that mean nothing to any of a project's cases."""
    settings = trials[0].settings
    ids = [trial.spec.id for trial in trials]
    sentences = [
        f"No case's id holds {part!r}, so its limits were not checked. {suggest(part, ids)}"
        for part in settings.limits
        if not any(part in case for case in ids)
    ]
    if all(trial.rounds for trial in trials) and not settings.counts_only:
        given = {*BUILT_IN, *(name for trial in trials for name in trial.judgement.findings)}
        sentences += [
            f"The settings name the metric {name!r}, which no case gave. {suggest(name, given)}"
            for name in sorted({*settings.thresholds, *settings.deciding_metrics} - given)
        ]
    return sentences

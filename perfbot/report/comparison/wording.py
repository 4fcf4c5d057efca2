"""The headline, and the other words that take working out. Fixed sentences are in `sentences.md.j2`."""

import json
import math
import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from perfbot import passing
from perfbot.errors import Exit
from perfbot.metrics import ALLOCATED_BYTES, BUILT_IN, COUNTS, FIRST_CALL, GROWTH
from perfbot.records import FAILURES, FRAMEWORKS, CaseComparison, Comparison, Machine, Run
from perfbot.report.comparison.merge import (
    CHANGED,
    Merged,
    exit_status,
    is_speed,
    is_whole_call,
    merge,
    rank,
    telling,
    worst_first,
)
from perfbot.report.comparison.sweeps import AnyCase
from perfbot.text import escape, numbers

# GitHub's limit for the description of a commit status.
STATUS_LENGTH = 140
OUTCOME_WORDS = {
    "failed": "failed",
    "wrong_output": "with wrong output",
    "over_limit": "over a limit",
    "regressed": "slower",
    "worse": "worse in another metric",
    "improved": "faster",
    "better": "better in another metric",
    **{name: name for name in ("inconclusive", "unchanged", "ok", "new", "removed", "skipped", "unaffected")},
}
HAPPENINGS = {
    "wrong_output": "gave wrong output",
    "removed": "was removed",
    "inconclusive": "could not be settled",
    "skipped": "no longer runs",
}
# What a case does when one of these metrics speaks for it.
PHRASES = {
    FIRST_CALL: "is {} in its first call",
    "import_time": "takes {} to import",
    "setup_time": "takes {} to set up",
    "load_time": "takes {} to load",
    "compile_time": "takes {} to compile",
    "peak_load_memory": "uses {} memory while it loads",
}
# Among more libraries than this, most came along with a framework.
FEW_LIBRARIES = 6


def headline(comparisons: Sequence[Comparison], *, problems: Sequence[str] = ()) -> str:
    """The verdict in plain words, short enough for a commit status."""
    merged = merge(comparisons)
    for room in (80, 60, 40, 24):
        text = verdict(merged, partial(escape.plain, limit=room), bool(problems))[1]
        if len(text) <= STATUS_LENGTH:
            break
    return escape.clip(text, STATUS_LENGTH)


def verdict(merged: Sequence[Merged], quote: Callable[[str], str], problems: bool = False) -> tuple[str, str]:
    """The state (failed, regressed, incomplete, unsure or clean) and the headline. `quote` escapes names."""
    several = len({one.comparison.machine.name for one in merged}) > 1
    ranked = sorted(
        ((case, part.comparison) for part in merged for case in part.comparison.cases),
        key=lambda pair: rank(pair[0]),
    )

    def on(comparison: Comparison) -> str:
        return f" on {quote(comparison.machine.name)}" if several else ""

    def worst(kind: str) -> str:
        matching = [pair for pair in ranked if (passing.objection(*pair) or pair[0].outcome) == kind]
        if not matching:
            return ""
        (case, comparison), *others = matching
        more = f" (and {len(others):,} more)" if others else ""
        return f"{quote(case.id)} {what_happened(case, quote)}{on(comparison)}{more}"

    failed, slower, removed, unchecked, faster = map(
        worst, ("failed", "regressed", "removed", "unchecked", "improved")
    )
    missing = [gap for part in merged for gap in gaps(part)]
    if problems or not merged:
        missing.append("some results are missing")
    status = exit_status(merged, missing=problems)
    if len(ranked) == 1 and ranked[0][1].versus and (answer := _versus(*ranked[0], quote)):
        return "clean" if status == Exit.OK else "regressed", answer
    if status == Exit.OK:
        if all(part.comparison.counts_only for part in merged):
            lower = faster or "no more graph breaks, graphs or host syncs"
            return "clean", f"No action needed: {lower}; speed was not measured"
        return "clean", f"No action needed: {_all_is_well([case for case, _ in ranked], faster)}"
    if status != Exit.CANNOT_RUN:
        lead = "Action needed" if failed or slower else "Check that this is intended"
        clauses = filter(None, (failed, slower, removed, "results are incomplete" if missing else ""))
        return "failed" if failed else "regressed", f"{lead}: {'; '.join(clauses)}"
    if missing:
        return "incomplete", f"Incomplete: {missing[0]}"
    if unchecked:
        return "unsure", f"Not checked: {unchecked}"
    empty = next(part.comparison for part in merged if passing.measured_nothing(part.comparison))
    return "unsure", f"Nothing was compared{on(empty)}: {counts(empty.cases) or 'there are no cases'}"


def _versus(case: CaseComparison, comparison: Comparison, quote: Callable[[str], str]) -> str:
    """The answer, if there is one."""
    a, b = map(quote, comparison.versus or ())
    if case.outcome in CHANGED:
        return f"{b} {what_happened(case, quote)} than {a}"
    return f"{b} is as fast as {a}" if case.outcome == "unchanged" else ""


def _all_is_well(cases: Sequence[CaseComparison], faster: str) -> str:
    steady = sum(case.outcome == "unchanged" for case in cases)
    unsettled = [case for case in cases if case.outcome == "inconclusive"]
    clauses = [faster or f"{numbers.count(steady, 'case')} unchanged"] if faster or steady else []
    if unsettled:
        clauses.append(f"{len(unsettled):,} inconclusive, {_at_most(max(unsettled, key=passing.bound))}")
    if not clauses and any(case.outcome == "unaffected" for case in cases):
        return counts(cases) if any(case.outcome == "new" for case in cases) else "the change affects no case"
    return "; ".join(clauses) or counts(cases)


def _at_most(case: CaseComparison) -> str:
    # Rounded up, as it is a promise.
    size = numbers.percent(math.ceil(round(passing.bound(case) * 1000, 6)) / 1000)
    return f"at most {size} {'slower' if telling(case)[1].unit == 's' else 'worse'}"


def what_happened(case: CaseComparison, quote: Callable[[str], str]) -> str:
    name, metric = telling(case)
    if metric.broken_limit is not None:
        return f"is {'under' if metric.higher_is_better else 'over'} its limit on {quote(name)}"
    if case.outcome not in CHANGED or not name:
        return HAPPENINGS.get(case.outcome, case.outcome)
    what = numbers.label(name) if name in BUILT_IN else quote(name)
    if name in COUNTS:
        return f"has {amount(name, numbers.added(metric))}"
    if name == GROWTH:
        return f"leaks {numbers.change(metric, name)} with each call"
    if metric.change is None:
        head = numbers.quantity(metric.head, metric.unit)
        return f"went from 0 to {head if name in BUILT_IN else quote(head)} in {what}"
    size = f"{numbers.extent(metric.change)} {numbers.direction(metric, metric.change, name)}"
    if is_whole_call(name):
        return f"is {size}"
    if name in PHRASES:
        return PHRASES[name].format(size.replace("shorter", "less time"))
    return f"uses {size} {what}" if metric.unit in ("bytes", "J") else f"has {size} {what}"


def amount(name: str, change: float) -> str:
    """Return a difference in a count, such as "3 more host syncs"."""
    if name == ALLOCATED_BYTES:
        return f"{numbers.difference(change, 'bytes')} allocated"
    noun = numbers.label(name)
    return f"{numbers.difference(change, 'count')} {noun.removesuffix('s') if abs(change) == 1 else noun}"


def counts(cases: Iterable[AnyCase]) -> str:
    """Such as "1 failed, 2 slower, 9 unchanged"."""

    def kind(case: AnyCase) -> str:
        if isinstance(case, CaseComparison) and case.outcome in CHANGED and not is_speed(telling(case)[1]):
            return "worse" if case.outcome == "regressed" else "better"
        return case.outcome

    tally = Counter(map(kind, cases))
    return ", ".join(f"{tally[key]:,} {word}" for key, word in OUTCOME_WORDS.items() if tally[key])


def outcome(case: AnyCase) -> str:
    """Such as "failed on head"."""
    words = case.outcome.replace("_", " ")
    side = getattr(case, "side", None)
    return f"{words} on {side.replace('both', 'both sides')}" if side and case.outcome in FAILURES else words


def prospects(case: CaseComparison, comparison: Comparison) -> tuple[str, str]:
    """Return why an inconclusive case passes, or else what would settle it, unless its reason says that."""
    if case.outcome != "inconclusive" or case.reason_code == "hangs":
        return "", ""
    if not passing.objection(case, comparison):
        return _at_most(case), ""
    if case.budget_needed is not None:
        return "", f"about {numbers.duration(case.budget_needed)} more budget"
    is_hopeless = case.reason_code == "undecided" and telling(case)[1].interval
    return "", "a quieter machine or a larger --threshold" if is_hopeless else ""


def pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={literal(value)}" for key, value in values.items())


def literal(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def hardware(machine: Machine) -> str:
    cores = numbers.count(machine.cores, "core") if machine.cores else None
    memory = numbers.quantity(machine.memory, "bytes")
    return ", ".join(filter(None, (*machine.accelerators, machine.cpu, cores, memory, machine.os)))


def libraries(result: Comparison | Run) -> list[str]:
    """Python, those that differ between the sides, and of those in use the frameworks, or all if they are few."""
    used = result.libraries.keys() - {"python", *getattr(result, "unused_libraries", ())}
    if len(used) > FEW_LIBRARIES:
        used &= {*FRAMEWORKS}
    kept = {"python", *used, *getattr(result, "base_libraries", ())}
    return [f"{name} {version}" for name, version in result.libraries.items() if name in kept]


def gaps(merged: Merged) -> dict[str, str]:
    """Return why the results are incomplete, with a remedy for each."""
    remedies = {}
    if merged.missing:
        remedies[merged.missing] = "Run what is missing again."
    if merged.comparison.interrupted:
        remedies["the comparison was interrupted"] = "Some cases may have no result, so run it again."
    if (least := merged.comparison.least_budget) is not None:
        gap = f"the budget is too small; it takes at least {numbers.duration(least)}"
        remedies[gap] = f"Use `--budget {budget_option(least)}` or more."
    return remedies


def budget_option(seconds: float) -> str:
    return str(math.ceil(min(max(seconds, 1), 1e9)))


def has_unaccepted_output(result: Comparison) -> bool:
    return not result.accept_output and any(case.output_change for case in result.cases)


def mixed_commits(merged: Sequence[Merged]) -> list[str]:
    commits = {(part.comparison.base, part.comparison.head, part.comparison.dirty) for part in merged}
    return (
        ["These results are for different commits, so they are reported apart."] if len(commits) > 1 else []
    )


def reproduce(comparison: Comparison, digits: int) -> str:
    """The shell command for the worst failure and the worst regression, or for what is unsettled."""
    worst = [
        *worst_first(comparison.cases, *FAILURES)[:1],
        *worst_first(comparison.cases, "over_limit", "regressed")[:1],
    ] or worst_first(passing.unchecked(comparison), "inconclusive")[:1]
    return "\n".join(command(comparison, case, digits) for case in worst)


def command(comparison: Comparison, case: CaseComparison, digits: int, name: str = "compare") -> str:
    head = [] if comparison.dirty else [comparison.head[:digits]]
    words = ["perfbot", name, comparison.base[:digits], *head, "--no-merge-base"]
    words += ["--counts-only"] if comparison.counts_only else []
    # Any part of an id selects the case, so what cannot be pasted is left out. A file that could not be
    # imported has no case to select.
    pasteable = "".join(char if char.isprintable() else "\n" for char in case.id[:300])
    if (keyword := max(re.split("\n|<!--", pasteable), key=len)) and not case.id.endswith(".py"):
        words += ["-k", keyword]
    if comparison.versus:
        words = ["perfbot", "versus", *(escape.plain(side, 300) for side in comparison.versus), *head]
    if comparison.benchmarks_from:
        words += ["--benchmarks-from", escape.plain(comparison.benchmarks_from)[:digits]]
    if comparison.accept_output and name == "compare":
        words.append("--accept-output")
    for key, value in list(comparison.overrides.items())[:20]:
        words += ["--set", escape.plain(f"{key}={literal(value)}", 200)]
    for option, values in comparison.stacks.items():
        words += [escape.plain(f"--{option.replace('_', '-')}={value}", 300) for value in values]
    if comparison.threshold != 2.0:
        words += ["--threshold", f"{comparison.threshold:g}"]
    budget = comparison.least_budget or (case.budget_needed and case.budget_needed + (comparison.budget or 0))
    if case.outcome == "inconclusive" and budget and case.reason_code != "hangs":
        words += ["--budget", budget_option(budget)]
    return shlex.join(words)

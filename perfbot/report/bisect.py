"""`perfbot bisect`'s report."""

from collections.abc import Iterator

from msgspec.structs import asdict

from perfbot.bisect.records import PURPOSES, Bisection, short
from perfbot.records import to_json
from perfbot.report.document import Listing, Table, write
from perfbot.text import escape, numbers

STEP_HEADERS = ("Step", "Base", "Head", "Rounds", "Result")
MOST_CANDIDATES = 10
MOST_WARNINGS = 10


def render(result: Bisection, output_format: str) -> str:
    """The report as `text`, `markdown` or `json`, without a final newline."""
    if output_format == "json":
        fields = asdict(result)
        del fields["commit" if result.package else "version"]
        return to_json(fields)
    rows = [
        (
            PURPOSES[step.purpose],
            short(step.base),
            short(step.head),
            str(step.rounds),
            step.in_words(result.metric or ""),
        )
        for step in result.steps
    ]
    steps = Table("", STEP_HEADERS, rows)
    warnings = (f"Warning: {escape.sentence(warning)}" for warning in result.warnings[:MOST_WARNINGS])
    facts = Listing("", [*warnings, *_facts(result)])
    verdict = escape.sentence(result.reason, None)
    if output_format == "text":
        return write([steps, facts, verdict], "text")
    fold = f"<details><summary>{numbers.count(len(rows), 'step')}</summary>"
    return write([f"**Bisect:** {verdict}", facts, fold, steps, "</details>"], "markdown")


def _facts(result: Bisection) -> Iterator[str]:
    name = result.metric or ""
    if result.case and result.total:
        yield (
            f"{escape.code(result.case)} on {escape.code(result.machine)}, {escape.code(numbers.label(name))} from "
            f"{short(result.good)} to {short(result.bad)}: {numbers.change(result.total, name)}"
        )
    for shift in result.shifts:
        where = (
            f"{short(shift.head)} {escape.code(shift.subject, 100)}"
            if shift.commits == 1
            else f"The {shift.commits} {result.noun}s after {short(shift.base)}, up to {short(shift.head)}"
        )
        yield f"{where}: {numbers.change(shift.metric, name)}"
    for title, commits in {
        "Candidates": () if result.commit else result.candidates,
        "Skipped": result.skipped,
    }.items():
        if commits:
            yield f"{title}: {numbers.some(commits, short, MOST_CANDIDATES)}"

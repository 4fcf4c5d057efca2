"""All that a report says of one machine's comparison, for the comment and the terminal alike."""

from collections.abc import Iterable

from perfbot import passing
from perfbot.records import FAILURES, CaseComparison, Comparison
from perfbot.report import History, tables
from perfbot.report.comparison import remarks, views, wording
from perfbot.report.comparison.merge import CHANGED, Merged, grouped, rank, telling
from perfbot.report.comparison.sweeps import AnyCase
from perfbot.report.comparison.templating import sentences
from perfbot.report.document import Listing, Table
from perfbot.text import escape, numbers

HEADERS = ("Case", "Metric", "Base", "Head", "Change", "Why it passes", "To settle it", "History")
WORSE = ("over_limit", "regressed", "removed")
# The title of the table that has a case's row, if it is not the outcome itself.
TITLES = {**dict.fromkeys((*WORSE, "improved", "new"), "Changed"), "wrong_output": "Failed"}
VISIBLE = ("Changed", "Not checked")
FOLDED = ("Unchanged", "Inconclusive", "Skipped", "Unaffected", "Failed")
SPARKLINE_POINTS = 20
FAILURES_NAMED = 10


class Section:
    """Templates read its attributes, so docs/templates.md lists them. All but `comparison` are escaped.

    Only the bot gives a `repository_url`, and only its reports offer `/perfbot` commands.
    """

    def __init__(
        self,
        merged: Merged,
        history: History,
        repository_url: str | None = None,
        *,
        reason_length: int = 4000,
        is_brief: bool = False,
    ) -> None:
        self.comparison = result = merged.comparison
        cases = sorted(result.cases, key=rank)
        groups = grouped(cases, lambda case: _title(case, result))
        if len(groups["Failed"]) <= FAILURES_NAMED:
            # `failures` names them all.
            groups["Failed"] = []
        visible = {case.id for title in VISIBLE for case in groups[title]}
        under, notes = remarks.arrange(cases, remarks.Remarks(result, repository_url, visible).on, visible)

        def table(title: str) -> Table:
            rows = [_row(case, result, history) for case in groups[title]]
            return Table(title, HEADERS, rows, [under[case.id] for case in groups[title]])

        self.changed, self.inconclusive, *others = map(table, (*VISIBLE, *FOLDED))
        self.servers = views.servers(result.cases)
        self.folded = list(filter(None, (*others, *views.comparison_tables(result.cases, is_brief))))
        self.failures = Listing("Failures", failures(cases, reason_length))
        self.notes = Listing("Notes", sentences("notes", result) + notes)
        self.machine = escape.code(result.machine.name)
        self.counts = wording.counts(cases)
        self.gaps = [f"{views.capital(gap)}. {remedy}" for gap, remedy in wording.gaps(merged).items()]
        is_empty = passing.measured_nothing(result)
        self.way_out = " ".join(sentences("way_out", result, passing.unchecked(result), is_empty))
        self.scope = sentences("scope", result)
        command = wording.reproduce(result, 10 if is_brief else 64)
        self.reproduce = command and escape.fence(command, "sh", None)
        self.footer = " · ".join(sentences("footer", result, repository_url))
        objections = {passing.objection(case, result) for case in cases} - {None, "failed"}
        takes_commands = bool(repository_url) and not result.versus
        self.can_accept = takes_commands and bool(objections or is_empty)
        self.can_accept_output = takes_commands and wording.has_unaccepted_output(result)


def _title(case: CaseComparison, result: Comparison) -> str:
    if passing.objection(case, result) == "unchecked":
        return "Not checked"
    return TITLES.get(case.outcome, case.outcome.capitalize())


def _row(case: CaseComparison, result: Comparison, history: History) -> tuple[str, ...]:
    name, metric = telling(case)
    *values, change = views.compared(name, metric)
    if not change or case.outcome in ("new", "removed"):
        change = wording.outcome(case)
    points = history.get((result.machine.name, case.id, name), ())[-SPARKLINE_POINTS:]
    return (
        tables.Code(case.id),
        *values,
        tables.Strong(change) if case.outcome in WORSE else change,
        *wording.prospects(case, result),
        tables.sparkline(points) if case.outcome in CHANGED and len(points) > 1 else "",
    )


def failures(cases: Iterable[AnyCase], reason_length: int = 4000) -> list[str]:
    """Return one entry for each way in which cases failed."""
    failed = (case for case in cases if case.outcome in (*FAILURES, "over_limit"))
    return [
        f"**{outcome.capitalize()}:** {numbers.some([case.id for case in group], escape.code, FAILURES_NAMED)}"
        + (f"\n{escape.fence(reason, limit=reason_length)}" if reason else "")
        for (outcome, reason), group in grouped(
            failed, lambda case: (wording.outcome(case), case.reason)
        ).items()
    ]

"""The report of `perfbot run`."""

from collections.abc import Iterator

from perfbot.records import CaseResult, Run
from perfbot.report.comparison import remarks, terminal, views, wording
from perfbot.report.comparison.section import failures
from perfbot.report.document import Listing, write
from perfbot.text import escape


def render(run: Run, output_format: str, *, show_all: bool, color: bool) -> str:
    notes = Listing("Notes", wording.notes(run) + remarks.arrange(run.cases, _skip)[1])
    tables = list(filter(None, views.run_tables(run.cases)))
    failed = failures(run.cases)
    state, lead = "clean", "Measured"
    if failed:
        state, lead = "failed", "Action needed"
    elif run.interrupted:
        state, lead = "incomplete", "Incomplete, as it was interrupted"
    elif all(case.outcome == "skipped" for case in run.cases):
        state, lead = "unsure", "Nothing was measured"
    headline = f"{lead}: {wording.counts(run.cases) or 'no cases'}"
    footer = wording.footer(run)
    if output_format == "markdown":
        return write([f"### {headline}", *failed, *tables, notes, f"<sub>{footer}</sub>"], "markdown")
    least = dict.fromkeys([notes, *tables], 0) | dict.fromkeys([notes, *tables[:1]], terminal.FEW)
    return terminal.screen(
        [footer, *tables, notes, *failed], {} if show_all else least, headline, state, color
    )


def _skip(case: CaseResult) -> Iterator[remarks.Remark]:
    if case.outcome == "skipped":
        yield remarks.Remark("Reason for skipping", escape.sentence(case.reason or "none was given"))

"""The report of `perfbot run`."""

from perfbot.records import Run
from perfbot.report.comparison import remarks, terminal, views, wording
from perfbot.report.comparison.section import failures
from perfbot.report.comparison.templating import sentences
from perfbot.report.document import Block, Listing, Table, write
from perfbot.report.tables import Code


def render(run: Run, output_format: str, *, show_all: bool, color: bool) -> str:
    notes = Listing("Notes", sentences("notes", run) + remarks.arrange(run.cases, lambda _: ())[1])
    skips = [(Code(case.id), case.reason or "") for case in run.cases if case.outcome == "skipped"]
    skipped = Table("Skipped", ("Case", "Reason"), skips)
    main, *others = views.run_tables(run.cases)
    failed = failures(run.cases)
    state, lead = "clean", "Measured"
    if failed:
        state, lead = "failed", "Action needed"
    elif run.interrupted:
        state, lead = "incomplete", "Incomplete, as it was interrupted"
    elif len(skips) == len(run.cases):
        state, lead = "unsure", "Nothing was measured"
    headline = f"{lead}: {wording.counts(run.cases) or 'no cases'}"
    footer = sentences("footer", run)
    body: list[Block] = [main, *others, skipped, notes]
    if output_format == "markdown":
        return write([f"### {headline}", *failed, *body, f"<sub>{' · '.join(footer)}</sub>"], "markdown")
    least = dict.fromkeys([notes, skipped, main], terminal.FEW) | dict.fromkeys(others, 0)
    return terminal.screen(
        [" · ".join(footer[:2]), *body, *failed], {} if show_all else least, headline, state, color
    )

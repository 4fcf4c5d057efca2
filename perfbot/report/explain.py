"""The report of `perfbot explain`."""

from perfbot.explain.records import CaseExplanation, Explanation
from perfbot.records import Cause, to_json
from perfbot.report.comparison import remarks
from perfbot.report.document import Block, Table, write
from perfbot.report.tables import Code
from perfbot.text import escape, numbers


def render(explanation: Explanation, output_format: str) -> str:
    if output_format == "json":
        return to_json(explanation)
    edits = " with uncommitted changes" if explanation.dirty else ""
    blocks: list[Block] = [f"{explanation.head[:8]}{edits} against {explanation.base[:8]}"]
    if explanation.packages:
        moves = (
            f"{name} {old or 'absent'} → {new or 'absent'}"
            for name, (old, new) in explanation.packages.items()
        )
        blocks.append(escape.prose(f"Packages that differ: {', '.join(moves)}", None))
    for case in explanation.cases:
        blocks.append(
            f"{escape.code(case.id)}: {_summary(case)} {escape.sentence(case.reason or '', 4000)}".strip()
        )
        blocks.append(Table("", ("share", "cause", "where", "notes"), list(map(_row, case.causes))))
    if explanation.profile:
        blocks.append(f"Open the profile in speedscope: {escape.code(explanation.profile, None)}")
    return write(blocks, output_format)


def _summary(case: CaseExplanation) -> str:
    if not case.base or not case.head:
        return f"{case.outcome.replace('_', ' ')}."
    times = " → ".join(numbers.quantity(seconds, "s", like=case.base) for seconds in (case.base, case.head))
    if case.outcome != "slower":
        return f"{times}."
    return f"{times}, about {numbers.extent(case.head / case.base - 1, 0)} slower."


def _row(cause: Cause) -> tuple[str, ...]:
    notes = ", ".join(remarks.details(cause))
    return numbers.percent(cause.share, 0), Code(cause.name), Code(remarks.place(cause)), notes

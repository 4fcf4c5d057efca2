"""The reports of `perfbot explain` and `perfbot profile`."""

from collections.abc import Iterator
from typing import Any

from perfbot.explain.records import CaseExplanation, CaseProfile, CommitProfile, Explanation
from perfbot.records import to_json
from perfbot.report.comparison import remarks
from perfbot.report.document import Block, Table, write
from perfbot.report.tables import Code
from perfbot.text import escape, numbers

MOST_ROWS = 10
LEAST_SHARE = 0.005


def render(result: Explanation | CommitProfile, output_format: str) -> str:
    if output_format == "json":
        return to_json(result)
    edits = " with uncommitted changes" if result.dirty else ""
    if isinstance(result, CommitProfile):
        blocks: list[Block] = [f"{result.commit[:8]}{edits}"]
    else:
        moves = ", ".join(
            f"{name} {old or 'absent'} → {new or 'absent'}" for name, (old, new) in result.packages.items()
        )
        blocks = [
            f"{result.head[:8]}{edits} against {result.base[:8]}",
            moves and escape.prose(f"Packages that differ: {moves}", None),
        ]
    for case in result.cases:
        blocks.append(
            f"{escape.code(case.id)}: {_summary(case)}. {escape.sentence(case.reason or '', 4000)}".strip()
        )
        blocks += _tables(case)
    if result.profile:
        blocks.append(f"Open the profile in speedscope: {escape.code(result.profile, None)}")
    return write(blocks, output_format)


def _summary(case: CaseExplanation | CaseProfile) -> str:
    if isinstance(case, CaseProfile) and case.latency:
        return f"{numbers.quantity(case.latency, 's')} for a call"
    if isinstance(case, CaseProfile) or not (case.base and case.head):
        return case.outcome.replace("_", " ")
    times = " → ".join(numbers.quantity(seconds, "s", like=case.base) for seconds in (case.base, case.head))
    if case.outcome != "slower":
        return times if case.reason else f"{times}, faster"
    return f"{times}, about {numbers.extent(case.head / case.base - 1, 0)} slower"


def _tables(case: CaseExplanation | CaseProfile) -> Iterator[Table]:
    if isinstance(case, CaseExplanation):
        rows = [(*_cells(cause), ", ".join(remarks.details(cause))) for cause in case.causes]
        yield Table("", ("share", "cause", "where", "notes"), rows)
        return
    for kind, spots in {
        "function": case.functions,
        "operator": case.operators,
        "kernel": case.kernels,
    }.items():
        rows = [
            (*_cells(spot), f"{round(spot.calls, 1):,g}")
            for spot in spots[:MOST_ROWS]
            if spot.share >= LEAST_SHARE
        ]
        yield Table("", ("share", kind, "where", "calls"), rows)


def _cells(row: Any) -> tuple[str, ...]:
    """Takes a cause or a hotspot."""
    return numbers.percent(row.share, 0), Code(row.name), Code(remarks.place(row))

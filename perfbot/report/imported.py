"""What `perfbot import` did."""

from perfbot.importers import Summary
from perfbot.records import to_json
from perfbot.report.comparison.merge import grouped
from perfbot.report.document import Block, Table, write
from perfbot.report.tables import Code
from perfbot.text import escape
from perfbot.text.numbers import count, some


def render(summary: Summary, output_format: str) -> str:
    if output_format == "json":
        return to_json(summary)
    stored = f"; {summary.already_stored:,} already stored" if summary.already_stored else ""
    scope = f"Read {count(summary.benchmarks, 'benchmark')} at {count(summary.commits, 'commit')}"
    if summary.commits_not_in_repository:
        scope += f" ({summary.commits_not_in_repository:,} not in this repository, so ordered by date)"
    machines = f"Machine{'s' * (len(summary.machines) > 1)}: {some(summary.machines, escape.code)}"
    rows = [
        (
            Code(some([file.path for file in files], str)),
            name,
            f"{sum(file.results for file in files):,}",
            f"{sum(file.added for file in files):,}",
        )
        for name, files in grouped(summary.files, lambda file: file.format).items()
    ]
    left_out = [
        f"- {escape.sentence(part.reason)}: {part.count:,} (first: {escape.code(part.example, 300)})"
        for part in summary.left_out
    ]
    blocks: list[Block] = [
        f"**Added {count(summary.added, 'result')}{stored}.**\n{scope}.\n{machines}.",
        Table("", ("Files", "Format", "Results", "Added"), rows),
        "\n".join(["Left out:", *left_out]) if left_out else "",
    ]
    return write(blocks, output_format)

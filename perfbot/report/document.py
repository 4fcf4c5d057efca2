"""A report as a list of blocks, which is written as Markdown or for a terminal.

A block is a paragraph of escaped Markdown, a `Listing` of such lines, or a `Table` of unescaped cells.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import compress

import click

from perfbot.report import tables
from perfbot.text import escape


class Listing:
    """Entries, worst first. A report that is short of room lowers `kept`."""

    # For a table, its first two lines.
    header = ""

    def __init__(self, title: str, entries: Iterable[str]) -> None:
        self.title = title
        self.entries = list(entries)
        self.kept = len(self.entries)

    @property
    def shown(self) -> list[str]:
        return self.entries[: self.kept]

    @property
    def left_out(self) -> int:
        return len(self.entries[self.kept :])

    def __bool__(self) -> bool:
        return bool(self.entries)

    def markdown(self) -> str:
        return "\n".join(f"- {entry}" for entry in self.shown)

    def text(self) -> str:
        return "\n".join(map(escape.without_markup, self.shown))


class Table(Listing):
    """Leaves out empty columns. `remarks` has, for each row, the lines of Markdown to put under it."""

    def __init__(
        self,
        title: str,
        headers: Sequence[str],
        rows: Sequence[Sequence[str]],
        remarks: Sequence[Sequence[str]] = (),
    ) -> None:
        used = [any(column) for column in zip(*rows, strict=True)]
        self.headers, *self.rows = (list(compress(row, used)) for row in (headers, *rows))
        self.remarks = remarks or [()] * len(rows)
        head, rule, *lines = tables.markdown_lines(self.headers, self.rows)
        self.header = f"{head}\n{rule}"
        super().__init__(title, map(_with_remarks, lines, self.remarks))

    def markdown(self) -> str:
        title = f"**{escape.prose(self.title)}**\n\n" if self.title else ""
        return "\n".join([title + self.header, *self.shown])

    def text(self) -> str:
        """The title takes the place of the first column's header."""
        rows = self.rows[: self.kept]
        head, *lines = tables.text_lines([self.title or self.headers[0], *self.headers[1:]], rows)
        block = [click.style(head, bold=True)]
        for line, row, remarks in zip(lines, rows, self.remarks, strict=False):
            block.append(click.style(line, fg="red" if tables.Strong in map(type, row) else None))
            block += [f"    {escape.without_markup(remark)}" for remark in remarks]
        return "\n".join(block)


def _with_remarks(row: str, remarks: Sequence[str]) -> str:
    return row.replace(" |", escape.in_table("<br>↳ ".join(["", *remarks])) + " |", 1)


Block = str | Listing


def title(markdown: str, output_format: str) -> str:
    return f"### {markdown}" if output_format == "markdown" else markdown


def write(blocks: Iterable[Block], output_format: str, *, color: bool = False) -> str:
    """Return the blocks that hold anything as `markdown` or `text`, without a final newline."""
    filled = [block for block in blocks if block and (isinstance(block, str) or block.kept)]
    if output_format == "markdown":
        return "\n\n".join(block if isinstance(block, str) else block.markdown() for block in filled)
    text = "\n\n".join(
        escape.without_markup(block) if isinstance(block, str) else block.text() for block in filled
    )
    # A CI runner obeys a line that starts with "::", indented or not.
    return re.sub(r"(?m)^ *(?=::)", r"\g<0>| ", text if color else click.unstyle(text))

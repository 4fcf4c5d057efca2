"""Writes rows as aligned text, Markdown, CSV or JSON, and values as a chart of one line."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from perfbot.text import escape

_QUANTITY = re.compile(r"[-+±]?\d[\d,]*(\.\d+)?(e[-+]?\d+)?[%×]?( [^\s()]+)?")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?([eE][-+]?\d+)?%?")
# Longer ids are clipped. A longer cell of another kind does not widen its column.
WIDEST_COLUMN = 200
BARS = "▁▂▃▄▅▆▇█"
# The bars span at least this part of the values' size, or noise of 0.1% would look like a cliff.
LEAST_SPAN = 0.05


class Code(str):
    """A cell that Markdown shows as code, such as a case's id."""


class Strong(str):
    """A cell that calls for action: bold in Markdown, and its row red in a terminal."""


def render(headers: Sequence[str], rows: Iterable[Sequence[object]], output_format: str) -> str:
    """The table as `text`, `markdown`, `csv` or `json`, without a final newline. None is an empty cell."""
    if output_format == "json":
        return as_json(headers, rows)
    if output_format == "csv":
        return as_csv(headers, rows)
    write = markdown_lines if output_format == "markdown" else text_lines
    return "\n".join(write(headers, rows))


def text_lines(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """The header, then one line for each row. Numbers align to the right."""
    cells = [[escape.plain(_text(value), _limit(value)) for value in row] for row in (headers, *rows)]
    columns = []
    for column in zip(*cells, strict=True):
        width = max((size for size in map(cell_len, column) if size <= WIDEST_COLUMN), default=0)
        right = _is_numeric(column[1:])
        gaps = (" " * (width - cell_len(text)) for text in column)
        columns.append([gap + text if right else text + gap for gap, text in zip(gaps, column, strict=True)])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def markdown_lines(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Two lines of header, then one for each row."""
    head, *body = ([*map(_markdown, row)] for row in (headers, *rows))
    rule = ["--:" if _is_numeric(column[1:]) else "---" for column in zip(head, *body, strict=True)]
    return [f"| {' | '.join(row)} |" for row in (head, rule, *body)]


def _markdown(value: object) -> str:
    write = escape.code if isinstance(value, Code) and value else escape.prose
    text = escape.in_table(write(_text(value), _limit(value)))
    return f"**{text}**" if isinstance(value, Strong) else text


def _limit(value: object) -> int | None:
    return WIDEST_COLUMN if isinstance(value, Code) else None


def as_csv(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = []
    for row in (headers, *rows):
        line = io.StringIO()
        # With this terminator the writer quotes both kinds of line break.
        csv.writer(line, lineterminator="\r\n").writerow(map(_not_a_formula, row))
        lines.append(line.getvalue().removesuffix("\r\n"))
    return "\n".join(lines)


def as_json(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A list of objects. A repeated column name gets a number, and what JSON lacks becomes a string."""
    keys: list[str] = []
    for header in headers:
        key, number = header, 1
        while key in keys or (number > 1 and key in headers):
            number += 1
            key = f"{header}_{number}"
        keys.append(key)
    return json.dumps([dict(zip(keys, map(_json_value, row), strict=True)) for row in rows], indent=2)


def _json_value(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value.hex() if isinstance(value, bytes) else value


def _not_a_formula(value: object) -> str:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    text = _text(value).replace("\0", "\\x00")
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if risky and isinstance(value, str) and not _NUMBER.fullmatch(text) else text


def _text(value: object) -> str:
    return "" if value is None else value.hex() if isinstance(value, bytes) else str(value)


def _is_numeric(column: Sequence[str]) -> bool:
    return any(column) and all(_QUANTITY.fullmatch(text) for text in column if text)


def sparkline(values: Iterable[float]) -> str:
    """One bar for each finite value."""
    finite = [value for value in values if math.isfinite(value)]
    size = max(map(abs, finite), default=0.0) or 1.0
    scaled = [value / size for value in finite]
    low = min(scaled, default=0.0)
    span = max(max(scaled, default=0.0) - low, LEAST_SPAN)
    return "".join(BARS[round((value - low) / span * (len(BARS) - 1))] for value in scaled)

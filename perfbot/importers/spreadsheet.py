"""CSV as people and spreadsheets write it: finds the table in a file, and reads its numbers."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from perfbot.importers.model import Ambiguous, Unreadable, quote

SEPARATORS = ",;\t|"
# How far down the header may be.
TITLE_ROWS = 100
TITLE_CHARACTERS = 100_000
# Each column's names. Where a file has several of them, the earliest in the list is the column.
COLUMNS = {
    "commit": "commit commitid commitsha commithash sha gitsha gitcommit githash hash revision rev",
    "date": "date committedat commitdate timestamp datetime",
    "benchmark": "benchmark benchmarkname benchmarks name test testname",
    "value": "value values result",
    "unit": "unit units",
    "metric": "metric",
    "machine": "machine",
    "variant": "variant",
    "params": "params parameters",
    "branch": "branch",
    "higher_is_better": "higherisbetter",
}
NEEDED = ("commit", "benchmark", "value", "unit")
# As in "Value (ms)".
BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]\s*$")
# What stands where a benchmark gave no number.
MISSING = re.compile(
    r"(?i)[-–—]*|n/?a|-?(nan|inf)|infinity|null|none|failed|skipped|error|timeout|oom|#n/a|#.+[!?]"
)
TIDY = str.maketrans({"−": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "'": " ", "’": " ", "．": "."})


@dataclass(frozen=True)
class Sheet:
    text: str
    separator: str
    header: list[str]
    header_line: int
    # Positions, by the keys of COLUMNS.
    columns: dict[str, int]

    @classmethod
    def find(cls, text: str) -> "Sheet | None":
        """The header is the first row that names the most known columns, and two at least."""
        best = None
        for separator in SEPARATORS:
            lines = islice(io.StringIO(text[:TITLE_CHARACTERS].replace("\0", ""), newline=""), TITLE_ROWS)
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
            for row in reader:
                columns = _columns(row)
                if len(columns) > (len(best.columns) if best else 1):
                    best = cls(text, separator, [cell.strip() for cell in row], reader.line_num, columns)
        return best

    def check_header(self) -> None:
        names = [plain(cell) for cell in self.header]
        for position in self.columns.values():
            if names.count(names[position]) > 1:
                raise Unreadable(
                    f"line {self.header_line}: two columns are named {quote(self.header[position])}. "
                    "Remove or rename one."
                )

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row below the header that is not empty, with its first line's number."""
        # A stream of bytes, because StringIO takes four bytes for each character.
        lines = io.TextIOWrapper(io.BytesIO(self.text.rstrip("\x1a").encode()), "utf-8", newline="")
        reader = csv.reader(
            islice(lines, self.header_line, None), delimiter=self.separator, skipinitialspace=True
        )
        line = self.header_line + 1
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                last = self.header_line + reader.line_num
                if last > line and self._swallows_rows(cells):
                    raise csv.Error("a cell runs over the rows below it")
                if any(cells):
                    yield line, cells
                line = last + 1
        except csv.Error as error:
            raise Unreadable(f"line {line}: {error}. Look there for a quote that is not closed.") from None

    def _swallows_rows(self, cells: list[str]) -> bool:
        further = (line for cell in cells for line in cell.splitlines()[1:])
        return any(line.count(self.separator) >= len(self.header) - 1 for line in further)

    def repeats_header(self, row: list[str]) -> bool:
        return _columns(row) == self.columns


def plain(name: str) -> str:
    """A column's name without its letter case, punctuation or unit."""
    return re.sub(r"[\W_]", "", BRACKETED.sub("", name[:200]).casefold())


def _columns(row: list[str]) -> dict[str, int]:
    names = {plain(cell): position for position, cell in enumerate(row)}
    # A later entry replaces an earlier one, so the preferred name comes last.
    return {
        column: names[name]
        for column, known in COLUMNS.items()
        for name in known.split()[::-1]
        if name in names
    }


def _pattern(decimal: str, group: str) -> re.Pattern[str]:
    # Groups of two are India's. A number with an exponent has no groups.
    grouped = rf"[1-9]\d{{0,2}}(?:[{group} ]\d{{2,3}})*[{group} ]\d{{3}}(?:[{decimal}]\d*)?"
    return re.compile(rf"[+-]?(?:{grouped}|(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?)")


PATTERNS = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}
EITHER = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def mark_shown(text: str) -> str | None:
    """The decimal mark, if this number can be read with one only."""
    text = text.translate(TIDY).strip()
    fitting = [mark for mark, pattern in PATTERNS.items() if pattern.fullmatch(text)]
    return fitting[0] if len(fitting) == 1 else None


def whole_or_text(text: str) -> int | str:
    """A parameter. Only a plain whole number becomes one, so that 3.10 stays apart from 3.1."""
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) else text


def parse_number(text: str, mark: str | None) -> float | None:
    """None for a cell that says there is no number. `mark` is the column's decimal mark, if it is known."""
    if MISSING.fullmatch(text):
        return None
    tidy = text.translate(TIDY).strip()
    if not mark and EITHER.fullmatch(tidy):
        raise Ambiguous(
            f"the value {quote(text)} could have a decimal mark or a thousands separator. "
            "Pass --decimal point or --decimal comma."
        )
    if not PATTERNS[mark or "point"].fullmatch(tidy):
        with_mark = f" with a decimal {mark}, as the others are" if mark_shown(text) else ""
        raise ValueError(f"the value {quote(text)} is not a number{with_mark}")
    tidy = tidy.replace(" ", "")
    return float(tidy.replace(".", "").replace(",", ".") if mark == "comma" else tidy.replace(",", ""))

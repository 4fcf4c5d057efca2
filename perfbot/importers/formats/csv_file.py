"""CSV with the columns commit,date,benchmark,value,unit, as a script or a spreadsheet saves it."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import msgspec

from perfbot.importers import model
from perfbot.importers.dates import order_shown, parse_date
from perfbot.importers.document import SourceFile
from perfbot.importers.model import (
    Ambiguous,
    Batch,
    ImportedFile,
    ImportedSeries,
    Unreadable,
    quote,
    series_of,
)
from perfbot.importers.spreadsheet import (
    BRACKETED,
    COLUMNS,
    NEEDED,
    Sheet,
    mark_shown,
    parse_number,
    plain,
    whole_or_text,
)
from perfbot.metrics import BUILT_IN
from perfbot.records import Machine
from perfbot.text.names import tidy
from perfbot.units import parse_unit

NAME = "csv"
DAY = 86400
MOST_BRACKETS = 50
# The decimal mark that goes with a separator, where no value shows which it is.
USUAL_MARK = {(",", "."): "point", (";", ","): "comma"}
TRUTH = {"": None, "true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# Columns that differ between reruns of one case, and so do not tell cases apart.
RERUNS = {"run", "runid", "rerun", "repeat", "repetition", "rep", "trial", "attempt"}
REMARKS = {
    "stdev",
    "stddev",
    "std",
    "min",
    "max",
    "mean",
    "median",
    "range",
    "note",
    "notes",
    "comment",
    "url",
}
FAR_APART = 3
SUMS = {"total", "totals", "sum", "subtotal", "grandtotal", "average", "mean"}


def recognises(document: SourceFile) -> bool:
    # A title may start with a square bracket, but what starts with a brace is JSON that was cut short.
    is_json = document.json or (document.json_fault and not document.text.lstrip().startswith("["))
    return not is_json and Sheet.find(document.text) is not None


def read(document: SourceFile, reading: ImportedFile) -> None:
    table = Sheet.find(document.text)
    assert table
    if document.text.count("\n") > model.MAX_RESULTS + table.header_line:
        raise Unreadable(f"it is over the limit of {model.MAX_RESULTS:,} rows. Split it.")
    rows = _Rows(table, reading)
    for line, row in table.rows():
        try:
            rows.add(line, row)
        except Ambiguous as error:
            raise Unreadable(f"line {line}: {error}") from None
        except (ValueError, Unreadable) as error:
            if table.repeats_header(row):
                reading.leave_out("repeats of the header", f"line {line}")
            elif rows.is_remark(row):
                reading.leave_out("notes and totals", f"line {line}")
            elif reading.options.skip_invalid:
                reading.leave_out("invalid rows", f"line {line} ({error})")
            else:
                problem = f"{error} Or" if isinstance(error, Unreadable) else f"{error}. Correct it, or"
                raise Unreadable(
                    f"line {line}: {problem} pass --skip-invalid to leave such rows out."
                ) from None
    rows.check_repeats()


class _Rows:
    """Reads rows by the conventions of their file."""

    def __init__(self, table: Sheet, reading: ImportedFile) -> None:
        self.table, self.reading = table, reading
        options, columns = reading.options, table.columns
        table.check_header()
        bracketed = BRACKETED.search(table.header[columns["value"]][:200]) if "value" in columns else None
        self.unit = options.unit or (bracketed[1] if bracketed else "")
        self._check_columns()
        self.param_positions, self.unread_positions = self._spare_positions()
        # The unread cells of the first row of each result, and the unread columns that differed in a later one.
        self.unread: dict[tuple[str, str, int], list[str]] = {}
        self.telling: set[int] = set()
        self.width = len(table.header)
        self.needed = max(columns[name] for name in ("commit", "benchmark", "value") if name in columns) + 1
        # A column that the file lacks reads as the empty cell that is added to each row.
        self.positions = [columns.get(name, -1) for name in COLUMNS]
        self.mark = options.decimal or self._convention("value", mark_shown)
        order = options.date_order or self._convention("date", order_shown)
        self.parse_date = cache(partial(parse_date, order=order))
        self.series = cache(self._series)
        self.batches: dict[tuple[str, int | None, str, str], Batch] = {}

    def add(self, line: int, row: list[str]) -> None:
        if len(row) < self.needed or any(row[self.width :]):
            hint = " (a separator inside a cell needs quotes around the cell)" * (len(row) > self.width)
            raise ValueError(f"it has {len(row)} cells, and the header has {self.width}{hint}")
        cells = row + [""] * max(self.width + 1 - len(row), 1)
        commit, date, name, text, unit, metric, machine, variant, params, branch, higher = [
            cells[position] for position in self.positions
        ]
        mark = self.mark or USUAL_MARK.get((self.table.separator, "," if "," in text else "."))
        value = parse_number(text, mark)
        if value is None and name:
            return self.reading.leave_out("rows without a value", f"line {line}")
        if plain(commit or name) in SUMS and "commit" in self.table.columns:
            raise ValueError("it is a total")
        series = self.series(
            name, unit, metric, variant, params, higher, *[cells[at] for at in self.param_positions]
        )
        batch = self._batch(line, commit, self.parse_date(date) if date else None, machine, branch)
        if self.unread_positions:
            own = [cells[at] for at in self.unread_positions]
            first = self.unread.setdefault((commit, machine, id(series)), own)
            self.telling.update(
                at for at, a, b in zip(self.unread_positions, first, own, strict=True) if a != b
            )
        # A spreadsheet keeps five digits or more, but only three in scientific notation.
        self.reading.add(batch, series, value, rounded_to=3 if "E" in text else 5)

    def check_repeats(self) -> None:
        """Rows with one name at one commit are taken for reruns, unless the file shows that they are not."""
        if self.telling:
            names = [quote(self.table.header[at]) for at in sorted(self.telling)]
            raise Unreadable(
                f"rows of one benchmark at one commit differ in {' and '.join(names)}. If that makes them "
                f"different cases, pass --param {names[0]}. If they are reruns, pass --ignore {names[0]}."
            )
        if self.reading.options.ignored_columns or RERUNS.intersection(map(plain, self.table.header)):
            return
        apart: Counter[str] = Counter()
        for batch in self.reading.batches:
            first: dict[int, float] = {}
            for point in batch.points:
                other = first.setdefault(id(point.series), point.value)
                if other != point.value and 0 < min(other, point.value) * FAR_APART < max(other, point.value):
                    apart[point.series.id] += 1
        if apart and 2 * max(apart.values()) > max(len(self.reading.batches), 2):
            raise Unreadable(
                f"{quote(apart.most_common(1)[0][0])} comes more than once at most commits, with values too far "
                "apart for reruns. Give each its own name or, if they are reruns, add a column `run`."
            )

    def is_remark(self, row: list[str]) -> bool:
        """Whether a row that is no result is a note or a sum, rather than a result that lost cells."""
        filled = [cell for cell in row if cell]
        if filled[0].startswith("#") or plain(filled[0]) in SUMS:
            return True
        is_data = re.match(r"[0-9a-fA-F]{4,}\b|[\d.,]+$", filled[0]) or "\n" in filled[0]
        return len(filled) == 1 and not is_data

    def _batch(self, line: int, commit: str, when: int | None, machine: str, branch: str) -> Batch:
        # Spreadsheets drop seconds, or the whole time, so only the day tells one run from another.
        key = (commit, when and when // DAY, machine, branch)
        batch = self.batches.get(key)
        if batch is None:
            batch = self.batches[key] = Batch(
                # Both wrappings keep a spreadsheet from reading an id as a number.
                commit=commit.lstrip("'=").strip('"'),
                committed_at=when,
                measured_at=when,
                leeway=DAY - 1,
                machine=Machine(name=tidy(machine)) if machine else model.UNNAMED_MACHINE,
                machine_is_named=bool(machine),
                branch=branch,
                line=line,
            )
        elif when and batch.measured_at and when < batch.measured_at:
            batch.committed_at = batch.measured_at = when
        return batch

    def _series(
        self, name: str, unit: str, metric: str, variant: str, params: str, higher: str, *more: str
    ) -> ImportedSeries:
        unit = tidy(unit)
        if not name:
            raise ValueError("it has no benchmark name")
        if not (unit or self.unit):
            raise ValueError("it has no unit (--unit gives one to such rows)")
        if not unit.isprintable():
            raise ValueError(f"the unit {quote(unit)} holds a control character")
        if higher.lower() not in TRUTH:
            raise ValueError(f"higher_is_better is {quote(higher)}, not true or false")
        if params.count("[") + params.count("{") > MOST_BRACKETS:
            raise ValueError(f"params holds over {MOST_BRACKETS} lists and objects")
        try:
            values = msgspec.json.decode(params, type=dict[str, Any]) if params else {}
        except (msgspec.MsgspecError, RecursionError):
            raise ValueError(f'params is {quote(params)}, not JSON such as {{"batch_size": 8}}') from None
        for position, cell in zip(self.param_positions, more, strict=True):
            if cell:
                values[self.table.header[position]] = whole_or_text(cell)
        metric = tidy(metric).lower().replace(" ", "_")
        direction = TRUTH[higher.lower()]
        if direction is None and metric in BUILT_IN:
            direction = BUILT_IN[metric].higher_is_better
        parsed = parse_unit(unit or self.unit)
        if direction is not None:
            parsed = parsed._replace(higher_is_better=direction)
        return series_of(name, parsed, values, variant=variant or None, metric=metric)

    def _check_columns(self) -> None:
        table = self.table
        given = {"commit": self.reading.options.commit, "unit": self.unit}
        missing = [name for name in NEEDED if name not in table.columns and not given.get(name)]
        if missing:
            options = " and ".join(f"--{name}" for name in missing if name in given)
            raise Unreadable(
                f"line {table.header_line}: the header lacks `{'`, `'.join(missing)}`, "
                f"and has {', '.join(map(quote, table.header[:20]))}. "
                f"Use the columns commit,date,benchmark,value,unit{f', or pass {options}' if options else ''}."
            )

    def _spare_positions(self) -> tuple[list[int], list[int]]:
        """The columns that are parameters, and the unread ones that may tell rows apart."""
        table, options = self.table, self.reading.options
        spare = {
            at: plain(name)
            for at, name in enumerate(table.header)
            if name and at not in table.columns.values()
        }
        for option, names in (("--param", options.param_columns), ("--ignore", options.ignored_columns)):
            if absent := [name for name in names if plain(name) not in spare.values()]:
                raise Unreadable(f"it has no spare column {quote(absent[0])}. Check {option}.")
        params = [at for at, name in spare.items() if name in map(plain, options.param_columns)]
        unread = [at for at in spare if at not in params]
        for at in unread:
            reason = "columns that are not read (--param COLUMN makes one a parameter)"
            self.reading.leave_out(reason, quote(table.header[at]))
        harmless = {*RERUNS, *REMARKS, *map(plain, options.ignored_columns)}
        return params, [at for at in unread if spare[at] not in harmless]

    def _convention(self, column: str, shown: Callable[[str], str | None]) -> str | None:
        """What the first cell that can be read in one way only says about its whole column."""
        position = self.table.columns.get(column)
        if position is None:
            return None
        cells = (row[position] for _, row in self.table.rows() if len(row) > position)
        return next((found for cell in cells if not cell.isdigit() and (found := shown(cell))), None)

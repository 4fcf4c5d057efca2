"""Dates as tools, people and spreadsheets write them. One without a time zone counts as UTC."""

import re
from datetime import datetime, timezone

from dateutil import parser

from perfbot.importers.model import Ambiguous, quote

LATEST = datetime(2200, 1, 1, tzinfo=timezone.utc).timestamp()
# Spreadsheets count days from the end of 1899.
SERIAL_1970 = 25569
ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\dZ?")
COMPACT = r"(19|20|21)\d{6}([T_-]?\d{6})?"
# Such as 25/02/2024, whose first two numbers are the day and the month in either order.
YEAR_LAST = re.compile(r"(?<![\d/.:-])(\d\d?)([/. -]) *(\d\d?)[/. -] *\d\d")
# What dateutil would misread, and a spelling that it reads. It takes GMT+2 for two hours behind.
RESPELLINGS = {
    r"(UTC|GMT) ?(?=[+-])|\b(TUES|THURS?)\b|\.(?=M\b)|(?<=\.M)\.": "",
    "[年月]": "-",
    "日": " ",
    r"(?<=\d{8})[_-]": "T",
}


def parse_moment(text: str | None) -> int | None:
    """Seconds since 1970 of a date that a tool wrote, or None if it gave no clear one."""
    try:
        return parse_date(text or "")
    except ValueError:
        return None


def from_milliseconds(value: float | None) -> int | None:
    return int(value / 1000) if value and 0 < value / 1000 < LATEST else None


def parse_date(text: str, order: str | None = None) -> int:
    """Seconds since 1970. `order` is dmy or mdy, for dates with the year last."""
    try:
        seconds = _seconds(text.upper(), order)
    except Ambiguous:
        raise
    except (ValueError, ArithmeticError):
        seconds = -1
    if not 0 <= seconds < LATEST:
        in_order = f" in the order {order}" if order else ""
        raise ValueError(f"{quote(text)} is not a date{in_order} from 1970 on, such as 2024-01-31")
    return int(seconds)


def order_shown(text: str) -> str | None:
    """The order of day and month, if this date can be read in one only."""
    match = YEAR_LAST.search(text)
    first, second = (int(match[1]), int(match[3])) if match else (0, 0)
    return "dmy" if second <= 12 < first <= 31 else "mdy" if first <= 12 < second <= 31 else None


def _seconds(text: str, order: str | None) -> float:
    if re.fullmatch(r"\d+([.,]\d+)?", text) and not re.fullmatch(COMPACT, text):
        # A spreadsheet's day count, or seconds or milliseconds since 1970.
        number = float(text.replace(",", "."))
        if number < 1e8:
            return round((number - SERIAL_1970) * 86400)
        return number if number < 1e11 else number / 1000
    if ISO.fullmatch(text):
        # The usual form, which this reads ten times as fast.
        return parser.isoparse(text.removesuffix("Z") + "Z").timestamp()
    for pattern, spelling in RESPELLINGS.items():
        text = re.sub(pattern, spelling, text)
    if match := YEAR_LAST.search(text):
        shown = order_shown(text)
        # Only countries that put the day first write dates with points.
        order = order or shown or ("dmy" if match[2] == "." else None)
        if not order and int(match[1]) != int(match[3]):
            raise Ambiguous(
                f"the date {quote(text)} could have the day or the month first. "
                "Pass --date-order dmy or --date-order mdy."
            )
        if shown not in (None, order):
            raise ValueError
    # dateutil fills in what a date lacks, which then differs between two defaults.
    moment, other = (
        parser.parse(
            text, default=datetime(n, n, n), dayfirst=bool(match) and order == "dmy", tzinfos=_offset
        )
        for n in (1, 3)
    )
    return moment.timestamp() if moment == other else -1


def _offset(zone: str | None, seconds: int | None) -> int:
    if zone and seconds is None:
        raise ValueError
    return seconds or 0

"""A file as text, and as JSON where it is JSON."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from perfbot.files import decode_text
from perfbot.importers.model import Unreadable

MAX_FILE_BYTES = 512 * 2**20
# JSON, alone or as the value in a line of JavaScript such as data.js.
JSON_START = re.compile(r"\s*(?:window\.\w+\s*=\s*|(?=[{\[]))")
# What comes between the objects of JSON Lines.
MORE = re.compile(r"[ \t\r]*\n\s*(?={)")

Shape = TypeVar("Shape")


@dataclass(frozen=True)
class SourceFile:
    path: Path
    text: str
    # Empty unless the file holds a JSON object. JSON Lines are an object with a key for each line.
    json: dict[str, Any]
    # Why a file that starts like JSON is not JSON.
    json_fault: str | None = None

    @classmethod
    def load(cls, path: Path) -> "SourceFile":
        try:
            with path.open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise Unreadable(f"cannot read it: {error.strerror}. Check the path.") from None
        if len(data) > MAX_FILE_BYTES:
            raise Unreadable(f"it is over the limit of {MAX_FILE_BYTES >> 20} MB. Split it.")
        text = _decode(data)
        return cls(path, text, *_parse_json(text))


def neighbour(path: Path) -> dict[str, Any]:
    """The JSON object in a file that describes others, or an empty one if there is no such file."""
    return _neighbour(path, path.stat().st_mtime_ns) if path.is_file() else {}


@lru_cache(maxsize=8)
def _neighbour(path: Path, modified: int) -> dict[str, Any]:
    """Every result file of a folder needs the same descriptions."""
    document = SourceFile.load(path)
    if not document.json:
        fault = document.json_fault or "it holds no JSON object"
        raise Unreadable(f"it needs {path}, which is broken: {fault}. Restore that file.")
    return document.json


def shaped(value: Any, shape: type[Shape]) -> Shape:
    """Checks JSON against the part of a format that is read."""
    try:
        return msgspec.convert(value, shape, strict=False)
    except (msgspec.ValidationError, OverflowError) as error:
        problem = str(error).replace("$.", "")
        raise Unreadable(f"{problem}. Correct that value, or write the file again with its tool.") from None


def _decode(data: bytes) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise Unreadable("it is a workbook or an archive. Save it as CSV, or unpack it.")
    try:
        return decode_text(data)
    except UnicodeError:
        raise Unreadable('it is not UTF-8 text. Save it as UTF-8 (in Excel, as "CSV UTF-8").') from None


def _parse_json(text: str) -> tuple[dict[str, Any], str | None]:
    start = JSON_START.match(text)
    if not start:
        return {}, None
    try:
        # The standard decoder, because asv and Google Benchmark write NaN.
        decoder = json.JSONDecoder()
        value, end = decoder.raw_decode(text, start.end())
        lines = [value]
        while more := MORE.match(text, end):
            line, end = decoder.raw_decode(text, more.end())
            lines.append(line)
        if text[end:].strip("; \t\r\n\x1a"):
            raise json.JSONDecodeError("Extra data", text, end)
        if lines[1:]:
            value = {f"line {number}": line for number, line in enumerate(lines, 1)}
        if re.search(r"\\u[dD][89a-fA-F]", text):
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeError:
        return {}, "a \\u escape in it is half of a character"
    except RecursionError:
        return {}, "it is nested too deeply"
    except ValueError as error:
        return {}, str(error)
    return value if isinstance(value, dict) else {}, None

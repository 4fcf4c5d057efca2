"""What an import did, as text, Markdown or JSON."""

import re
from collections import Counter

from msgspec import Struct

from perfbot.records import FORMAT, to_json
from perfbot.store.importers.model import Reading

MOST_FILES_SHOWN = 20


class LeftOut(Struct, frozen=True, kw_only=True):
    reason: str
    count: int
    example: str

    def describe(self) -> str:
        return _printable(f"{self.reason}: {self.count:,}, such as {self.example}")


class FileSummary(Struct, frozen=True, kw_only=True):
    path: str
    format: str
    results: int
    added: int


class Summary(Struct, frozen=True, kw_only=True):
    """A result is one value: one row of the `results` view."""

    format: int = FORMAT
    results: int
    added: int
    already_stored: int
    commits: int
    commits_not_in_repository: int
    benchmarks: int
    machines: list[str]
    files: list[FileSummary]
    left_out: list[LeftOut]
    warnings: list[str]


def left_out(readings: list[Reading]) -> list[LeftOut]:
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for reading in readings:
        counts.update(reading.left_out)
        for reason, example in reading.examples.items():
            examples.setdefault(reason, f"{example[:200]} in {_path(reading)}" if example else _path(reading))
    return [LeftOut(reason=reason, count=count, example=examples[reason]) for reason, count in counts.items()]


def summarise(readings: list[Reading], lacking: set[str]) -> Summary:
    files = [
        FileSummary(
            path=_path(reading),
            format=reading.format,
            results=sum(len(batch.points) for batch in reading.batches),
            added=reading.added,
        )
        for reading in readings
        if reading.format
    ]
    batches = [batch for reading in readings for batch in reading.batches]
    results, added = sum(file.results for file in files), sum(file.added for file in files)
    return Summary(
        results=results,
        added=added,
        already_stored=results - added,
        commits=len({batch.commit for batch in batches}),
        commits_not_in_repository=len(lacking),
        benchmarks=len({point.series.benchmark for batch in batches for point in batch.points}),
        machines=sorted({batch.machine.name for batch in batches}),
        files=files,
        left_out=left_out(readings),
        warnings=_warnings(readings),
    )


def _warnings(readings: list[Reading]) -> list[str]:
    paths: dict[str, list[str]] = {}
    for reading in readings:
        dirty = any(batch.dirty for batch in reading.batches)
        notes = ["it was measured with uncommitted changes, so trends leave it out unless asked"] * dirty
        for warning in dict.fromkeys(reading.warnings + notes):
            paths.setdefault(warning, []).append(_path(reading))
    return [
        _printable(f"{first}{f' (and {len(others):,} more)' if others else ''}: {warning}.")
        for warning, (first, *others) in paths.items()
    ]


def render(summary: Summary, output_format: str) -> str:
    if output_format == "json":
        return to_json(summary)
    markdown = output_format == "markdown"
    escape = _markdown if markdown else _printable
    machines = ", ".join(summary.machines[:5]) + (", ..." if summary.machines[5:] else "")
    headline = f"Added {_count(summary.added, 'result')}" + (
        f"; {summary.already_stored:,} already stored." if summary.already_stored else "."
    )
    scope = (
        f"Read {_count(summary.benchmarks, 'benchmark')} at {_count(summary.commits, 'commit')}, "
        f"on {_count(len(summary.machines), 'machine')} ({escape(machines)})."
    )
    if summary.commits_not_in_repository:
        scope += f" The repository lacks {summary.commits_not_in_repository:,} of the commits."
    rows = [("File", "Format", "Results", "Added")]
    rows += [(escape(one.path), one.format, f"{one.results:,}", f"{one.added:,}") for one in _shown(summary)]
    blocks = [f"**{headline}** {scope}" if markdown else f"{headline}\n{scope}", _table(rows, markdown)]
    if summary.left_out:
        lines = [f"- {escape(one.describe())}" for one in summary.left_out]
        blocks.append("\n".join(["Left out:\n" if markdown else "Left out:", *lines]))
    return "\n\n".join(blocks)


def _shown(summary: Summary) -> list[FileSummary]:
    """Many files become one row for each format."""
    if len(summary.files) <= MOST_FILES_SHOWN:
        return summary.files
    by_format: dict[str, list[FileSummary]] = {}
    for file in summary.files:
        by_format.setdefault(file.format, []).append(file)
    return [
        FileSummary(
            path=_count(len(files), "file"),
            format=name,
            results=sum(file.results for file in files),
            added=sum(file.added for file in files),
        )
        for name, files in by_format.items()
    ]


def _table(rows: list[tuple[str, str, str, str]], markdown: bool) -> str:
    if markdown:
        ruled = [rows[0], ("---", "---", "--:", "--:"), *rows[1:]]
        return "\n".join(f"| {' | '.join(row)} |" for row in ruled)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<>>", widths, strict=True))
        for row in rows
    )


def _path(reading: Reading) -> str:
    return str(reading.path).encode(errors="replace").decode()


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#@!:])", r"\\\1", _printable(text))

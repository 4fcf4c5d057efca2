"""Takes other tools' results into the store. Each file in `formats/` reads one format."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.importers import commits, merge, sources
from perfbot.importers.model import ImportedFile, LeftOut, Options
from perfbot.records import FORMAT
from perfbot.store import Store

__all__ = ["Options", "Summary", "import_paths"]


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


def _summarise(readings: list[ImportedFile], lacking: set[str], left_out: list[LeftOut]) -> Summary:
    files = [
        FileSummary(
            path=reading.name,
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
        left_out=left_out,
        warnings=_warnings(readings),
    )


def _warnings(readings: list[ImportedFile]) -> list[str]:
    paths: dict[str, list[str]] = {}
    for reading in readings:
        for warning in dict.fromkeys(reading.warnings):
            paths.setdefault(warning, []).append(reading.name)
    return [
        f"{first}{f' (and {len(others):,} more)' if others else ''}: {warning}."
        for warning, (first, *others) in paths.items()
    ]


def import_paths(repository: Repository, paths: Iterable[Path], options: Options) -> Summary:
    """Stores the results that the store lacks. If any file is broken, it stores nothing."""
    default = commits.given(repository, options.commit) if options.commit is not None else None
    left_out: dict[str, LeftOut] = {}
    readings = [reading for path in paths for reading in sources.read_path(path, options, left_out)]
    lacking = commits.settle(repository, readings, default)
    if not any(reading.batches for reading in readings):
        causes = "".join(f" Left out {one.reason}: {one.count:,}." for one in list(left_out.values())[:5])
        raise PerfbotError(f"Found no result to import.{causes} Check that these are the right files.")
    store = Store(repository.project)
    store.add(merge.new_runs(store.files, readings))
    return _summarise(readings, lacking, list(left_out.values()))

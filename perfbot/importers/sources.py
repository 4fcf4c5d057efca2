"""Finds the files under a path, and gives each to the format that recognises it."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import structs

from perfbot.errors import PerfbotError
from perfbot.importers import formats
from perfbot.importers.document import SourceFile
from perfbot.importers.formats import asv
from perfbot.importers.model import (
    MAX_NAME,
    ImportedFile,
    LeftOut,
    Options,
    Unreadable,
    quote,
    series_of,
)

MAX_FILES = 200_000
SUFFIXES = (".json", ".jsonl", ".js", ".csv", ".tsv")
PASSED_OVER = {".git", ".perfbot", ".venv", "node_modules", "__pycache__", "__MACOSX"}


def read_path(path: Path, options: Options, left_out: dict[str, LeftOut]) -> Iterator[ImportedFile]:
    """A file must be in a known format. A folder may hold other files too."""
    for file in _files_under(path) if path.is_dir() else [path]:
        reading = ImportedFile(file, options, left_out)
        try:
            if file == path or (file.suffix.lower() in SUFFIXES and file.is_file()):
                _read(reading, is_named=file == path)
            else:
                reading.leave_out(f"files whose names end in none of {', '.join(SUFFIXES)}")
        except Unreadable as error:
            raise refusal(reading, str(error)) from None
        yield reading


def _files_under(top: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise PerfbotError(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.")

    found: list[Path] = []
    for folder, folders, names in os.walk(top, onerror=refuse):
        # asv keeps whole Python environments beside its results.
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        folders[:] = [] if is_environment else sorted(set(folders) - PASSED_OVER)
        found += [] if is_environment else [Path(folder, name) for name in sorted(names)]
        if len(found) > MAX_FILES:
            raise PerfbotError(f"{top} holds over {MAX_FILES:,} files. Import its subfolders one by one.")
    return found


def _read(reading: ImportedFile, *, is_named: bool) -> None:
    document = SourceFile.load(reading.path)
    reader = next((one for one in formats.readers() if one.recognises(document)), None)
    excuse = not reader and asv.passes_over(document)
    if reader:
        reading.format = reader.NAME
        reader.read(document, reading)
        _name_machines(reading)
        _warn_of_directions(reading)
    elif not is_named and (excuse or not document.json_fault):
        # Broken JSON that nothing excuses may be a result that was cut short.
        reading.leave_out(excuse or "files in no known format")
    elif document.json_fault or not document.text.strip():
        fault = f"not valid JSON: {document.json_fault}" if document.json_fault else "empty"
        raise Unreadable(f"it is {fault}. Write it again with its tool, or leave it out.")
    else:
        known = ", ".join(one.NAME for one in formats.readers())
        raise Unreadable(
            f"it is in none of the formats that perfbot reads: {known}. "
            f"It starts with {quote(document.text.strip()[:200].splitlines()[0])}. "
            "Convert it to CSV with the header commit,date,benchmark,value,unit."
        )


def refusal(reading: ImportedFile, problem: str) -> PerfbotError:
    return PerfbotError(f"{reading.name}: {problem} Nothing was imported.")


def _warn_of_directions(reading: ImportedFile) -> None:
    series = (point.series for batch in reading.batches for point in batch.points)
    if unknown := next((one for one in series if one.unit.higher_is_better is None), None):
        reading.warnings.append(
            f"it does not say whether more {quote(unknown.unit.name)} is better, so history calls a step "
            '"changed"; the setting [directions] can say which'
        )


def _name_machines(reading: ImportedFile) -> None:
    name = reading.options.machine
    for batch in reading.batches:
        own = batch.machine.name
        if max(len(name or own), len(batch.branch or "")) > MAX_NAME:
            raise Unreadable(f"a machine's or a branch's name is over {MAX_NAME:,} characters. Shorten it.")
        if name and name != own:
            batch.machine = structs.replace(batch.machine, name=name)
            # Machines that the file tells apart must not become one series.
            for point in batch.points if batch.machine_is_named else ():
                old = point.series
                point.series = series_of(
                    old.benchmark, old.unit, old.params | {"machine": own}, variant=old.variant
                )

"""Digests what a benchmark uses beside its own source, so that history blames no commit for an edit to it."""

import ast
import contextlib
import hashlib
import re
from dataclasses import replace
from pathlib import Path

from perfbot.measure.workspace import sides
from perfbot.protocol import CaseSpec
from perfbot.settings import Settings


def with_digests(specs: list[CaseSpec], side: sides.Side, settings: Settings) -> list[CaseSpec]:
    """Add to each definition a digest of the helper and data files, and of the rest of the case's own file."""
    benchmark_files = {spec.file for spec in specs}
    files = [
        file
        for file in sorted(sides.files_under_benchmark_paths(side, settings))
        if sides.drives_both_sides(file, benchmark_files, settings)
    ]
    names = {word for spec in specs for word in re.findall(r"\w+", spec.benchmark)}
    digests = {file: _digest(side.folder / file, names) for file in files if (side.folder / file).is_file()}
    own = {file: digests.pop(file, "") for file in benchmark_files}
    shared = hashlib.sha256("".join(digests.values()).encode()).hexdigest()[:8]
    return [replace(spec, definition=f"{spec.definition} {shared}{own[spec.file]}") for spec in specs]


def _digest(path: Path, benchmarks: set[str]) -> str:
    """Comments, imports and the benchmarks themselves are left out, so that adding one marks no other."""
    content = path.read_bytes()
    if path.suffix == ".py":
        with contextlib.suppress(SyntaxError, ValueError):
            content = "".join(
                ast.unparse(node)
                for node in ast.parse(content).body
                if not isinstance(node, ast.Import | ast.ImportFrom)
                and getattr(node, "name", "") not in benchmarks
            ).encode()
    return hashlib.sha256(content).hexdigest()[:8]

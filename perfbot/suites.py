"""How pytest's and asv's benchmark suites are named and recognised. Both halves import this."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Tool = Literal["pytest", "asv"]

# asv finds a benchmark's type from the start of its function's name.
ASV_KIND = re.compile(r"(timeraw|time|peakmem|mem|track)_.|(Timeraw|Time|PeakMem|Mem|Track)[A-Z_].")
# What a file with such benchmarks holds. It is read as text, as the controller imports no user code.
SIGNS: dict[Tool, re.Pattern[bytes]] = {
    "pytest": re.compile(rb"def test\w*\([^)]*benchmark\b|(?<!not )\bmark\.(codspeed_)?benchmark\b"),
    "asv": re.compile(rb"(?m)^[ \t]*def (timeraw|time|peakmem|mem|track)_\w+\("),
}
ASV_CONFIGS = ("asv.conf.json", "asv.conf.jsonc")


@dataclass(frozen=True)
class Suite:
    """An entry of the setting `pytest` or `asv`."""

    tool: Tool
    path: str
    # For pytest: the setting `pytest_args`.
    arguments: Sequence[str] = ()


def shows(tool: Tool, file: Path) -> bool:
    """Whether it looks like a file of that tool's benchmarks."""
    return file.suffix == ".py" and file.is_file() and SIGNS[tool].search(file.read_bytes()) is not None


def asv_kind(function: str) -> str | None:
    match = ASV_KIND.match(function)
    return (match[1] or match[2]).lower() if match else None


def asv_folder(config: Path) -> Path:
    """The `benchmark_dir` of an asv.conf.json, which has comments and so is no JSON."""
    text = config.read_text(errors="replace")
    found = re.search(r"""(?m)^(?:(?!//).)*?\bbenchmark_dir["']?\s*:\s*["']([^"'\0]+)""", text)
    return (config.parent / (found[1] if found else "benchmarks")).resolve()

"""Results in, text out."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from perfbot.errors import PerfbotError
from perfbot.records import FORMAT, Comparison, Run, to_json, without_samples
from perfbot.report.comparison.merge import merge
from perfbot.report.comparison.sweeps import sweeps
from perfbot.report.comparison.wording import headline

__all__ = ["History", "headline", "render"]

# Recent values by (machine name, case id, metric), oldest first.
History = Mapping[tuple[str, str, str], Sequence[float]]


def render(
    result: Run | Sequence[Comparison],
    output_format: str,
    *,
    template: Path | None = None,
    history: History | None = None,
    show_all: bool = False,
    color: bool = False,
) -> str:
    """The report as `text`, `markdown` or `json`, without a final newline.

    `template` replaces the Markdown of comparisons, which is the pull request's comment. Text has what fits
    on a screen, and counts the rest, unless `show_all` is set.
    """
    # Jinja is slow to import.
    from perfbot.report import run
    from perfbot.report.comparison import markdown, terminal

    if output_format not in ("text", "markdown", "json"):
        raise PerfbotError(f"Unknown format {output_format!r}. Use text, markdown or json.")
    if isinstance(result, Run):
        if output_format == "json":
            return to_json(_with_sweeps(without_samples(result)))
        return run.render(result, output_format, show_all=show_all, color=color)
    if output_format == "json":
        parts = [
            _with_sweeps(part.record) | {"missing_shards": part.missing_shards} for part in merge(result)
        ]
        return to_json(parts[0] if len(parts) == 1 else {"format": FORMAT, "comparisons": parts})
    if output_format == "text":
        return terminal.comparisons(result, history or {}, show_all=show_all, color=color)
    return markdown.comment(result, template=template, history=history)


def _with_sweeps(result: Run | Comparison) -> dict[str, Any]:
    return {**msgspec.to_builtins(result), "sweeps": sweeps(result.cases)}

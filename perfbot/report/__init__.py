"""Results in, text out."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from perfbot.errors import PerfbotError
from perfbot.records import Comparison, Run
from perfbot.report.wording import headline

__all__ = ["History", "headline", "render"]

# Recent values by (machine name, case id, metric), oldest first.
History = Mapping[tuple[str, str, str], Sequence[float]]


def render(
    result: Run | Sequence[Comparison],
    output_format: str,
    *,
    template: Path | None = None,
    history: History | None = None,
    color: bool = False,
) -> str:
    """The report as `text`, `markdown` or `json`, without a final newline.

    `template` replaces the Markdown of comparisons, which is the pull request's comment.
    """
    if output_format == "json":
        from perfbot.report import as_json

        return as_json.run(result) if isinstance(result, Run) else as_json.comparisons(result)
    if output_format == "markdown":
        from perfbot.report import markdown

        if isinstance(result, Run):
            return markdown.run(result)
        return markdown.comment(result, template=template, history=history)
    if output_format == "text":
        from perfbot.report import terminal

        if isinstance(result, Run):
            return terminal.run(result, color=color)
        return terminal.comparisons(result, history=history or {}, color=color)
    raise PerfbotError(f"Unknown format {output_format!r}. Use text, markdown or json.")

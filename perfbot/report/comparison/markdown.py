"""The pull request's comment, which a template lays out, cut to the size that GitHub takes."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from perfbot.records import Comparison
from perfbot.report import History
from perfbot.report.comparison import templating, wording
from perfbot.report.comparison.merge import merge
from perfbot.report.comparison.section import Section
from perfbot.report.document import Listing
from perfbot.text import escape

# Each list keeps this many entries before any list gets more.
FAIR_SHARE = 5


def comment(
    comparisons: Sequence[Comparison],
    *,
    limit: int = 60_000,
    template: Path | None = None,
    history: History | None = None,
    repository_url: str | None = None,
    rest_url: str | None = None,
    problems: Sequence[str] = (),
    notices: Sequence[str] = (),
) -> str:
    """The comment, in at most `limit` bytes of UTF-8. What does not fit is counted, and is at `rest_url`.

    `problems` say what is missing, and keep the headline from reading as clean. They and `notices` are
    plain text, in which backticks mark code.
    """
    merged = merge(comparisons)
    url = repository_url and repository_url.rstrip("/")
    sections = [Section(part, history or {}, url, reason_length=max(200, limit // 40)) for part in merged]
    state, headline = wording.verdict(merged, partial(escape.code, limit=120), bool(problems))
    rest = escape.link("the full report", rest_url) if rest_url else "`perfbot report --all`"
    missing = Listing("Problems", map(escape.sentence, problems))
    remarks = Listing("Notices", map(escape.sentence, (*notices, *wording.mixed_commits(merged))))
    visible = [missing, remarks]
    for section in sections:
        visible += [section.failures, section.changed, section.inconclusive, section.notes, section.servers]
    folded: list[Listing] = [listing for section in sections for listing in section.folded]

    def fitted(template: Callable[..., str]) -> str:
        render = partial(
            template,
            state=state,
            headline=headline,
            sections=sections,
            rest=rest,
            problems=missing,
            notices=remarks,
        )
        return _fit(render, visible, folded, limit)

    if template:
        if text := fitted(templating.custom(template)):
            return text
        remarks.entries.append("The custom template's comment was too long, so this is the default one.")
    short = f"### {headline}\n\nThe rest is in {rest}."
    if len(short.encode()) > limit:
        short = wording.verdict(merged, lambda _: "a case", bool(problems))[1][: max(limit, 0)]
    return fitted(templating.default()) or short


def _fit(render: Callable[[], str], visible: list[Listing], folded: list[Listing], limit: int) -> str:
    """Show as many entries as fit, the most pressing first. Return nothing if even no entries are too many."""
    listings = visible + folded
    order = sorted(
        (number >= len(visible), min(index, FAIR_SHARE), number)
        for number, listing in enumerate(listings)
        for index in range(len(listing.entries))
    )

    def with_entries(count: int) -> str:
        kept = Counter(number for *_, number in order[:count])
        for number, listing in enumerate(listings):
            listing.kept = kept[number]
        text = render().strip()
        return text if len(text.encode(errors="replace")) <= limit else ""

    def most_that_fit() -> int:
        return bisect_left(range(1, len(order)), True, key=lambda count: not with_entries(count))

    return with_entries(len(order)) or with_entries(most_that_fit())

"""Comparisons for a terminal: what changed and what needs attention, and of the rest what fits on a screen."""

from collections.abc import Mapping, Sequence

import click

from perfbot.records import Comparison
from perfbot.report import History
from perfbot.report.comparison import wording
from perfbot.report.comparison.merge import merge
from perfbot.report.comparison.section import WORSE, Section
from perfbot.report.comparison.templating import sentences
from perfbot.report.document import Block, Listing, write
from perfbot.text import escape

COLOURS = {"failed": "red", "regressed": "red", "clean": "green"}
SCREEN_LINES = 40
# The entries that a list keeps when it is too long for the screen.
FEW = 8


def comparisons(results: Sequence[Comparison], history: History, *, show_all: bool, color: bool) -> str:
    merged = merge(results)
    blocks: list[Block] = []
    least: dict[Listing, int] = {}
    for section in (Section(part, history, is_brief=not show_all) for part in merged):
        lines = [*section.gaps, section.way_out, *section.scope]
        commits, *_, method = sentences("footer", section.comparison)
        blocks += [
            f"{commits} · {method}",
            section.changed,
            section.inconclusive,
            section.servers,
            *section.folded,
            section.notes,
            section.failures,
            "\n".join(filter(None, lines)),
            section.reproduce and f"To reproduce:\n{section.reproduce}",
        ]
        # No row of a case that got worse is left out.
        worse = sum(case.outcome in WORSE for case in section.comparison.cases)
        least |= {section.changed: max(worse, FEW), section.inconclusive: FEW, section.notes: FEW}
        least |= dict.fromkeys(section.folded, 0)
    state, headline = wording.verdict(merged, escape.code)
    tally = wording.counts(case for part in merged for case in part.comparison.cases)
    blocks += [*wording.mixed_commits(merged), "" if tally in headline else tally]
    return screen(blocks, {} if show_all else least, headline, state, color)


def screen(
    blocks: Sequence[Block], least: Mapping[Listing, int], headline: str, state: str, color: bool
) -> str:
    """Cut each list of `least` to that many entries, unless the screen has room for it. The first get room first.

    The verdict comes last, where the eye rests.
    """

    def written() -> str:
        hidden = [
            f"{escape.prose(listing.title)} ({listing.left_out:,})" for listing in least if listing.left_out
        ]
        rest = f"Not shown without `--all`: {', '.join(hidden)}" if hidden else ""
        return write(
            [*blocks, rest, click.style(headline, fg=COLOURS.get(state, "yellow"), bold=True)],
            "text",
            color=color,
        )

    for listing, count in least.items():
        listing.kept = count
    for listing, count in least.items():
        listing.kept = len(listing.entries)
        if written().count("\n") >= SCREEN_LINES:
            listing.kept = count
    return written()

"""Finds the lines behind a difference in a count. A line that moved, or was reworded, is no difference."""

import difflib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from operator import attrgetter

from perfbot.protocol import CountedLine
from perfbot.records import CountPlace

MOST_PLACES = 10
# What two lines have in common if one became the other, surest first: it stayed, moved within its function, moved
# elsewhere, or was reworded.
MATCHES = (
    attrgetter("file", "function", "text", "above"),
    attrgetter("file", "function", "text"),
    attrgetter("text"),
    attrgetter("file", "function"),
)


def differences(
    metric: str, base: Sequence[CountedLine], head: Sequence[CountedLine], *, has_risen: bool
) -> tuple[CountPlace, ...]:
    """Those that go the way of the total, largest first."""
    old, new = _amounts(metric, base), _amounts(metric, head)
    fewer, more = (old, new) if has_risen else (new, old)
    for key in MATCHES:
        pairs = [(line, other) for line, other in product(+more, +fewer) if key(line) == key(other)]
        for line, other in sorted(pairs, key=_likeness, reverse=True):
            shared = min(more[line], fewer[other])
            more[line] -= shared
            fewer[other] -= shared
    return tuple(
        CountPlace(
            file=line.file,
            line=line.line,
            function=line.function or None,
            change=amount if has_risen else -amount,
            reason=line.reason or None,
            in_repository=line.in_repository,
        )
        for line, amount in (+more).most_common(MOST_PLACES)
    )


def _amounts(metric: str, lines: Sequence[CountedLine]) -> Counter[CountedLine]:
    amounts: Counter[CountedLine] = Counter()
    for line in lines:
        if line.metric == metric:
            amounts[replace(line, amount=0)] += line.amount
    return amounts


def _likeness(pair: tuple[CountedLine, CountedLine]) -> float:
    line, other = pair
    return (line.reason == other.reason) + difflib.SequenceMatcher(None, line.text, other.text).quick_ratio()

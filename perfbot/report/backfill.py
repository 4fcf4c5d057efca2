"""`perfbot backfill`'s progress and report."""

import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from perfbot.history.backfill import Backfill, PastCommit
from perfbot.records import to_json
from perfbot.report import trend
from perfbot.report.comparison import wording
from perfbot.report.comparison.merge import CHANGED, worst_first
from perfbot.report.document import Table, write
from perfbot.text import escape, numbers

log = logging.getLogger(__name__)

QUIET = ("unchanged", "skipped", "unaffected")
COUNTED = {"measured": "measured", "stored": "measured before", "failed": "could not run"}


def progress(total: int) -> Callable[[PastCommit], None]:
    """Return a function that tells of each finished commit, with the time that the rest will take."""
    start = time.monotonic()
    finished = itertools.count(1)

    def tell(past: PastCommit) -> None:
        done = next(finished)
        left = numbers.duration((time.monotonic() - start) * (total - done) / done)
        place = f"{done} of {total}" + (f" ({left} left)" if done < total else "")
        log.info(f"{place}, {past.commit[:8]}: {_result(past)}")

    return tell


def render(result: Backfill, output_format: str, *, show_all: bool = False) -> str:
    """A long report leaves out the commits at which nothing happened, unless `show_all` is set."""
    if output_format == "json":
        return to_json(result)
    total = len(result.commits)
    shown = [past for past in result.commits if show_all or total <= trend.FEW_ROWS or _is_notable(past)]
    rows = [(past.commit[:8], escape.clip(past.subject, 40), _result(past)) for past in shown]
    tally = Counter[str](one.outcome for one in result.commits)
    counts = ", ".join(f"{tally[key]:,} {words}" for key, words in COUNTED.items() if tally[key])
    last = [f"{numbers.count(total, 'commit')}: {counts}."] if total else []
    if len(shown) < total:
        last.append(f"{total - len(shown):,} with nothing new to show are left out: --all lists them.")
    if needed := max(
        (past.comparison.least_budget or 0 for past in result.commits if past.comparison), default=0
    ):
        last.append(
            f"Some verdicts need more time: run it again with --budget {wording.budget_option(needed)}."
        )
    if result.interrupted:
        last.append("It was interrupted. Run the same command again to resume.")
    elif tally["failed"] < total:
        last.append("`perfbot trend` shows the history.")
    return write([Table("", ("Commit", "Subject", "Result"), rows), " ".join(last)], output_format)


def _is_notable(past: PastCommit) -> bool:
    cases = past.comparison.cases if past.comparison else ()
    return bool(past.reason) or any(case.output_change or case.outcome not in QUIET for case in cases)


def _result(one: PastCommit) -> str:
    if one.reason or not one.comparison:
        return f"cannot run. {escape.plain(one.reason, 300)}" if one.reason else COUNTED[one.outcome]
    cases, quote = one.comparison.cases, partial(escape.plain, limit=80)
    parts = [
        f"{quote(case.id)} {wording.what_happened(case, quote)}" for case in worst_first(cases, *CHANGED)[:1]
    ]
    if len(cases) > len(parts):
        parts.append(wording.counts(cases))
    # The counts alone would not say which case to look at, or why.
    if unsure := worst_first(cases, "failed", "over_limit", "inconclusive"):
        why = f" ({escape.plain(unsure[0].reason, 120)})" if unsure[0].reason else ""
        parts.append(f"check {numbers.some([case.id for case in unsure], quote)}{why}")
    if changed := [case.id for case in cases if case.output_change]:
        parts.append(f"output changed: {numbers.some(changed, quote)}")
    return "; ".join(parts)

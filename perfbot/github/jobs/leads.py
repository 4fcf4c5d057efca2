"""The change points that the watch has yet to look into, and its memory of those that it has.

That memory is a set of paths on the data branch, which only ever gains files:

    watch/<machine>/<digest of the case and metric>/<good>-<bad>.json
    watch/<machine>/<digest of the case and metric>/<good>-<bad>.failed-<run>.json
"""

import hashlib
import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta, timezone

import msgspec

from perfbot.github.jobs.hosted import HostedJob
from perfbot.github.jobs.plan import JobPlan, Lead
from perfbot.history import trend
from perfbot.history.records import Series
from perfbot.metrics import BUILT_IN, percentile_of
from perfbot.settings import Settings

log = logging.getLogger(__name__)

# Turning the watch on must not stir up pull requests that everyone has forgotten.
RECENT_DAYS = 30
# For one night. The others wait for the next.
MOST_LEADS = 3
MOST_SERIES = 50
# A lead that cannot be measured is dropped after this many runs.
MOST_ATTEMPTS = 3


def paths(machine: str, lead: Lead, failed_run: str | None = None) -> list[str]:
    name = f"{lead.base}-{lead.head}{f'.failed-{failed_run}' if failed_run else ''}.json"
    return [f"watch/{machine}/{_digest(*series)}/{name}" for series in lead.series]


def choose(
    machine: str, history: Iterable[Series], chain: Sequence[str], files: Iterable[str], chosen: Settings
) -> tuple[Lead, ...]:
    """Return the worst new slowdowns.

    `chain` is the default branch, oldest first, and `files` are the paths on the data branch.
    """
    position = {commit: number for number, commit in enumerate(chain)}
    attempts = _attempts(machine, files, position)
    groups: dict[tuple[str, str, str], list[tuple[float, str, str]]] = defaultdict(list)
    for series in history:
        decides = series.metric in chosen.deciding_metrics or _decides_by_default(series)
        # History's estimate is rough, but a much smaller step could not be confirmed as a regression.
        least = chosen.thresholds.get(series.metric, chosen.threshold) / 100 / 2
        for change in series.changes if decides and series.machine == machine else ():
            good, bad = change.likely_range or (change.previous, change.commit)
            size = math.inf if change.change is None else abs(change.change)
            if (
                change.verdict != "regressed"
                or size < least
                or not {good, bad, change.commit} <= position.keys()
            ):
                continue
            # More points can move a change point a little, which does not make it a new one.
            if attempts[_digest(series.id, series.metric), position[change.commit]] >= MOST_ATTEMPTS:
                continue
            # In a longer range, each case may have a culprit of its own.
            is_one_commit = position[bad] - position[good] == 1
            groups[good, bad, "" if is_one_commit else series.id].append((-size, series.id, series.metric))
    worst_first = sorted(groups.items(), key=lambda group: min(group[1]))
    return tuple(
        Lead(good, bad, tuple((case, metric) for _, case, metric in sorted(members)[:MOST_SERIES]))
        for (good, bad, _), members in worst_first[:MOST_LEADS]
    )


def _decides_by_default(series: Series) -> bool:
    if kind := BUILT_IN.get(series.metric):
        return kind.decides
    if (parts := percentile_of(series.metric)) and (parts[0] in BUILT_IN or parts[1] != 99):
        return False
    # A recorded metric has been measured in a pair, and an imported one has not.
    return any(change.evidence == "paired" for change in series.changes)


def _attempts(machine: str, files: Iterable[str], position: dict[str, int]) -> Counter[tuple[str, int]]:
    """Count the attempts at each series and commit. One that was settled uses up all of them."""
    attempts: Counter[tuple[str, int]] = Counter()
    pattern = rf"(?m)^watch/{machine}/(\w+)/(\w+)-(\w+)(\.failed)?"
    for series, good, bad, failed in re.findall(pattern, "\n".join(files)):
        if good in position and bad in position:
            for place in range(position[good] + 1, position[bad] + 1):
                attempts[series, place] += 1 if failed else MOST_ATTEMPTS
    return attempts


def _digest(case: str, metric: str) -> str:
    return hashlib.sha256(msgspec.json.encode((case, metric))).hexdigest()[:16]


def plan(job: HostedJob) -> JobPlan:
    """Decide on a hosted runner whether the measuring machine is needed at all."""
    chain = job.chain(job.default_branch)[::-1]
    job.receive(chain)
    since = datetime.now(timezone.utc).date() - timedelta(days=RECENT_DAYS)
    series = trend(job.repository.project, branch=chain[-1], since=since).series
    leads = choose(job.machine, series, chain, job.data.files, job.settings)
    if not leads:
        log.info("The history of %s has no new change point.", job.machine)
    return JobPlan(
        machine=job.machine, source="dispatch", pairs=leads, leads=leads, bisect=True, group="watch"
    )

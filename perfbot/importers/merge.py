"""Makes runs of the results that the store lacks.

Results are matched one by one, not file by file, so a file that has grown, been sorted or been renamed adds
only what is new. A stored result matches one result of a file at most: equal repeats are all kept.
"""

import hashlib
import re
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime, timezone
from functools import lru_cache
from itertools import count, groupby, product

import msgspec
from dateutil.parser import isoparse

from perfbot.errors import PerfbotError
from perfbot.git import expand
from perfbot.importers.model import Batch, ImportedFile, ImportedValue
from perfbot.records import CaseResult, Metric, Run, timestamp
from perfbot.store.files import RunFiles
from perfbot.text.names import same_case

# The commit is in the id so that only the runs of the commits being imported have to be read.
RUN_ID = re.compile(r"\d{8}T\d{6}Z-import-\d+-([0-9a-f]+)-[0-9a-f]+")
# Keeps a run file far below the size that can be read back.
MOST_CASES = 10_000
# How many stored results on each side of a value are tried as its unrounded original.
NEIGHBOURS = 8
SPREADSHEET_DIGITS = 5

# Machine, case id, metric, unit.
Key = tuple[str, str, str, str]
# Value, and when it was measured.
Held = tuple[float, int]

_same_case = lru_cache(maxsize=2**17)(same_case)


def new_runs(files: RunFiles, readings: list[ImportedFile]) -> Iterator[Run]:
    """Lazy, so that it reads the store while `Store.add` holds the lock. Counts `added` in the readings."""
    taken = files.ids()
    # An earlier import may have known only a prefix of a commit, so its runs are found by the shortest one.
    stored = defaultdict(list)
    for match in filter(None, map(RUN_ID.fullmatch, taken)):
        stored[match[1][:4]].append(match)
    full = sorted({match[1] for matches in stored.values() for match in matches if len(match[1]) in (40, 64)})

    by_commit: dict[str, list[tuple[int, Batch]]] = defaultdict(list)
    for number, reading in enumerate(readings):
        for batch in reading.batches:
            by_commit[expand(batch.commit, full)].append((number, batch))

    now = int(time.time())
    commits_by_date: Counter[int | None] = Counter()
    for commit, numbered in by_commit.items():
        held = _held(files, [match[0] for match in stored[commit[:4]] if commit.startswith(match[1])])
        # Commits that share a date, or have none, keep the file's order through their runs' ids.
        rank = commits_by_date[numbered[0][1].committed_at]
        commits_by_date[numbered[0][1].committed_at] += 1
        for number, group in groupby(numbered, key=lambda pair: pair[0]):
            batches = [batch for _, batch in group]
            known = _known(held, batches) if held else set()
            equals = Counter((key, value) for key, values in held.items() for value, _ in values)
            for batch in batches:
                points = [point for point in batch.points if id(point) not in known]
                created = next(one for one in (batch.measured_at, batch.committed_at, now) if one is not None)
                readings[number].added += len(points)
                for point in points:
                    held[_key(batch, point)].append((point.value, created))
                yield from _runs(commit, batch, points, created, rank, taken, equals)


def _key(batch: Batch, point: ImportedValue) -> Key:
    return batch.machine.name, _same_case(point.series.id), point.series.unit.metric, point.series.unit.name


def _held(files: RunFiles, run_ids: list[str]) -> dict[Key, list[Held]]:
    held: dict[Key, list[Held]] = defaultdict(list)
    for run_id in run_ids:
        try:
            run = files.read(run_id)
        except PerfbotError:
            # The results of a damaged run count as new.
            continue
        created = int(isoparse(run.created_at).timestamp())
        for case in run.cases:
            for name, metric in case.metrics.items():
                held[run.machine.name, _same_case(case.id), name, metric.unit].append((metric.value, created))
    return held


def _known(held: dict[Key, list[Held]], batches: list[Batch]) -> set[int]:
    """The `id` of each point that is already held."""
    known = set()
    unmatched = {key: sorted(values) for key, values in held.items()}
    # In order of time, so that an early result's only match is not taken by a later one.
    batches = sorted(batches, key=lambda batch: batch.measured_at or 0)
    # Exact copies go first, so that a new result that resembles a stored one does not take its place.
    for is_exact, batch in product((True, False), batches):
        for point in batch.points:
            candidates = [] if id(point) in known else unmatched.get(_key(batch, point), [])
            wanted = point.value, batch.measured_at or 0
            at = bisect_left(candidates, wanted)
            nearby = (
                candidates[at : at + 1] if is_exact else candidates[max(at - NEIGHBOURS, 0) : at + NEIGHBOURS]
            )
            for value, created in sorted(nearby, key=lambda pair: abs(pair[0] - point.value)):
                is_same_time = batch.measured_at is None or abs(batch.measured_at - created) <= batch.leeway
                if (value, created) == wanted or (
                    not is_exact and is_same_time and _same_value(point, value)
                ):
                    del candidates[bisect_left(candidates, (value, created))]
                    known.add(id(point))
                    break
    return known


def _same_value(point: ImportedValue, stored: float) -> bool:
    if point.rounded_to is None:
        return point.value == stored
    return _is_rounding(point.value, stored, point.rounded_to) or _is_rounding(
        stored, point.value, SPREADSHEET_DIGITS
    )


def _is_rounding(short: float, long: float, fewest_digits: int) -> bool:
    # Twelve digits drop the error that converting the unit left.
    digits, exponent = f"{abs(short):.11e}".split("e")
    kept = max(len(digits.rstrip("0")) - 1, fewest_digits)
    return abs(short - long) <= (short and 0.501 * 10.0 ** (int(exponent) - kept + 1))


def _runs(
    commit: str,
    batch: Batch,
    points: list[ImportedValue],
    created: int,
    rank: int,
    taken: set[str],
    equals: Counter[tuple[Key, float]],
) -> Iterator[Run]:
    """A run holds a metric of a case once, so each repeat goes into a further run.

    `equals` counts the commit's results so far, by their value.
    """
    repeats: Counter[tuple[str, str]] = Counter()
    layers: dict[int, dict[str, CaseResult]] = defaultdict(dict)
    for point in points:
        series, unit = point.series, point.series.unit
        layer = repeats[series.id, unit.metric]
        repeats[series.id, unit.metric] += 1
        same = _key(batch, point), point.value
        equals[same] += 1
        metric = Metric(
            repeat=equals[same] - 1,
            unit=unit.name,
            value=point.value,
            higher_is_better=unit.higher_is_better,
            **point.statistics or {},
        )
        case = CaseResult(
            id=series.id,
            benchmark=series.benchmark,
            variant=series.variant,
            params=series.params,
            outcome="ok",
            definition=point.definition,
        )
        layers[layer].setdefault(series.id, case).metrics[unit.metric] = metric
    created_at = _text(created)
    stem = f"{created_at.replace('-', '').replace(':', '')}-import-{rank:07}-{commit}"
    for layer, by_id in layers.items():
        every = tuple(by_id.values())
        for start in range(0, len(every), MOST_CASES):
            cases = every[start : start + MOST_CASES]
            # Clones that import the same file get the same ids, so a sync does not double the runs.
            content = msgspec.json.encode((batch.machine.name, layer, cases))
            ids = (f"{stem}-{hashlib.sha256(b'%d' % n + content).hexdigest()[:16]}" for n in count())
            run_id = next(one for one in ids if one not in taken)
            taken.add(run_id)
            yield Run(
                id=run_id,
                commit=commit,
                imported_as=batch.named,
                committed_at=None if batch.committed_at is None else _text(batch.committed_at),
                created_at=created_at,
                source="import",
                branch=batch.branch or None,
                dirty=batch.dirty,
                machine=batch.machine,
                libraries={name: str(version) for name, version in batch.libraries.items() if version},
                cases=cases,
            )


def _text(seconds: int) -> str:
    return timestamp(datetime.fromtimestamp(seconds, timezone.utc))

"""Reads the stored runs along one branch, and judges each series."""

import bisect
import json
import math
from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import date
from functools import cached_property
from typing import Any

from msgspec.structs import astuple, replace

from perfbot.history import blame, points, timeline
from perfbot.history.branch import Branch
from perfbot.history.catalog import Query
from perfbot.history.changepoints import find_steps
from perfbot.history.records import FailingCase, Latest, Series, Trend
from perfbot.history.stored import SeriesKey
from perfbot.history.timeline import PlacedRun, Window
from perfbot.history.total import Course
from perfbot.store.rows import MeasurementRow
from perfbot.text.names import same_case

# Slow creep is made of steps too small for a comparison to report, and history has the points to see them.
SHARE_OF_THRESHOLD = 0.25
# A case has stopped once its machine has measured this many commits without it. Fewer may be runs with -k.
STOPPED_AFTER = 3


class BranchHistory:
    """The points of a query's series. `threshold` is the smallest change to list, in percent."""

    def __init__(
        self, query: Query, branch: Branch, include: Collection[str] = (), threshold: float | None = None
    ) -> None:
        self.query = query
        self.branch = branch
        self._threshold = threshold
        linked = query.with_other_names()
        keys = {row: key for key, entry in linked.items() for row in entry.rows}
        rows = defaultdict(list)
        for row in query.store.measurements(list(keys)):
            rows[keys[row.series]].append(row)
        # A skip matters only to a series that it interrupts.
        failures = query.store.failures(with_skips_of=[entry.id for entry in linked.values()])
        # Every run of these machines is needed, since those without a case show that it has stopped.
        machines = {key.machine for key in linked} | {row["machine"] for row in failures}
        runs = [PlacedRun(*astuple(run)) for run in query.store.runs() if run.machine in machines]
        self.runs, left_out = timeline.place(runs, branch, include)
        matching = {row.run for key in query.wanted for row in rows[key]}
        self._left_out = dict(Counter(word for run, word in left_out.items() if run in matching))

        for key, entry in linked.items():
            if entry.successor:
                self._carry(rows[key], rows[entry.successor])
        names = {row: (linked[key].benchmark, linked[key].id) for row, key in keys.items()}
        self._shown = {
            key: points.readings(rows.pop(key), self.runs, names, branch) for key in sorted(query.wanted)
        }
        self.judged = {
            key: [reading for reading in shown if not reading.point.aside]
            for key, shown in self._shown.items()
        }

        # As the base of a comparison, a commit ran under another commit's benchmarks.
        own = {key: run for key, run in self.runs.items() if not run.aside and not run.head}
        # By machine, one run of each commit that it measured, oldest first.
        self._commits = defaultdict(list)
        for (machine, _), run in sorted({(run.machine, run.rank): run for run in own.values()}.items()):
            self._commits[machine].append(run)
        # For each case that has ever failed on a machine, its runs, each with its failure or None.
        self._outcomes: dict[tuple[str, str], list[tuple[PlacedRun, Any]]] = defaultdict(list)
        for failure in failures:
            if failure["run"] in own:
                run = own[failure["run"]]
                self._outcomes[run.machine, same_case(failure["case_id"])].append((run, failure))
        for key, readings in self.judged.items():
            if outcomes := self._outcomes.get((key.machine, key.case)):
                outcomes += ((reading.run, None) for reading in readings)

    def _carry(self, old: list[MeasurementRow], new: list[MeasurementRow]) -> None:
        """Moves the results from before a rename. Later ones belong to another case that has taken the name."""
        runs = [self.runs[row.run] for row in new if row.run in self.runs and not self.runs[row.run].aside]
        renamed_at = min((run.rank + bool(run.head) for run in runs), default=math.inf)
        shown = [(self.runs[row.run].rank, row) for row in old if row.run in self.runs]
        new += [row for rank, row in shown if rank < renamed_at]
        old[:] = [row for rank, row in shown if rank >= renamed_at]

    @cached_property
    def courses(self) -> dict[SeriesKey, Course]:
        """Steps are sought in the whole series, so that a narrow window finds the same ones."""
        notes = {key: points.changed_conditions(readings) for key, readings in self.judged.items()}
        values = {key: [reading.point.value for reading in self.judged[key]] for key in notes}
        sampled = [key for key in notes if not self.query.stored[key].exact]
        steps = dict(
            zip(sampled, find_steps([(values[key], list(notes[key])) for key in sampled]), strict=True)
        )
        courses = {}
        for key, readings in self.judged.items():
            entry = self.query.stored[key]
            threshold = smallest = self._threshold
            if threshold is None or smallest is None:
                threshold = self.query.config.threshold_for(key.metric)
                smallest = threshold * SHARE_OF_THRESHOLD
            own_steps = blame.exact_steps(values[key]) if entry.exact else steps[key]
            events = blame.attribute(readings, own_steps, notes[key], entry.higher_is_better, smallest / 100)
            courses[key] = Course(entry, readings, *events, threshold / 100)
        return courses

    def trend(self, since: str | date | None = None, until: str | date | None = None) -> Trend:
        window = Window(since, until, self.branch, self.runs)
        return Trend(
            branch=self.branch.name,
            series=tuple(filter(None, (self._series(key, window) for key in self.courses))),
            left_out=self._left_out,
            failing=self.failing(window),
        )

    def _series(self, key: SeriesKey, window: Window) -> Series | None:
        """The part of a series within a window, if any."""
        shown = self._shown[key]
        course = self.courses[key]
        entry = course.entry
        span = window.span([reading.run for reading in shown])
        if not span:
            return None
        places = [index for index, reading in enumerate(shown) if not reading.point.aside]
        first = bisect.bisect_left(places, span.start)
        last = bisect.bisect_left(places, span.stop) - 1
        latest = self.latest(key, last, window) if first <= last else None
        if 0 < first <= last and not window.starts_at(course.readings[first].run):
            # The start itself was not measured: the level there is that of the point before it.
            first -= 1
        changes, marks = course.events(first, last)
        return Series(
            id=entry.id,
            benchmark=entry.benchmark,
            variant=entry.variant,
            params=json.loads(entry.params),
            metric=key.metric,
            machine=key.machine,
            unit=key.unit,
            higher_is_better=entry.higher_is_better,
            points=tuple(reading.point for reading in shown[span.start : span.stop]),
            changes=tuple(
                replace(
                    change, index=places[change.index] - span.start, undone=course.is_undone(change, last)
                )
                for change in changes
            ),
            marks=tuple(replace(mark, index=places[mark.index] - span.start) for mark in marks),
            threshold=round(course.threshold * 100, 9),
            drift=course.total(first, last),
            latest=latest,
        )

    def latest(self, key: SeriesKey, last: int, window: Window) -> Latest:
        course = self.courses[key]
        run = course.readings[last].run
        latest = Latest(
            commit=run.commit,
            date=run.date,
            value=course.values[last],
            behind=max(window.last_position - run.position, 0),
            jumped_from=course.jumped_from(last),
            noise=course.noise_at(last),
        )
        failure: Any = self._failure(key.machine, key.case, window)
        if failure and failure.outcome != "over_limit":
            return replace(latest, state=failure.outcome, failed_at=failure.commit, reason=failure.reason)
        return replace(latest, state="stopped") if self._has_gone_on(run, window, STOPPED_AFTER) else latest

    def failing(self, window: Window) -> tuple[FailingCase, ...]:
        query = self.query
        # Without its points, a case that the filters left out would seem never to have been mended.
        unknown = {(key.machine, key.case) for key in query.stored}
        unknown -= {(key.machine, key.case) for key in query.wanted}
        failures = (self._failure(*case, window) for case in sorted(self._outcomes.keys() - unknown))
        return tuple(
            case
            for case in failures
            if case and case.outcome != "skipped"
            if query.keyword in case.id and query.machine in (None, case.machine)
        )

    def _failure(self, machine: str, case: str, window: Window) -> FailingCase | None:
        """Return what went wrong in a case's newest run, unless its machine has gone on without the case."""
        reached = (pair for pair in self._outcomes.get((machine, case), ()) if window.reaches(pair[0]))
        # Failures come first, so one wins over the value of the same run.
        newest = max(
            reached, key=lambda pair: (pair[0].rank, not pair[0].head, pair[0].created_at), default=None
        )
        if not newest or not newest[1]:
            return None
        run, row = newest
        # A file that could not be imported never gets a value, so only a later run shows it mended.
        if self._has_gone_on(run, window, 1 if row["case_id"].endswith(".py") else STOPPED_AFTER):
            return None
        return FailingCase(
            id=row["case_id"],
            machine=machine,
            commit=run.commit,
            outcome=row["outcome"],
            reason=row["reason"],
        )

    def _has_gone_on(self, run: PlacedRun, window: Window, commits: int) -> bool:
        measured = self._commits[run.machine]
        at = bisect.bisect_right(measured, run.rank, key=lambda other: other.rank) + commits - 1
        return at < len(measured) and window.reaches(measured[at])

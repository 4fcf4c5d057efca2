"""Reads the stored runs along one branch, and judges each series."""

import bisect
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from datetime import date
from typing import Any

from msgspec.structs import astuple, replace

from perfbot.history import points, timeline
from perfbot.history.branch import Branch
from perfbot.history.catalog import Query
from perfbot.history.changepoints import find_steps
from perfbot.history.changepoints.shifts import relative
from perfbot.history.course import Course
from perfbot.history.records import FailingCase, Latest, Series, Trend
from perfbot.history.stored import SeriesKey
from perfbot.history.timeline import PlacedRun
from perfbot.history.total import Span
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
        linked = query.with_other_names()
        # A skip matters only to a series that it interrupts.
        failures = query.store.failures(with_skips_of=[entry.id for entry in linked.values()])
        # Every run of these machines is needed, since those without a case show that it has stopped.
        machines = {key.machine for key in linked} | {row["machine"] for row in failures}
        runs = [PlacedRun(*astuple(run)) for run in query.store.runs() if run.machine in machines]
        self.runs, left_out = timeline.place(runs, branch, include)
        keys = {row: key for key, entry in linked.items() for row in entry.rows}
        rows = defaultdict(list)
        missed = {}
        for row in query.store.measurements(list(keys)):
            if row.run in self.runs:
                rows[keys[row.series]].append(row)
            elif row.run in left_out and keys[row.series] in query.wanted:
                missed[row.run] = left_out[row.run]
        self._left_out = dict(Counter(missed.values()))

        for key, entry in linked.items():
            if entry.successor:
                self._carry(rows[key], rows[entry.successor])
        names = {row: (linked[key].benchmark, linked[key].id) for row, key in keys.items()}
        self._shown = {
            key: points.readings(rows.pop(key, []), self.runs, names, branch) for key in sorted(query.wanted)
        }
        self.courses = {
            key: Course(
                linked[key],
                [reading for reading in shown if not reading.point.aside],
                (query.config.threshold_for(key.metric) if threshold is None else threshold) / 100,
            )
            for key, shown in self._shown.items()
        }
        # Steps are sought in the whole series, so that a narrow window finds the same ones.
        courses = self.courses.values()
        steps = find_steps([(course.values, [*course.conditions, *course.confirmed]) for course in courses])
        for course, own_steps in zip(courses, steps, strict=True):
            course.attribute(own_steps, course.threshold * (SHARE_OF_THRESHOLD if threshold is None else 1))

        # As the base of a comparison, a commit ran under another commit's benchmarks.
        own = {key: run for key, run in self.runs.items() if not run.aside and not run.head}
        # By machine, the ranks of the commits that it measured.
        self.measured = defaultdict(list)
        for machine, rank in sorted({(run.machine, run.rank) for run in own.values()}):
            self.measured[machine].append(rank)
        self.failures = sorted(
            ((own[row["run"]], row) for row in failures if row["run"] in own), key=lambda pair: pair[0].order
        )

    def _carry(self, old: list[MeasurementRow], new: list[MeasurementRow]) -> None:
        """Move the results from before a rename. Later ones belong to another case that has taken the name."""
        runs = (self.runs[row.run] for row in new)
        renamed_at = min((run.rank + bool(run.head) for run in runs if not run.aside), default=math.inf)
        new += [row for row in old if self.runs[row.run].rank < renamed_at]
        old[:] = [row for row in old if self.runs[row.run].rank >= renamed_at]

    def trend(self, since: str | date | None = None, until: str | date | None = None) -> Trend:
        window = Window(self, since, until)
        return Trend(
            branch=self.branch.name,
            series=tuple(filter(None, (self._series(key, window) for key in self.courses))),
            left_out=self._left_out,
            failing=window.failing(),
        )

    def _series(self, key: SeriesKey, window: "Window") -> Series | None:
        """Return the part of a series within a window, if any."""
        entry = self.courses[key].entry
        shown = self._shown[key]
        start, stop = window.bounds(shown, 0)
        if start >= stop:
            return None
        # Events count the points that are not aside, and a series counts all that it shows.
        places = [index - start for index, reading in enumerate(shown) if not reading.point.aside]
        summary = window.summary(key)
        for events in ("changes", "marks"):
            summary[events] = tuple(replace(event, index=places[event.index]) for event in summary[events])
        span = window.spans.get(key)
        return Series(
            **summary,
            benchmark=entry.benchmark,
            variant=entry.variant,
            params=entry.params,
            points=tuple(reading.point for reading in shown[start:stop]),
            drift=span.total if span else None,
        )


class Window:
    """A history between two dates or commits, which are both included."""

    def __init__(self, history: BranchHistory, since: str | date | None, until: str | date | None) -> None:
        self.history = history
        runs = history.runs.values()
        self._since = timeline.limit(since, history.branch, runs) if since else lambda _: 1
        after_end = until and timeline.limit(until, history.branch, runs, is_end=True)
        reached = [run for run in runs if not after_end or after_end(run) <= 0]
        # The ranks of the first and last runs within it.
        self.first = next((run.rank for run in runs if self._since(run) >= 0), 0)
        self.last = max((run.rank for run in reached), default=-1)
        self._last_position = reached[-1].position if until and reached else len(history.branch.commits) - 1

        self.spans = {}
        for key, course in history.courses.items():
            # A total starts from the last point that is not after the start.
            start, stop = self.bounds(course.readings, 1)
            if stop:
                self.spans[key] = Span(course, start - 1, stop - 1)
        self._failures = self._standing_failures()

    def bounds(self, readings: Sequence[points.MeasuredPoint], least: int) -> tuple[int, int]:
        """Return the slice of readings within it. With a `least` of 1, one right at its start is left out."""
        start, stop = (
            bisect.bisect(readings, rank, key=lambda reading: reading.run.rank)
            for rank in (self.first - 1, self.last)
        )
        # Dates need not rise along a branch, so they cannot be bisected.
        return next((at for at in range(start, stop) if self._since(readings[at].run) >= least), stop), stop

    def summary(self, key: SeriesKey) -> dict[str, Any]:
        """Return the fields of a `SeriesSummary`."""
        course = self.history.courses[key]
        span = self.spans.get(key)
        return {
            "id": course.entry.id,
            "metric": key.metric,
            "machine": key.machine,
            "unit": key.unit,
            "higher_is_better": course.entry.higher_is_better,
            "threshold": round(course.threshold * 100, 9),
            "changes": span.changes if span else (),
            "marks": span.marks if span else (),
            "latest": span and self._latest(key, span),
        }

    def _latest(self, key: SeriesKey, span: Span) -> Latest:
        run = span.end.run
        point = span.end.point
        noise = span.course.noise
        latest = Latest(
            commit=run.commit,
            date=run.date,
            value=point.value,
            behind=max(self._last_position - run.position, 0),
            state="stopped" if self._has_gone_on(run, STOPPED_AFTER) else "ok",
            jumped_from=span.jumped_from,
            # Where too few points show the noise, the spread within the last one stands for it.
            noise=noise if noise < math.inf else relative(point.value, point.high or point.value) or 0.0,
        )
        failure: Any = self._failures.get((key.machine, key.case))
        if failure and failure.outcome != "over_limit":
            return replace(latest, state=failure.outcome, failed_at=failure.commit, reason=failure.reason)
        return latest

    def failing(self) -> tuple[FailingCase, ...]:
        query = self.history.query
        # Without its points, a case that the filters left out would seem never to have been mended.
        unknown = {(key.machine, key.case) for key in query.stored}
        unknown -= {(key.machine, key.case) for key in query.wanted}
        return tuple(
            failure
            for case, failure in sorted(self._failures.items())
            if case not in unknown and failure.outcome != "skipped"
            if query.keyword in failure.id and query.machine in (None, failure.machine)
        )

    def _standing_failures(self) -> dict[tuple[str, str], FailingCase]:
        """Return what went wrong in each case's newest run, unless its machine has gone on without the case."""
        newest = {
            (run.machine, same_case(row["case_id"])): (run, row)
            for run, row in self.history.failures
            if run.rank <= self.last
        }
        for key, span in self.spans.items():
            case = key.machine, key.case
            if case in newest and span.end.run.order > newest[case][0].order:
                del newest[case]
        return {
            case: FailingCase(row["case_id"], run.machine, run.commit, row["outcome"], row["reason"])
            for case, (run, row) in newest.items()
            # A file that could not be imported never gets a value, so only a later run shows it mended.
            if not self._has_gone_on(run, 1 if row["case_id"].endswith(".py") else STOPPED_AFTER)
        }

    def _has_gone_on(self, run: PlacedRun, commits: int) -> bool:
        ranks = self.history.measured[run.machine]
        return bisect.bisect(ranks, self.last) - bisect.bisect(ranks, run.rank) >= commits

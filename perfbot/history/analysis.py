"""Reads the stored runs along one branch, and judges each series."""

import bisect
import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import Any

from msgspec.structs import astuple, replace

from perfbot.history import blame, catalog, points, timeline
from perfbot.history.branch import Branch
from perfbot.history.changepoints import find_steps
from perfbot.history.records import FailingCase, Latest, Series
from perfbot.history.stored import Catalog, SeriesKey
from perfbot.history.timeline import PlacedRun, Window
from perfbot.history.total import Course
from perfbot.records import FAILURES
from perfbot.settings import Settings
from perfbot.store import Store
from perfbot.store.rows import MeasurementRow
from perfbot.text.names import same_case

# Slow creep is made of steps too small for a comparison to report, and history has the points to see them.
SHARE_OF_THRESHOLD = 0.25
# A case has stopped once its machine has measured this many commits without it. Fewer may be runs with -k.
STOPPED_AFTER = 3


class BranchHistory:
    """The points of the wanted series. `branch` is called once the index has been read."""

    def __init__(
        self,
        store: Store,
        stored: Catalog,
        wanted: Collection[SeriesKey],
        branch: Callable[[], Branch],
        include: Collection[str] = (),
    ) -> None:
        self.stored = stored
        linked = catalog.with_other_names(stored, wanted)
        rows = catalog.measurements(store, linked)
        # A skip matters only to a series that it interrupts.
        failures = store.failures(with_skips_of=[entry.id for entry in linked.values()])
        # Every run of these machines is needed, since those without a case show that it has stopped.
        machines = {key.machine for key in linked} | {row["machine"] for row in failures}
        runs = [PlacedRun(*astuple(run)) for run in store.runs() if run.machine in machines]
        self.branch = branch()
        self.runs, left_out = timeline.place(runs, self.branch, include)
        matching = {row.run for key in wanted for row in rows[key]} if left_out else set()
        self.left_out = dict(Counter(word for run, word in left_out.items() if run in matching))

        for key, entry in linked.items():
            if entry.successor:
                self._carry(rows[key], rows[entry.successor])
        names = {row: (entry.benchmark, entry.id) for entry in linked.values() for row in entry.rows}
        self.shown = {
            key: readings
            for key in sorted(wanted)
            if (readings := points.readings(rows.pop(key, []), self.runs, names, self.branch))
        }

        # As the base of a comparison, a commit ran under another commit's benchmarks.
        own = {key: run for key, run in self.runs.items() if not run.aside and not run.head}
        self._commits: dict[str, dict[int, PlacedRun]] = defaultdict(dict)
        for run in sorted(own.values(), key=lambda run: run.rank):
            self._commits[run.machine][run.rank] = run
        self._ranks = {machine: list(commits) for machine, commits in self._commits.items()}
        self._failures: dict[tuple[str, str], list[tuple[PlacedRun, Any]]] = defaultdict(list)
        for row in failures:
            if row["run"] in own:
                self._failures[row["machine"], same_case(row["case_id"])].append((own[row["run"]], row))

    def _carry(self, old: list[MeasurementRow], new: list[MeasurementRow]) -> None:
        """Moves the results from before a rename. Later ones belong to another case that has taken the name."""
        runs = [self.runs[row.run] for row in new if row.run in self.runs and not self.runs[row.run].aside]
        renamed_at = min((run.rank + bool(run.head) for run in runs), default=math.inf)
        shown = [(self.runs[row.run].rank, row) for row in old if row.run in self.runs]
        new += [row for rank, row in shown if rank < renamed_at]
        old[:] = [row for rank, row in shown if rank >= renamed_at]

    def courses(self, config: Settings, threshold: float | None = None) -> dict[SeriesKey, Course]:
        """Steps are sought in the whole series, so that a narrow window finds the same ones."""
        judged = {key: [one for one in shown if not one.point.aside] for key, shown in self.shown.items()}
        notes = {key: points.changed_conditions(readings) for key, readings in judged.items()}
        values = {key: [one.point.value for one in readings] for key, readings in judged.items()}
        sampled = [key for key in judged if not self.stored[key].exact]
        steps = dict(
            zip(sampled, find_steps([(values[key], list(notes[key])) for key in sampled]), strict=True)
        )
        found = {}
        for key, readings in judged.items():
            higher, exact = self.stored[key].higher_is_better, self.stored[key].exact
            limit = (config.threshold_for(key.metric) if threshold is None else threshold) / 100
            changes, marks = blame.attribute(
                readings,
                blame.exact_steps(values[key]) if exact else steps[key],
                notes[key],
                higher_is_better=higher,
                smallest=limit * SHARE_OF_THRESHOLD if threshold is None else limit,
            )
            found[key] = Course(
                readings, changes, marks, higher_is_better=higher, threshold=limit, exact=exact
            )
        return found

    def series(self, key: SeriesKey, course: Course, window: Window) -> Series | None:
        """The part of a series within a window, if any."""
        shown, entry = self.shown[key], self.stored[key]
        if not (span := window.span([one.run for one in shown])):
            return None
        places = [index for index, one in enumerate(shown) if not one.point.aside]
        first, last = bisect.bisect_left(places, span.start), bisect.bisect_left(places, span.stop) - 1
        latest = self.latest(key, course, last, window) if first <= last else None
        if 0 < first <= last and not window.starts_at(course.readings[first].run):
            # The start itself was not measured: the level there is that of the point before it.
            first -= 1
        return Series(
            id=entry.id,
            benchmark=entry.benchmark,
            variant=entry.variant,
            params=json.loads(entry.params),
            metric=key.metric,
            machine=key.machine,
            unit=key.unit,
            higher_is_better=entry.higher_is_better,
            points=tuple(one.point for one in shown[span.start : span.stop]),
            changes=tuple(
                replace(one, index=places[one.index] - span.start, undone=course.is_undone(one, last))
                for one in course.changes
                if first < one.index <= last
            ),
            marks=tuple(
                replace(one, index=places[one.index] - span.start)
                for one in course.marks
                if first < one.index <= last
            ),
            threshold=round(course.threshold * 100, 9),
            drift=course.total(first, last),
            latest=latest,
        )

    def latest(self, key: SeriesKey, course: Course, last: int, window: Window) -> Latest:
        point, run = course.readings[last].point, course.readings[last].run
        latest = Latest(
            commit=point.commit,
            date=point.date,
            value=point.value,
            behind=max(window.last_position - run.position, 0),
            jumped_from=course.jumped_from(last),
        )
        failed, row = self._last_failure(key.machine, key.case, window)
        has_no_value = failed and row["outcome"] != "over_limit"
        if failed and has_no_value and _newer(failed, run) and not self._has_gone_on(failed, window):
            return replace(latest, state=row["outcome"], failed_at=failed.commit, reason=row["reason"])
        return replace(latest, state="stopped") if self._has_gone_on(run, window) else latest

    def failing(self, window: Window, keyword: str | None, machine: str | None) -> tuple[FailingCase, ...]:
        has_series = {(key.machine, key.case) for key in self.stored}
        worked: dict[tuple[str, str], list[PlacedRun]] = defaultdict(list)
        for key, shown in self.shown.items():
            if (key.machine, key.case) in self._failures:
                own = (one.run for one in shown if not one.point.aside and window.reaches(one.run))
                worked[key.machine, key.case] += own
        found = []
        for case in sorted(self._failures):
            run, row = self._last_failure(*case, window)
            if not run or row["outcome"] not in (*FAILURES, "over_limit"):
                continue
            is_wanted = (keyword or "") in row["case_id"] and machine in (None, case[0])
            if not is_wanted or (case in has_series and case not in worked):
                continue
            # A file that could not be imported never gets a value, so only a later run shows it mended.
            patience = 1 if row["case_id"].endswith(".py") else STOPPED_AFTER
            if all(_newer(run, one) for one in worked[case]) and not self._has_gone_on(run, window, patience):
                found.append(
                    FailingCase(
                        id=row["case_id"],
                        machine=case[0],
                        commit=run.commit,
                        outcome=row["outcome"],
                        reason=row["reason"],
                    )
                )
        return tuple(found)

    def _last_failure(self, machine: str, case: str, window: Window) -> tuple[PlacedRun | None, Any]:
        failures = (one for one in self._failures.get((machine, case), ()) if window.reaches(one[0]))
        return max(failures, key=lambda one: (one[0].rank, one[0].created_at), default=(None, None))

    def _has_gone_on(self, run: PlacedRun, window: Window, commits: int = STOPPED_AFTER) -> bool:
        ranks = self._ranks.get(run.machine, [])
        at = bisect.bisect_right(ranks, run.rank) + commits - 1
        return at < len(ranks) and window.reaches(self._commits[run.machine][ranks[at]])


def _newer(failed: PlacedRun, worked: PlacedRun) -> bool:
    return (failed.rank, failed.created_at) >= (worked.rank, worked.created_at)

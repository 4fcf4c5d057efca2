"""Measures one commit, or one against another, and stores the result."""

import contextlib
import dataclasses
import functools
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from perfbot import secrets, tuning
from perfbot.git import Repository
from perfbot.measure import devices, keeping, machine, results, sentences
from perfbot.measure.affected.survey import Survey, Surveyor
from perfbot.measure.process import locks
from perfbot.measure.process.worker import Fault
from perfbot.measure.progress import LONG_SECONDS, Progress
from perfbot.measure.sampling import compile_caches
from perfbot.measure.sampling.interpreters import Interpreters
from perfbot.measure.sampling.scheduler import Scheduler
from perfbot.measure.sampling.trial import Trial
from perfbot.measure.workspace import base_options, versus
from perfbot.measure.workspace.discovery import Selection
from perfbot.measure.workspace.sides import EVERY_INTERPRETER, Side
from perfbot.measure.workspace.workspace import Workspace, open_workspace
from perfbot.protocol import CaseSpec
from perfbot.records import CaseComparison, Comparison, Conditions, Run, Source, timestamp
from perfbot.settings import Settings
from perfbot.store import Store
from perfbot.store.files import new_run_id
from perfbot.text import numbers

log = logging.getLogger(__name__)

# Returns the cases with the causes of their regressions.
Explainer = Callable[
    [Sequence[CaseComparison], Sequence[Trial], Workspace, Interpreters], list[CaseComparison]
]


@dataclass(frozen=True)
class Job:
    repository: Repository
    settings: Settings
    selection: Selection = field(default_factory=Selection)
    machine: str | None = None
    require_device: devices.Kind | None = None
    source: Source = "local"
    branch: str | None = None
    # Settings given on the command line, which base's do not replace.
    fixed: frozenset[str] = frozenset()
    # The commit whose benchmarks and settings both sides use, or WORKING_TREE.
    benchmarks_from: str | None = None
    # Head's output may differ from base's.
    accepts_output: bool = False
    # Two cases of head, to be compared with each other.
    versus: tuple[str, str] | None = None
    # Marks each run that it finishes as a backfill's.
    backfill: str | None = None
    stores: bool = True
    shows_progress: bool = True
    # For one of the many comparisons of another command, which tells of them itself.
    quiet: bool = False

    def with_settings(self, **values: Any) -> "Job":
        """These hold, whatever base's settings say."""
        return dataclasses.replace(
            self, settings=replace(self.settings, **values), fixed=self.fixed.union(values)
        )

    def run(self, revision: str | None = None) -> Run:
        """With no revision, the working tree."""
        with self.set_up(None, revision) as space:
            return self._measure(space, Survey())[1][-1]

    def compare(
        self,
        base: str | None,
        head: str | None = None,
        *,
        merge_base: bool = True,
        explainer: Explainer | None = None,
        affected: bool | None = False,
    ) -> Comparison:
        """With no head, the working tree. With `versus` there is no base. None for `affected` is the setting."""
        with self.set_up(base, head, merge_base=merge_base) as space:
            with space.budget.attempt(is_charged=False):
                survey = self._survey(space, affected)
            scheduler, (base_run, head_run), stored = self._measure(space, survey)
            trials, eager = _reported(scheduler)
            cases = [results.case_comparison(trial, eager.get(trial.spec.family)) for trial in trials]
            settings = space.settings
            if least_budget := scheduler.least_budget:
                log.warning(
                    f"A budget of {settings.budget:g} s cannot cover the least number of rounds for every case. "
                    f"About {least_budget:g} s would: pass --budget {least_budget:g}."
                )
            with scheduler.interpreters as interpreters:
                if explainer and not head_run.interrupted:
                    cases = explainer(cases, trials, space, interpreters)
            conditions = {name: getattr(head_run, name) for name in Conditions.__struct_fields__}
            conditions["warnings"] = tuple(dict.fromkeys(base_run.warnings + head_run.warnings))
            return Comparison(
                **conditions,
                base=base_run.commit,
                head=head_run.commit,
                created_at=timestamp(),
                base_libraries={
                    name: base_run.libraries.get(name, "")
                    for name in head_run.libraries | space.head.moved_packages
                    if base_run.libraries.get(name) != head_run.libraries.get(name)
                },
                unused_libraries=tuple(sorted(head_run.libraries.keys() - space.head.imported - {"python"})),
                confidence=1 - tuning.ALPHA,
                threshold=settings.threshold,
                inconclusive_limit=settings.inconclusive_limit,
                budget=settings.budget,
                duration=round(space.budget.elapsed, 1),
                shard=self.selection.shard,
                filters=tuple(map(secrets.mask, self.selection.filters)),
                edited_benchmarks=tuple(space.edited),
                benchmarks_from=self.benchmarks_from,
                accept_output=self.accepts_output,
                versus=(space.rival.id, space.specs[0].id) if space.rival else None,
                counts_only=settings.counts_only,
                least_budget=least_budget,
                runs=stored,
                coverage=survey.coverage,
                cases=tuple(cases),
            )

    @contextlib.contextmanager
    def set_up(self, base: str | None, head: str | None, *, merge_base: bool = True) -> Iterator[Workspace]:
        """Check out the sides, find their cases, and lock their devices."""
        repository, settings = self.repository, self.settings
        notes: Sequence[str] = ()
        commit = repository.resolve("HEAD" if head is None else head)
        if base is not None:
            base = repository.resolve(base)
            base = repository.merge_base(base, commit) if merge_base else base
            if not self.benchmarks_from:
                settings, notes = base_options.for_settings(repository, settings, base, commit, self.fixed)
        head = None if head is None else commit
        with (
            open_workspace(repository, settings, self.selection, head, base, self.benchmarks_from) as space,
            contextlib.ExitStack() as held,
        ):
            space.head.warnings[:0] = notes
            if self.versus:
                versus.pair_up(space, *self.versus)
            running = [*space.specs, *filter(None, [space.rival])]
            if self.selection.stacks:
                # Base's own torch may lack the device.
                running += filter(self.selection.keeps, space.on_base.values())
            devices.check(running, self.require_device, self.machine)
            with space.budget.attempt(is_charged=False):
                held.enter_context(locks.holding([] if settings.counts_only else devices.lock_names(running)))
            yield space

    def trial(self, space: Workspace, spec: CaseSpec, *, is_reference: bool = False) -> Trial:
        """Return a case's first state, with any fault that is known without running it."""
        settings = space.settings
        base = None if is_reference else space.base
        # Head's own limits hold beside base's.
        tables = (*settings.limits.items(), *self.settings.limits.items())
        limits = tuple(limit for part, table in tables if part in spec.id for limit in table.items())
        # History charts the time of a cold compile, and nobody waits for the runs that feed it.
        is_for_history = not space.base or self.source in ("push", "backfill")
        is_named = "compile_time" in (*settings.deciding_metrics, *settings.thresholds, *dict(limits))
        unmeasured = space.head.unmeasured
        kept = compile_caches.kept_folder(self.repository.project, spec.python, spec.id)
        trial = Trial(
            dataclasses.replace(spec, is_timed=False) if settings.counts_only else spec,
            settings,
            Path(tempfile.mkdtemp(prefix="case-", dir=space.scratch.path)),
            cases=max(space.case_count, 1),
            overrides=space.selection.overrides,
            has_base=bool(base),
            is_reference=is_reference,
            on_base=space.on_base.get(spec.id) or space.on_base.get(spec.file),
            is_edited=bool(space.edited or (base and "pytest_args" in base.own_settings)),
            rival=space.rival,
            base_failure=base.failure if base else None,
            package_problem=unmeasured.get(EVERY_INTERPRETER) or unmeasured.get(spec.python),
            accepts_output=self.accepts_output,
            limits=limits,
            kept_kernels=None if is_for_history or is_named or self.selection.stacks else kept,
            counted_modules=None if is_reference or spec.is_program else sorted(space.sides[0].moved_modules),
            fixed_rounds=1 if is_reference else None,
            sides=("base", "head") if base else ("head",),
        )
        if spec.broken:
            return dataclasses.replace(trial, faults={"head": Fault("head", "error", spec.broken)})
        # Where base does not say the same of itself, only running it can tell whether head has lost the case.
        if spec.unavailable and (not trial.on_base or trial.on_base.unavailable or trial.base_failure):
            return dataclasses.replace(
                trial, sides=("head",), faults={"head": Fault("head", "unavailable", spec.unavailable)}
            )
        return trial

    def _survey(self, space: Workspace, affected: bool | None) -> Survey:
        """History gets every case, so that a wrong skip shows there. A push leaves traces for what is built on it."""
        if self.selection.stacks:
            return Survey()
        context = machine.describe(self.machine).name, self.benchmarks_from
        surveyor = Surveyor(space, functools.partial(self.trial, space), context)
        is_set = space.settings.affected and affected is None
        if affected or (is_set and self.source not in ("push", "backfill")):
            return surveyor.survey(Store(self.repository.project), self.source)
        return surveyor.trace_head() if self.source == "push" and self.settings.affected else Survey()

    def _trials(self, space: Workspace, survey: Survey) -> list[Trial]:
        unaffected = {spec.id for spec in survey.unaffected}
        specs = [spec for spec in space.specs if spec.id not in unaffected]
        families = {spec.family for spec in specs}
        return [
            *(
                self.trial(space, spec, is_reference=True)
                for spec in space.references
                if spec.family in families
            ),
            *(self.trial(space, spec) for spec in specs),
            *(
                Trial(spec, space.settings, space.scratch.path, left_out="unaffected")
                for spec in survey.unaffected
            ),
            *(Trial(spec, space.settings, space.scratch.path, left_out="removed") for spec in space.removed),
        ]

    def _measure(self, space: Workspace, survey: Survey) -> tuple[Scheduler, list[Run], tuple[str, ...]]:
        """Run the queue, and return it with a run for each side, base first, and the ids of those that were stored."""
        store = Store(self.repository.project)
        empty = {side.name: self._empty_run(space, side) for side in space.sides}
        last = keeping.last_comparison(store, empty["head"].machine.name, self.source) if space.base else None
        writer = keeping.RunWriter(store, empty if self.stores else {})
        progress = Progress(quiet=self.quiet or not self.shows_progress)
        scheduler = Scheduler(
            self._trials(space, survey),
            space.start_worker,
            space.budget,
            usual_offset=last.usual_offset if last else None,
            on_start=lambda trial: progress.show(trial, scheduler.trials.values(), space.budget),
            on_change=writer.note,
        )
        count = len(space.specs) - len(survey.unaffected)
        if count and not self.quiet:
            log.info(_context(space, empty["head"].machine.name, count, last))
        is_interrupted = False
        try:
            with progress:
                scheduler.run(keeps_interpreters=bool(space.base))
        except KeyboardInterrupt:
            is_interrupted = True
            log.warning("Interrupted. Keeping what has been measured.")
        # Nothing that a pull request wrote may be used to judge another commit.
        if self.source in ("local", "push", "backfill") and not self.selection.stacks:
            keeping.keep_kernels(self.repository.project, scheduler.trials.values())
        trials, eager = _reported(scheduler)
        for side in space.sides:
            rounds = (round_.sides.get(side.name) for trial in trials for round_ in trial.rounds)
            side.note_imports(name for own in filter(None, rounds) for name in own.modules)
        runs = []
        for side, run in zip(space.sides, empty.values(), strict=True):
            cases = (results.case_result(trial, side.name, eager.get(trial.spec.family)) for trial in trials)
            runs.append(
                replace(
                    run,
                    libraries=_libraries(space, side),
                    warnings=(*run.warnings, *_warnings(space, trials)),
                    short_budget=scheduler.least_budget and space.settings.budget,
                    backfill=None if is_interrupted else self.backfill,
                    interrupted=is_interrupted,
                    traces=survey.traces.get(side.name, {}),
                    cases=tuple(filter(None, cases)),
                )
            )
        if space.base and count and not is_interrupted:
            seconds = round(space.budget.spent / count, 2)
            runs[-1] = replace(runs[-1], usual_offset=scheduler.offsets.usual, seconds_per_case=seconds)
        return scheduler, runs, writer.finish(runs) if self.stores else ()

    def _empty_run(self, space: Workspace, side: Side) -> Run:
        is_checked_out = side.commit == self.repository.lookup("HEAD")
        is_edited = side is space.base and bool(space.edited)
        return Run(
            id=new_run_id(),
            commit=side.commit,
            committed_at=self.repository.committed_at(side.commit),
            created_at=timestamp(),
            source=self.source,
            branch=self.branch or (self.repository.branch() if is_checked_out else None),
            # Base runs under head's benchmarks, which may be uncommitted.
            dirty=side.dirty or (is_edited and space.head.dirty),
            edited_benchmarks=is_edited,
            overrides=secrets.mask_all(space.selection.overrides, distinct=True),
            stacks=secrets.mask_all(space.selection.stacks, distinct=True),
            machine=machine.describe(self.machine),
            libraries=_libraries(space, side),
            installed=tuple(sorted(side.distributions)),
            base=space.base.commit if space.base and side is space.head else None,
            head=space.head.commit if side is space.base else None,
            warnings=tuple(dict.fromkeys(side.warnings)),
        )


def _reported(scheduler: Scheduler) -> tuple[list[Trial], dict[str, Trial]]:
    """Return the trials that were asked for, and by family the eager ones."""
    trials = scheduler.trials.values()
    eager = {trial.spec.family: trial for trial in trials if trial.spec.variant == "eager"}
    return [trial for trial in trials if not trial.is_reference], eager


def _warnings(space: Workspace, trials: Sequence[Trial]) -> Iterator[str]:
    yield from sentences.job_warnings(trials, is_whole=space.selection == Selection() and not space.rival)
    # A program's imports cannot be seen.
    is_seen = space.selection.stacks and not any(spec.is_program for spec in space.specs)
    if is_seen and all(side.imported.isdisjoint(side.moved_packages) for side in space.sides):
        yield "No case was seen to import a package that differs between the two stacks."


def _libraries(space: Workspace, side: Side) -> dict[str, str]:
    versions = space.head.libraries | side.libraries | side.moved_packages
    return {name: version for name, version in versions.items() if version}


def _context(space: Workspace, machine_name: str, count: int, last: Run | None) -> str:
    head = f"{space.head.commit[:8]}{' plus uncommitted changes' if space.head.dirty else ''}"
    what = (
        f"Comparing {space.base.commit[:8]} (base) with {head} (head)" if space.base else f"Measuring {head}"
    )
    if space.rival:
        what = f"Comparing {space.specs[0].id!r} with {space.rival.id!r} at {head}"
    context = f"{what} on {machine_name}: {numbers.count(count, 'case')}, budget {space.settings.budget:g} s."
    likely = min(count * (last.seconds_per_case or 0), space.settings.budget) if last else 0
    if likely > LONG_SECONDS:
        return f"{context} By the last comparison here, it will take about {numbers.duration(likely)}."
    return context

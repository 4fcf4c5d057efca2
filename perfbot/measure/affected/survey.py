"""Decides, before a comparison's first round, which of its cases need none."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from perfbot import settings as settings_file
from perfbot.errors import PerfbotError
from perfbot.measure.affected.coverage import coverage_of
from perfbot.measure.affected.diff import Diff
from perfbot.measure.affected.traces import Traces
from perfbot.measure.sampling.trial import Trial
from perfbot.measure.workspace.sides import Side
from perfbot.measure.workspace.workspace import Workspace
from perfbot.protocol import CaseSpec
from perfbot.records import Coverage, SideName, Source, Trace
from perfbot.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Survey:
    unaffected: Sequence[CaseSpec] = ()
    coverage: Coverage | None = None
    # Those that were taken now, to be stored: by side, then by case.
    traces: dict[SideName, dict[str, Trace]] = field(default_factory=dict)


@dataclass(frozen=True)
class Surveyor:
    space: Workspace
    trial: Callable[[CaseSpec], Trial]
    # What else a trace holds only for, such as the machine.
    context: object

    def trace_head(self) -> Survey:
        """For later comparisons, whose base it will be."""
        head = self.space.head
        if head.dirty or head.failure:
            return Survey()
        return Survey(traces={"head": Traces(head, self.space, self.context).take(self._runnable())})

    def survey(self, store: Store, source: Source) -> Survey:
        space = self.space
        # As it was committed, without head's benchmarks.
        base = space.own_base or space.sides[0]
        if doubt := _doubt_about_all(base, space.head):
            log.info(f"Every case is measured, as {doubt}.")
            return Survey()
        trials = self._runnable()
        diff = Diff(base.checkout, space.head.checkout)
        of_base = Traces(base, space, self.context)
        # Nothing that a pull request's job stored is believed, and the bot believes only pushes.
        traces = of_base.stored(store, ("push", "local") if source == "local" else ("push",))
        taken: dict[str, Trace] = {}
        # By family, as variants are checked against their eager case. That one is the cheapest to trace.
        reasons: dict[str, str] = {}
        for is_first in (True, False):
            part = [trial for trial in trials if (trial.spec.variant in (None, "eager")) == is_first]
            part = [trial for trial in part if trial.spec.family not in reasons]
            known = [trial for trial in part if trial.on_base and trial.on_base.file == trial.spec.file]
            taken |= of_base.take([trial for trial in known if trial.spec.id not in traces])
            traces |= taken
            for trial in part:
                spec = trial.spec
                if trial.limits:
                    reasons[spec.family] = "it has a limit, which base may be past already"
                elif spec.id not in traces:
                    reasons[spec.family] = of_base.problems.get(spec.id, "base does not have it in that file")
                elif reason := diff.effect_on(traces[spec.id]):
                    reasons[spec.family] = reason
        specs = [trial.spec for trial in trials]
        _tell(specs, reasons)
        coverage = None
        families = {spec.family for spec in specs if spec.id in traces and not traces[spec.id].doubts}
        if families == {spec.family for spec in specs}:
            benchmarks = [base.prefix / entry for entry in space.settings.benchmark_paths]
            coverage = coverage_of(diff, traces.values(), benchmarks)
        return Survey([spec for spec in specs if spec.family not in reasons], coverage, {"base": taken})

    def _runnable(self) -> list[Trial]:
        return [self.trial(spec) for spec in self.space.specs if not spec.broken and not spec.unavailable]


def _doubt_about_all(base: Side, head: Side) -> str | None:
    if base.failure or head.failure:
        return "a side could not be installed or built"
    if base.overlays != head.overlays or head.moved_packages or head.unmeasured:
        return "the packages may differ"
    with contextlib.suppress(PerfbotError):
        if settings_file.load(base.folder) == settings_file.load(head.folder):
            return None if base.import_roots == head.import_roots else "the import roots differ"
    return "the settings differ"


def _tell(specs: Sequence[CaseSpec], reasons: dict[str, str]) -> None:
    by_reason = defaultdict(list)
    for spec in specs:
        if spec.family in reasons:
            by_reason[reasons[spec.family]].append(spec.id)
    for reason, (first, *others) in by_reason.items():
        log.info(f"Measuring {first!r}{f' and {len(others):,} more' if others else ''}: {reason}.")

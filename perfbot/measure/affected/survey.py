"""Decides, before a comparison's first round, which of its cases need none."""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from perfbot import settings as settings_file
from perfbot.errors import PerfbotError
from perfbot.measure.affected.diff import Diff
from perfbot.measure.affected.traces import Traces
from perfbot.measure.sampling.budget import Budget
from perfbot.measure.sampling.trial import Trial
from perfbot.measure.workspace.project import declarations
from perfbot.measure.workspace.sides import Side
from perfbot.measure.workspace.workspace import Workspace
from perfbot.protocol import CaseSpec
from perfbot.records import Coverage, SideName, Source, Trace
from perfbot.source_files import UNREADABLE
from perfbot.store import Store

log = logging.getLogger(__name__)

# Tracing may take this part of the budget, and is not charged to it.
TIME_SHARE = 0.5
REASONS_SHOWN = 5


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
        traces = self._take(Traces(head, self.space, self._budget(), self.context), self._runnable())
        return Survey(traces={"head": traces})

    def survey(self, store: Store, source: Source) -> Survey:
        space, specs = self.space, self._runnable()
        # As it was committed, without head's benchmarks.
        base = space.own_base or space.sides[0]
        if doubt := _doubt_about_all(base, space.head):
            log.info(f"Every case is measured, as {doubt}.")
            return Survey()
        diff = Diff(base.checkout, space.head.checkout)
        # Nothing that a pull request's job stored is believed, and the bot believes only pushes.
        sources = ("push", "local") if source == "local" else ("push",)
        of_base = Traces(base, space, self._budget(), self.context)
        traces = of_base.stored(store, specs, sources)
        taken: dict[str, Trace] = {}
        # By family, as variants are checked against their eager case. That one is the cheapest to trace.
        reasons: dict[str, str] = {}
        for is_first in (True, False):
            part = [spec for spec in specs if (spec.variant in (None, "eager")) == is_first]
            part = [spec for spec in part if spec.family not in reasons]
            known = [spec for spec in part if spec.file == getattr(space.on_base.get(spec.id), "file", None)]
            taken |= self._take(of_base, [spec for spec in known if spec.id not in traces])
            traces |= taken
            for spec in part:
                if spec.id not in traces:
                    reasons[spec.family] = "base gave no trace of it"
                elif reason := diff.effect_on(traces[spec.id]):
                    reasons[spec.family] = reason
        coverage = None
        families = {spec.family for spec in specs if spec.id in traces and not traces[spec.id].doubts}
        if families == {spec.family for spec in specs}:
            benchmarks = [str(base.prefix / entry) for entry in space.settings.benchmark_paths]
            with contextlib.suppress(*UNREADABLE):
                coverage = diff.coverage(list(traces.values()), benchmarks)
        _tell(specs, reasons)
        return Survey([spec for spec in specs if spec.family not in reasons], coverage, {"base": taken})

    def _runnable(self) -> list[CaseSpec]:
        return [spec for spec in self.space.specs if not spec.broken and not spec.unavailable]

    def _budget(self) -> Budget:
        return Budget(TIME_SHARE * self.space.budget.seconds, timeout=0)

    def _take(self, traces: Traces, specs: Sequence[CaseSpec]) -> dict[str, Trace]:
        if specs:
            log.info(
                f"Tracing what {len(specs)} case{'s use' if specs[1:] else ' uses'} of {traces.side.commit[:8]}."
            )
        return dict(traces.take([self.trial(spec) for spec in specs]))


def _doubt_about_all(base: Side, head: Side) -> str | None:
    if base.failure or head.failure:
        return "a side could not be installed or built"
    is_declared_alike = base.overlays == head.overlays and declarations(base.folder) == declarations(
        head.folder
    )
    if not is_declared_alike or head.moved_packages or head.unmeasured:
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
    for reason, (first, *others) in list(by_reason.items())[:REASONS_SHOWN]:
        log.info(f"Measuring {first!r}{f' and {len(others):,} more' if others else ''}: {reason}.")

"""Measures the steps that a search asks for."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from perfbot.bisect.journal import SavedSteps
from perfbot.bisect.records import PURPOSES, Purpose, Step, short
from perfbot.bisect.search import Reading
from perfbot.measure.job import Job
from perfbot.metrics import COUNTS
from perfbot.records import Comparison, MetricComparison

log = logging.getLogger(__name__)

# A change that sits right on a step's threshold would otherwise use the whole budget. A repeat gets more.
ROUNDS_ALLOWED = {"search": 12, "confirm": 40, "rest": 20}


@dataclass
class Prober:
    """Compares the commits of a range, or a package's releases at one commit. The benchmarks are always `commit`'s."""

    job: Job
    points: Sequence[str]
    commit: str
    package: str | None
    journal: SavedSteps
    steps: tuple[Step, ...] = ()
    # What it follows.
    case: str = ""
    metric: str = ""
    unit: str = ""

    def compare(self, job: Job, base: str, head: str) -> Comparison:
        question = f"{base} {head}"
        if self.package:
            stacks = {"base_with": [f"{self.package}=={base}"], "head_with": [f"{self.package}=={head}"]}
            job = replace(job, selection=replace(job.selection, stacks=stacks))
            base = head = self.commit
        return self.journal.recall(question, lambda: job.compare(base, head, merge_base=False))

    def follow(self, case: str, metric: str, unit: str) -> None:
        """From here on, only this is measured."""
        self.case, self.metric, self.unit = case, metric, unit
        selection = replace(self.job.selection, ids=(case,), shard=None)
        donor = self.job.benchmarks_from or self.commit
        self.job = replace(self.job, selection=selection, benchmarks_from=donor, quiet=True)

    def measure(self, base: int, head: int, least: float, purpose: Purpose) -> Reading | None:
        pair, settings = (self.points[base], self.points[head]), self.job.settings
        threshold = 100 * math.expm1(least)
        job = self.job.with_settings(
            threshold=threshold,
            thresholds={} if self.metric in COUNTS else {self.metric: threshold},
            counts_only=self.metric in COUNTS,
            deciding_metrics=(self.metric,),
            memory_threshold_mb=0.0 if self.unit == "bytes" else settings.memory_threshold_mb,
        )
        earlier = sum((step.base, step.head, step.purpose) == (*pair, purpose) for step in self.steps)
        paces = [step.seconds / step.rounds for step in self.steps if step.metric][-3:]
        budget = min(settings.budget, max(paces) * ROUNDS_ALLOWED[purpose] * 2**earlier)
        comparison = self.compare(job.with_settings(budget=budget), *pair)
        if comparison.least_budget is not None and budget < settings.budget:
            comparison = self.compare(job, *pair)
        return reading(self.note(purpose, *pair, comparison).metric)

    def note(self, purpose: Purpose, base: str, head: str, comparison: Comparison) -> Step:
        case = next((case for case in comparison.cases if case.id == self.case), None)
        metric = case.metrics.get(self.metric) if case else None
        metric = metric if reading(metric) else None
        reason = None if metric else (case and case.reason) or why_unmeasured(comparison)
        step = Step(
            purpose, base, head, metric, reason, case.rounds if case else 0, comparison.duration or 0.0
        )
        self.steps += (step,)
        log.info(
            f"Step {len(self.steps)}: {short(head)} against {short(base)} ({PURPOSES[purpose]}): "
            f"{step.in_words(self.metric)}"
        )
        return step


def reading(metric: MetricComparison | None) -> Reading | None:
    if metric and metric.exact and metric.verdict not in (None, "inconclusive"):
        # Like a log ratio it adds up over commits, and it has room for zero.
        base, head = (math.asinh(value or 0) for value in (metric.base, metric.head))
        return Reading(*[head - base] * 3).towards(-1 if metric.higher_is_better else 1)
    if metric is None or metric.change is None or metric.interval is None:
        return None
    # The low end of a hopeless interval rounds to -100%.
    logs = (math.log1p(max(change, -1 + 1e-12)) for change in (metric.change, *metric.interval))
    return Reading(*logs).towards(-1 if metric.higher_is_better else 1)


def why_unmeasured(comparison: Comparison) -> str:
    return next(
        (case.reason for case in comparison.cases if case.reason), "There were too few samples of the metric."
    )

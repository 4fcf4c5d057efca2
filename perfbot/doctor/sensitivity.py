"""Compares a commit with itself, to learn the smallest change that this machine can see."""

import math

from msgspec import Struct
from msgspec.structs import replace

from perfbot import settings
from perfbot.doctor import repository as known
from perfbot.git import Repository
from perfbot.measure.job import Job
from perfbot.measure.workspace.discovery import Selection
from perfbot.records import CaseComparison

REFERENCE = """\
import perfbot

@perfbot.benchmark()
def python_loop():
    return sum(index * index % 7 for index in range(50_000))
"""
# Too small ever to be met, so that the whole budget goes into narrowing the interval.
THRESHOLD = 0.001
# The interval reaches about 2.6 standard errors, and an alarm's 3.7. A change is caught 8 times in 10 when it is 0.84
# beyond that.
MARGIN_FOR_POWER = (3.7 + 0.84) / 2.6


class Sensitivity(Struct, frozen=True):
    id: str
    rounds: int
    # Fractions. The true change is 0.
    measured_change: float | None = None
    smallest_change: float | None = None
    reason: str | None = None


def measure(keyword: str | None, budget: float) -> list[Sensitivity]:
    """With a keyword, the user's own cases at HEAD. Without, a loop in pure Python. Nothing is stored."""
    with known.temporary({"benchmarks/reference.py": REFERENCE}) as reference:
        repository = reference if keyword is None else Repository.find()
        chosen = replace(settings.load(repository.project), budget=budget, threshold=THRESHOLD, thresholds={})
        job = Job(repository, chosen, Selection(keywords=[keyword or ""]), stores=False, quiet=True)
        return [of(case) for case in job.compare("HEAD", "HEAD").cases]


def of(case: CaseComparison) -> Sensitivity:
    latency = case.metrics.get("latency")
    if latency is None or latency.interval is None or latency.change is None:
        return Sensitivity(case.id, case.rounds, reason=case.reason)
    half_width = math.log1p(latency.interval[1]) - math.log1p(latency.change)
    return Sensitivity(case.id, case.rounds, latency.change, math.expm1(MARGIN_FOR_POWER * half_width))

"""Slowdowns, removals and cases that were not checked, in the form in which they are accepted."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from perfbot import passing
from perfbot.github.comment.document import Acceptance, CommentState
from perfbot.records import Comparison, MetricComparison
from perfbot.store.branch import DataBranch


class CaseFinding(Struct, frozen=True, array_like=True):
    case: str
    # A metric's name, or one of the rule's objections.
    what: str
    # The ends of the interval, as the logarithm of how many times worse head is.
    low: float = 0.0
    high: float = 0.0
    # The threshold, on the same scale.
    margin: float = 0.0
    # False for a slower case's other deciding metrics, which the next run may find just over the threshold.
    confirmed: bool = True


def of(comparisons: Iterable[Comparison]) -> list[CaseFinding]:
    findings = []
    for comparison in comparisons:
        if passing.measured_nothing(comparison):
            findings.append(CaseFinding("", "unchecked"))
        for case in comparison.cases:
            objection = passing.objection(case, comparison)
            if objection in ("removed", "unchecked"):
                findings.append(CaseFinding(case.id, objection))
            elif objection == "regressed":
                deciding = {
                    name: metric
                    for name, metric in case.metrics.items()
                    if metric.decides or metric.broken_limit is not None
                }
                slower = [
                    _finding(case.id, name, metric, comparison.threshold)
                    for name, metric in (deciding or case.metrics).items()
                ]
                slower += [
                    CaseFinding(case.id, f"the limit on {name}")
                    for name, metric in deciding.items()
                    if metric.broken_limit is not None
                ]
                findings += (
                    slower
                    if any(finding.confirmed for finding in slower)
                    else [CaseFinding(case.id, "regressed")]
                )
    return sorted(findings, key=lambda finding: (finding.case, finding.what))


def covered(findings: Sequence[CaseFinding], accepted: Iterable[CaseFinding]) -> bool:
    """Whether each finding was accepted, and is not now clearly worse than it was then."""
    allowed: dict[tuple[str, str], float] = {}
    for finding in accepted:
        key = (finding.case, finding.what)
        allowed[key] = max(
            allowed.get(key, -math.inf), finding.high + (finding.margin if finding.confirmed else 0)
        )
    return all(
        finding.low <= allowed.get((finding.case, finding.what), -math.inf)
        for finding in findings
        if finding.confirmed
    )


def accepted(
    document: CommentState, machine: str, branch: DataBranch
) -> Iterator[tuple[Acceptance, CaseFinding]]:
    """Yield each finding that was accepted for a machine. What cannot be read accepts nothing."""
    for acceptance in document.acceptances:
        if acceptance.machine == machine:
            with suppress(msgspec.MsgspecError):
                for finding in msgspec.json.decode(
                    branch.read(path(acceptance.findings)), type=list[CaseFinding]
                ):
                    yield acceptance, finding


def digest(findings: Sequence[CaseFinding]) -> str | None:
    return hashlib.sha256(msgspec.json.encode(findings)).hexdigest()[:32] if findings else None


def path(name: str) -> str:
    """Where the data branch keeps the findings with that digest. Thousands would not fit in the comment."""
    return f"findings/{name[:2]}/{name}.json"


def _finding(case: str, name: str, metric: MetricComparison, threshold: float) -> CaseFinding:
    sign = -1 if metric.higher_is_better else 1
    ends = metric.interval or (metric.change or 0.0,) * 2
    low, high = sorted(sign * math.log1p(max(end, -0.999999)) for end in ends)
    margin = math.log1p(max(metric.threshold or threshold, 0) / 100)
    return CaseFinding(case, name, low, high, margin, metric.verdict == "regressed")

"""When to stop measuring a case, and what may then be said. docs/method.md gives the reasons."""

import bisect
import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from perfbot.records import Verdict
from perfbot.stats import paired

# The chance that any interval of a whole comparison, at any look, misses its truth.
ALPHA = 0.01
# Of a case's part of that. Its other metrics split the rest.
LATENCY_SHARE = 0.8
# For noticing occasional cost. A mistake here only widens an interval.
OCCASIONAL_ALPHA = 0.02
# The numbers of rounds at which a case may stop. All are even, so that each side starts first equally often.
LOOKS = (4, 6, 10, 14, 20, 30, 44, 66, 100, 150)
LEAST_ROUNDS, MOST_ROUNDS = LOOKS[0], LOOKS[-1]
# From here on, a change is reported as soon as it is certain, however wide its interval.
PATIENT_ROUNDS = 10


@dataclass(frozen=True)
class Evidence:
    """One metric of one case: its level on each side, round by round, and how to judge it."""

    base: Sequence[float]
    head: Sequence[float]
    # A fraction.
    threshold: float
    # The least change that counts, in the metric's own unit.
    floor: float = 0.0
    decides: bool = True
    higher_is_better: bool = False
    # Base's and head's mean in each round, where `base` and `head` are blind to rare slow calls.
    means: tuple[Sequence[float], Sequence[float]] | None = None
    # How unsteady each round was in itself.
    noises: Sequence[float] | None = None


@dataclass(frozen=True)
class Finding:
    estimate: paired.Estimate
    interval: tuple[float, float] | None
    verdict: Verdict | None
    # The threshold, or the floor as a fraction if that is larger.
    margin: float
    alpha: float


def assess(metrics: Mapping[str, Evidence], cases: int) -> dict[str, Finding]:
    """Judges a case that has stopped, in a comparison of so many cases.

    One that the budget stopped gets the shares of all the looks that it will now never have.
    """
    rounds = len(metrics["latency"].base)
    return _look(metrics, cases, 1 if is_settled(metrics, cases) else _looks_left(rounds))


def _looks_left(rounds: int) -> int:
    return len(LOOKS) - bisect.bisect_left(LOOKS, rounds)


def _look(metrics: Mapping[str, Evidence], cases: int, shares: int = 1) -> dict[str, Finding]:
    share = ALPHA / cases * shares / len(LOOKS)
    # Throughput is latency upside down: the same test, so it takes no share of its own.
    others = len(metrics.keys() - {"latency", "throughput"})
    findings = {}
    for name, evidence in metrics.items():
        alpha = share * (LATENCY_SHARE if name in ("latency", "throughput") else (1 - LATENCY_SHARE) / others)
        estimate = _estimate(evidence, alpha)
        margin = max(evidence.threshold, evidence.floor / estimate.base)
        if len(evidence.base) < LEAST_ROUNDS:
            findings[name] = Finding(
                estimate, None, "inconclusive" if evidence.decides else None, margin, alpha
            )
            continue
        interval = estimate.interval(alpha)
        verdict = paired.verdict(
            estimate.change, interval, margin, higher_is_better=evidence.higher_is_better
        )
        findings[name] = Finding(estimate, interval, verdict, margin, alpha)
    return findings


def _estimate(evidence: Evidence, alpha: float) -> paired.Estimate:
    """From typical calls, which is more precise, unless the means tell another story."""
    typical = paired.estimate(evidence.base, evidence.head, evidence.noises)
    if evidence.means is None:
        return typical
    mean = paired.estimate(*evidence.means)
    # Noise slows a few calls on either side. A real occasional cost does so on one side, round after round.
    excesses = [
        [average / level for average, level in zip(averages, levels, strict=True)]
        for averages, levels in zip(evidence.means, (evidence.base, evidence.head), strict=True)
    ]
    excess = paired.estimate(*excesses)
    size = abs(math.log1p(excess.change))
    is_real = size > max(excess.half_width(OCCASIONAL_ALPHA), evidence.threshold / 4)
    would_clear = abs(typical.change) + typical.half_width(alpha) < evidence.threshold
    # The median too, as one stall on the other side can cancel a real cost in the mean of a few rounds.
    median = statistics.median(after / before for before, after in zip(*evidence.means, strict=True)) - 1
    is_doubtful = max(abs(mean.change), abs(median)) >= evidence.threshold
    return mean if is_real or (would_clear and is_doubtful) else typical


def outcome(metrics: Mapping[str, Evidence], findings: Mapping[str, Finding]) -> Verdict:
    if any(findings[name].verdict == "regressed" for name, evidence in metrics.items() if evidence.decides):
        return "regressed"
    return findings["latency"].verdict or "inconclusive"


def is_settled(metrics: Mapping[str, Evidence], cases: int) -> bool:
    """The stopping rule, asked after every round."""
    rounds = len(metrics["latency"].base)
    if rounds not in LOOKS:
        return rounds > MOST_ROUNDS
    findings = _look(metrics, cases)
    deciding = {name: findings[name] for name, evidence in metrics.items() if evidence.decides}

    def is_clear(finding: Finding) -> bool:
        size = abs(math.log1p(finding.estimate.change))
        is_narrow = finding.estimate.half_width(finding.alpha) <= max(finding.margin, size / 2)
        return finding.verdict != "inconclusive" and (is_narrow or rounds >= PATIENT_ROUNDS)

    def is_suspect(name: str, finding: Finding) -> bool:
        worsening = finding.estimate.change * (-1 if metrics[name].higher_is_better else 1)
        return worsening >= finding.margin and not is_clear(finding)

    suspected = any(is_suspect(name, finding) for name, finding in deciding.items())
    if any(finding.verdict == "regressed" and is_clear(finding) for finding in deciding.values()):
        return not is_suspect("latency", deciding["latency"]) or rounds >= PATIENT_ROUNDS
    return rounds == MOST_ROUNDS or (is_clear(deciding["latency"]) and not suspected)


def is_close_call(latency: Evidence) -> bool:
    """Whether it looks like a small slowdown, where precision decides if anyone is told."""
    change = paired.estimate(latency.base, latency.head, latency.noises).change
    return len(latency.base) > 1 and 0.75 * latency.threshold <= change <= 3 * latency.threshold


def rounds_to_settle(finding: Finding, rounds: int) -> int | None:
    """About how many rounds would give a verdict, if the noise stays as it is. None if the most would not."""
    estimate = finding.estimate
    if estimate.error is None:
        return None
    size, margin = abs(math.log1p(estimate.change)), math.log1p(finding.margin)
    # An estimate just under the threshold is unlikely to stay there.
    room = size if size >= margin else max(margin - size, margin / 2)
    for look in (look for look in LOOKS if look > rounds):
        later = dataclasses.replace(
            estimate,
            error=estimate.error * math.sqrt(rounds / look),
            freedom=estimate.freedom * look / rounds,
        )
        half_width = later.half_width(finding.alpha * _looks_left(look) / _looks_left(rounds))
        if half_width < (max(room, margin) if look == MOST_ROUNDS else room):
            return look
    return None

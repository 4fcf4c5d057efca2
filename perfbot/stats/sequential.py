"""When to stop measuring a case, and what may then be said. docs/method.md gives the reasons."""

import bisect
import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from perfbot.metrics import BUILT_IN, LATENCY, MetricKind
from perfbot.records import Verdict
from perfbot.stats import offsets, paired

# The chance of a false `regressed` or `improved` in a whole comparison, and of a false `unchanged` in one case.
ALPHA = 0.01
# Of an alarm's interval where nothing is borrowed. It is wider than others, as its rounds may have agreed by luck.
ALARMS_OWN_ALPHA = 0.002
# Of a case's part of ALPHA. The metrics that do not lead split the rest.
LEADING_SHARE = 0.8
# For noticing occasional cost. A mistake here only widens an interval.
OCCASIONAL_ALPHA = 0.02
# The numbers of rounds at which a case may stop. All are even, so that each side starts first equally often.
LOOKS = (4, 6, 10, 14, 20, 30, 44, 66, 100, 150)
LEAST_ROUNDS, MOST_ROUNDS = LOOKS[0], LOOKS[-1]
# A case whose rounds are dear may stop sooner, if they know their own noise.
EARLY_LOOKS = (2, 3)
# With a borrowed offset, a case with ten times the usual one errs some ten times as often as its alpha says. So that
# has a cap: at a look that may be followed by others, and at the last.
MOST_BORROWED_ALPHA, MOST_LAST_BORROWED_ALPHA = 1.5e-4, 5e-4
# Student's interval is still much the wider one for some rounds after it has taken over.
MOST_BORROWING_ROUNDS = 19
# A change of this part of another variant's, or more, bears that out.
ALIKE_CHANGE = 0.7
# From here on, a change is reported as soon as it is certain, however wide its interval.
PATIENT_ROUNDS = 10
# By how much a time that is taken once in a round may be off by chance.
NOISY_TIME = 0.25
# A count must come out the same twice.
EXACT_ROUNDS = 2


@dataclass(frozen=True)
class Evidence:
    """One metric of one case: its level on each side, round by round, and how to judge it."""

    base: Sequence[float]
    head: Sequence[float]
    # A fraction.
    threshold: float
    # The least change that counts, in the metric's own unit.
    floor: float = 0.0
    kind: MetricKind = BUILT_IN[LATENCY]
    # Base's and head's mean in each round, where `base` and `head` are blind to rare slow calls.
    means: tuple[Sequence[float], Sequence[float]] | None = None
    # How unsteady each round was in itself.
    noises: Sequence[float] | None = None
    # The degrees of freedom behind all the noises. 0 unless every round knows its own.
    noise_freedom: float = 0
    # For each size of the offset between two processes, its weight.
    prior: tuple[float, ...] | None = None
    # The change that is certain in another variant of the same benchmark.
    expected: float | None = None
    # From how many rounds on the case may stop, and may do so however wide its interval.
    least_rounds: int = LEAST_ROUNDS
    patient_rounds: int = PATIENT_ROUNDS

    @property
    def rounds(self) -> offsets.Rounds | None:
        """The first few, if an offset can be told from their noise."""
        count = min(len(self.base), MOST_BORROWING_ROUNDS)
        if not self.noises or not self.noise_freedom or count < 2 or min(*self.base, *self.head) <= 0:
            return None
        ratios = tuple(math.log(after / before) for before, after in zip(self.base, self.head, strict=True))
        return offsets.Rounds(ratios[:count], tuple(self.noises[:count]), self.noise_freedom)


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
    rounds = _rounds(metrics)
    return _look(metrics, cases, 1 if is_settled(metrics, cases) else _looks_left(rounds))


def _looks_left(rounds: int) -> int:
    return len(LOOKS) - bisect.bisect_left(LOOKS, rounds)


def _rounds(metrics: Mapping[str, Evidence]) -> int:
    # A count can have two values from one round.
    sampled = [evidence for evidence in metrics.values() if not evidence.kind.exact]
    return max((len(evidence.base) for evidence in sampled or metrics.values()), default=0)


def leaders(metrics: Mapping[str, Evidence]) -> list[str]:
    """The metrics whose verdict is the case's, unless another regresses."""
    deciding = [name for name, evidence in metrics.items() if evidence.kind.decides]
    return [name for name in deciding if metrics[name].kind.leads] or deciding


def _look(metrics: Mapping[str, Evidence], cases: int, shares: int = 1) -> dict[str, Finding]:
    share = ALPHA / cases * shares / len(LOOKS)
    # Neither a count nor a metric that is the leader in other words is a test of its own.
    tested = {
        name for name, evidence in metrics.items() if not (evidence.kind.exact or evidence.kind.derived)
    }
    leading = tested.intersection(leaders(metrics))
    findings = {}
    for name, evidence in metrics.items():
        if name in tested - leading:
            alpha = share * (1 - LEADING_SHARE) / len(tested - leading)
        else:
            alpha = share * LEADING_SHARE / max(len(leading), 1)
        findings[name] = _judge(evidence, alpha, shares)
    return findings


def _judge(evidence: Evidence, alpha: float, shares: int) -> Finding:
    """`alpha` is this test's part of the whole comparison's chance of a false alarm, for so many looks."""
    count = len(evidence.base)
    finding = _finding(evidence, alpha, shares, borrows=count < paired.ROUNDS_TO_TRIM)
    if finding.verdict == "inconclusive" and paired.ROUNDS_TO_TRIM <= count <= MOST_BORROWING_ROUNDS:
        borrowed = _finding(evidence, alpha, shares, borrows=True)
        return borrowed if borrowed.verdict == "unchanged" else finding
    return finding


def _finding(evidence: Evidence, alpha: float, shares: int, *, borrows: bool) -> Finding:
    kind, estimate = evidence.kind, _estimate(evidence, shares, borrows=borrows)
    if estimate.belief:
        alpha = _borrowing_alpha(evidence, estimate, alpha / shares, is_last=shares > 1)
    is_enough = len(evidence.base) >= (EXACT_ROUNDS if kind.exact or estimate.belief else LEAST_ROUNDS)
    if kind.exact:
        estimate = paired.Estimate(evidence.base[0], evidence.head[0], 0.0, 1, is_ratio=False)
        is_enough &= len(set(evidence.base)) == len(set(evidence.head)) == 1
    margin = max(evidence.threshold, evidence.floor / estimate.scale)
    if not is_enough:
        return Finding(estimate, None, "inconclusive" if kind.decides else None, margin, alpha)

    def at(chance: float) -> Finding:
        interval = estimate.interval(chance)
        verdict = paired.verdict(estimate.change, interval, margin, higher_is_better=kind.higher_is_better)
        return Finding(estimate, interval, verdict, margin, chance)

    own = _own_alpha(estimate, shares)
    # To be wrongly called unchanged, the truth must lie beyond one end of the interval, and not either.
    one_sided = 2 * own if len(evidence.base) < paired.ROUNDS_TO_TRIM else own / 2
    if estimate.belief and (finding := at(one_sided)).verdict == "unchanged":
        return finding
    # Only an alarm must hold for the whole comparison.
    finding = at(max(alpha, own))
    if finding.verdict not in ("regressed", "improved"):
        return finding
    if (strict := at(alpha)).verdict != finding.verdict:
        return strict
    return finding if estimate.belief else at(max(alpha, ALARMS_OWN_ALPHA))


def _borrowing_alpha(evidence: Evidence, estimate: paired.Estimate, share: float, *, is_last: bool) -> float:
    """From the share of one look."""
    is_expected = evidence.expected and estimate.change / evidence.expected >= ALIKE_CHANGE
    if is_expected and len(evidence.base) <= LEAST_ROUNDS:
        # The comparison has a real change already, and only one direction is tested.
        return 2 * share * len(LOOKS)
    return min(3 * share, MOST_LAST_BORROWED_ALPHA) if is_last else min(share, MOST_BORROWED_ALPHA)


def _own_alpha(estimate: paired.Estimate, shares: int) -> float:
    """Of a case's own interval. Looks overlap, and a belief already allows for them."""
    return ALPHA if estimate.belief else ALPHA / (2 if shares > 1 else 4)


def _estimate(evidence: Evidence, shares: int, *, borrows: bool) -> paired.Estimate:
    """From typical calls, which is more precise, unless the means tell another story."""
    if borrows and evidence.prior and (rounds := evidence.rounds):
        typical = paired.borrowing(evidence.base, rounds, evidence.prior)
    else:
        typical = paired.estimate(evidence.base, evidence.head, evidence.noises)
    if evidence.means is None or not typical.is_ratio or min(map(min, evidence.means)) <= 0:
        return typical
    mean = paired.estimate(*evidence.means)
    # Noise slows a few calls on either side. A real occasional cost does so on one side, round after round.
    excesses = [
        [average / level for average, level in zip(averages, levels, strict=True)]
        for averages, levels in zip(evidence.means, (evidence.base, evidence.head), strict=True)
    ]
    excess = paired.estimate(*excesses)
    is_real = excess.size > max(excess.half_width(OCCASIONAL_ALPHA), evidence.threshold / 4)
    would_clear = abs(typical.change) + typical.half_width(_own_alpha(typical, shares)) < evidence.threshold
    # The median too, as one stall on the other side can cancel a real cost in the mean of a few rounds.
    median = statistics.median(after / before for before, after in zip(*evidence.means, strict=True)) - 1
    is_doubtful = max(abs(mean.change), abs(median)) >= evidence.threshold
    return mean if is_real or (would_clear and is_doubtful) else typical


def outcome(metrics: Mapping[str, Evidence], findings: Mapping[str, Finding]) -> Verdict:
    if any(findings[name].verdict == "regressed" for name, one in metrics.items() if one.kind.decides):
        return "regressed"
    verdicts = {findings[name].verdict for name in leaders(metrics)}
    if not verdicts or "inconclusive" in verdicts or untested(metrics, findings):
        return "inconclusive"
    return "improved" if "improved" in verdicts else "unchanged"


def untested(metrics: Mapping[str, Evidence], findings: Mapping[str, Finding]) -> list[str]:
    """Deciding metrics that were worse in every round, of rounds too few for a verdict on them."""
    return [
        name
        for name, one in metrics.items()
        if one.kind.decides
        and not one.kind.exact
        and findings[name].interval is None
        and all(
            _worsening(one, paired.estimate([before], [after]))
            >= max(findings[name].margin, NOISY_TIME * (one.kind.unit == "s"))
            for before, after in zip(one.base, one.head, strict=True)
        )
    ]


def is_settled(metrics: Mapping[str, Evidence], cases: int) -> bool:
    """The stopping rule, asked after every round."""
    rounds, leading = _rounds(metrics), leaders(metrics)
    if all(one.kind.exact for one in metrics.values() if one.kind.decides):
        # More rounds cannot steady a count.
        return rounds >= EXACT_ROUNDS or not leading
    if rounds not in (*EARLY_LOOKS, *LOOKS) or rounds < min(one.least_rounds for one in metrics.values()):
        return rounds > MOST_ROUNDS
    findings = _look(metrics, cases)
    deciding = [name for name, evidence in metrics.items() if evidence.kind.decides]

    def is_clear(name: str) -> bool:
        finding = findings[name]
        enough = max(1.5 * finding.margin, finding.estimate.size / 5)
        is_narrow = finding.estimate.half_width(finding.alpha) <= enough
        is_decided = finding.verdict != "inconclusive" and (
            is_narrow or rounds >= metrics[name].patient_rounds
        )
        return is_decided or metrics[name].kind.exact

    def is_suspect(name: str) -> bool:
        return _worsening(metrics[name], findings[name].estimate) >= findings[name].margin and not is_clear(
            name
        )

    if any(findings[name].verdict == "regressed" and is_clear(name) for name in deciding):
        return not any(map(is_suspect, leading)) or rounds >= PATIENT_ROUNDS
    return rounds == MOST_ROUNDS or (all(map(is_clear, leading)) and not any(map(is_suspect, deciding)))


def _worsening(evidence: Evidence, estimate: paired.Estimate) -> float:
    return -estimate.change if evidence.kind.higher_is_better else estimate.change


def looks_worse(evidence: Evidence) -> bool:
    return _worsening(evidence, paired.estimate(evidence.base, evidence.head)) >= evidence.threshold


def is_close_call(evidence: Evidence) -> bool:
    """Whether it looks like a small slowdown, where precision decides if anyone is told."""
    worsening = _worsening(evidence, paired.estimate(evidence.base, evidence.head, evidence.noises))
    return len(evidence.base) > 1 and 0.75 * evidence.threshold <= worsening <= 3 * evidence.threshold


def rounds_to_settle(finding: Finding, rounds: int) -> int | None:
    """About how many rounds would give a verdict, if the noise stays as it is. None if the most would not."""
    estimate = finding.estimate
    if estimate.error is None:
        return None
    size, margin = estimate.size, math.log1p(finding.margin)
    # An estimate just under the threshold is unlikely to stay there.
    room = size if size >= margin else max(margin - size, margin / 2)
    for look in (look for look in LOOKS if look > rounds):
        later = dataclasses.replace(
            estimate,
            error=estimate.error * math.sqrt(rounds / look),
            freedom=estimate.freedom * look / rounds,
            belief=None,
        )
        half_width = later.half_width(finding.alpha * _looks_left(look) / _looks_left(rounds))
        if half_width < (max(room, margin) if look == MOST_ROUNDS else room):
            return look
    return None

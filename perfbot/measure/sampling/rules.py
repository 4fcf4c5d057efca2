"""Which metrics count, and how much change matters."""

from dataclasses import dataclass, replace

from perfbot.measure.sampling import budget, counts, side_costs
from perfbot.measure.sampling.trial import Trial
from perfbot.metrics import COUNTS, FIRST_CALL, GROWTH, LATENCY, MetricKind
from perfbot.records import Verdict
from perfbot.settings import Settings
from perfbot.stats import sequential
from perfbot.stats.sequential import Evidence

# In percent. A model's first call is mostly the framework's own start, which is noisy.
MODEL_FIRST_CALL_THRESHOLD = 25.0
# A leak counts if so many calls, or the calls of so many seconds, would add `memory_threshold_mb`.
LEAK_CALLS, LEAK_SECONDS = 1000, 10.0
# And if this many bytes of it were seen.
LEAST_LEAK = 2e6
# A case that has had rounds of this length in all gets no more just to narrow its interval.
PATIENT_SECONDS = 60.0


@dataclass(frozen=True)
class Rules:
    settings: Settings
    # In all shards: the promise about false alarms is about the whole comment.
    cases: int

    def threshold(self, trial: Trial, metric: str, kind: MetricKind | None = None) -> float:
        """In percent."""
        if metric == FIRST_CALL and kind and trial.spec.variant:
            kind = replace(kind, threshold=MODEL_FIRST_CALL_THRESHOLD)
        return self.settings.threshold_for(metric, kind, trial.spec.threshold)

    def evidence(self, trial: Trial) -> dict[str, Evidence]:
        """Of a paired trial, for each metric that both sides gave."""
        found = {}
        for name, kind in _in_their_roles(trial).items():
            if name in COUNTS:
                found.update(self._counted(trial, name, kind))
                continue
            both = [
                one.sides for one in trial.rounds if all(name in side.metrics for side in one.sides.values())
            ]
            if not both:
                continue
            if trial.rival and not (kind.leads or kind.recorded):
                # Two cases may well differ in memory or set-up, and the question is which is faster.
                kind = replace(kind, decides=False)
            base, head = ([one[side].metrics[name] for one in both] for side in trial.sides)
            means = [[seen.mean for seen in side if seen.mean is not None] for side in (base, head)]
            freedoms = [seen.noise_freedom for seen in head]
            found[name] = Evidence(
                base=[seen.level for seen in base],
                head=[seen.level for seen in head],
                threshold=self.threshold(trial, name, kind) / 100,
                floor=self._floor(trial, name, kind),
                kind=replace(kind, decides=True) if name in self.settings.deciding_metrics else kind,
                means=(means[0], means[1]) if all(len(side) == len(both) for side in means) else None,
                noises=[seen.noise for seen in head],
                noise_freedom=0 if trial.method.alone or not all(freedoms) else sum(freedoms),
                prior=trial.prior,
                expected=trial.expected.get(name),
                least_rounds=budget.least_rounds(trial, self.settings.budget),
                patient_rounds=min(
                    sequential.PATIENT_ROUNDS, int(PATIENT_SECONDS / max(trial.rounds[0].cost.total, 1))
                ),
            )
        return found

    def verdict(self, trial: Trial) -> Verdict:
        evidence = self.evidence(trial)
        return sequential.outcome(evidence, sequential.assess(evidence, self.cases))

    def _counted(self, trial: Trial, name: str, kind: MetricKind) -> dict[str, Evidence]:
        """Passes stand in for rounds. One is enough where the sides agree."""
        base, head = (counts.passes(trial, side, name) for side in trial.sides)
        if not base or not head or not trial.counting:
            return {}
        if (len(base) > 1 and len(head) > 1) or base == head:
            base, head = ([one[0], max(one, key=lambda value: value != one[0])] for one in (base, head))
        threshold = self.threshold(trial, name, kind) / 100
        return {
            name: Evidence(base, head, threshold, kind=replace(kind, decides=name in trial.counting.deciding))
        }

    def _floor(self, trial: Trial, name: str, kind: MetricKind) -> float:
        settings, memory = self.settings, self.settings.memory_threshold_mb * 1e6
        if name == GROWTH:
            calls = max(LEAK_CALLS, LEAK_SECONDS / trial.typical["head"][LATENCY])
            return max(memory / calls, LEAST_LEAK / trial.rounds[-1].sides["head"].timed_calls)
        own = 0.0 if name in settings.thresholds or name in settings.deciding_metrics else kind.floor
        return max(own, memory) if kind.unit == "bytes" and not kind.recorded else own


def _in_their_roles(trial: Trial) -> dict[str, MetricKind]:
    """Where later calls do not do the first one's work, the first speaks for the case."""
    kinds = dict(trial.kinds)
    if FIRST_CALL not in kinds or LATENCY not in kinds:
        return kinds
    base, head = trial.typical["base"], trial.typical["head"]
    # Base's later calls are cheap only because its first left them easy input, such as a sorted list.
    is_flattered = (
        trial.rounds[0].sides["base"].changed_input
        and side_costs.matters(FIRST_CALL, base)
        and side_costs.DEAR_FIRST_CALL * head.get(FIRST_CALL, float("inf")) < base[FIRST_CALL]
    )
    if is_flattered or all(map(side_costs.later_calls_are_empty, (base, head))):
        kinds[FIRST_CALL] = replace(kinds[FIRST_CALL], leads=True)
    elif trial.spec.suite and not trial.rounds[0].sides["base"].changed_input:
        # Its authors chose to measure warm calls, and their code may well buy those with a dearer first one.
        kinds[FIRST_CALL] = replace(kinds[FIRST_CALL], decides=False)
    if is_flattered:
        kinds[LATENCY] = replace(kinds[LATENCY], leads=False, decides=False)
    return kinds

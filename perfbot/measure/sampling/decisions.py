"""What comes next for a case. Pure functions of its trial: the scheduler acts on their answers."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from perfbot.measure.process.worker import Fault
from perfbot.measure.sampling import counts, limits, pace, witness
from perfbot.measure.sampling.budget import Budget
from perfbot.measure.sampling.rules import Rules
from perfbot.measure.sampling.trial import Method, Round, Trial
from perfbot.metrics import GROWTH, LATENCY
from perfbot.records import Verdict
from perfbot.stats import sequential

# For a case with nothing to be paired with.
UNPAIRED_ROUNDS = 4
# How many times as long as the others a close call is timed.
CLOSE_CALL_EMPHASIS = 3
# The budget is near its end when it covers no more rounds than this of each open case.
LAST_SWEEPS = 3
# A variant is dear if its round takes so many times as long as another's.
DEAR_VARIANT = 1.5
# An unlucky choice of kernels seldom costs more.
AUTOTUNING_SPREAD = 0.1
# Of the budget, for all cases together.
LONG_ROUND_SHARE = 0.1
# In bytes.
LEAK_SIGN = 1e6
# Time is spare while the other cases are likely to need less than this part of what is left.
SPARE_SHARE = 0.4
CROWDED = "Both sides do not fit on the machine at once."
DISTURBED = "Taking turns changed its speed, as happens to work in the background or on a shared file."
UNCONFIRMED = (
    "A small change between autotuned graphs was not confirmed by a fresh compile. A larger budget may help."
)


def after_round(trial: Trial, rules: Rules) -> Trial:
    """The trial as it goes on: unchanged, ended, or started again."""
    if trial.counts_only:
        return trial if counts.is_due(trial) else trial.ended()
    if not trial.is_paired:
        is_enough = len(trial.rounds) >= UNPAIRED_ROUNDS and not limits.want_more_rounds(trial)
        return trial.ended() if trial.is_reference or is_enough else trial
    if witness.testimony(trial) == "disagrees":
        return trial.restarted(replace(trial.method, alone=DISTURBED))
    is_settled = sequential.is_settled(rules.evidence(trial), rules.cases) and not limits.want_more_rounds(
        trial
    )
    return trial.ended() if is_settled and not is_in_doubt(trial, rules) else trial


def is_in_doubt(trial: Trial, rules: Rules) -> bool:
    """Whether the witness may yet overturn the verdict."""
    if witness.testimony(trial) != "doubts":
        return False
    evidence = rules.evidence(trial)
    findings = sequential.assess(evidence, rules.cases)
    regressed = {
        name for name, one in evidence.items() if one.kind.decides and findings[name].verdict == "regressed"
    }
    if any(evidence[name].means is None for name in regressed):
        # Turns have no part in what is measured once in a round.
        return False
    alone, in_turns = witness.change(trial), findings[LATENCY]
    is_borne_out = alone > 0 if regressed else alone < max(in_turns.estimate.change, 0) + in_turns.margin
    return not is_borne_out or (in_turns.verdict == "improved" and alone > 0)


def certain_changes(trial: Trial, rules: Rules) -> dict[str, float]:
    """By metric, what a finished case has shown by its own rounds, for its other variants to be held against."""
    if not trial.is_paired or not trial.is_done or trial.cut_short or trial.faults or trial.expected:
        return {}
    findings = sequential.assess(rules.evidence(trial), rules.cases)
    alarms = {name: one for name, one in findings.items() if one.verdict in ("regressed", "improved")}
    return {name: one.estimate.change for name, one in alarms.items()} if LATENCY in alarms else {}


def after_fault(trial: Trial, fault: Fault, *, base_has_run: bool) -> Trial:
    method, is_lacking = trial.method, fault.kind == "unavailable"
    if trial.is_paired and not method.alone and (base_has_run or not is_lacking):
        # Its twin may hold a port, a lock or the memory, or stopping it may have let a timer run out.
        why = CROWDED if fault.kind == "crowded" else f"Beside its twin, {fault.side} failed: {fault.message}"
        return trial.restarted(replace(method, alone=why, starts_with=fault.side))
    if fault.side == "head" and is_lacking and (base_has_run or method.alone):
        fault = Fault("head", "error", f"It ran on base, but not on head. {fault.message}")
    if fault.side == "head":
        return replace(trial, faults={**trial.faults, "head": fault}).ended()
    if trial.rounds:
        return trial.ended(f"Base failed in round {len(trial.rounds) + 1}. {fault.message}")
    if trial.on_base and trial.is_edited and not method.base_runs_own:
        return replace(trial, method=Method(base_runs_own=True), set_aside=())
    return replace(trial, sides=("head",), method=Method(), set_aside=(), faults={"base": fault})


class Admission:
    """Lets a case begin only while those that have begun can still be finished. The rest wait for time that is left."""

    def __init__(self, trials: Sequence[Trial], budget: Budget) -> None:
        self.budget = budget
        self.owed = sum(budget.owed(trial) for trial in trials if trial.is_paired)
        # What the case that began last needs in all, as a guess for the next.
        self.needed = 0.0
        # Variants are checked against eager, so they begin together.
        self.families: dict[str, bool] = {}

    def admits(self, trial: Trial) -> bool:
        has_room = not self.owed or not trial.is_paired or self.owed + self.needed <= self.budget.left
        return self.families.setdefault(trial.spec.family, has_room)

    def note(self, trial: Trial) -> None:
        """After its first round."""
        if trial.is_paired and not trial.is_done:
            self.owed += self.budget.owed(trial)
            self.needed = self.budget.owed(trial) + trial.cost.total


def is_short_of_time(trials: Sequence[Trial], budget: Budget) -> bool:
    """Whether rounds must be as short as they can be, for every case to get the least number of them."""
    usual = sum(budget.owed(trial, trial.cost.least + trial.cost.overhead) for trial in trials)
    return usual > 0.7 * budget.left


def _leading_evidence(trial: Trial, rules: Rules) -> list[sequential.Evidence]:
    evidence = rules.evidence(trial) if trial.is_paired else {}
    return [evidence[name] for name in sequential.leaders(evidence)]


def due(trials: Sequence[Trial], rules: Rules, budget: Budget) -> list[Trial]:
    """Of the open cases that have begun, those that get the next round."""

    def looks_worse(trial: Trial) -> bool:
        return any(map(sequential.looks_worse, _leading_evidence(trial, rules)))

    young = [trial for trial in trials if len(trial.rounds) < sequential.LEAST_ROUNDS]
    cheapest = {one.spec.family: one for one in sorted(young, key=lambda one: -one.cost.total)}

    def can_wait(trial: Trial) -> bool:
        """For a cheap variant's verdict, which may make its own rounds enough."""
        cheap = cheapest.get(trial.spec.family, trial)
        is_dear = trial.cost.total > DEAR_VARIANT * cheap.cost.total and not budget.owed(trial)
        return is_dear and not trial.expected and looks_worse(cheap) and looks_worse(trial)

    ready = [trial for trial in trials if not can_wait(trial)]
    if budget.left > LAST_SWEEPS * sum(trial.cost.total for trial in ready):
        return ready
    # Near the budget's end, a likely slowdown goes before clearing other cases.
    urgent = [
        trial
        for trial in ready
        if not trial.is_paired or len(trial.rounds) < sequential.LEAST_ROUNDS or looks_worse(trial)
    ]
    return urgent or ready


def emphases(trials: Sequence[Trial], rules: Rules) -> list[float]:
    """Moves time to the close calls. Their number of rounds stays, as the error rate depends on that."""

    def is_close(trial: Trial) -> bool:
        return any(map(sequential.is_close_call, _leading_evidence(trial, rules)))

    wants = [CLOSE_CALL_EMPHASIS if is_close(trial) else 1 for trial in trials]
    usual = statistics.fmean(wants)
    return [want / usual for want in wants]


def unaffordable(trials: Sequence[Trial], budget: Budget) -> list[Trial]:
    """Those that the budget cannot take to the least number of rounds, once it has taken the cheaper ones."""
    found, owed = [], 0.0
    for trial in sorted((trial for trial in trials if trial.is_paired), key=budget.owed):
        owed += budget.owed(trial)
        # Estimates from one round run high, so only a clear shortfall counts.
        if budget.owed(trial) and owed > 1.2 * budget.left:
            found.append(trial)
    return found


def wants_long_round(trial: Trial, rules: Rules) -> bool:
    """Short rounds see neither a rare cost nor a leak. So before a case passes, one long round looks for them."""
    is_due = trial.is_done or len(trial.rounds) == sequential.PATIENT_ROUNDS or _seems_to_leak(trial)
    is_free = trial.spec.is_timed and trial.spec.iterations is None
    return (
        trial.is_paired
        and is_due
        and is_free
        and not trial.has_looked_long
        and rules.verdict(trial) != "regressed"
    )


def _seems_to_leak(trial: Trial) -> bool:
    if not trial.is_paired:
        return False
    growths, peaks = (
        zip(trial.levels("base", name), trial.levels("head", name), strict=False)
        for name in (GROWTH, "peak_memory")
    )
    # A short round's growth is coarse. Its peak may show what the calls so far have left.
    signs = (
        sum(head > 1.5 * base for base, head in growths),
        sum(head > base + LEAK_SIGN for base, head in peaks),
    )
    return max(signs) > max(1, len(trial.rounds) / 2)


def long_round_calls(trial: Trial, cases: int, budget: Budget) -> int:
    """0 where the budget has no room for it, or it would add little."""
    latest = trial.rounds[-1]
    assert latest.calls
    # Enough must be left for a second long round, and for a verdict from four more, even if the machine slows down.
    room = (budget.left / 11 - latest.cost.overhead) / 2
    seconds, usual = latest.calls.seconds, latest.sides["head"].timed_calls
    calls = pace.long_round_calls(seconds, min(room, LONG_ROUND_SHARE * budget.seconds / cases / 2))
    if _seems_to_leak(trial):
        calls = max(calls, int(min(room, pace.LONG_ROUND_SECONDS) / seconds))
    calls = min(calls, int(room / seconds))
    return calls if calls >= max(1.5 * usual, pace.LONG_ROUND_CALLS[0]) else 0


def hidden_cost(trial: Trial, long_round: Round, rules: Rules) -> str | None:
    """What a long round shows that the short ones could not: a leak, or the side that has a rare cost."""
    looked = replace(trial, rounds=(long_round,))
    if GROWTH in looked.kinds and GROWTH in (evidence := rules.evidence(looked)):
        growth = evidence[GROWTH]
        if growth.head[0] > growth.base[0] * (1 + growth.threshold) + growth.floor:
            return GROWTH
    latencies = {side: seen.metrics[LATENCY] for side, seen in long_round.sides.items()}
    excess = {side: max((one.mean or 0) / one.level - 1, 0) for side, one in latencies.items()}
    # Noise raises both sides' means above their typical calls, and by much the same.
    is_real = max(excess.values()) > 2 * min(excess.values()) + rules.threshold(trial, LATENCY) / 100
    return max(excess, key=excess.__getitem__) if is_real else None


def verdict_to_confirm(trial: Trial, rules: Rules) -> Verdict | None:
    """A small change between autotuned graphs, which may be no more than one compile's luck."""
    if not trial.is_paired or not trial.is_done or trial.to_confirm or trial.faults or trial.cut_short:
        return None
    first = (trial.set_aside or trial.rounds)[0]
    if not first.graphs_differ or not str(first.sides["head"].proof.get("mode")).startswith("max-autotune"):
        return None
    verdict, latency = (
        rules.verdict(trial),
        sequential.assess(rules.evidence(trial), rules.cases).get(LATENCY),
    )
    is_small = latency and latency.verdict == verdict and abs(latency.estimate.change) < AUTOTUNING_SPREAD
    return verdict if is_small and verdict in ("regressed", "improved") else None


def cost_to_confirm(trial: Trial) -> float:
    compiling = sum(sum(trial.levels(side, "compile_time")) for side in trial.sides)
    return compiling + len(trial.rounds) * trial.cost.total

"""Exact counts: when a case is counted, and how often. `worker/counting.py` does the counting."""

from collections.abc import Sequence

from perfbot import tuning
from perfbot.measure.process.worker import Fault
from perfbot.measure.sampling.pace import CallProfile
from perfbot.measure.sampling.pair import Pair, Process
from perfbot.measure.sampling.trial import Trial
from perfbot.metrics import COUNTS, GATING_COUNTS
from perfbot.protocol import Count, TakeTurn


class CountingFailed(Fault):
    """A fault that may be the counting's own, and so must cost the case nothing else."""


def deciding(trial: Trial) -> set[str]:
    named = set(COUNTS).intersection(trial.settings.deciding_metrics)
    return named.union(GATING_COUNTS) if trial.settings.counts_only else named


def is_due(trial: Trial) -> bool:
    """Whether the next round counts. The first does, and the second confirms a difference that decides."""
    if trial.counted_modules is None or trial.count_problem:
        return False
    if len(trial.rounds) != 1 or not trial.is_paired:
        return not trial.rounds
    values = (
        (set(trial.samples("base", name)), set(trial.samples("head", name))) for name in deciding(trial)
    )
    differs = any(len(base) == len(head) == 1 and base != head for base, head in values)
    return differs and trial.cost.least < tuning.QUICK_COUNT_SECONDS


def is_worthwhile(trial: Trial, profile: CallProfile, processes: Sequence[Process]) -> bool:
    """Whether there is anything to count. Counts that only inform must not cost a slow case its verdict."""
    is_needed = deciding(trial) or trial.asks_for(*COUNTS)
    seconds = tuning.INFORMING_COUNTS_SHARE * trial.settings.budget / trial.cases
    calls = tuning.CALLS_TO_COUNT if trial.spec.devices[0] == "cpu" else tuning.GPU_CALLS_TO_COUNT
    timed = [process.timed_seconds for process in processes]
    explains_change = max(timed) >= (1 + tuning.CHANGE_WORTH_COUNTING) * min(timed)
    is_cheap = (
        not trial.is_paired or not profile.is_slow or (explains_change and calls * profile.seconds <= seconds)
    )
    return any(process.first.can_count for process in processes) and bool(is_needed or is_cheap)


def problem(trial: Trial) -> str | None:
    """Return why a count that decides or has a limit is missing."""
    needed = deciding(trial) | trial.named.intersection(COUNTS)
    if not needed:
        return None
    passes = (side.counted for side in trial.rounds[0].sides.values() if side.counted)
    problems = (counted.problem for counted in passes if needed.difference(counted.values))
    return trial.count_problem or next(filter(None, problems), None)


def warm_up(pair: Pair) -> None:
    """Warm up processes that are not timed, since code may well compile again in its next two calls."""
    spec = pair.trial.spec
    if spec.warmup is not None:
        # The first call was the first of them.
        calls = max(spec.warmup - 1, 0)
    else:
        # A task's first call goes on until nothing compiles, so a slow one is spared. Both sides must do alike.
        is_slow = all(process.first.seconds > tuning.SLOW_CALL_SECONDS for process in pair.processes)
        calls = 0 if spec.variant and is_slow and len(pair.processes) == len(pair.trial.sides) else 2
    if calls:
        pair.ask_together(dict.fromkeys(pair.processes, TakeTurn(samples=calls)))


def count(pair: Pair) -> None:
    """Add one pass to each process, and a second unless that is slow and the sides agree."""
    try:
        _make_pass(pair)
        first, *others = (process.counted[0] for process in pair.processes)
        is_quick = all(counted.seconds < tuning.SLOW_CALL_SECONDS for counted in (first, *others))
        if is_quick or not others or first.values != others[0].values:
            _make_pass(pair)
    except Fault as fault:
        raise CountingFailed(fault.side, fault.kind, fault.message) from None


def _make_pass(pair: Pair) -> None:
    # A pass is a few times slower than a call, so one that takes a hundred first calls has hung.
    limit = tuning.QUICK_COUNT_SECONDS + 100 * max(process.first.seconds for process in pair.processes)
    modules = pair.trial.counted_modules or ()
    # Beside timing, the sides have never run at once, and may not bear it.
    at_once = pair.trial.settings.counts_only
    for group in [pair.processes] if at_once else [[process] for process in pair.processes]:
        requests = {process: Count(pair.output_path(process, "last"), modules) for process in group}
        for process, reply in pair.ask_together(requests, limit).items():
            process.counted.append(reply)

"""The one kind of round: open a pair, time it in turns, and count if that is due."""

import contextlib
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from perfbot import tuning
from perfbot.measure.process import placement
from perfbot.measure.process.worker import Fault
from perfbot.measure.sampling import compile_caches, counts, pace
from perfbot.measure.sampling.budget import OutOfTime
from perfbot.measure.sampling.interpreters import Interpreters
from perfbot.measure.sampling.observations import observe
from perfbot.measure.sampling.pace import TEN, CallProfile, Pace
from perfbot.measure.sampling.pair import Mode, Pair, Process, groups, open_pair
from perfbot.measure.sampling.trial import Cost, Round, Trial
from perfbot.metrics import LATENCY
from perfbot.protocol import TakeTurn
from perfbot.stats.turns import Turn, calm_pairs, joined


@dataclass(frozen=True)
class Length:
    """How long a round is to be."""

    # The seconds that it may take in all. It always makes the least number of calls.
    room: float
    is_long: bool = False


def measure(
    trial: Trial, interpreters: Interpreters, length: Length, also: Callable[[Pair], None] | None = None
) -> Round:
    """Take the trial's next round, and then give the warm pair to `also`. Raises Fault or OutOfTime."""
    budget = interpreters.budget
    start = budget.spent
    if not trial.rounds and trial.kept_kernels is None:
        # The time of a cold compile is wanted, so what a failed attempt has compiled must go.
        compile_caches.clear(trial.folder)
    mode = Mode(
        writes_outputs=not trial.rounds,
        times_solo=_needs_solo_latency(trial),
        # `run` promises a value for every case.
        heeds_budget=trial.is_paired or bool(trial.rounds),
    )
    # A fixed number of calls is a promise to the benchmark, so such a case is counted in processes of its own.
    counts_apart = trial.spec.is_timed and trial.spec.iterations is not None
    pairs: list[Pair] = []
    plan = None
    timed_seconds = 0.0
    for sides in groups(trial):
        with open_pair(trial, interpreters, sides, mode, pairs[0] if pairs else None) as pair:
            if trial.spec.is_timed:
                if not plan or pair.profile.seconds != pairs[0].profile.seconds:
                    so_far = budget.spent - start - pair.unrepeated_seconds
                    # Where interpreters serve several rounds, more rounds are worth more than longer ones.
                    importing = interpreters.share_of_start / (
                        tuning.ROUNDS_PER_INTERPRETER if interpreters.are_reused else 1
                    )
                    plan = _plan(pair, length, (trial.cost.overhead or so_far) + importing)
                timed_seconds += _take_turns(pair, plan, may_end_early=not length.is_long)
            if counts.is_due(trial) and not counts_apart:
                _count(pair)
            if also:
                also(pair)
        pairs.append(pair)
    processes = [process for pair in pairs for process in pair.processes]
    if counts.is_due(trial) and counts_apart and counts.is_worthwhile(trial, pair.profile, processes):
        with pair.unrepeated():
            _count_apart(trial, interpreters, processes)
    seconds = budget.spent - start
    overhead = seconds - timed_seconds - sum(pair.unrepeated_seconds for pair in pairs)
    cost = Cost(
        overhead, start=interpreters.start_seconds, importing=interpreters.share_of_start * len(pairs)
    )
    return _as_round(pair, processes, cost, seconds, timed_seconds, length)


def _needs_solo_latency(trial: Trial) -> bool:
    """Whether to time each side alone too. That goes on until it agrees with the turns.

    A server is paused only while it has no request, so turns cannot give it free time.
    """
    is_unchecked = not any(round_.has_solo_latency for round_ in trial.rounds)
    is_in_doubt = is_unchecked or bool(trial.judgement.turns_mislead)
    return trial.takes_turns and is_in_doubt and not trial.spec.is_program


def _plan(pair: Pair, length: Length, overhead: float) -> Pace:
    """Choose the number of calls. Timing takes as long as the round's overhead, if there is room for that."""
    trial, profile, spec = pair.trial, pair.profile, pair.trial.spec
    sides = len(trial.sides)
    least = overhead + sides * pace.plan(spec, profile).calls * profile.seconds
    if trial.is_paired and not trial.rounds and not trial.fixed_rounds and 2 * least > pair.budget.seconds:
        # No verdict comes from one round, so the rest of this one would only cost other cases theirs.
        raise OutOfTime(least)
    # One call in parts is already as precise as most offsets, so further processes buy more than further calls.
    seconds = overhead / (4 if profile.steps_in_turn else 2)
    if not trial.may_pass or not trial.rounds or not trial.takes_turns:
        seconds = min(seconds, tuning.USUAL_TIMED_SECONDS)
    seconds = min(seconds, (length.room - overhead) / sides)
    seconds = max(seconds, _least_seconds(trial, profile, overhead))
    if spec.iterations:
        spec = replace(spec, iterations=spec.iterations - pair.solo_calls)
    long_calls = trial.long_round_calls(profile, overhead, is_repeat=trial.has_long_round)
    return pace.plan(spec, profile, seconds, long_calls if length.is_long else 0)


def _least_seconds(trial: Trial, profile: CallProfile, overhead: float) -> float:
    """Two whole calls say little of their own noise, and a few more cost far less than another expensive round."""
    if not trial.takes_turns or not profile.is_slow or profile.steps_in_turn:
        return 0.0
    return min(tuning.SLOW_CALLS * profile.seconds, overhead / 4)


def _take_turns(pair: Pair, plan: Pace, *, may_end_early: bool) -> float:
    """Time the sides in strict turns until there are enough, and return the seconds that this took."""
    processes, profile, clock = pair.processes, pair.profile, pair.budget.clock
    start = clock.now()
    planned = len(processes) * plan.calls * profile.seconds
    is_lone_thread = pair.can_be_placed and not profile.has_helpers
    # Code may size itself by the cores that it can use, so it is held to one only where a plain loop would tell.
    stays = is_lone_thread and pair.trial.spec.iterations is None
    steps = profile.steps_in_turn if len(processes) == 2 and plan.samples * plan.batch == 1 else ()
    # The seconds left for waiting until the machine is calm.
    patience = 1.5 * planned

    refills_caches = profile.refills_caches and not steps and pair.trial.spec.iterations is None

    def take(process: Process, request: TakeTurn) -> tuple[Turn, bool]:
        nonlocal patience
        if refills_caches:
            # In no fixed rhythm, which could hide a cost on every so many calls.
            pair.call(process, random.Random(len(process.turns)).randint(1, 2))
        reply = pair.take(process, request)
        seconds = sum(reply.samples[LATENCY]) * request.batch
        process.timed_seconds += seconds
        if request.reads_peak and not reply.is_paused:
            process.peaks.append((process.timed_calls + plan.samples * plan.batch, reply.peak))
        # A lone thread's wait is known exactly, and is in `lost`.
        crowding = 0.0 if is_lone_thread else reply.crowding / seconds
        if crowding > tuning.CROWDED and patience > 0:
            # A crowded thread pool is many times slower, so a call begun now could outlast the next calm.
            asked_at = clock.now()
            is_calm = clock.wait_for_idle_cores(min(patience, planned / 2))
            patience = patience - (clock.now() - asked_at) if is_calm else 0
        return Turn(reply.samples, reply.lost, crowding), reply.is_paused

    with placement.one_core(pair.can_be_placed and len(processes) == 2) as core:
        while not _has_enough(pair, plan, (clock.now() - start) / (planned + 0.1) if may_end_early else None):
            pair.check_budget()
            reads_peak = (len(processes[0].turns) + 1) % max(1, plan.turns // 4) == 0
            request = TakeTurn(
                plan.samples, plan.batch, core, stays, reads_peak, at_layers=bool(profile.layers)
            )
            parts: dict[Process, list[Turn]] = {process: [] for process in processes}
            # Never twice in a row: a side that finds its own data in the caches is faster, which is pure noise.
            waiting = list(processes)
            while waiting:
                process = waiting.pop(0)
                count = steps[min(len(parts[process]), len(steps) - 1)] if steps else 0
                part, is_paused = take(process, replace(request, steps=count))
                parts[process].append(part)
                if is_paused:
                    waiting.append(process)
            for process in processes:
                process.turns.append(joined(parts[process]))
                process.timed_calls += plan.samples * plan.batch
    return clock.now() - start


def _has_enough(pair: Pair, plan: Pace, progress: float | None) -> bool:
    """`progress` is the part of the planned time that has passed, or None if every planned call must be made."""
    spec, processes = pair.trial.spec, pair.processes
    taken = len(processes[0].turns)
    # Only the clock can tell when the faster side has had its least duration.
    if min(process.timed_seconds for process in processes) < (spec.min_duration or 0):
        return False
    if progress is None or spec.iterations is not None or pair.trial.alone or plan.turns % TEN or taken < TEN:
        return taken >= plan.turns
    # On a busy machine, wait a while for calm turns, but do not sit out a crowd that makes every turn slow.
    is_late = progress > 2
    if taken % TEN:
        return is_late and pair.profile.has_helpers
    is_over = taken >= plan.turns or progress >= 1
    calm = calm_pairs([process.turns for process in processes])
    return is_late or (is_over and calm >= min(plan.turns / 2, 2 * TEN))


def _count(pair: Pair) -> None:
    trial = pair.trial
    if not trial.spec.is_timed and (trial.settings.counts_only or trial.spec.iterations is not None):
        counts.warm_up(pair)
    if counts.is_worthwhile(trial, pair.profile, pair.processes):
        with contextlib.nullcontext() if trial.settings.counts_only else pair.unrepeated():
            counts.count(pair)


def _count_apart(trial: Trial, interpreters: Interpreters, timed: Sequence[Process]) -> None:
    untimed = replace(trial, spec=replace(trial.spec, is_timed=False))
    by_side = {process.side: process for process in timed}
    for sides in groups(trial):
        try:
            with open_pair(untimed, interpreters, sides, Mode(heeds_budget=False)) as pair:
                _count(pair)
                for process in pair.processes:
                    by_side[process.side].counted = process.counted
        except Fault as fault:
            interpreters.kill()
            # A teardown may object to this number of calls, which takes nothing from the counts.
            if not all(by_side[side].counted for side in sides):
                raise counts.CountingFailed(fault.side, fault.kind, fault.message) from None


def _as_round(
    pair: Pair, processes: Sequence[Process], cost: Cost, seconds: float, timed_seconds: float, length: Length
) -> Round:
    trial, profile = pair.trial, pair.profile
    graphs_differ = not trial.rounds and compile_caches.share_tuning(trial.folder)
    if not trial.spec.is_timed:
        return Round(
            observe(trial, processes, sees_growth=False),
            None,
            cost,
            seconds,
            True,
            graphs_differ,
            pair.interpreters.seed,
        )
    if not trial.rounds and trial.takes_turns and profile.is_slow and not profile.has_background:
        # Each side made its very first call alone. Where calls are slow, that is spared being made again.
        for process in processes:
            process.solo_latency = process.first.seconds if process.first.is_steady else None
    calls = min(process.timed_calls for process in processes)
    is_long = length.is_long or calls >= trial.long_round_calls(
        profile, trial.cost.overhead or cost.overhead, is_repeat=False
    )
    # In a short round an allocator is still filling, which would read as growth.
    sides = observe(
        trial, processes, sees_growth=is_long and trial.is_paired and calls >= profile.calls_to_see_a_leak
    )
    latencies = {process: sides[process.side].metrics[LATENCY] for process in processes}
    call_seconds = max((seen.mean or 1e-9) + process.untimed for process, seen in latencies.items())
    # A busy moment in the first warm-up must not set the pace for good.
    profile = replace(profile, seconds=min(call_seconds, profile.seconds) if trial.rounds else call_seconds)
    levels = [seen.level + process.untimed for process, seen in latencies.items()]
    profile = pace.as_seen(profile, levels, [process.page_faults for process in processes])
    least = pace.plan(trial.spec, profile, _least_seconds(trial, profile, cost.overhead))
    cost = replace(cost, call=timed_seconds / calls, least_calls=least.calls)
    return Round(sides, profile, cost, seconds, is_long, graphs_differ, pair.interpreters.seed)

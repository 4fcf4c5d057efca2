"""How many calls a round makes, and how they are split into turns and samples."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from perfbot.protocol import CaseSpec
from perfbot.stats.turns import Level

# Short, so that noise hits both sides alike, but well over the part of a millisecond that a swap costs.
TURN_SECONDS = 0.0025
# A thread pool takes a while to wake.
TURN_SECONDS_WITH_HELPERS = 0.01
# Python hands the GIL to a background thread only after 5 ms.
TURN_SECONDS_SHARING_GIL = 0.03
# Inside a call. Long enough that starting from the other side's caches does not show.
TURN_SECONDS_IN_CALL, LEAST_PARTS = 0.02, 4
# A sample of very short calls is the mean of a batch, so that the clock's own cost does not show.
SAMPLE_SECONDS = 0.0002
MOST_SAMPLES = 200
# Each side's timed part of a round grows with what starting the round costs, between these, or further if it is noisy.
LEAST_ROUND_SECONDS, MOST_ROUND_SECONDS = 0.04, 3.0
# Noise of this part of the threshold is less than most offsets, which no number of calls averages out.
CALM = 0.2
# Calls come in tens, to see a cost that comes on every tenth call, unless they take longer than this.
SLOW_CALL_SECONDS = 0.3
MOST_WARMUP_SECONDS = 3.0
# Before a case is called unchanged, one long round looks for a cost rarer than that, and for a leak.
LONG_ROUND_CALLS = (10, 100, 1000)
LONG_ROUND_SECONDS = 1.0
# Enough to empty a queue that a background thread had filled.
DRAINING_CALLS = 8


@dataclass(frozen=True)
class CallProfile:
    """What a case's calls are like, as far as the rounds so far have shown."""

    # Of a warm call with its `before_call`, on the slower side.
    seconds: float
    # The calls that were slower than that, after the first.
    cold_calls: int
    # Other threads or processes do part of the work, and whether any of them is a Python thread.
    has_helpers: bool = False
    shares_gil: bool = False
    # A Python thread or a child lives on between calls.
    has_background: bool = False
    # The ends of steps in a call at which the sides can swap.
    steps: int = 0

    @property
    def steps_in_turn(self) -> int:
        """0 if turns are whole calls."""
        count = math.ceil(self.steps * TURN_SECONDS_IN_CALL / self.seconds)
        return count if LEAST_PARTS * count <= self.steps and not self.has_background else 0

    @property
    def turn_seconds(self) -> float:
        if self.shares_gil:
            return TURN_SECONDS_SHARING_GIL
        return TURN_SECONDS_WITH_HELPERS if self.has_helpers else TURN_SECONDS


@dataclass(frozen=True)
class Pace:
    turns: int
    samples: int
    batch: int
    # For a round that turns out too noisy.
    most_calls: int = 0

    @property
    def calls(self) -> int:
        return self.turns * self.samples * self.batch


def untimed_step(call_seconds: float) -> int:
    """How many untimed calls to ask for at once: few, as each step has the time limit of one call."""
    return max(1, round(0.1 / call_seconds))


def warm_up(spec: CaseSpec, call: Callable[[int], float]) -> CallProfile:
    """Calls until the time stops falling. `call(n)` makes n calls and gives the seconds of one."""
    if spec.warmup is not None:
        # The first call, whose output is checked, was the first of the warm-up.
        left = count = max(spec.warmup - 1, 0)
        seconds = call(0)
        while left:
            step = min(left, untimed_step(seconds))
            seconds, left = call(step), left - step
        return CallProfile(seconds, count)
    batches, times = [1], [call(1)]
    spent = times[0]
    while spent < MOST_WARMUP_SECONDS:
        is_enough = (len(times) >= 6 and spent >= 0.01) or spent >= 1
        if is_enough and times[-1] > 0.85 * min(times[-4:-1], default=0):
            break
        batches.append(max(1, min(10 * batches[-1], round(TURN_SECONDS / max(times[-1], 1e-8)))))
        times.append(call(batches[-1]))
        spent += batches[-1] * times[-1]
    warm = max(statistics.median_low(times[-3:]), 1e-8)
    first_warm = next(
        number for number, seconds in enumerate(times) if seconds <= 1.25 * warm or warm == 1e-8
    )
    # Short calls are paced by their mean, or a rare pause would make a turn last for seconds.
    recent = list(zip(batches, times, strict=True))[max(first_warm, len(times) - 3) :]
    mean = sum(count * seconds for count, seconds in recent) / sum(count for count, _ in recent)
    return CallProfile(max(warm, min(mean, TURN_SECONDS)), sum(batches[:first_warm]))


def later_warm_up(spec: CaseSpec, calls: CallProfile) -> int:
    """The untimed calls, after the first, of every later round."""
    if spec.warmup is not None or calls.seconds > TURN_SECONDS:
        return calls.cold_calls
    return calls.cold_calls + math.ceil(TURN_SECONDS / calls.seconds)


def draining_calls(spec: CaseSpec, calls: CallProfile) -> int:
    """Further untimed calls, after which a plain loop waits for its background work as it will from then on."""
    if not calls.has_background or spec.iterations is not None:
        return 0
    return max(2, min(DRAINING_CALLS, int(MOST_WARMUP_SECONDS / calls.seconds)))


def witness_calls(spec: CaseSpec, calls: CallProfile) -> int:
    if spec.iterations is not None:
        # They come out of the fixed number, so they are spent only where there is a likely cause.
        return spec.iterations // 2 if calls.has_background else 0
    if calls.seconds > SLOW_CALL_SECONDS:
        return 4 if calls.has_background else 1
    return 10 * math.ceil(LEAST_ROUND_SECONDS / 2 / calls.seconds / 10)


def long_round_calls(call_seconds: float, spare_seconds: float) -> int:
    """As many as the spare time of one side allows, and ten at least, which the usual rounds of slow calls lack."""
    least, usual, most = LONG_ROUND_CALLS
    return int(
        max(least, min(usual, LONG_ROUND_SECONDS / call_seconds), min(most, spare_seconds / call_seconds))
    )


def plan(spec: CaseSpec, profile: CallProfile, overhead: float, least_calls: int = 0) -> Pace:
    """`overhead` is the seconds that it takes to get a round started."""
    call_seconds, turn = profile.seconds, profile.turn_seconds
    least = max(math.ceil((spec.min_duration or 0) / call_seconds), least_calls)
    if spec.iterations is not None:
        calls = max(spec.iterations, least)
        fits = range(1, max(1, min(calls, round(turn / call_seconds))) + 1)
        samples = max(size for size in fits if calls % size == 0)
        return Pace(calls // samples, samples, 1)
    # One call in parts is already as precise as most offsets, so further processes buy more than further calls.
    share = 1 / 4 if profile.steps_in_turn and call_seconds > SLOW_CALL_SECONDS else 1 / 2
    seconds = min(max(share * overhead, LEAST_ROUND_SECONDS), MOST_ROUND_SECONDS)
    most_calls = round(share * overhead / call_seconds) if share * overhead > seconds else 0
    if call_seconds > SLOW_CALL_SECONDS:
        # It takes two calls, or one in parts, for a round to know its own noise.
        turns = max(round(seconds / call_seconds), least, 1 if profile.steps_in_turn else 2)
        return Pace(turns, 1, 1, most_calls)
    calls = max(math.ceil(seconds / call_seconds), least)
    batch = max(math.ceil(SAMPLE_SECONDS / call_seconds), round(calls / MOST_SAMPLES))
    samples = max(1, round(turn / (batch * call_seconds)))
    tens = calls / (10 * samples * batch)
    turns = 10 * max(1, math.ceil(tens) if least or samples > 1 else round(tens))
    return Pace(turns, samples, batch, most_calls)


def is_too_noisy(base: Level, head: Level, threshold: float) -> bool:
    """Whether more calls would help. A change that stands out from the noise needs further processes instead."""
    # A few calls can agree by luck.
    is_calm = not head.freedom or head.noise * (1 + 4 / head.freedom) < CALM * threshold
    return not is_calm and abs(math.log(head.typical / base.typical)) < threshold + 3 * head.noise

"""How many calls a round makes, and how they are split into turns and samples."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from perfbot import tuning
from perfbot.protocol import CaseSpec

# Calls come in tens, to see a cost on every tenth call. As many empty a queue that a background thread had filled.
TEN = 10
# A call is split only into so many parts or more, which can show its noise.
LEAST_PARTS = 4


@dataclass(frozen=True)
class CallProfile:
    """What a case's calls are like, as far as its rounds have shown."""

    # Of a warm call with its `before_call`, on the slower side.
    seconds: float
    # The calls that were slower than that, after the first.
    cold_calls: int = 0
    # Other threads or processes do part of the work, and whether any of them is a Python thread.
    has_helpers: bool = False
    shares_gil: bool = False
    # A Python thread or a child lives on between calls.
    has_background: bool = False
    # The ends of steps in a call at which the sides can swap.
    steps: int = 0
    # How many of a model's layers make each turn of a call, if the sides can swap at those.
    layers: Sequence[int] = ()
    # How many times as fast one side is as the other, where that is far.
    lopsided: float | None = None
    # The allocator is made to keep its memory.
    keeps_heap: bool = False

    @property
    def is_slow(self) -> bool:
        return self.seconds > tuning.SLOW_CALL_SECONDS

    @property
    def steps_in_turn(self) -> Sequence[int]:
        """For one turn of a call after another, and the last for all the rest. It is empty if turns are whole calls."""
        if self.has_background:
            return ()
        if self.layers:
            return self.layers
        count = math.ceil(self.steps * tuning.STEP_TURN_SECONDS / self.seconds)
        return [count] if 0 < LEAST_PARTS * count <= self.steps else ()

    @property
    def calls_to_see_a_leak(self) -> int:
        """A slow call in steps repeats its work within itself, so the allocator has filled after the first."""
        return tuning.SLOW_CALLS if self.is_slow and self.steps_in_turn else TEN

    @property
    def refills_caches(self) -> bool:
        """Whether each turn begins with untimed calls, as the faster side would otherwise be timed on cold caches."""
        return self.seconds < (self.lopsided or 0) * tuning.STEP_TURN_SECONDS

    @property
    def turn_seconds(self) -> float:
        """Of the slower side."""
        if self.lopsided:
            faster_turn, longest_turn = tuning.LOPSIDED_TURN_SECONDS
            return min(faster_turn * self.lopsided, longest_turn)
        if self.shares_gil:
            return tuning.GIL_TURN_SECONDS
        return tuning.THREADED_TURN_SECONDS if self.has_helpers else tuning.TURN_SECONDS


@dataclass(frozen=True)
class Pace:
    turns: int
    samples: int
    batch: int

    @property
    def calls(self) -> int:
        return self.turns * self.samples * self.batch


def as_seen(profile: CallProfile, seconds: Sequence[float], page_faults: Iterable[float]) -> CallProfile:
    """Return the profile with what each side's warm calls have shown. Nothing is taken back, so rounds stay alike."""
    ratio = max(seconds) / min(seconds)
    faulting = max(page_faults) * tuning.PAGE_FAULT_SECONDS
    # Faults come and go by luck, so only a slow call, whose heap is expensive to settle, has to show them first.
    is_short = not profile.is_slow
    return replace(
        profile,
        lopsided=ratio if profile.lopsided or ratio > tuning.LOPSIDED else None,
        keeps_heap=profile.keeps_heap or is_short or faulting > tuning.PAGE_FAULT_SHARE * profile.seconds,
    )


def layers_in_turns(sides: Sequence[Sequence[float]]) -> list[int]:
    """Return how many layers make each turn, from each side's seconds for each. Layers differ, as an encoder's do."""
    if len(set(map(len, sides))) > 1:
        return []
    # The faster side's, as the other's may hold a stall.
    layers = list(map(min, zip(*sides, strict=True)))
    counts, seconds = [0], 0.0
    for layer in layers:
        counts[-1] += 1
        seconds += layer
        if seconds >= tuning.STEP_TURN_SECONDS:
            counts, seconds = [*counts, 0], 0.0
    if len(counts) < LEAST_PARTS:
        return []
    # A generation was cut short, and goes on at the pace of its last token.
    pace = statistics.fmean(layers[-len(layers) // 3 :])
    return [*counts[:-1], math.ceil(tuning.STEP_TURN_SECONDS / pace)]


def untimed_batch(call_seconds: float) -> int:
    """Return how many untimed calls to ask for at once. It is few, as each request has the time limit of one call."""
    return max(1, round(tuning.LEAST_TIMED_SECONDS / call_seconds))


def warm_up(spec: CaseSpec, call: Callable[[int], float]) -> tuple[float, int]:
    """Call until the time stops falling, and return a warm call's seconds and the number of cold calls.

    `call(n)` makes n calls on each side and gives the seconds of one. `call(0)` gives those of the first call.
    """
    if spec.warmup is not None:
        # The first call, whose output is checked, was the first of the warm-up.
        left = count = max(spec.warmup - 1, 0)
        seconds = call(0)
        while left:
            batch = min(left, untimed_batch(seconds))
            seconds = call(batch)
            left -= batch
        return seconds, count
    batches, times = [1], [call(1)]
    spent = times[0]
    while spent < tuning.USUAL_TIMED_SECONDS:
        is_enough = (len(times) >= 6 and spent >= 0.01) or spent >= 1
        if is_enough and times[-1] > 0.85 * min(times[-4:-1], default=0):
            break
        batches.append(max(1, min(TEN * batches[-1], round(tuning.TURN_SECONDS / times[-1]))))
        times.append(call(batches[-1]))
        spent += batches[-1] * times[-1]
    warm = statistics.median_low(times[-3:])
    first_warm = next(number for number, seconds in enumerate(times) if seconds <= 1.25 * warm)
    # Short calls are paced by their mean, or a rare pause would make a turn last for seconds.
    recent = list(zip(batches, times, strict=True))[max(first_warm, len(times) - 3) :]
    mean = sum(count * seconds for count, seconds in recent) / sum(count for count, _ in recent)
    return max(warm, min(mean, tuning.TURN_SECONDS)), sum(batches[:first_warm])


def warm_up_calls(spec: CaseSpec, profile: CallProfile) -> int:
    """Return the untimed calls, after the first, of every round but the one that found the profile."""
    if spec.warmup is not None or profile.seconds > tuning.TURN_SECONDS:
        return profile.cold_calls
    return profile.cold_calls + math.ceil(tuning.TURN_SECONDS / profile.seconds)


def draining_calls(spec: CaseSpec, profile: CallProfile) -> int:
    """Return the further untimed calls after which a plain loop waits for its background work as it always will."""
    # A server has no queue left once it has answered.
    if not profile.has_background or spec.iterations is not None or spec.is_program:
        return 0
    return max(2, min(TEN, int(tuning.USUAL_TIMED_SECONDS / profile.seconds)))


def solo_calls(spec: CaseSpec, profile: CallProfile) -> int:
    if spec.iterations is not None:
        # They come out of the fixed number, so they are spent only where there is a likely cause.
        return spec.iterations // 2 if profile.has_background else 0
    if profile.is_slow:
        return 4 if profile.has_background else 1
    return TEN * math.ceil(tuning.LEAST_TIMED_SECONDS / 2 / profile.seconds / TEN)


def plan(spec: CaseSpec, profile: CallProfile, seconds: float = 0.0, least_calls: int = 0) -> Pace:
    """Return the pace that times each side for about so many seconds, and makes at least so many calls."""
    least = max(math.ceil((spec.min_duration or 0) / profile.seconds), least_calls)
    if spec.iterations is not None:
        calls = max(spec.iterations, least)
        fits = range(1, max(1, min(calls, round(profile.turn_seconds / profile.seconds))) + 1)
        samples = max(size for size in fits if calls % size == 0)
        return Pace(calls // samples, samples, 1)
    if profile.is_slow:
        # It takes two calls, or one in parts, for a round to know its own noise. Three are no more precise than two.
        step = 1 if profile.steps_in_turn else 2
        return Pace(max(step * round(seconds / profile.seconds / step), least, step), 1, 1)
    calls = max(math.ceil(max(seconds, tuning.LEAST_TIMED_SECONDS) / profile.seconds), least)
    batch = max(math.ceil(tuning.SAMPLE_SECONDS / profile.seconds), round(calls / tuning.MOST_SAMPLES))
    samples = max(1, round(profile.turn_seconds / (batch * profile.seconds)))
    if profile.lopsided:
        # These turns are long, and the change is far beyond their noise.
        batch = max(batch, math.ceil(tuning.SAMPLE_SECONDS * profile.lopsided / profile.seconds))
        samples = max(1, round(profile.turn_seconds / (batch * profile.seconds)))
        return Pace(max(tuning.LEAST_ROUNDS, math.ceil(max(calls, TEN) / (samples * batch))), samples, batch)
    tens = calls / (TEN * samples * batch)
    return Pace(TEN * max(1, math.ceil(tens) if least or samples > 1 else round(tens)), samples, batch)

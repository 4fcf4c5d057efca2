"""Each side's level in a round, from the turns that the sides took."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfbot.metrics import LATENCY
from perfbot.tuning import CROWDED

Floats = NDArray[np.float64]

LEAST_TURNS_TO_TRIM = 4
# In robust standard deviations, how far a pair of turns may lie from its like.
OUTLIER = 3
# A cost that moves about in a call must add up to this part of one, over all calls so far. Stalls rarely do.
LEAST_MOVING_COST = 0.1
# The interquartile mean's standard error over the plain mean's, under normal noise.
INTERQUARTILE_MEAN_ERROR = 1.1


@dataclass(frozen=True)
class Turn:
    samples: Mapping[str, Sequence[float]]
    # The seconds of each call for which another program held the core.
    lost: float = 0.0
    # The part of the turn in which other programs kept its threads waiting, where `lost` cannot make up for that.
    crowding: float = 0.0
    # Of one call during which the sides swapped at its steps.
    parts: Sequence["Turn"] = ()


class Level(NamedTuple):
    # Unmoved by a few slow turns.
    typical: float
    # Sees cost that comes only now and then, and noise of that kind too.
    mean: float
    # About how far the round's own noise may have moved the log ratio of the sides' typical levels. 0 if unknown.
    noise: float = 0.0
    degrees_of_freedom: int = 0
    # By call and part, how much longer than the other side's the part took, beyond the round's usual log ratio.
    deviations: Sequence[Sequence[float]] = ()


def joined(parts: Sequence[Turn]) -> Turn:
    """One call from its parts. The last has the call's other metrics."""
    if len(parts) == 1:
        return parts[0]
    seconds = [part.samples[LATENCY][0] for part in parts]
    crowding = float(np.average([part.crowding for part in parts], weights=seconds))
    return Turn(
        {**parts[-1].samples, LATENCY: [sum(seconds)]}, sum(part.lost for part in parts), crowding, parts
    )


def calm_pairs(sides: Sequence[Sequence[Turn]]) -> int:
    return sum(all(turn.crowding <= CROWDED for turn in turns) for turns in zip(*sides, strict=True))


def levels(
    sides: Sequence[Sequence[Turn]], not_times: Collection[str] = (), earlier: Sequence[Sequence[float]] = ()
) -> list[dict[str, Level]]:
    """By side and metric. The sides took equally many turns, one after the other in the order given.

    `earlier` holds the `deviations` that the last of these sides had in earlier rounds.
    """
    weights, discount = _weights(sides), _discount(sides)
    part_counts = {len(turn.parts) for side in sides for turn in side}
    are_parts_paired = len(part_counts) == 1 and min(part_counts) > 1
    found: list[dict[str, Level]] = [{} for _ in sides]
    for name in sorted(set.intersection(*(set(turn.samples) for side in sides for turn in side))):
        times = _means(sides, name) * (1.0 if name in not_times else discount)
        # Squared, as a mean has no other defence against a turn that took thirty times as long.
        means = np.average(times, axis=1, weights=weights.min(axis=0) ** 2)
        typical, noise, freedom = means, 0.0, 0
        if name == LATENCY and are_parts_paired:
            found[0][name], found[1][name] = _from_parts(sides, earlier)
            continue
        # A meter that ticks slower than a turn reads zero for many.
        if times.min() > 0:
            typical, noise, freedom = _typical(times, weights)
        for side, level, mean in zip(found, typical.tolist(), means.tolist(), strict=True):
            side[name] = Level(level, mean, noise, freedom)
    return found


def _weights(sides: Sequence[Sequence[Turn]]) -> Floats:
    """By what other programs did, never by how long a turn took."""
    return 1 / (1 + (np.array([[turn.crowding for turn in side] for side in sides]) / (2 * CROWDED)) ** 4)


def _discount(sides: Sequence[Sequence[Turn]]) -> Floats:
    wall = _means(sides, LATENCY)
    own = wall - np.array([[turn.lost for turn in side] for side in sides])
    # Code that runs until a deadline loses nothing by waiting, and a discount would only add noise.
    return own / wall if own.min() > 0 and _spread(own) <= _spread(wall) else np.ones_like(wall)


def _means(sides: Sequence[Sequence[Turn]], name: str) -> Floats:
    return np.array([[sum(turn.samples[name]) / len(turn.samples[name]) for turn in side] for side in sides])


def _typical(times: Floats, weights: Floats) -> tuple[Floats, float, int]:
    """Each turn against the other side's next to it, which cancels whatever slowed both."""
    logs, trust = np.log(times), weights.min(axis=0)
    shared = _interquartile_mean(logs.mean(axis=0), trust)
    if len(logs) == 1:
        return np.exp([shared]), 0.0, 0
    first, second = logs
    ratios = second - first
    ratio, freedom = _interquartile_mean(ratios, trust), len(ratios) - 1
    if len(ratios) < LEAST_TURNS_TO_TRIM:
        noise = float(ratios.std(ddof=1) / np.sqrt(len(ratios))) if freedom else 0.0
    else:
        deviations = np.abs(ratios - ratio)
        scatter = np.average(deviations, weights=trust)
        # Outliers count as little as they move the middle half.
        kept = np.minimum(deviations, _limit(deviations, trust))
        worth = max(trust.sum() / trust.max() - 1, 1)
        noise = INTERQUARTILE_MEAN_ERROR * float(np.sqrt(np.average(kept**2, weights=trust) / worth))
        # The turns on the other side are as near, but they are different calls, such as the next batch of a cycle.
        lagged, lagged_trust = second[:-1] - first[1:], np.minimum(weights[1, :-1], weights[0, 1:])
        if np.average(np.abs(lagged - ratio), weights=lagged_trust) < 2 * scatter:
            ratio = _interquartile_mean(
                np.concatenate([ratios, lagged]), np.concatenate([trust, lagged_trust])
            )
    return np.exp([shared - ratio / 2, shared + ratio / 2]), noise, freedom


def _from_parts(sides: Sequence[Sequence[Turn]], earlier: Sequence[Sequence[float]]) -> list[Level]:
    """Return each side's level from calls that were taken in parts.

    No part is trimmed away, since a change may lie in one alone, such as the prompt's. What tells it from a stall is
    that it comes at the same place in each call, of this round and of earlier ones, or else in nearly every call.
    """
    flat = [[part for turn in side for part in turn.parts] for side in sides]
    calls = len(sides[0])
    # By side, call and place in the call.
    logs = np.log(_means(flat, LATENCY) * _discount(flat)).reshape(2, calls, -1)
    trust = _weights(flat).min(axis=0).reshape(calls, -1) ** 2
    ratios = logs[1] - logs[0]
    usual = _interquartile_mean(ratios.ravel(), trust.ravel())
    # A crowded pair says nothing of its own.
    seen = (ratios - usual) * trust
    limit = _limit((ratios - usual).ravel(), trust.ravel())
    known = np.array([*seen, *(call for call in earlier if len(call) == seen.shape[1])])
    anchors = np.median(np.vstack([known, np.zeros(seen.shape[1])]), axis=0) if len(known) > 1 else seen[0]
    within = np.clip(known, anchors - limit, anchors + limit)
    kept = within[:calls]
    # A stall only ever adds time, so of each pair the side that it spared gives the level.
    first = np.minimum(logs[0], logs[1] - usual - kept)
    level = np.exp(np.average(first, axis=0, weights=trust))
    shares, calm = level / level.sum(), trust.sum(axis=0).clip(1)
    typical = np.array([1, shares @ np.exp(usual + kept.sum(axis=0) / calm)]) * level.sum()
    expected = np.exp([0, usual]).reshape(2, 1, 1) * level
    means = (trust * np.exp(logs) + (1 - trust) * expected).sum(axis=2).mean(axis=1)
    variances = kept.var(axis=0, ddof=1) / calls if calls > 1 else (kept[0] - anchors * (len(known) > 2)) ** 2
    noise = np.sqrt(shares**2 @ variances) / trust.mean()
    # By side and call, the part of its time that was clipped away.
    clipped = np.maximum(np.exp([-known, known]) - np.exp([-within, within]), 0) @ shares
    if _comes_in_most_calls(gaps := np.log1p(clipped[1]) - np.log1p(clipped[0])):
        typical *= 1 + np.median(clipped[:, :calls], axis=1)
        noise = np.hypot(noise, gaps.std(ddof=1) / np.sqrt(calls))
    freedom = max(1, int(max(1, calls - 1) * trust.mean() / (shares @ shares)))
    return [
        Level(float(typical[side]), float(means[side]), float(noise), freedom, (sign * seen).tolist())
        for side, sign in enumerate((-1, 1))
    ]


def _comes_in_most_calls(gaps: Floats) -> bool:
    """Whether one side's stalls are its own: a flush or a collection that moves about, but that few calls escape."""
    least = max(np.quantile(sign * gaps, 1 / 4, method="lower") for sign in (-1, 1))
    return bool(least * len(gaps) > LEAST_MOVING_COST)


def _limit(deviations: Floats, weights: Floats) -> float:
    return OUTLIER * 1.5 * _interquartile_mean(np.abs(deviations), weights)


def _interquartile_mean(values: Floats, weights: Floats) -> float:
    """Return the weighted mean of the middle half. Three values give their median."""
    order = np.argsort(values)
    edges = np.concatenate([[0], np.cumsum(weights[order])]) / weights.sum()
    cut = 1 / 3 if len(values) == 3 else 1 / 4
    return float(np.average(values[order], weights=np.diff(np.clip(edges, cut, 1 - cut))))


def _spread(times: Floats) -> float:
    logs = np.log(times)
    return float(np.abs(logs - np.median(logs, axis=1, keepdims=True)).sum())

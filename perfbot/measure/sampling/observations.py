"""What a round's replies come to, for each side and metric."""

import itertools
import sys
from array import array
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from perfbot.measure.sampling.pair import Process
from perfbot.measure.sampling.trial import Observation, Observed, Trial
from perfbot.metrics import (
    BUILT_IN,
    COMMAND_TIME,
    GROWTH,
    LATENCY,
    REQUEST_TIMES,
    THROUGHPUT,
    TIME_UNITS,
    MetricKind,
    leads,
    percentile_of,
)
from perfbot.records import SideName
from perfbot.stats.turns import Level, levels
from perfbot.units import direction_keys

PERCENTILES = (50, 90, 95, 99)
# Of a recorded metric in one round. Beyond it, evenly spaced quantiles are stored in their place.
MOST_RECORDED = 2000


def observe(trial: Trial, processes: Sequence[Process], *, sees_growth: bool) -> dict[SideName, Observation]:
    for process in processes:
        kinds = {name: _directed(trial, name, kind) for name, kind in process.finished.kinds.items()}
        process.finished = replace(process.finished, kinds=kinds)
    percentiles = _wanted_percentiles(processes, trial.named)
    # A case may import torch and never use it.
    has_counts = any(any(counted.values.values()) for process in processes for counted in process.counted)
    # A Command's wall time stands in where a side has no figure of its own that decides.
    has_figures = all(
        any(kind.recorded and kind.decides for kind in process.finished.kinds.values())
        for process in processes
    )
    observations = {}
    for process, sampled in zip(processes, _sampled_levels(trial, processes), strict=True):
        metrics: dict[str, Observed] = {}
        if not trial.settings.counts_only:
            metrics |= _sampled(process, sampled)
            metrics |= _taken_once(process, _growth(process.peaks) if sees_growth else {})
            if trial.is_paired and not trial.rounds and "compile_time" in process.first.values:
                # Triton tunes with a buffer of some 60 MB, which stays in a CUDA graph's pool in that process alone.
                metrics.pop("peak_device_memory", None)
            metrics |= _recorded(process, sampled)
            if COMMAND_TIME in metrics and not has_figures:
                metrics[LATENCY] = replace(metrics.pop(COMMAND_TIME), kind=BUILT_IN[LATENCY])
            metrics |= _percentiles(process, percentiles)
        observations[process.side] = Observation(
            metrics | (_counts(process) if has_counts else {}),
            process.finished.proof,
            process.finished.warnings,
            process.finished.calls,
            process.timed_calls,
            process.first.changed_input,
            process.solo_latency,
            # One copy of each name, however many rounds hold it.
            tuple(map(sys.intern, process.finished.modules)),
            process.counted[0] if process.counted else None,
            process.spared,
        )
    return observations


def _directed(trial: Trial, name: str, kind: MetricKind) -> MetricKind:
    """The setting `directions` wins over what a benchmark says of its own metric, and makes that decide."""
    for key in direction_keys(trial.spec.id, trial.spec.benchmark, name, kind.unit):
        if kind.recorded and name not in BUILT_IN and key in trial.settings.directions:
            return replace(
                kind,
                higher_is_better=trial.settings.directions[key] == "higher",
                decides=True,
                leads=leads(name),
            )
    return kind


def _sampled_levels(trial: Trial, processes: Sequence[Process]) -> list[dict[str, Level]]:
    kinds = {name: kind for process in processes for name, kind in process.finished.kinds.items()}
    not_times = [name for name, kind in kinds.items() if kind.unit != "s" or kind.recorded]
    turns = [process.turns for process in processes]
    if len(set(map(len, turns))) > 1:
        # The sides ran alone, each at its own pace.
        return [levels([own], not_times)[0] for own in turns]
    earlier = [call for seen in trial.observed(processes[-1].side, LATENCY) for call in seen.deviations]
    return levels(turns, not_times, earlier) if turns[0] else [{} for _ in processes]


def _values(process: Process, name: str) -> np.ndarray:
    """Return a metric's values in the timed calls, or else those that were recorded outside them."""
    in_turns = [turn.samples[name] for turn in process.turns if name in turn.samples]
    return np.concatenate(in_turns) if in_turns else np.array(process.finished.recorded.get(name, ()))


def _sampled(process: Process, sampled: Mapping[str, Level]) -> dict[str, Observed]:
    kinds = process.finished.kinds
    metrics = {
        name: Observed(kinds[name], array("d", _values(process, name).tolist()), *level)
        for name, level in sampled.items()
    }
    if LATENCY in metrics:
        latency = metrics[LATENCY]
        seconds = (latency.level, sampled[LATENCY].mean, *latency.samples)
        level, mean, *rates = (process.first.work / max(value, 1e-12) for value in seconds)
        metrics[THROUGHPUT] = replace(
            latency, kind=kinds[THROUGHPUT], samples=array("d", rates), level=level, mean=mean
        )
    return metrics


def _taken_once(process: Process, more: Mapping[str, float]) -> dict[str, Observed]:
    values = {**process.values, **process.finished.values, **more}
    return {name: Observed(process.finished.kinds[name], (value,), value) for name, value in values.items()}


def _growth(peaks: Sequence[tuple[int, float]]) -> dict[str, float]:
    """Return the bytes that each call adds, by the least of the last three stretches, as a leak never pauses."""
    slopes = [
        (after - before) / (end - start) for (start, before), (end, after) in itertools.pairwise(peaks[-4:])
    ]
    return {GROWTH: max(min(slopes), 0.0)} if len(slopes) == 3 else {}


def _recorded(process: Process, sampled: Mapping[str, Level]) -> dict[str, Observed]:
    metrics = {}
    for name, kind in process.finished.kinds.items():
        if not kind.recorded or not (values := _values(process, name)).size:
            continue
        is_constant = values.min() == values.max()
        kept = (
            values if values.size <= MOST_RECORDED else np.quantile(values, np.linspace(0, 1, MOST_RECORDED))
        )
        samples = array("d", kept.tolist())
        # Only a time is disturbed by the machine, and so gains from the pairing of turns.
        if name in sampled and (kind.unit in TIME_UNITS or kind.derived) and not is_constant:
            metrics[name] = Observed(kind, samples, *sampled[name])
        else:
            metrics[name] = Observed(kind, samples, float(values[0] if is_constant else values.mean()))
    return metrics


def _wanted_percentiles(processes: Sequence[Process], named: Collection[str]) -> list[str]:
    """Return those that the settings name, and the usual ones of a Server's times and of what a call records often."""
    repeated = {
        name
        for process in processes
        for turn in process.turns
        for name, values in turn.samples.items()
        if process.finished.kinds[name].recorded
        and (name in REQUEST_TIMES or len(values) * len(process.turns) > process.timed_calls)
    }
    return [*named, *(f"{name}.p{point}" for name in repeated for point in PERCENTILES)]


def _percentiles(process: Process, names: Collection[str]) -> dict[str, Observed]:
    metrics = {}
    for name in names:
        whole, point = percentile_of(name) or ("", 0)
        if (values := _values(process, whole)).size:
            kind = process.finished.kinds[whole]
            # The mean can hide a worse tail. The other percentiles would only say the same again.
            decides = kind.recorded and point == 99 and not kind.higher_is_better
            level = float(np.percentile(values, point))
            metrics[name] = Observed(
                replace(kind, decides=decides, leads=False, derived=False), (level,), level
            )
    return metrics


def _counts(process: Process) -> dict[str, Observed]:
    passes = [counted.values for counted in process.counted]
    return {
        name: Observed(BUILT_IN[name], [values[name] for values in passes if name in values], level)
        for name, level in (passes[0].items() if passes else ())
    }

"""The metrics that perfbot measures, and how each is judged."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MetricKind:
    label: str
    unit: str
    # Whether a regression in it makes the case `regressed`. The others inform.
    decides: bool = False
    higher_is_better: bool = False
    # In percent, for metrics too coarse for the usual threshold.
    threshold: float | None = None


METRICS = {
    "latency": MetricKind("latency", "s", decides=True),
    "time_to_first_token": MetricKind("time to first token", "s", decides=True),
    "decode_latency": MetricKind("decode latency", "s", decides=True),
    "per_token_latency": MetricKind("latency per token", "s"),
    "step_latency": MetricKind("step latency", "s"),
    # Its unit names what the benchmark counts: tokens/s, samples/s and so on.
    "throughput": MetricKind("throughput", "calls/s", higher_is_better=True),
    "peak_memory": MetricKind("peak memory", "bytes", decides=True),
    "peak_device_memory": MetricKind("peak device memory", "bytes", decides=True),
    "energy": MetricKind("energy", "J", threshold=5.0),
    "load_time": MetricKind("load time", "s", threshold=10.0),
    "compile_time": MetricKind("compile time", "s", threshold=20.0),
}

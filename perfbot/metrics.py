"""What a metric says of itself, and the metrics that perfbot measures on its own. Both halves import this."""

import difflib
import re
from dataclasses import dataclass


@dataclass(frozen=True)
class MetricKind:
    """Travels with a metric's values, so that nothing that judges, stores or shows them needs to know its name."""

    unit: str
    higher_is_better: bool = False
    # A count, which every process of one commit must give alike. It needs no statistics.
    exact: bool = False
    # Whether a regression in it makes the case `regressed`. The others inform.
    decides: bool = False
    # Its verdict is the case's, unless another metric is worse. Where none leads, all that decide do.
    leads: bool = False
    # Worked out from the leading metric, so it is the same test and takes no share of the error rate.
    derived: bool = False
    # In percent, for metrics too coarse for the usual threshold.
    threshold: float | None = None
    # The least change that counts, in its own unit, unless the settings name the metric.
    floor: float = 0.0
    # It comes from `perfbot.record`.
    recorded: bool = False


# The time of a whole call, which paces the turns, and the work that it gets done in a second.
LATENCY, THROUGHPUT = "latency", "throughput"
FIRST_CALL, GROWTH, IMPORT_TIME = "first_call", "memory_growth", "import_time"
# The wall time of a Command that has a deciding metric of its own.
COMMAND_TIME = "command_time"
GRAPH_BREAKS, GRAPHS, HOST_SYNCS = "graph_breaks", "graphs", "host_syncs"
OPERATOR_CALLS, KERNEL_LAUNCHES = "operator_calls", "kernel_launches"
ALLOCATED_BYTES, FLOPS = "allocated_bytes", "flops"
# Where nothing is timed, a rise in one of these decides.
GATING_COUNTS = (GRAPH_BREAKS, GRAPHS, HOST_SYNCS)
COUNTS = (*GATING_COUNTS, OPERATOR_CALLS, KERNEL_LAUNCHES, ALLOCATED_BYTES, FLOPS)
_TIME = MetricKind("s")
DECIDING_TIME = MetricKind("s", decides=True)
# A time that is taken once in a process is noisy.
_ONCE = MetricKind("s", decides=True, threshold=25.0, floor=0.2)
BUILT_IN = {
    LATENCY: MetricKind("s", decides=True, leads=True),
    "time_to_first_token": DECIDING_TIME,
    "encoder_latency": DECIDING_TIME,
    "decode_latency": DECIDING_TIME,
    "per_token_latency": _TIME,
    "step_latency": _TIME,
    COMMAND_TIME: _TIME,
    # A case gives it the unit of what it counts: tokens/s, samples/s and so on.
    THROUGHPUT: MetricKind("calls/s", higher_is_better=True, derived=True),
    "peak_memory": MetricKind("bytes", decides=True),
    "peak_device_memory": MetricKind("bytes", decides=True),
    "energy": MetricKind("J", threshold=5.0),
    FIRST_CALL: MetricKind("s", decides=True, threshold=10.0, floor=0.0005),
    IMPORT_TIME: _ONCE,
    "setup_time": _ONCE,
    "load_time": _ONCE,
    "peak_load_memory": MetricKind("bytes", decides=True, threshold=25.0, floor=64e6),
    # For each call.
    GROWTH: MetricKind("bytes", decides=True, threshold=50.0),
    "compile_time": MetricKind("s", threshold=20.0),
    **{name: MetricKind("bytes" if name == ALLOCATED_BYTES else "count", exact=True) for name in COUNTS},
}
# What a Server times of each request. Each has percentiles.
REQUEST_TIMES = (LATENCY, "time_to_first_token", "per_token_latency")
# Those of a time that a benchmark or a script gives. Built-in times are in seconds.
TIME_UNITS = ("s", "ms", "us", "µs", "ns")
# Times that a process pays once.
START_UP = (FIRST_CALL, IMPORT_TIME, "setup_time", "load_time", "compile_time")
_PLACES = {name: place for place, name in enumerate(BUILT_IN)}
# In percent, for percentiles, which rest on few values.
TAIL_THRESHOLD = 10.0


def percentile_of(name: str) -> tuple[str, float] | None:
    """("request", 99) for "request.p99"."""
    match = re.fullmatch(r"(.+)\.p([0-9]{1,2}(?:\.[0-9]+)?|100)", name)
    return (match[1], float(match[2])) if match else None


def leads(name: str) -> bool:
    """Whether the metric's verdict is its case's. A recorded metric leads, and its percentiles do not."""
    return BUILT_IN[name].leads if name in BUILT_IN else not percentile_of(name)


def is_misspelt(name: str) -> bool:
    """Whether it is all but the name of a built-in metric. Any other may be one that a benchmark records."""
    is_own = any(known in name for known in BUILT_IN)
    return not is_own and bool(difflib.get_close_matches(name, BUILT_IN, cutoff=0.9))


def label(name: str) -> str:
    """The name as it reads in a sentence."""
    if name == "per_token_latency":
        return "latency per token"
    if name == GROWTH:
        return "memory growth per call"
    return name.replace("_", " ") if name in BUILT_IN else name


def order(name: str) -> tuple[int, str]:
    """Sorts perfbot's own metrics first."""
    return _PLACES.get(name, len(_PLACES)), name


def prominence(name: str) -> tuple[bool, bool, tuple[int, str]]:
    """Sorts first the metric that speaks for a case: one that leads, or else one of the user's own."""
    return not (name in BUILT_IN and BUILT_IN[name].leads), name in BUILT_IN, order(name)

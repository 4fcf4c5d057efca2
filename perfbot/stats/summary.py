"""Describes one side's samples."""

import numpy as np
from numpy.typing import ArrayLike


def summarise(samples: ArrayLike) -> dict[str, float]:
    """The fields of a sampled metric. `stdev` is the sample standard deviation, and 0 for a lone sample."""
    values = np.asarray(samples, dtype=float)
    p50, p90, p95, p99 = np.percentile(values, [50, 90, 95, 99]).tolist()
    low, high = float(values.min()), float(values.max())
    # Rounding can put the mean of equal values just outside them.
    mean = min(max(float(values.mean()), low), high)
    stdev = float(values.std(ddof=1)) if values.size > 1 else 0.0
    return {
        "value": p50,
        "count": values.size,
        "total": float(values.sum()),
        "mean": mean,
        "min": low,
        "max": high,
        "p50": p50,
        "p90": p90,
        "p95": p95,
        "p99": p99,
        "stdev": stdev,
        "stdev_pct": 100 * stdev / mean if mean else 0.0,
    }

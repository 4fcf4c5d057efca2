"""A chart in one line of text, since a comment cannot carry an image."""

import math
from collections.abc import Iterable

BARS = "▁▂▃▄▅▆▇█"
# The bars span at least this part of the values' size, or noise of 0.1% would look like a cliff.
LEAST_SPAN = 0.05


def sparkline(values: Iterable[float]) -> str:
    """One bar for each finite value."""
    finite = [value for value in values if math.isfinite(value)]
    size = max(map(abs, finite), default=0.0) or 1.0
    scaled = [value / size for value in finite]
    low, high = min(scaled, default=0.0), max(scaled, default=0.0)
    span = max(high - low, LEAST_SPAN)
    # Steady values sit in the middle of a bar, so that they do not flicker between two.
    middle = (len(BARS) - 1) / 2 - 0.5 * (1 - (high - low) / span)
    steps = ((value - (low + high) / 2) / span * (len(BARS) - 1) for value in scaled)
    return "".join(BARS[round(middle + step)] for step in steps)

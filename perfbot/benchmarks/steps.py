"""What the tasks that are timed step by step share."""

import itertools
from typing import Any

from perfbot.benchmarks.workload import Workload


def record_steps(workload: Workload, marks: list[Any]) -> None:
    """A step lasts from one mark to the next."""
    device = workload.device
    device.synchronize()
    seconds = (device.seconds(*pair) for pair in itertools.pairwise(marks))
    workload.phases.setdefault("step_latency", []).extend(seconds)

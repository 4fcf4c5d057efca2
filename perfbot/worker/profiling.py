"""The worker's answers to `TakeProfile`. The case is set up and warm by then."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from perfbot.benchmarks.workload import Workload
from perfbot.protocol import Profiled, TakeProfile
from perfbot.runtime import dynamo
from perfbot.worker import profiling_calls, profiling_torch


def profile(
    request: TakeProfile, call: Callable[[], Any], before_call: Callable[[], None], workload: Workload
) -> Profiled:
    watched, device = profiling_calls.Watched(request.modules), workload.device

    def calls() -> None:
        for _ in range(request.batch):
            before_call()
            call()
        device.synchronize()
        workload.phases.clear()

    if request.subject == "compiler":
        return Profiled(list(_compiler_events(watched)), has_torch="torch" in sys.modules)
    if request.subject == "operators":
        return Profiled(profiling_torch.operators(calls, watched, device.name))
    nodes = profiling_calls.trace(calls, watched)
    return Profiled([node.as_row() for node in nodes], profiling_calls.overheads())


def _compiler_events(watched: profiling_calls.Watched) -> Iterator[list[Any]]:
    """Yield rows of (kind, place, reason). The place's line is that of the break itself."""
    for kind, events in (("graph_break", dynamo.graph_breaks()), ("recompile", dynamo.recompilations())):
        for stack, reason in events:
            places = (watched.place(path, line, "<module>") for path, line in stack)
            yield [kind, next(filter(None, places), None), reason]

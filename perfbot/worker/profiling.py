"""The worker's answers to the `profile` command. The case is set up and warm by then."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from perfbot.worker import profiling_calls, profiling_torch

if TYPE_CHECKING:
    from perfbot.worker.session import Session


def profile(session: "Session", subject: str, modules: Sequence[str], batch: int = 1) -> dict[str, Any]:
    """`modules` are the libraries whose functions count by themselves, as the checkout's do."""
    watched, device = profiling_calls.Watched(modules), session.workload.device

    def calls() -> None:
        for _ in range(batch):
            session.call()
        device.synchronize()
        session.workload.phases.clear()

    if subject == "compiler":
        return {"rows": profiling_torch.compiler_events(watched), "has_torch": "torch" in sys.modules}
    if subject == "operators":
        return {"rows": profiling_torch.operators(calls, watched, device.name)}
    nodes = profiling_calls.trace(calls, watched)
    numbers = {node: number for number, node in enumerate(nodes)}
    rows = [
        [
            one.parent and numbers[one.parent],
            one.place,
            one.calls,
            one.seconds,
            one.entries,
            one.visits,
            one.library_calls,
        ]
        for one in nodes
    ]
    return {"rows": rows, "overheads": profiling_calls.overheads()}

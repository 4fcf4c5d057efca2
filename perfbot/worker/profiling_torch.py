"""What torch can tell: its operators, their device kernels, and where Dynamo broke a graph or compiled again."""

import bisect
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from types import FrameType
from typing import Any

from perfbot.runtime.dynamo import first_line
from perfbot.worker.profiling_calls import Hook, Place, Watched, tracing

# Beyond this many, a long Python loop would make following each line too slow.
MAX_LINES = 200_000
# A function and a line of it.
Site = tuple[Place | None, int]


def operators(call: Callable[[], Any], watched: Watched, device: str) -> list[list[Any]]:
    """Rows of (kind, name, place, line, calls, seconds, the operator that most of them went to)."""
    from torch.autograd import profiler

    options = {"use_device": "cuda"} if device.startswith("cuda") else {}
    with profiler.profile(use_kineto=True, **options) as recording:
        times, sites = _follow(call, watched)
    return summarize(
        recording.kineto_results.events(), lambda at: sites[max(0, bisect.bisect(times, at) - 1)]
    )


def summarize(events: list[Any], site_at: Callable[[int], Site]) -> list[list[Any]]:
    """An operator is the outermost one, as the source calls it, with the time of those that it is made of."""
    calls: Counter[tuple[str, str, Site]] = Counter()
    parts: defaultdict[tuple[str, str, Site], Counter[str]] = defaultdict(Counter)
    kernels = [
        event for event in events if event.device_type().name != "CPU" and not event.is_user_annotation()
    ]
    ops = [event for event in events if event.device_type().name == "CPU" and "::" in event.name()]
    # By thread, the operators under way: (end, name, key).
    stacks: defaultdict[int, list[tuple[int, str, tuple[str, str, Site]]]] = defaultdict(list)
    launchers = {}
    for op in sorted(ops, key=lambda op: (op.start_ns(), -op.duration_ns())):
        name, start, length, stack = op.name(), op.start_ns(), op.duration_ns(), stacks[op.start_thread_id()]
        name = name.removeprefix("autograd::engine::evaluate_function: ")
        while stack and stack[-1][0] <= start:
            stack.pop()
        key = stack[0][2] if stack else ("operator", name, site_at(start))
        if stack:
            parts[key][stack[-1][1]] -= length
        else:
            calls[key] += 1
        parts[key][name] += length
        stack.append((start + length, name, key))
        launchers[op.correlation_id()] = key
    for kernel in kernels:
        launcher = launchers.get(kernel.linked_correlation_id())
        key = ("kernel", kernel.name(), launcher[2] if launcher else (None, 0))
        calls[key] += 1
        parts[key][launcher[1] if launcher else kernel.name()] += kernel.duration_ns()
    return [
        [kind, name, *site, calls[kind, name, site], inner.total() / 1e9, inner.most_common(1)[0][0]]
        for (kind, name, site), inner in parts.items()
    ]


def _follow(call: Callable[[], Any], watched: Watched) -> tuple[list[int], list[Site]]:
    """Which line ran from when, on the clock that torch's profiler uses."""
    times, places = [0], watched.places
    sites: list[Site] = [(None, 0)]
    stack: list[Site] = []

    def on_call(frame: FrameType, _: str, __: Any) -> Hook | None:
        key = id(frame.f_code)
        if not (places[key] if key in places else watched.learn(frame.f_code)):
            return None
        stack.append(sites[-1])
        return on_event(frame, "line", None)

    def on_event(frame: FrameType, event: str, _: Any) -> Hook:
        is_leaving = event == "return" and stack
        sites.append(stack.pop() if is_leaving else (places[id(frame.f_code)], frame.f_lineno or 0))
        times.append(time.time_ns())
        frame.f_trace_lines = len(times) < MAX_LINES
        return on_event

    with tracing(on_call, on_event):
        call()
    return times, sites


def compiler_events(watched: Watched) -> list[list[Any]]:
    """Rows of (kind, place, reason). The place's line is that of the break itself."""
    dynamo, rows = sys.modules.get("torch._dynamo.utils"), []
    for one in getattr(dynamo, "graph_break_reasons", ()):
        places = (
            watched.place(frame.filename, frame.lineno or 0, frame.name) for frame in one.user_stack[::-1]
        )
        rows.append(["graph_break", next(filter(None, places), None), first_line(one.reason)])
    for code, reasons in getattr(dynamo, "guard_failures", {}).items():
        place = watched.place(code.co_filename, code.co_firstlineno, code.co_name)
        rows += [["recompile", place, first_line(reason)] for reason in reasons]
    return rows

"""What torch's profiler sees: its operators and their device kernels, each with the line that ran it."""

import bisect
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from types import FrameType
from typing import Any

from perfbot.worker.profiling_calls import Hook, Place, Watched, tracing

# Beyond this many, a long Python loop would make following each line too slow.
MAX_LINES = 200_000
# A function and a line of it.
Site = tuple[Place | None, int]
# The start of a row: a kind, a name, a function and a line.
Key = tuple[str, str, Place | None, int]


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
    calls: Counter[Key] = Counter()
    parts: defaultdict[Key, Counter[str]] = defaultdict(Counter)
    kernels = [
        event for event in events if event.device_type().name != "CPU" and not event.is_user_annotation()
    ]
    ops = [event for event in events if event.device_type().name == "CPU" and "::" in event.name()]
    # By thread, the operators under way: (end, name, key).
    stacks: defaultdict[int, list[tuple[int, str, Key]]] = defaultdict(list)
    launchers = {}
    for op in sorted(ops, key=lambda op: (op.start_ns(), -op.duration_ns())):
        name = op.name().removeprefix("autograd::engine::evaluate_function: ")
        start = op.start_ns()
        length = op.duration_ns()
        stack = stacks[op.start_thread_id()]
        while stack and stack[-1][0] <= start:
            stack.pop()
        key = stack[0][2] if stack else ("operator", name, *site_at(start))
        if stack:
            parts[key][stack[-1][1]] -= length
        else:
            calls[key] += 1
        parts[key][name] += length
        stack.append((start + length, name, key))
        launchers[op.correlation_id()] = key
    for kernel in kernels:
        unknown = ("", kernel.name(), None, 0)
        _, operator, place, line = launchers.get(kernel.linked_correlation_id(), unknown)
        key = ("kernel", kernel.name(), place, line)
        calls[key] += 1
        parts[key][operator] += kernel.duration_ns()
    return [
        [*key, calls[key], inner.total() / 1e9, inner.most_common(1)[0][0]] for key, inner in parts.items()
    ]


def _follow(call: Callable[[], Any], watched: Watched) -> tuple[list[int], list[Site]]:
    """Which line ran from when, on the clock that torch's profiler uses."""
    times, places = [0], watched.places
    sites: list[Site] = [(None, 0)]
    stack: list[Site] = []

    def on_event(frame: FrameType, event: str, _: Any) -> Hook | None:
        key = id(frame.f_code)
        place = places[key] if key in places else watched.learn(frame.f_code)
        if not place:
            return None
        if event == "call":
            stack.append(sites[-1])
        sites.append(stack.pop() if event == "return" and stack else (place, frame.f_lineno or 0))
        times.append(time.time_ns())
        frame.f_trace_lines = len(times) < MAX_LINES
        return on_event

    with tracing(on_event):
        call()
    return times, sites

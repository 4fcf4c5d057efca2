"""A real session on a fake GPU, whose host runs ahead of its queue, with a fake clock."""

import gc

import pytest

import perfbot
from perfbot.measure.sampling import pace
from perfbot.protocol import CaseSpec, TakeTurn
from perfbot.runtime import clock, contention, devices, processes, steps
from perfbot.worker.cases import Case
from perfbot.worker.session import Session


class Queue(devices.Device):
    is_asynchronous = True
    time = done_at = 0.0

    def work(self, host, device):
        self.time += host
        self.done_at = max(self.done_at, self.time) + device

    def synchronize(self):
        self.time = max(self.time, self.done_at)


@pytest.fixture
def gpu(monkeypatch):
    queue = Queue()
    monkeypatch.setattr(devices, "in_use", lambda: queue)
    monkeypatch.setattr(clock, "now", lambda: queue.time)
    monkeypatch.setattr(clock, "paused", 0.0)
    monkeypatch.setattr(contention, "lost_to_others", lambda seconds, used: 0.0)
    # Earlier tests may have left threads or children.
    for name in ("has_threads", "has_children"):
        monkeypatch.setattr(processes, name, lambda: False)
    # Collecting the test run's whole heap would take most of the time.
    monkeypatch.setattr(gc, "collect", lambda: 0)
    for name in ("_on_step", "_current"):
        monkeypatch.setattr(steps, name, None)
    return queue


def session_of(call, exchange=None):
    kind = type(
        "Fake",
        (perfbot.Benchmark,),
        {"setup": lambda self: devices.in_use().work(1, 0), "run": lambda self: call()},
    )
    session = Session(Case("Fake", kind, kind, None, {}), exchange)
    session.set_up()
    return session


@pytest.mark.parametrize("seconds", [50e-6, 2e-3, 1])
@pytest.mark.parametrize("timed_seconds", [0, 8])
@pytest.mark.parametrize(("host", "device"), [(0.35, 0.75), (0.25, 0.85)])
def test_work_added_on_the_host_or_the_device_keeps_its_size(gpu, seconds, timed_seconds, host, device):
    plan = pace.plan(CaseSpec(id="Fake", benchmark="Fake"), pace.CallProfile(seconds), timed_seconds)

    def latency(host, device):
        session = session_of(lambda: gpu.work(host * seconds, device * seconds))
        session.first_call(None)
        return session.take_turn(TakeTurn(plan.samples, plan.batch)).samples["latency"][0]

    assert latency(host, device) / latency(0.25, 0.75) == pytest.approx(1.1)


@pytest.mark.parametrize(("device", "expected"), [(0.0001, 8), (0.002, 0), (0.05, 0)])
def test_a_call_is_split_only_where_waiting_at_its_steps_changes_nothing(gpu, monkeypatch, device, expected):
    # As with CUDA's events, a mark does not wait.
    monkeypatch.setattr(gpu, "mark", lambda: max(gpu.time, gpu.done_at))

    def generate():
        for _ in range(8):
            gpu.work(0.025, device)
            perfbot.step()

    def other_side_runs(reply):
        parts.append(reply.samples["latency"][0])
        gpu.time += 100
        return TakeTurn(steps=4)

    parts = []
    session = session_of(generate, other_side_runs)
    first = session.first_call(None, tries_steps=True)
    assert (first.steps, first.is_steady) == (expected, bool(expected))
    if expected:
        session.take_turn(TakeTurn(steps=4))
        assert parts == pytest.approx([4 * 0.025 + device] * 2)
        assert clock.paused == pytest.approx(200)

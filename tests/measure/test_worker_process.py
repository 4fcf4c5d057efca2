"""A real worker, driven request by request."""

import sys
from dataclasses import dataclass

import pytest

from perfbot.measure.process.scratch import Scratch
from perfbot.measure.process.worker import Fault, SideCode, WorkerProcess
from perfbot.protocol import FirstCall, Load, Open, Request, SetUp, TakeTurn
from tests.measure.plain import library

BENCHMARK = """
    import perfbot, lib

    class Case(perfbot.Benchmark):
        def setup(self): getattr(lib, "set_up", int)()
        def run(self): return lib.work()
"""
FINDS_CHANNEL = "import json\nchannel = json.loads(sys.orig_argv[-1])['descriptor']"
# No test waits for it, unless it fails.
TIMEOUT = 60


@dataclass(frozen=True)
class Unknown(Request):
    """The protocol has no such request."""


@pytest.fixture
def start(project):
    """Gives a worker whose case is set up, from the body of its call and the top of its library."""
    workers = []

    def start(body, top=""):
        project.write({"bench.py": BENCHMARK, "lib.py": library(body, top)})
        code = SideCode("head", project.root, project.root.with_name("user"), ["."], [])
        worker = WorkerProcess(code, sys.executable, scratch, hash_seed=1)
        workers.append(worker)
        for request in (Load("bench.py", {}), Open("Case", {}, TIMEOUT), SetUp()):
            worker.ask(request, TIMEOUT)
        return worker

    with Scratch() as scratch:
        yield start
        for worker in workers:
            worker.kill()


def fault_of(worker, request):
    with pytest.raises(Fault) as raised:
        worker.ask(request, TIMEOUT)
    return raised.value


def test_an_undecodable_reply_is_a_fault_of_its_side_at_once(start):
    worker = start("os.write(channel, b'no message\\n')\ntime.sleep(1000)", FINDS_CHANNEL)
    fault = fault_of(worker, FirstCall())
    assert (fault.side, fault.kind) == ("head", "error")
    assert "reply during the first call cannot be decoded" in fault.message


def test_a_half_written_reply_ends_as_the_death_of_its_process(start):
    body = """
        write = os.write
        def write_half_and_die(descriptor, data):
            write(descriptor, data[: len(data) // 2])
            os.kill(os.getpid(), signal.SIGKILL)
        os.write = write_half_and_die
    """
    fault = fault_of(start(body), FirstCall())
    assert fault.kind == "crowded"
    assert fault.message.startswith("Killed by SIGKILL during the first call")


def test_an_undecodable_request_is_refused_at_once(start):
    fault = fault_of(start("pass"), Unknown())
    assert fault.kind == "error"
    assert "cannot decode a request" in fault.message


def test_a_call_that_catches_every_error_cannot_hide_an_undecodable_request(start):
    worker = start("with contextlib.suppress(BaseException): perfbot.step()", "import contextlib, perfbot")
    worker.ask(FirstCall(), TIMEOUT)
    assert worker.ask(TakeTurn(steps=1), TIMEOUT).is_paused
    assert "cannot decode a request" in fault_of(worker, Unknown()).message

"""The time that a job has: its budget, and the hard end that hangs cannot move."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from perfbot import tuning
from perfbot.measure.process.worker import Fault, Worker
from perfbot.protocol import Answer, Request


class Clock:
    """Time, as the core sees it. A simulation puts its own in this one's place."""

    POLL_SECONDS = 0.005
    LONGEST_WAIT = 2.0

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def others_running(self) -> int:
        """Count the machine's other threads that are on a core or in line for one. Only Linux tells."""
        try:
            return int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0]) - 1
        except (OSError, IndexError, ValueError):
            return 0

    def wait_for_idle_cores(self, seconds: float) -> bool:
        """Wait until other programs leave the cores alone, and say whether they did in time."""
        deadline = self.now() + min(seconds, self.LONGEST_WAIT)
        while self.others_running() > 0:
            if self.now() > deadline:
                return False
            self.sleep(self.POLL_SECONDS)
        return True


class OutOfTime(Exception):
    """The budget cannot finish the round under way. `round_seconds` is about what that would take, if known."""

    def __init__(self, round_seconds: float = 0.0) -> None:
        self.round_seconds = round_seconds


class HardEnd(OutOfTime):
    """A worker had not answered by the hard end. It is not to blame, as it did not get its whole timeout."""


class Budget:
    """Work that is not measuring is off the budget. So are failed attempts, but only for a few `timeout`s in all."""

    def __init__(self, seconds: float, timeout: float, clock: Clock | None = None) -> None:
        self.seconds = seconds
        self.timeout = timeout
        self.clock = clock or Clock()
        self.started_at = self.clock.now()
        self.excused = 0.0
        self.lost = 0.0

    @property
    def elapsed(self) -> float:
        """The seconds that have really passed."""
        return self.clock.now() - self.started_at

    @property
    def allowance_left(self) -> float:
        """The seconds that further failed attempts may take off the budget. Negative once they are charged to it."""
        return tuning.LOST_TIMEOUTS * self.timeout - self.lost

    @property
    def spent(self) -> float:
        return self.elapsed - self.excused - self.lost - min(self.allowance_left, 0)

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    @property
    def until_hard_end(self) -> float:
        return max(self.left, 0) + max(self.allowance_left, 0)

    def excuse(self, seconds: float) -> None:
        self.excused += seconds

    @contextlib.contextmanager
    def attempt(self, *, is_charged: bool = True) -> Iterator[None]:
        """Account for a piece of work. If it fails or hangs, its time is lost, whether or not it is charged."""
        before = self.elapsed - self.excused - self.lost
        try:
            yield
        except (Fault, HardEnd):
            self.lost = self.elapsed - self.excused - before
            raise
        if not is_charged:
            self.excused = self.elapsed - self.lost - before

    def receive(self, worker: Worker, request: Request[Answer], timeout: float) -> Answer:
        """Wait for a reply, but never past the hard end."""
        limit = min(timeout, self.until_hard_end)
        try:
            return worker.receive(request, limit)
        except Fault as fault:
            if fault.kind == "timeout" and limit < timeout:
                raise HardEnd from None
            raise

"""Accounts for a turn: its seconds, and what other programs took of them. A turn can end inside a call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from perfbot.metrics import LATENCY
from perfbot.protocol import Reply, Request, TakeTurn, TurnTaken
from perfbot.runtime import clock, contention, memory, processes, steps
from perfbot.runtime.devices import Device

# Sends a reply, and waits for the next request.
Exchange = Callable[[Reply], Request[Any]]


class TurnMeter:
    def __init__(self, exchange: Exchange | None) -> None:
        """Without `exchange`, a turn is always whole calls."""
        self.exchange = exchange
        self.accounts, self.cores = contention.CpuAccounts(), contention.usable_cores()

    def prepare(self, turn: TakeTurn) -> None:
        if turn.core is not None:
            processes.move_to(turn.core, stays=turn.stays)
        if turn.keeps_heap:
            memory.keep_free_pages()
        self.accounts.find_threads()
        self.has_children, self.steps_left = processes.has_children(), turn.steps

    def start(self) -> None:
        # Not for each sample: a system call hands over the GIL, and a busy thread would then run untimed.
        self.before, self.started_at = self.accounts.usage(), clock.now()

    def end(
        self, samples: Mapping[str, Sequence[float]], batch: int, elapsed: float, *, is_asynchronous: bool
    ) -> TurnTaken:
        """`elapsed` includes the time of `before_call`."""
        used = self.accounts.usage().since(self.before)
        calls, seconds = batch * len(samples[LATENCY]), batch * sum(samples[LATENCY])
        # Waiting for a core costs nothing certain while a device or a child carries on.
        lost = 0.0 if is_asynchronous or self.has_children else contention.lost_to_others(elapsed, used)
        # A living child cannot be told from another program.
        crowding = 0.0 if self.has_children else contention.crowding(elapsed, used, self.cores)
        has_threads = processes.has_threads()
        return TurnTaken(
            samples,
            lost=lost * seconds / elapsed / calls,
            crowding=crowding * seconds / elapsed,
            has_helpers=has_threads or contention.had_helpers(elapsed, used),
            shares_gil=has_threads,
            untimed=(elapsed - seconds) / calls,
            page_faults=int(used.page_faults),
        )

    def end_part(self, device: Device) -> TurnTaken:
        """Of a call that is taken in parts."""
        device.synchronize()
        seconds = max(clock.now() - self.started_at, 1e-9)
        return self.end({LATENCY: [seconds]}, 1, seconds, is_asynchronous=False)

    def pause(self, device: Device) -> None:
        """At the end of a step: if the turn is over, replies, and returns when the next one comes."""
        self.steps_left -= 1
        if self.steps_left > 0 or steps.has_background():
            return
        assert self.exchange
        part = self.end_part(device)
        stopped_at = self.started_at + part.samples[LATENCY][0]
        turn = self.exchange(replace(part, is_paused=True))
        assert isinstance(turn, TakeTurn)
        self.prepare(turn)
        self.start()
        clock.paused += self.started_at - stopped_at

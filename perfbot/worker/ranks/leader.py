"""Stands in for a session. It runs no benchmark itself, so it can always say what became of each rank."""

import contextlib
import json
import os
import re
import select
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from perfbot.protocol import Channel, Failed, Finish, Join, Load, ProtocolError, Reply, Request, death
from perfbot.runtime import imports, processes
from perfbot.worker.cases import Case
from perfbot.worker.faults import Reported, own_line
from perfbot.worker.ranks.aggregate import merge
from perfbot.worker.ranks.member import WHERE_SIGNAL

POLL_SECONDS = 0.1
# For a death to show, and for the ranks to write their stacks.
GRACE_SECONDS = 0.2


@dataclass(eq=False)
class Rank:
    number: int
    pid: int
    socket: socket.socket
    channel: Channel
    status: int | None = None

    def fileno(self) -> int:
        return self.socket.fileno()

    def has_ended(self) -> bool:
        if self.status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)
            self.status = os.waitstatus_to_exitcode(status) if pid else None
        return self.status is not None

    def read(self) -> Reply | None:
        try:
            return self.channel.receive(Reply, 0)
        except ProtocolError as error:
            return Failed("error", f"Its reply cannot be decoded ({error}).")
        except EOFError:
            # Usually by death, which takes a moment to show.
            time.sleep(0.01)
            return None


class Leader:
    def __init__(self, case: Case, loading: Load, serve: Callable[[int], NoReturn], limit: float) -> None:
        """`serve` turns a fork into an interpreter that answers on the given descriptor."""
        self.case, self.loading, self.serve, self.limit = case, loading, serve, limit
        self.ranks: list[Rank] = []
        self.devices: list[str] = []

    def answer(self, request: Request[Any]) -> Reply:
        # Just ahead of the controller, which could not tell which rank hangs.
        self.deadline = time.monotonic() + max(self.limit - 5 * GRACE_SECONDS, 0.75 * self.limit)
        try:
            if not self.ranks:
                self._start()
            replies = self._ask(lambda _: request)
        except Reported:
            self._end()
            raise
        if isinstance(request, Finish):
            self._end(gently=True)
        return merge(replies, on_gpus=self.devices[0] != "cpu")

    def _start(self) -> None:
        self.devices = self.case.devices()
        # Beside the checkout, in the folder that the controller removes.
        self.folder = tempfile.mkdtemp(prefix="ranks-", dir=imports.checkout.parent)
        forks = processes.can_fork()
        for number in range(len(self.devices)):
            ours, theirs = socket.socketpair()
            with theirs:
                pid = self._fork(theirs.fileno()) if forks else _spawn(theirs.fileno())
            self.ranks.append(Rank(number, pid, ours, Channel(ours.fileno())))
        if not forks:
            self._ask(lambda _: replace(self.loading, planned=[self.case.id]))
        self._ask(lambda rank: Join(self.case.id, rank.number, self.devices, self.folder))

    def _fork(self, descriptor: int) -> int:
        if pid := processes.fork():
            return pid
        try:
            self.serve(descriptor)
        finally:
            os._exit(1)

    def _ask(self, request: Callable[[Rank], Request[Any]]) -> list[Reply]:
        for rank in self.ranks:
            with contextlib.suppress(OSError):
                rank.channel.send(request(rank))
        replies: dict[Rank, Reply] = {}
        while waiting := [rank for rank in self.ranks if rank not in replies]:
            for rank in select.select(waiting, [], [], POLL_SECONDS)[0]:
                reply = rank.read()
                if isinstance(reply, Failed):
                    # When a rank dies the others lose their connection to it, and may say so first.
                    time.sleep(GRACE_SECONDS)
                    self._check_alive()
                    named = "" if reply.kind == "unavailable" else f"Rank {rank.number}: "
                    raise Reported(reply.kind, named + reply.message)
                if reply:
                    replies[rank] = reply
            self._check_alive()
            if time.monotonic() > self.deadline and len(replies) < len(self.ranks):
                raise self._hang([rank for rank in waiting if rank not in replies])
        return [replies[rank] for rank in self.ranks]

    def _check_alive(self) -> None:
        for rank in filter(Rank.has_ended, self.ranks):
            assert rank.status is not None
            failed = death(rank.status)
            raise Reported(failed.kind, f"Rank {rank.number}: {failed.message}")

    def _hang(self, stuck: list[Rank]) -> Reported:
        files = {rank: Path(self.folder, f"stack{rank.number}") for rank in stuck}
        for rank in stuck:
            os.kill(rank.pid, WHERE_SIGNAL)
        time.sleep(GRACE_SECONDS)
        stacks = {rank: _frames(file) for rank, file in files.items()}
        # Those inside a collective only wait for the one that is not.
        causes = [
            rank for rank in stuck if not stacks[rank] or "/torch/distributed/" not in stacks[rank][0][0]
        ]
        where = ", ".join(
            f"rank {rank.number} is stuck{own_line(stacks[rank], ' at {}')}" for rank in causes or stuck
        )
        waits = "" if causes else " in a collective that the other ranks have not called"
        message = f"Timed out after {self.limit:g} s: {where}{waits}. If it needs longer, raise `timeout`."
        return Reported("timeout", message)

    def _end(self, *, gently: bool = False) -> None:
        for rank in self.ranks:
            if not rank.has_ended():
                # At the end of its commands a rank flushes what it printed, and leaves.
                rank.socket.shutdown(socket.SHUT_RDWR) if gently else os.kill(rank.pid, signal.SIGKILL)
        for rank in self.ranks:
            if not rank.has_ended():
                rank.status = os.waitpid(rank.pid, 0)[1]


def _spawn(descriptor: int) -> int:
    """A fresh interpreter, started as this one was, and so held to the same checkout."""
    *start, config = sys.orig_argv[1:]
    os.set_inheritable(descriptor, True)
    command = [sys.executable, *start, json.dumps({**json.loads(config), "descriptor": descriptor})]
    return os.posix_spawn(sys.executable, command, os.environ)


def _frames(stack: Path) -> list[tuple[str, str]]:
    """Files and lines, innermost first."""
    text = stack.read_text(errors="replace") if stack.exists() else ""
    return re.findall(r'File "(.*)", line (\d+)', text)

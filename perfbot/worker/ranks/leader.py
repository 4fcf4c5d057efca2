"""Stands in for a session. It runs no benchmark itself, so it can always say what became of each rank."""

import contextlib
import json
import os
import re
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from perfbot.protocol import Channel, Failed, Finish, Join, Load, ProtocolError, Reply, Request, death
from perfbot.runtime import imports, processes
from perfbot.worker.cases import Case
from perfbot.worker.faults import Reported, own_line
from perfbot.worker.ranks.aggregate import merge
from perfbot.worker.ranks.member import WHERE_SIGNAL

POLL_SECONDS = 0.1
# For a death to show, and for the ranks to write their stacks.
GRACE_SECONDS = 0.2


class Rank(NamedTuple):
    number: int
    pid: int
    socket: socket.socket
    channel: Channel

    def read(self, timeout: float) -> Reply | None:
        try:
            return self.channel.receive(Reply, timeout)
        except ProtocolError as error:
            return Failed("error", f"Its reply cannot be decoded ({error}).")
        except EOFError:
            # Usually by death, which takes a moment to show.
            time.sleep(0.01)
            return None


class Leader:
    """After a fault the controller ends its process group, and the ranks with it."""

    def __init__(self, case: Case, loading: Load, serve: Callable[[int], NoReturn], limit: float) -> None:
        """`serve` turns a fork into an interpreter that answers on the given descriptor."""
        self.case = case
        self.loading = loading
        self.serve = serve
        self.limit = limit
        self.ranks: list[Rank] = []

    def answer(self, request: Request[Any]) -> Reply:
        # Just ahead of the controller, which could not tell which rank hangs.
        self.deadline = time.monotonic() + max(self.limit - 5 * GRACE_SECONDS, 0.75 * self.limit)
        if not self.ranks:
            self._start()
        replies = self._ask(lambda _: request)
        if isinstance(request, Finish):
            self._end()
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
            for rank in waiting:
                reply = rank.read(POLL_SECONDS / len(waiting))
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
        for rank in self.ranks:
            has_ended, status = os.waitpid(rank.pid, os.WNOHANG)
            if has_ended:
                failed = death(os.waitstatus_to_exitcode(status))
                raise Reported(failed.kind, f"Rank {rank.number}: {failed.message}")

    def _hang(self, stuck: list[Rank]) -> Reported:
        for rank in stuck:
            os.kill(rank.pid, WHERE_SIGNAL)
        time.sleep(GRACE_SECONDS)
        stacks = {rank: _frames(Path(self.folder, f"stack{rank.number}")) for rank in stuck}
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

    def _end(self) -> None:
        """At the end of its requests a rank flushes what it printed, and leaves."""
        for rank in self.ranks:
            rank.socket.shutdown(socket.SHUT_RDWR)
        for rank in self.ranks:
            os.waitpid(rank.pid, 0)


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

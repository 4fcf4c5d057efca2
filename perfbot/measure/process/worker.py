"""The controller's end of a worker process."""

import contextlib
import importlib
import json
import os
import signal
import socket
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import Any, cast

import psutil

from perfbot import secrets
from perfbot.errors import PerfbotError
from perfbot.measure.process import output, placement
from perfbot.measure.process.scratch import MARKER, Scratch, end_marked, signal_groups
from perfbot.protocol import (
    OWN_PYTHON,
    PROGRAM_STREAMS,
    Answer,
    Channel,
    Describe,
    Exited,
    Failed,
    FaultKind,
    Finish,
    Opened,
    ProtocolError,
    Reply,
    Request,
    TakeTurn,
    TurnTaken,
    death,
)
from perfbot.records import SideName

PACKAGES = {name: importlib.import_module(name).__path__[0] for name in ("perfbot", "perfbot.models")}
# Set before anything is imported, as OpenVINO reads them then.
NO_TELEMETRY = {"OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1"}
MAX_LOG_BYTES = 8 * 2**20
POLL_SECONDS = 0.25
# Of each stream of a program that fails.
LAST_CHARACTERS = 2000


class Fault(Exception):
    """A case could not go on, on one side."""

    def __init__(self, side: SideName, kind: FaultKind, message: str) -> None:
        super().__init__(message)
        self.side, self.kind, self.message = side, kind, message


class Worker(ABC):
    """An interpreter that obeys the protocol for one side: a real process, or a simulated one."""

    side: SideName
    is_alive = True
    # Whether all its work can be moved to one core.
    can_be_placed = False

    def ask(self, request: Request[Answer], timeout: float) -> Answer:
        self.send(request)
        return self.receive(request, timeout)

    @abstractmethod
    def send(self, request: Request[Any]) -> None: ...

    @abstractmethod
    def receive(self, request: Request[Answer], timeout: float) -> Answer:
        """The reply to the request that was sent. Raises Fault if the worker reports one, dies or takes too long."""

    @abstractmethod
    def close_case(self) -> None:
        """Ends the case's process. The interpreter lives on if that was a fork of it."""

    @abstractmethod
    def kill(self) -> None: ...


@dataclass(frozen=True)
class SideCode:
    """Where a worker finds one side's code, and must not look for any."""

    side: SideName
    checkout: Path
    user_root: Path
    paths: Sequence[str]
    overlays: Sequence[str]
    # Modules that the interpreter has, but this side must not import.
    hidden: Sequence[str] = ()
    # From the checkout's root to the project, where `paths` start.
    prefix: Path = Path()
    # The user chose its interpreter, so whatever runs on another is not this side.
    has_own_python: bool = False


class WorkerProcess(Worker):
    """A fresh interpreter. It runs only between a request and its reply: the rest of the time it is stopped."""

    def __init__(
        self, code: SideCode, python: str, scratch: Scratch, hash_seed: int, layout: int = 0
    ) -> None:
        self.side, self.checkout, self.scratch = code.side, code.checkout, scratch
        self.marker = f"{scratch.path}/{token_hex(4)}"
        self.log = Path(f"{self.marker}.log")
        self.socket, theirs = socket.socketpair()
        config = {
            "packages": PACKAGES,
            "descriptor": theirs.fileno(),
            "checkout": str(code.checkout),
            "user_root": str(code.user_root),
            "prefix": str(code.prefix),
            "paths": code.paths,
            "overlays": code.overlays,
            "hidden": code.hidden,
            "layout": layout or hash_seed,
        }
        project = code.checkout / code.prefix
        env = {**NO_TELEMETRY, **secrets.child_environment(), MARKER: self.marker, "PWD": str(project)}
        # CUDA then numbers GPUs as NVML does, which names the machine and the locks.
        env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        env[OWN_PYTHON] = str(int(code.has_own_python))
        env.update(scratch.own_folders(code.checkout))
        # Containers often set it, and every round would then compile all that it imports again.
        env.pop("PYTHONDONTWRITEBYTECODE", None)
        # The environment's length decides where the stack begins.
        env["PERFBOT_PADDING"] = "." * (hash_seed % 4096)
        env.setdefault("PYTHONHASHSEED", str(hash_seed))
        try:
            with theirs, output.stream(self.log) as log, placement.fixed_addresses():
                self.process = subprocess.Popen(
                    [python, f"{PACKAGES['perfbot']}/worker/boot.py", _padded(json.dumps(config))],
                    cwd=project,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
        except OSError as error:
            raise PerfbotError(
                f"Cannot start {python}: {error.strerror}. Check the `python` setting."
            ) from None
        scratch.watch(self.process.pid)
        # The process that answers commands and leads its own group: the interpreter, or its fork for a case.
        self.active = self.process.pid
        # The groups of descendants that have left that one.
        self.strays: set[int] = set()
        self.strays_found_at = 0.0
        self.has_children = False
        self.channel = Channel(self.socket.fileno())
        self.request: Request[Any] = Request()

    def send(self, request: Request[Any]) -> None:
        self.request = request
        # First, or a request too long for the socket's buffer would wait for ever.
        signal_groups([*self.strays, self.active], signal.SIGCONT)
        # A dead worker is reported by `receive`.
        with contextlib.suppress(OSError):
            self.channel.send(request)

    def receive(self, request: Request[Answer], timeout: float) -> Answer:
        reply = self._read(timeout)
        if isinstance(reply, Exited):
            raise self._death(reply.status)
        if isinstance(reply, Failed):
            output.check_room(reply.message, self.scratch.path)
            raise self._fault(reply.kind, reply.message)
        if isinstance(reply, Opened) and reply.pid != self.active:
            self.active = reply.pid
            self.scratch.watch(self.active)
        signal_groups([self.active], signal.SIGSTOP)
        self.has_children, self.can_be_placed = reply.has_children, not reply.has_children
        # Walking the process table takes longer than a short turn.
        is_fresh = isinstance(request, TakeTurn) and time.monotonic() < self.strays_found_at + 0.2
        if self.has_children and not is_fresh:
            self._find_strays(self.active)
        signal_groups(self.strays, signal.SIGSTOP)
        return cast(Answer, reply)

    def close_case(self) -> None:
        if self.active == self.process.pid or self.has_children:
            return self.kill()
        signal_groups([self.active], signal.SIGKILL)
        self.scratch.forget(self.active)
        self.active = self.process.pid
        try:
            self._read(timeout=60)
        except Fault:
            return self.kill()
        os.truncate(self.log, 0)

    def kill(self) -> None:
        if not self.is_alive:
            return
        self.is_alive = False
        # Not after a quiet close: with no children then, there is nothing to look for.
        is_unsure = self.has_children or not isinstance(self.request, (Finish, Describe))
        # A dead interpreter has no children left to find.
        known = self.strays if self.process.poll() is not None else set()
        if is_unsure:
            self._find_strays(self.process.pid)
        groups = {self.process.pid, self.active, *self.strays, *known}
        signal_groups(groups, signal.SIGKILL)
        if is_unsure:
            end_marked(self.marker.__eq__)
        self.process.wait()
        self._wait_until_gone(self.active)
        for group in groups:
            self.scratch.forget(group)
        self.socket.close()
        self.log.unlink(missing_ok=True)

    def _find_strays(self, root: int) -> None:
        found = set()
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(root).children(recursive=True):
                with contextlib.suppress(OSError):
                    found.add(os.getpgid(child.pid))
        found -= {self.active, self.process.pid}
        for group in found - self.strays:
            self.scratch.watch(group)
        for group in self.strays - found:
            self.scratch.forget(group)
        self.strays, self.strays_found_at = found, time.monotonic()

    def _wait_until_gone(self, pid: int) -> None:
        """The next case may need the memory that it held."""
        deadline = time.monotonic() + 30
        with contextlib.suppress(psutil.Error):
            while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.002)

    def _read(self, timeout: float) -> Reply:
        deadline = time.monotonic() + timeout
        while True:
            if self.log.stat().st_size > MAX_LOG_BYTES:
                os.truncate(self.log, 0)
            try:
                reply = self.channel.receive(Reply, min(POLL_SECONDS, deadline - time.monotonic()))
                if isinstance(reply, TurnTaken):
                    # Numbers, under names that a worker refuses if they hold a secret.
                    return reply
                if reply:
                    return cast(Reply, secrets.mask_all(reply))
            except ProtocolError as error:
                message = (
                    f"The worker's reply during {self.request.step} cannot be decoded ({error}). "
                    "If the benchmark writes to no descriptor but its own, this is a bug in perfbot."
                )
                raise Fault(self.side, "error", secrets.mask(message)) from None
            except EOFError:
                # Usually by death, which takes a moment to show.
                time.sleep(0.01)
            if (status := self.process.poll()) is not None:
                raise self._death(status)
            if time.monotonic() >= deadline:
                message = f"Timed out: {self.request.step} took over {timeout:g} s."
                raise self._fault("timeout", f"{message} If it needs longer, raise `timeout`.")

    def _fault(self, kind: FaultKind, message: str) -> Fault:
        """Return the fault, with the last output of the case's program if it has one."""
        for stream in (Path(self.marker + name) for name in PROGRAM_STREAMS):
            if stream.exists() and (ending := "\n".join(output.ending(stream, self.checkout))):
                message += f"\nThe end of its {stream.suffix[1:]}:\n{ending[-LAST_CHARACTERS:]}"
        return Fault(self.side, kind, message)

    def _death(self, status: int) -> Fault:
        failed = death(status, f" during {self.request.step}")
        lines = output.ending(self.log, self.checkout)
        output.check_room(" ".join(lines[-1:]), self.scratch.path)
        # After a fatal signal, Python prints the stack with the innermost line first.
        starts = [number for number, line in enumerate(lines) if line.startswith("Current thread")]
        last = lines[starts[-1] + 1 :][:1] if starts else lines[-1:]
        detail = f" Its last output: {last[0].strip()[:300]}" if last and failed.kind == "error" else ""
        return Fault(self.side, failed.kind, failed.message + detail)


def _padded(argument: str) -> str:
    """Equally long on both sides, although a descriptor's number may have more digits on one."""
    return argument.ljust(len(argument) // 256 * 256 + 256)

"""The worker's loop: it imports one benchmark file, then runs its cases as the controller commands."""

import contextlib
import faulthandler
import importlib
import os
import platform
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from perfbot.errors import BenchmarkError
from perfbot.protocol import (
    Channel,
    Describe,
    Described,
    Exited,
    Failed,
    Join,
    Load,
    Loaded,
    Open,
    Opened,
    ProtocolError,
    Reply,
    Request,
    StartTrace,
)
from perfbot.runtime import contention, imports, missing_data, processes
from perfbot.runtime.seeds import seed_everything
from perfbot.worker import cases, faults, heap, layout, libraries, suites
from perfbot.worker.ranks.leader import Leader
from perfbot.worker.ranks.member import Member
from perfbot.worker.session import Session
from perfbot.worker.suites.case import SuiteCase


class Interpreter:
    """Holds one benchmark file. Each case runs in a fork of it, or in itself where forking is unsafe."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.cases: dict[str, cases.Case] = {}
        self.forks = False
        # The one process that may reply.
        self.owner = os.getpid()
        # The open case's, once there is one.
        self.answer: Callable[[Request[Any]], Reply] = self._answer

    def serve(self) -> NoReturn:
        while True:
            self.serve_one()

    def serve_one(self) -> None:
        request = self._receive()
        if isinstance(request, Open) and self.forks and request.fork:
            if child := processes.fork():
                return self.channel.send(Exited(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
            os.setpgid(0, 0)
            processes.tie_to_parent()
        self.owner = os.getpid()
        try:
            self._send(self.answer(request))
        except BaseException as error:
            self._send(faults.describe(error))

    def _receive(self) -> Request[Any]:
        """Refuses an undecodable request here, since a benchmark could catch an error raised inside its call."""
        while True:
            try:
                if request := self.channel.receive(Request):
                    return request
            except EOFError:
                _leave()
            except ProtocolError as error:
                self._send(Failed("error", f"The worker cannot decode a request ({error})."))

    def _send(self, reply: Reply) -> None:
        # A benchmark that forks returns here twice.
        if os.getpid() != self.owner:
            _leave()
        self.channel.send(replace(reply, has_children=processes.has_children()))

    def _exchange(self, reply: Reply) -> Request[Any]:
        """For a case that has to answer from inside a call."""
        self._send(reply)
        return self._receive()

    def _answer(self, request: Request[Any]) -> Reply:
        match request:
            case Load():
                return self._load(request)
            case StartTrace():
                from perfbot.worker.tracing import Tracer

                Tracer(request.file).start()
            case Describe():
                specs = [case.describe() for case in self.cases.values()]
                return Described(specs, platform.python_version(), libraries.installed(), libraries.loaded())
            case Open():
                os.environ.update(request.env)
                if request.is_repeat:
                    layout.scatter_blocks(request.layout)
                layout.shuffle(request.layout)
                case = self._find(suites.identify(request.keys, self.cases) or request.case)
                if isinstance(case, SuiteCase):
                    if case.fault:
                        raise faults.Reported(case.fault.kind, case.fault.message)
                    self.answer = case.answerer(self._exchange)
                elif case.ranks is None:
                    self.answer = Session(case, self._exchange).answer
                else:
                    self.answer = Leader(case, self.loading, self._serve_in_fork, request.limit).answer
            case Join():
                # It stays in its leader's process group, to be stopped and ended with it.
                self.answer = Member(self._find(request.case), request).answer
        return Opened(os.getpid())

    def _load(self, request: Load) -> Loaded:
        seed_everything()
        self.loading = request
        with heap.freezing_survivors(), contention.Stopwatch() as importing:
            if request.suite:
                self.cases, warnings = suites.find(request.suite, request.file, request.overrides)
            else:
                self.cases, warnings = cases.find(imports.load_file(request.file), request.overrides)
            for case in filter(None, map(self.cases.get, request.planned)):
                # What cannot be imported is reported by the case that needs it.
                with contextlib.suppress(Exception):
                    for name in case.frameworks():
                        importlib.import_module(name)
        self.forks = processes.can_fork()
        return Loaded(warnings, self.forks, {"import_time": importing.seconds})

    def _find(self, case: str) -> cases.Case:
        if case not in self.cases:
            raise BenchmarkError("This commit does not define the case.")
        return self.cases[case]

    def _serve_in_fork(self, descriptor: int) -> NoReturn:
        processes.tie_to_parent()
        self.channel.close()
        self.channel = Channel(descriptor)
        self.answer = self._answer
        self.owner = os.getpid()
        self.serve()


def _leave() -> NoReturn:
    """Exits without waiting for a benchmark's threads."""
    with contextlib.suppress(Exception):
        sys.stdout.flush()
    os._exit(0)


def serve(
    descriptor: int,
    checkout: str,
    user_root: str,
    prefix: str,
    paths: list[str],
    overlays: list[str],
    hidden: list[str],
) -> None:
    processes.tie_to_parent()
    faulthandler.enable()
    imports.isolate(checkout, user_root, prefix, paths, overlays)
    # Python takes None for a module that is not installed.
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    missing_data.watch()
    Interpreter(Channel(descriptor)).serve()

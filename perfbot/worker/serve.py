"""The worker's loop: one JSON command in, one JSON reply out, on a socket that user code does not print to."""

import contextlib
import faulthandler
import gc
import importlib
import json
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from perfbot.benchmarks.workload import BenchmarkError
from perfbot.worker import cases, faults, imports, libraries, processes
from perfbot.worker.seeds import seed_everything
from perfbot.worker.session import Session


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.reader = open(descriptor, "rb", closefd=False)  # noqa: SIM115
        self.writer = open(descriptor, "wb", closefd=False)  # noqa: SIM115

    def receive(self) -> tuple[str, dict[str, Any]]:
        if not (line := self.reader.readline()):
            _exit()
        arguments = json.loads(line)
        return arguments.pop("command"), arguments

    def send(self, reply: dict[str, Any]) -> None:
        # The first newline ends anything that a killed child left half written.
        self.writer.write(b"\n" + json.dumps(reply, default=str).encode() + b"\n")
        self.writer.flush()

    def answer(self, action: Callable[..., dict[str, Any]], arguments: dict[str, Any]) -> None:
        owner = os.getpid()
        try:
            reply = action(**arguments)
        except BaseException as error:
            reply = {"fault": faults.describe(error)}
        # A benchmark that forks returns here twice.
        if os.getpid() != owner:
            _exit()
        self.send({**reply, "has_children": processes.has_children()})


class Interpreter:
    """Holds one benchmark file. Each case runs in a fork of it, or in itself where forking is unsafe."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.cases: dict[str, cases.Case] = {}
        self.forks = False

    def load(self, file: str, overrides: dict[str, Any], planned: list[str]) -> dict[str, Any]:
        seed_everything()
        self.cases, warnings = cases.find(imports.load_file(file), overrides)
        for case in filter(None, map(self.cases.get, planned)):
            # What cannot be imported is reported by the case that needs it.
            with contextlib.suppress(Exception):
                for name in case.frameworks():
                    importlib.import_module(name)
        # Otherwise each fork's first collection would copy every page of the imported frameworks.
        gc.freeze()
        self.forks = processes.can_fork()
        return {"warnings": warnings}

    def describe(self) -> dict[str, Any]:
        return {"cases": [case.describe() for case in self.cases.values()], "libraries": libraries.versions()}

    def open(self, case: str, env: dict[str, str]) -> None:
        if self.forks and (child := processes.fork()):
            self.channel.send({"exited": os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])})
            return
        if self.forks:
            os.setpgid(0, 0)
            processes.tie_to_parent()
        os.environ.update(env)
        if case not in self.cases:
            self.channel.send(
                {"fault": faults.describe(BenchmarkError("This commit does not define the case."))}
            )
            _exit()
        session = Session(self.cases[case])
        self.channel.send({"pid": os.getpid()})
        while True:
            command, arguments = self.channel.receive()
            self.channel.answer(getattr(session, command), arguments)


def serve(descriptor: int, checkout: str, user_root: str, paths: list[str], overlays: list[str]) -> None:
    processes.tie_to_parent()
    faulthandler.enable()
    imports.isolate(checkout, user_root, paths, overlays)
    channel = Channel(descriptor)
    interpreter = Interpreter(channel)
    while True:
        command, arguments = channel.receive()
        if command == "open":
            interpreter.open(**arguments)
        else:
            channel.answer(getattr(interpreter, command), arguments)


def _exit() -> NoReturn:
    """Leaves without waiting for a benchmark's threads."""
    with contextlib.suppress(Exception):
        sys.stdout.flush()
    os._exit(0)

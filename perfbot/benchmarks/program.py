"""What `Command` and `Server` have in common: a program that runs in the side's checkout."""

import contextlib
import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from perfbot.benchmarks.base import Benchmark
from perfbot.benchmarks.workload import Workload
from perfbot.errors import BenchmarkError
from perfbot.protocol import OWN_PYTHON, PROGRAM_STREAMS, death
from perfbot.runtime import imports

PYTHONS = ("python", "python3")


class Program(Benchmark):
    # A string is split as a shell would split it, but no shell runs. Parameters and options then fill the braces.
    command: str | list[Any] = ""
    _needs = {"a `command`": ["command"]}
    _is_program = True


class ProgramWorkload(Workload):
    """The program stays in the worker's process tree, so the controller stops it between turns, and ends it."""

    def __init__(self, benchmark: Program) -> None:
        super().__init__(self.call)
        if benchmark.ranks:
            raise BenchmarkError("A program starts its own processes. Give `ranks` another name.")
        imports.verify_for_program()
        self.benchmark = benchmark
        # The controller adds their last lines to any fault, also to a timeout. Pipes would wait for a stray child.
        self.streams = [Path(os.environ["PERFBOT_WORKER"] + name) for name in PROGRAM_STREAMS]
        self.aliases = _python_aliases()

    def start(self, **more: Any) -> None:
        """`more` may fill braces too."""
        command, values = self.benchmark.command, dict(inspect.getmembers(self.benchmark), **more)
        try:
            words = shlex.split(command) if isinstance(command, str) else command
            program, *arguments = (str(word).format_map(values) for word in words)
        except (LookupError, ValueError, TypeError, AttributeError) as error:
            raise BenchmarkError(
                f"`command` cannot be filled in ({error!r}). Give a string or a list of words, "
                "with a parameter or an option in each pair of braces. Write {{ for a brace."
            ) from None
        program = sys.executable if program in PYTHONS else program
        # The side's own packages keep their programs in `bin`.
        folders = [f"{root}/bin" for root in sys.path if not Path(root).is_relative_to(imports.checkout)]
        path = os.pathsep.join([*folders, self.aliases, os.path.dirname(sys.executable), *os.get_exec_path()])
        self._check_interpreter(shutil.which(program, path=path) or "")
        # A program that hangs or is killed would otherwise keep its last words in a buffer.
        env = {**os.environ, "PATH": path, "PYTHONUNBUFFERED": "1"}
        with self.streams[0].open("wb") as stdout, self.streams[1].open("wb") as stderr:
            try:
                self.process = subprocess.Popen([program, *arguments], env=env, stdout=stdout, stderr=stderr)
            except OSError as error:
                raise BenchmarkError(
                    f"Cannot start {program!r}: {error.strerror}. Check `command`."
                ) from None

    def _check_interpreter(self, file: str) -> None:
        """A tool that this side lacks may be found in another environment, whose packages are not the side's."""
        with contextlib.suppress(OSError), open(file, errors="replace") as script:
            named = re.match(r"#! *(\S+)/python", script.read(500))
            if named and not os.path.samefile(named[1], os.path.dirname(sys.executable)):
                problem = (
                    f"{os.path.basename(file)} runs on the Python in {named[1]}, not on this side's interpreter "
                    "and its packages. Install it there, or start `command` with `python`."
                )
                if os.environ.get(OWN_PYTHON) == "1":
                    raise BenchmarkError(problem)
                self.warnings.append(problem)

    def proof(self) -> dict[str, Any]:
        return {"command": str(self.benchmark.command)}

    def death(self) -> BenchmarkError:
        return BenchmarkError(f"Its program ended. {death(self.process.returncode).message}")

    def close(self) -> None:
        for stream in self.streams:
            stream.unlink(missing_ok=True)


def _python_aliases() -> str:
    """Return a folder in which `python` is this interpreter. Beside /usr/bin/python3.12, it may be another."""
    folder = os.environ["PERFBOT_WORKER"] + ".bin"
    os.makedirs(folder, exist_ok=True)
    for name in PYTHONS:
        # Through a link, Python would not find its virtual environment.
        Path(folder, name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
        Path(folder, name).chmod(0o755)
    return folder

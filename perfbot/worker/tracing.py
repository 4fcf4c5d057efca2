"""Notes what a case uses, in every thread and fork, for `--affected`. It is never timed."""

import _posixsubprocess
import contextlib
import functools
import json
import os
import posix
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

from perfbot.runtime import children, dynamo, imports, missing_data
from perfbot.runtime.patches import Patch
from perfbot.worker.faults import own_line

# By audit event, the place of the command among its arguments.
STARTS = {"subprocess.Popen": 1, "os.system": 0, "os.exec": 1, "os.posix_spawn": 1}
# What these start is a compiler or a look at the system, and runs none of the project's code.
HARMLESS_STARTERS = (
    *("torch._inductor", "triton", "ctypes.util", "platform", "cpuinfo", "multiprocessing.resource_tracker"),
    *("perfbot.runtime", "perfbot.variants"),
)
# They act for their caller.
GO_BETWEENS = (
    __name__,
    Patch.__module__,
    children.__name__,
    "subprocess",
    "os",
    "pathlib",
    "multiprocessing.util",
    "collections.abc",
)
IMPORTERS = ("importlib._bootstrap", "_frozen_importlib")
# They list every import root, or a suite's folder. What they load is noted instead.
ROOT_LISTERS = (*IMPORTERS, "importlib.metadata", "importlib_metadata", "perfbot.worker")
# They look at every benchmark of a file, to find its cases.
COLLECTORS = ("perfbot.benchmarks", "perfbot.worker", "_pytest")
# pytest looks at everything beside a test, and only these steer it.
PYTEST_FILES = ("conftest.py", "__init__.py", "pytest.toml", "pyproject.toml", ".ini", "setup.cfg")
# It opens these to find tests and plugins. A module counts once it has run.
PYTEST_SEARCHES = (".py", "METADATA", ".md", ".rst")
# Packages are known by their versions, and the system's files differ from moment to moment.
UNNOTED_PLACES = (imports.STANDARD_LIBRARY, imports.PERFBOT, "/proc/", "/sys/", "/dev/")


class Tracer:
    """Appends each finding to a file at once, as a fork may end without a word."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.root = f"{imports.checkout}/"
        self.scratch = f"{imports.checkout.parent}/"
        # Folders that stand in for the user's, such as the side's home. The innermost come first.
        self.own_folders = sorted(
            ((f"{value}/", name) for name, value in os.environ.items() if value.startswith(self.scratch)),
            reverse=True,
        )
        self.noted: set[tuple[Any, ...]] = set()
        self._name_of_code = functools.cache(self._name)

    def start(self) -> None:
        # Or the end of that watch would undo what is put in place here.
        missing_data.stop()
        for name in ("stat", "lstat", "access"):
            Patch(os, name, self._look)
        # Python 3.10's pathlib holds on to the original.
        Patch(Path, "stat", self._look)
        # multiprocessing and joblib start interpreters with this, which raises no audit event.
        Patch(_posixsubprocess, "fork_exec", self._fork_exec)
        sys.meta_path.insert(0, self)
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)
        sys.addaudithook(self._on_event)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if path is None or any(str(folder).startswith(self.root) for folder in path):
            self._note("imported", name.rpartition(".")[2])

    def _on_call(self, frame: FrameType, *_: Any) -> None:
        # A look at a frame's code is an audit event, which would make importing torch ten times slower.
        module = frame.f_globals
        if module is vars(os):
            self._note_variable(frame)
        elif str(module.get("__file__")).startswith(self.root):
            self._note_code(frame.f_code)
        elif (
            module.get("__name__") == "torch._dynamo.convert_frame"
            and frame.f_code.co_name == "catch_errors_wrapper"
        ):
            helpers = (_stack, _is_in, _is_projects, _caller_is, _is_pytests_own, Patch.__call__)
            dynamo.never_compile(*filter(callable, vars(Tracer).values()), *helpers)

    def _note_variable(self, frame: FrameType) -> None:
        """Many libraries go through the whole environment as they are imported, which says nothing of the case."""
        function = frame.f_code.co_name
        if function not in ("__getitem__", "__iter__") or _caller_is((*HARMLESS_STARTERS, "perfbot")):
            return
        if function == "__iter__":
            owners = (
                outer for outer in _stack() if _is_projects(outer) or outer.f_code.co_name == "<module>"
            )
            if _is_projects(next(owners, frame)):
                self._note("variables", "*")
        elif frame.f_back and frame.f_back.f_code.co_name not in ("__iter__", "copy"):
            self._note("variables", str(frame.f_locals["key"]))

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "object.__getattr__":
            if arguments[1] == "__code__" and type(arguments[0]) is FunctionType:
                self._note_look_at(arguments[0])
        elif event == "exec" and type(arguments[0]) is CodeType:
            self._note_code(arguments[0])
        elif event == "open" and not arguments[2] & os.O_WRONLY:
            self._note_open(arguments[0])
        elif event == "sqlite3.connect":
            self._note_path("looked_for", arguments[0])
        elif event in ("os.listdir", "os.scandir") and not _caller_is(ROOT_LISTERS):
            self._note_path("listed", arguments[0] or ".")
        elif event in STARTS:
            self._note_start(arguments[STARTS[event]])
        elif event == "socket.connect":
            self._note("connects", "")
        elif event == "sys.settrace" and not _caller_is(("threading",)):
            self._note("doubts", f"it sets a trace function of its own{_place()}")

    def _look(self, original: Callable[..., Any], path: Any, *arguments: Any, **options: Any) -> Any:
        self._note_path("looked_for", path)
        return original(path, *arguments, **options)

    def _fork_exec(self, original: Callable[..., int], *arguments: Any) -> int:
        self._note_start(arguments[0])
        return original(*arguments)

    def _note_start(self, command: Any) -> None:
        """Only the program is named, as its arguments may hold secrets."""
        if not (_caller_is(HARMLESS_STARTERS) or _is_pytests_own()):
            words = map(os.fsdecode, command if isinstance(command, list | tuple) else [command])
            line = " ".join(words).removeprefix("/bin/sh -c ")
            program = next((word for word in line.split() if "=" not in word), "")
            self._note("doubts", f"it starts `{os.path.basename(program)}`{_place()}")

    def _note_look_at(self, function: FunctionType) -> None:
        """A compiler, such as Dynamo, TorchScript or Numba, takes a function's code and never calls it."""
        # The look below is an event too.
        if sys._getframe(2).f_globals is not globals() and not _caller_is(COLLECTORS):
            self._note_code(function.__code__)

    def _note_code(self, code: CodeType) -> None:
        if code.co_filename.startswith("<") or not (path := self._name_of_code(code.co_filename)):
            return
        if path.startswith(("/", "$")):
            self._note("read", path)
        else:
            self._note("lines", path, 0 if code.co_name == "<module>" else code.co_firstlineno)

    def _note_open(self, file: Any) -> None:
        if not (path := self._name(file)):
            return
        with contextlib.suppress(OSError):
            self._note("opened", path, posix.stat(file).st_atime > 0)
        if not _is_pytests_own():
            # Unlike a read, a look lets a module's comments change.
            self._note("looked_for" if _caller_is(IMPORTERS) else "read", path)
        elif not path.endswith(PYTEST_SEARCHES):
            self._note("looked_for", path)

    def _note_path(self, kind: str, file: Any) -> None:
        path = self._name(file)
        if path and (path.endswith(PYTEST_FILES) or not _is_pytests_own()):
            self._note(kind, path)

    def _name(self, file: Any) -> str | None:
        """Return a path as it is in any run: from the checkout's root, from a variable, or whole."""
        try:
            whole = f"{os.path.abspath(os.fsdecode(file))}/"
        except (TypeError, OSError):
            # A descriptor has no path.
            return None
        if "/__pycache__/" in whole or "\0" in whole:
            return None
        if whole.startswith(self.root):
            return whole[len(self.root) : -1] or "."
        if "-packages/" in whole or whole.startswith(UNNOTED_PLACES) or self.scratch.startswith(whole):
            return None
        for folder, variable in self.own_folders:
            if whole.startswith(folder) and variable != "TMPDIR":
                return f"${variable}/{whole[len(folder) : -1]}"
        return None if whole.startswith(self.scratch) else whole[:-1]

    def _note(self, *finding: Any) -> None:
        if finding not in self.noted:
            self.noted.add(finding)
            with open(self.file, "ab", buffering=0) as file:
                file.write(f"{json.dumps(finding)}\n".encode())


def _stack() -> Iterator[FrameType]:
    """Yield the frames of the code that is being watched, innermost first."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") not in GO_BETWEENS:
            yield frame


def _is_in(frame: FrameType, modules: tuple[str, ...]) -> bool:
    return not _is_projects(frame) and str(frame.f_globals.get("__name__")).startswith(modules)


def _is_projects(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(f"{imports.checkout}/")


def _caller_is(modules: tuple[str, ...]) -> bool:
    caller = next(_stack(), None)
    return caller is not None and _is_in(caller, modules)


def _is_pytests_own() -> bool:
    """Whether pytest is setting itself up, collecting or writing its header, and not serving the project's code."""
    frames = list(_stack())
    hooks = {frame.f_code.co_name for frame in frames}
    is_for_project = "pytest_runtest_protocol" in hooks or any(map(_is_projects, frames))
    is_pytest = any(_is_in(frame, ("_pytest",)) for frame in frames)
    return "pytest_report_header" in hooks or (is_pytest and not is_for_project)


def _place() -> str:
    return own_line(((frame.f_code.co_filename, frame.f_lineno) for frame in _stack()), " at {}")

"""Notes what a case uses of its checkout, in every thread and fork, for `--affected`. It is never timed."""

import _posixsubprocess
import contextlib
import json
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

from perfbot.runtime import children, dynamo, imports, missing_data
from perfbot.runtime.patches import Patch

STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn")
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
    "multiprocessing.util",
    "pathlib",
    "collections.abc",
    "inspect",
    "genericpath",
    "posixpath",
)
# They read a module to run it or to quote a function of it, and the functions are noted one by one.
SOURCE_READERS = ("importlib._bootstrap", "_frozen_importlib", "tokenize", "linecache")
# They look at every benchmark of a file, to find its cases.
COLLECTORS = ("perfbot.benchmarks", "perfbot.worker", "_pytest")
# They list every import root. What they were looking for is noted instead.
ROOT_LISTERS = (
    "importlib._bootstrap",
    "_frozen_importlib",
    "importlib.metadata",
    "importlib_metadata",
    "_pytest",
)
# pytest looks at everything beside a test, and only these steer it.
PYTEST_FILES = (".py", ".ini", ".toml", ".cfg")


class Tracer:
    """Appends each finding to a file at once, as a fork may end without a word. Its kinds are `Trace`'s fields."""

    def __init__(self, file: str) -> None:
        self.file, self.root = file, f"{imports.checkout}/"
        self.noted: set[tuple[Any, ...]] = set()
        # By id, as hashing a code object is slow. Holding the objects keeps their ids taken.
        self.codes: dict[int, CodeType] = {}
        self.reads_variable = type(os.environ).__getitem__.__code__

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
        code = frame.f_code
        if id(code) in self.codes:
            return
        if code is not self.reads_variable:
            self._note_code(code)
        elif (caller := _caller(frame.f_back)) and caller.f_code.co_filename.startswith(self.root):
            self._note("variables", str(frame.f_locals.get("key")))

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "object.__getattr__":
            if arguments[1] == "__code__" and type(arguments[0]) is FunctionType:
                self._note_look_at(arguments[0])
        elif event == "open":
            is_source = str(arguments[0]).endswith((".py", ".pyc"))
            if arguments[0] != self.file and not (is_source and _caller_is(SOURCE_READERS)):
                self._note_path("read", arguments[0])
        elif event in ("os.listdir", "os.scandir") and not _caller_is(ROOT_LISTERS):
            self._note_path("listed", arguments[0] or ".")
        elif event in STARTS:
            self._note_start()
        elif event == "sys.settrace" and not _caller_is(("threading",)):
            self._note("doubts", "it sets a trace function of its own")

    def _look(self, original: Callable[..., Any], path: Any, *arguments: Any, **options: Any) -> Any:
        if str(path).endswith(PYTEST_FILES) or not _caller_is(("_pytest",)):
            self._note_path("looked_for", path)
        return original(path, *arguments, **options)

    def _fork_exec(self, original: Callable[..., int], *arguments: Any) -> int:
        self._note_start()
        return original(*arguments)

    def _note_start(self) -> None:
        if not _caller_is(HARMLESS_STARTERS):
            self._note("doubts", "it starts another program")

    def _note_look_at(self, function: FunctionType) -> None:
        """A compiler, such as Dynamo, TorchScript or Numba, takes a function's code and never calls it."""
        # The look below is an event too.
        if sys._getframe(2).f_globals is not globals() and not _caller_is(COLLECTORS):
            self._note_code(function.__code__)

    def _note_code(self, code: CodeType) -> None:
        self.codes[id(code)] = code
        if code.co_name == "catch_errors_wrapper":
            dynamo.never_compile(
                *filter(callable, vars(Tracer).values()), _caller, _caller_is, Patch.__call__
            )
        if not code.co_filename.startswith("<") and (path := self._inside(code.co_filename)):
            self._note("lines", path, 0 if code.co_name == "<module>" else code.co_firstlineno)

    def _note_path(self, kind: str, path: Any) -> None:
        if inside := self._inside(path):
            self._note(kind, inside)

    def _inside(self, path: Any) -> str | None:
        # A descriptor has no path.
        with contextlib.suppress(TypeError, OSError):
            whole = f"{os.path.abspath(os.fsdecode(path))}/"
            if whole.startswith(self.root) and "/__pycache__/" not in whole:
                return whole[len(self.root) : -1] or "."
        return None

    def _note(self, *finding: Any) -> None:
        if finding not in self.noted:
            self.noted.add(finding)
            with open(self.file, "ab", buffering=0) as file:
                file.write(f"{json.dumps(finding)}\n".encode())


def _caller(frame: FrameType | None) -> FrameType | None:
    while frame and frame.f_globals.get("__name__") in GO_BETWEENS:
        frame = frame.f_back
    return frame


def _caller_is(modules: tuple[str, ...]) -> bool:
    frame = _caller(sys._getframe())
    name = frame.f_globals.get("__name__") if frame else None
    is_library = frame and not frame.f_code.co_filename.startswith(f"{imports.checkout}/")
    return bool(is_library) and str(name).startswith(modules)

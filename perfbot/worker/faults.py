"""Turns an exception into the reply that reports it."""

import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path

from perfbot import secrets
from perfbot.errors import BenchmarkError, Unavailable
from perfbot.protocol import Failed, FaultKind
from perfbot.runtime import imports, missing_data

MAX_MESSAGE = 1000
OUT_OF_MEMORY = (
    *("out of memory", "can't allocate memory", "cannot allocate memory"),
    *("[metal::malloc]", "bad_alloc", "status_alloc_failed", "insufficient memory"),
)


class Reported(Exception):
    """A fault that has been described already."""

    def __init__(self, kind: FaultKind, message: str) -> None:
        self.reply = Failed(kind, message)


def describe(error: BaseException) -> Failed:
    if isinstance(error, Reported):
        return error.reply
    traceback.print_exception(error)
    text = str(error).strip().encode(errors="replace").decode()
    text = secrets.mask(text.replace(f"{imports.checkout}/", ""))[:MAX_MESSAGE]
    if isinstance(error, Unavailable):
        return Failed("unavailable", text or "The benchmark raised perfbot.Skip.")
    if "InvalidCxxCompiler" in text:
        return Failed("unavailable", "torch.compile needs a C++ compiler. Install g++, or set CXX.")
    # Triton and Inductor both quote the compiler's command line, but only Inductor quotes what it said.
    headers = sysconfig.get_path("include", "posix_prefix")
    if f"-I{headers}" in str(error) and not Path(headers, "Python.h").exists():
        return Failed("unavailable", "Compiling needs Python.h, which is missing. Install python3-dev.")
    cause = missing_data.explain(error)
    if isinstance(error, (BenchmarkError, imports.WrongCode)):
        return Failed("error", f"{text} {cause}" if cause else text)
    if isinstance(error, SystemExit):
        message = f"It exited, with {error.code!r}"
    else:
        message = f"{type(error).__name__}: {text}" if text else type(error).__name__
    frames = reversed(traceback.extract_tb(error.__traceback__))
    message += own_line(((frame.filename, frame.lineno) for frame in frames), " ({})")
    if cause:
        message += f". {cause}"
    lacks_memory = isinstance(error, MemoryError) or "OutOfMemory" in type(error).__name__
    if lacks_memory or any(sign in text.lower() for sign in OUT_OF_MEMORY):
        return Failed("crowded", f"Out of memory. {message}")
    return Failed("error", message)


def own_line(stack: Iterable[tuple[str, object]], form: str) -> str:
    """The first of these files and lines that is the user's own, written into `form`. Empty if none is."""
    for file, line in stack:
        if Path(file).is_relative_to(imports.checkout):
            return form.format(f"{Path(file).relative_to(imports.checkout)}:{line}")
    return ""

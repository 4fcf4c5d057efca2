"""Keeps the programs that a benchmark starts on its side, even if it gives them an environment of their own."""

import os
import re
import subprocess
from collections.abc import Callable, Sequence
from typing import Any

from perfbot.runtime.patches import Patch

# The last one marks the processes that must end with the run.
INHERITED = ("HOME", "TMPDIR", "PERFBOT_WORKER")


def keep_on_side(roots: Sequence[str]) -> None:
    """Puts these import roots first in every Python that this process starts."""

    def path_with_roots(inherited: str | None) -> str:
        entries = [*roots, *(inherited or "").split(os.pathsep)]
        return os.pathsep.join(dict.fromkeys(filter(None, entries)))

    def start(original: Callable[..., None], process: Any, args: Any, *more: Any, **options: Any) -> None:
        if options.get("env") is not None:
            given = {os.fsdecode(name): os.fsdecode(value) for name, value in options["env"].items()}
            options["env"] = inherited | given | {"PYTHONPATH": path_with_roots(given.get("PYTHONPATH"))}
        original(process, _heeding_environment(args), *more, **options)

    inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
    os.environ["PYTHONPATH"] = path_with_roots(os.environ.get("PYTHONPATH"))
    Patch(subprocess.Popen, "__init__", start)


def _heeding_environment(command: Any) -> Any:
    """With -I or -E, Python would pass over the side's code, and import the working tree's."""
    if not isinstance(command, (list, tuple)) or not re.search(r"python[\d.]*\W*$", str(command[:1])):
        return command
    words = list(command)
    for index, word in enumerate(command[1:], 1):
        if str(word).startswith(("-X", "-W")) or command[index - 1] in ("-X", "-W"):
            continue
        if not re.fullmatch(r"-[bBEIOPqsSu]+[cm]?", str(word)):
            break
        # What is left of -I is -s. -q stands in for -E, and does nothing outside a prompt.
        words[index] = word.replace("I", "s").replace("E", "q")
    return words

"""Counts the changed functions that the benchmarks ran. No case is skipped on these grounds."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from perfbot.measure.affected.diff import TESTS, Diff
from perfbot.records import Coverage, Trace
from perfbot.source_files import read_or_empty

# Naming a class runs these.
IMPLICIT_METHODS = re.compile(r"\.(__init__|__call__|forward)$")


def coverage_of(diff: Diff, traces: Collection[Trace], benchmarks: Sequence[Path]) -> Coverage:
    """No trace of base holds a call that the diff adds, so a function that is newly named counts as run."""
    changed = set()
    newly_named: set[str] = set()
    # By the name to show: the name by which it is called, and the names that it holds.
    not_run: dict[str, tuple[str, set[str]]] = {}
    for path in diff.paths:
        if not path.endswith(".py"):
            continue
        old, new = (read_or_empty(str(root / path)) for root in (diff.base, diff.head))
        ran = set(map(old.enclosing, {line for trace in traces for line in trace.lines.get(path, ())}))
        is_counted = not (TESTS.search(path) or any(map(Path(path).is_relative_to, benchmarks)))
        for key in new.functions:
            if not new.is_edited(key, old):
                continue
            name = f"{path}:{key[0]}"
            if is_counted:
                changed.add(name)
            if key in ran:
                newly_named |= new.names_in(key) - old.names_in(key)
            elif is_counted:
                called_as = IMPLICIT_METHODS.sub("", key[0]).rpartition(".")[2]
                not_run[name] = called_as, new.names_in(key)
    while called := [name for name, (called_as, _) in not_run.items() if called_as in newly_named]:
        newly_named.update(*(not_run.pop(name)[1] for name in called))
    return Coverage(len(changed), tuple(not_run))

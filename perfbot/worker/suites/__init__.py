"""Runs the suites of other tools, unchanged. Each of their benchmarks becomes an ordinary case."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from perfbot.errors import BenchmarkError
from perfbot.runtime import imports
from perfbot.suites import Suite
from perfbot.worker import faults
from perfbot.worker.cases import CLASS_OPTIONS, Case
from perfbot.worker.suites import asv


def find(suite: Suite, path: str, overrides: Mapping[str, Any]) -> tuple[dict[str, Case], list[str]]:
    """The cases in a suite's file or folder, by id, and warnings."""
    if not (imports.project / path).exists():
        raise BenchmarkError("This commit does not have the file.")
    if suite.tool == "asv":
        listed = asv.cases(suite, imports.project / path, overrides)
    elif find_spec("pytest"):
        from perfbot.worker.suites import pytest_plugin

        listed = pytest_plugin.cases(suite, imports.project / path, overrides)
    else:
        raise BenchmarkError("It needs pytest. Install that in the interpreter that runs the benchmarks.")
    cases: dict[str, Case] = {}
    repeats: Counter[str] = Counter()
    positions: Counter[str] = Counter()
    totals = Counter(case.name for case in listed)
    digests = Counter(case.values_digest for case in listed)
    for case in listed:
        if case.fault and Path(path).is_relative_to(case.id):
            raise faults.Reported(case.fault.kind, case.fault.message)
        # Parameters may have differed only by their addresses.
        repeats[case.id] += 1
        if repeats[case.id] > 1:
            case = replace(case, suffix=f"{case.suffix} ({repeats[case.id]})")
        positions[case.name] += 1
        by_values = case.values_digest if digests[case.values_digest] == 1 else None
        by_position = f"{case.name} {positions[case.name]} of {totals[case.name]}"
        cases[case.id] = replace(case, keys=(by_values or case.id, case.id, by_position))
    unreached = sorted(overrides.keys() & {key for case in listed for key in case.params} - {*CLASS_OPTIONS})
    return cases, [f"--set cannot change a suite's `{key}`." for key in unreached]


def identify(keys: Sequence[str], cases: Mapping[str, Any]) -> str | None:
    """Return this process's id of a case that another listed: by its values, or its id, or else its position.

    pytest numbers some ids in the order of a set, and an id may hold a time or a random value.
    """
    return next((name for key in keys for name, case in cases.items() if key in case.keys), None)

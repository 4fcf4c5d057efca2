"""What the cases of pytest and asv have in common."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from perfbot import secrets
from perfbot.benchmarks.base import Benchmark
from perfbot.errors import BenchmarkError, suggest
from perfbot.protocol import CaseSpec, Failed, Reply, Request
from perfbot.runtime import imports
from perfbot.runtime.outputs import without_addresses
from perfbot.worker import cases, faults
from perfbot.worker.session import Session
from perfbot.worker.turns import Exchange

OPTIONS = (*cases.OPTIONS, "check_output")
LONGEST_LABEL = 100


@dataclass(frozen=True, kw_only=True)
class SuiteCase(cases.Case):
    """Its id is the one that its tool's results are imported under, less their environment."""

    variant: None = None
    values: dict[str, Any] = field(default_factory=dict)
    file: Path
    # What follows the name in its id.
    suffix: str = ""
    shown: dict[str, Any] = field(default_factory=dict)
    # Of its name and its parameters' values, where its id need not show those.
    values_digest: str | None = None
    keys: Sequence[str] = ()
    # Why it cannot run, if that is known already.
    fault: Failed | None = None

    @functools.cached_property
    def params(self) -> dict[str, Any]:
        return secrets.mask_all(self.shown, distinct=True)

    @functools.cached_property
    def id(self) -> str:
        return secrets.mask(self.name + self.suffix, distinct=True)

    def describe(self) -> CaseSpec:
        spec = replace(super().describe(), file=relative(self.file), options=OPTIONS, keys=self.keys)
        if self.fault is None:
            return spec
        if self.fault.kind == "unavailable":
            return replace(spec, unavailable=self.fault.message)
        cause = f"Cannot import {spec.file}. " if spec.id == spec.file else ""
        return replace(spec, broken=cause + self.fault.message)

    def answerer(self, exchange: Exchange) -> Callable[[Request[Any]], Reply]:
        """What answers its requests, once it is open. A case with a `fault` is never opened."""
        raise NotImplementedError


class SuiteSession(Session):
    """A suite's authors never meant its results to be read, so one that is endless or unreadable fails nothing."""

    def __init__(self, case: SuiteCase, exchange: Exchange) -> None:
        super().__init__(case, exchange)
        self.finisher.is_wary = True

    def _write_output(self, value: Any, path: str, **notes: Any) -> None:
        try:
            super()._write_output(value, path, **notes)
        except BenchmarkError:
            super()._write_output(None, path, **notes)
            self.workload.warnings.append("Its result cannot be read, so it was not checked.")


def unusable(file: Path, error: BaseException, name: str | None = None) -> SuiteCase:
    """Stands for a benchmark that cannot be listed, or for a whole file."""
    return SuiteCase(name or relative(file), Benchmark, Benchmark, file=file, fault=faults.describe(error))


def with_options(
    name: str, kind: type[Benchmark], own: Mapping[str, Any], overrides: Mapping[str, Any]
) -> type[Benchmark]:
    """A subclass with a benchmark's own options, and those of `--set`."""
    if unknown := own.keys() - set(OPTIONS):
        raise BenchmarkError(f"`{min(unknown)}` of {name} is no option. {suggest(min(unknown), OPTIONS)}")
    chosen = {**own, **{key: overrides[key] for key in OPTIONS if key in overrides}}
    kind = type(kind.__name__, (kind,), chosen)
    cases.check_options(name, kind)
    return kind


def relative(file: Path) -> str:
    return os.path.relpath(file, imports.project)


def portable(text: str) -> str:
    """Without what differs between sides and processes."""
    return without_addresses(text).replace(f"{imports.checkout}/", "")


def needs_no_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    except ValueError:
        # A built-in, such as `items.clear`, may have no signature.
        pass
    return True

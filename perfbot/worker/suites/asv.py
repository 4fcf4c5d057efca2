"""Finds an asv suite's benchmarks by the rules of asv_runner, which need not be installed."""

import hashlib
import importlib
import inspect
import itertools
import pkgutil
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from perfbot.benchmarks.options import as_json
from perfbot.errors import Unavailable
from perfbot.protocol import CaseSpec, Failed, Finished, Reply, Request, TakeTurn
from perfbot.runtime import imports
from perfbot.suites import ASV_CONFIGS, Suite, asv_folder, asv_kind
from perfbot.worker.cases import check_case_count, digest
from perfbot.worker.suites import asv_kinds
from perfbot.worker.suites.asv_kinds import Definition, Measured, TimedAfresh
from perfbot.worker.suites.case import (
    LONGEST_LABEL,
    SuiteCase,
    SuiteSession,
    portable,
    unusable,
    with_options,
)
from perfbot.worker.turns import Exchange


class AsvCase(SuiteCase):
    def describe(self) -> CaseSpec:
        own = self.values["definition"]
        parts = filter(inspect.isroutine, (own.function, *own.every("setup"), own.first("setup_cache")))
        version = own.first("version") or "".join((digest(part) or "")[:8] for part in parts)
        return replace(
            super().describe(), definition=str(version), is_timed=not issubclass(self.kind, Measured)
        )

    def answerer(self, exchange: Exchange) -> Callable[[Request[Any]], Reply]:
        return AsvSession(self, exchange).answer


class AsvSession(SuiteSession):
    def answer(self, request: Request[Any]) -> Reply:
        # A call is slower straight after `setup`, so the sides keep their state only if both can.
        if isinstance(request, TakeTurn) and isinstance(self.benchmark, TimedAfresh):
            self.prepares = self._mark("renews").exists()
        try:
            return super().answer(request)
        except NotImplementedError as error:
            # Outside `setup`, asv takes only this subclass for a skip.
            if type(error).__name__ != "SkipNotImplemented":
                raise
            raise Unavailable(str(error) or "It raised SkipNotImplemented.") from None

    def _prepare_for_turns(self, call_seconds: float) -> None:
        tried = self._mark(imports.checkout.name)
        if isinstance(self.benchmark, TimedAfresh) and not tried.exists():
            if not self.benchmark.can_keep_state(self.call, call_seconds):
                self._mark("renews").touch()
            tried.touch()
        super()._prepare_for_turns(call_seconds)

    def _mark(self, name: str) -> Path:
        """Return the path of a file that all of this case's processes see, on both sides."""
        return imports.checkout.with_name(f"asv-{hashlib.sha256(self.case.id.encode()).hexdigest()}.{name}")

    def finish(self, output: str | None) -> Finished:
        finished = super().finish(output)
        if not isinstance(self.benchmark, Measured):
            return finished
        if finished.recorded:
            return replace(finished, values={})
        peak = replace(finished.kinds["peak_memory"], leads=True)
        return replace(finished, kinds={**finished.kinds, "peak_memory": peak})


def cases(suite: Suite, path: Path, overrides: Mapping[str, Any]) -> list[SuiteCase]:
    root = _root(imports.project / suite.path)
    if (root / "__init__.py").is_file():
        imports.import_from(root / "__init__.py", root.name)
    else:
        imports.add_package(root, root.name)
    listed: list[SuiteCase] = []
    for name, file in _modules(root, root.name):
        if file.is_relative_to(path):
            try:
                listed += _in_module(importlib.import_module(name), file, overrides)
            except BaseException as error:
                listed.append(unusable(file, error))
    return listed


def _root(entry: Path) -> Path:
    """The package that names start from. An entry may be the folder of asv.conf.json, or a part of the suite."""
    folders = (folder for folder in (entry, *entry.parents) if folder.is_relative_to(imports.project))
    configs = (folder / name for folder in folders for name in ASV_CONFIGS)
    for root in map(asv_folder, filter(Path.is_file, configs)):
        if root.is_dir() and (root.is_relative_to(entry) or entry.is_relative_to(root)):
            return root
    return entry if entry.is_dir() else entry.parent


def _modules(folder: Path, package: str) -> Iterator[tuple[str, Path]]:
    yield package, folder / "__init__.py"
    for _, name, is_package in pkgutil.iter_modules([str(folder)]):
        if is_package:
            yield from _modules(folder / name, f"{package}.{name}")
        else:
            yield f"{package}.{name}", folder / f"{name}.py"


def _in_module(module: ModuleType, file: Path, overrides: Mapping[str, Any]) -> Iterator[SuiteCase]:
    for owner, attribute, function in _functions(module):
        parts = [owner.__name__, attribute] if owner else [function.__name__]
        own_name = getattr(function, "benchmark_name", None)
        name = own_name or ".".join([*module.__name__.split(".")[1:], *parts])
        if not (kind := asv_kind(own_name.rpartition(".")[2] if own_name else attribute)):
            continue
        try:
            instance = owner and owner()
            sources = (getattr(instance, attribute), instance, module) if owner else (function, module)
            yield from list(_expand(name, kind, Definition(sources), file, overrides))
        except Exception as error:
            yield unusable(file, error, name)


def _functions(module: ModuleType) -> Iterator[tuple[type | None, str, Any]]:
    """Inherited and imported ones too, each with its class."""
    for name, value in list(vars(module).items()):
        if name.startswith("_"):
            continue
        if inspect.isfunction(value):
            yield None, name, value
        elif inspect.isclass(value) and not inspect.isabstract(value):
            for attribute, member in inspect.getmembers(value):
                if inspect.isfunction(member) or inspect.ismethod(member):
                    yield value, attribute, member


def _expand(
    name: str, kind_name: str, definition: Definition, file: Path, overrides: Mapping[str, Any]
) -> Iterator[AsvCase]:
    axes = list(definition.first("params", ()))
    axes = [axes] if axes and not isinstance(axes[0], (tuple, list)) else [list(axis) for axis in axes]
    check_case_count(name, axes)
    names = [str(given) for given in definition.first("param_names", ())][: len(axes)]
    names += [f"param{number + 1}" for number in range(len(names), len(axes))]
    # Each bounds one step here, and the longest may be `setup_cache`.
    timeouts = definition.first("timeout"), getattr(definition.first("setup_cache"), "timeout", None)
    own = definition.first("perfbot")
    options = {"timeout": max(filter(None, timeouts), default=None), **(own if type(own) is dict else {})}
    kind = with_options(name, asv_kinds.choose(kind_name, definition), options, overrides)
    for pairs in itertools.product(*(zip(axis, _labels(axis), strict=True) for axis in axes)):
        arguments, labels = tuple(value for value, _ in pairs), [label for _, label in pairs]
        is_skipped = getattr(definition.function, "skip_benchmark", False) or arguments in definition.first(
            "skip_params", ()
        )
        yield AsvCase(
            name,
            kind,
            definition.function,
            file=file,
            suffix=f"[{','.join(labels)}]" if labels else "",
            shown={key: _shown(*pair) for key, pair in zip(names, pairs, strict=True)},
            fault=Failed("unavailable", "The suite marks it as skipped.") if is_skipped else None,
            values={"definition": definition, "arguments": arguments},
        )


def _labels(axis: list[Any]) -> list[str]:
    """Each value's repr, numbered where that does not tell them apart."""
    # The order of a set differs from process to process.
    texts = (repr(as_json(value) if isinstance(value, (set, frozenset)) else value) for value in axis)
    labels = [" ".join(portable(text).split())[:LONGEST_LABEL] for text in texts]
    counts, numbers = Counter(labels), {label: itertools.count() for label in labels}
    return [f"{label} ({next(numbers[label])})" if counts[label] > 1 else label for label in labels]


def _shown(value: Any, label: str) -> Any:
    return as_json(value) if type(value) in (int, float, bool, str) and repr(value) == label else label

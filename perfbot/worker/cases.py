"""Finds the benchmarks in a file, and expands each into its cases."""

import ast
import contextlib
import difflib
import functools
import hashlib
import inspect
import itertools
import math
import re
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from perfbot import secrets, variants
from perfbot.benchmarks.base import Benchmark
from perfbot.benchmarks.model import ModelBenchmark
from perfbot.benchmarks.options import as_json
from perfbot.benchmarks.workload import Workload
from perfbot.errors import BenchmarkError, Unavailable, suggest
from perfbot.protocol import CaseSpec
from perfbot.runtime.devices import torch_device_name
from perfbot.variants.backend import Backend
from perfbot.worker import rank_devices

MAX_CASES = 10_000
MAX_RANKS = 256
# Options that the controller acts on: their type and their least value.
OPTIONS: dict[str, tuple[type | tuple[type, ...], float]] = {
    "threshold": ((int, float), 1e-9),
    "timeout": ((int, float), 1e-9),
    "tolerance": ((int, float), 0),
    "min_duration": ((int, float), 0),
    "warmup": (int, 0),
    "iterations": (int, 1),
}
# These describe a class, and not one case. `--set` gives each one value, which is no part of an id.
CLASS_OPTIONS = (*OPTIONS, "check_output", "check_against", "subsets", "variants")
METHODS = ("setup", "before_call", "run", "teardown", "params", "variants", "check_against")
# How alike a name and an option must be to count as a misspelling.
LIKENESS = 0.8


@dataclass(frozen=True)
class Case:
    name: str
    kind: type[Benchmark]
    source: Any
    variant: str | None
    values: dict[str, Any]
    # Set for one rank of a case.
    device: str | None = None
    own_variants: Mapping[str, Any] = field(default_factory=dict)

    @property
    def ranks(self) -> Any:
        return self.values.get("ranks", self.kind.ranks)

    @functools.cached_property
    def params(self) -> dict[str, Any]:
        """As they are shown and stored. The benchmark itself gets `values`."""
        return secrets.mask_all({key: as_json(value) for key, value in self.values.items()}, distinct=True)

    @functools.cached_property
    def id(self) -> str:
        parts = [self.variant] if self.variant else []
        parts += [f"{key}={value}" for key, value in self.params.items()]
        return secrets.mask(f"{self.name}[{','.join(parts)}]" if parts else self.name, distinct=True)

    def instance(self) -> Any:
        instance = self.kind()
        vars(instance).update(self.values)
        if self.device and (self.variant or hasattr(instance, "device")):
            vars(instance)["device"] = self.device
        return instance

    def reference(self) -> "Case | None":
        """The case that `check_against` names, unless that is this one's own eager case."""
        values = {**self.values, **self.kind.check_against}
        found = replace(self, variant=self.variant and "eager", values=values)
        return found if found.params != self.params else None

    def frameworks(self) -> list[str]:
        own = self._backend().frameworks(self.instance()) if self.variant else []
        return [*own, "torch.distributed"] if self.ranks else own

    def workload(self, instance: Any) -> Workload:
        return self._backend().workload(instance) if self.variant else instance._workload()

    def devices(self) -> list[str]:
        """One for each process. Raises Unavailable if it cannot run here."""
        first = "cpu"
        if self.variant:
            variant, instance = self._backend(), self.instance()
            variant.check(instance)
            first = variant.device_name(instance)
        elif self.ranks:
            first = str(getattr(self.instance(), "device", None) or "cpu")
        return rank_devices.place(first, self.ranks) if self.ranks and not self.device else [first]

    def describe(self) -> CaseSpec:
        reference = self.reference()
        spec = CaseSpec(
            id=self.id,
            benchmark=self.name,
            variant=self.variant,
            params=self.params,
            is_timed=self.kind._is_timed,
            is_program=self.kind._is_program,
            check_output=bool(self.kind.check_output),
            reference=reference.id if reference else None,
            subsets=[name for name, wanted in self.kind.subsets.items() if self._is_in(name, wanted)],
            options=_settable(self.kind),
            definition=digest(self.source, *self._own_kinds()),
            **{option: getattr(self.kind, option) for option in OPTIONS},
        )
        try:
            spec = replace(spec, offered_device=self._offered_device())
            return replace(spec, devices=self.devices())
        except Unavailable as error:
            return replace(spec, unavailable=str(error))
        except Exception:
            # A broken framework or a bad option fails when the case runs, with its full cause.
            return spec

    def _own_kinds(self) -> list[type]:
        used = filter(None, map(self.own_variants.get, str(self.variant).split("+")))
        return [one if isinstance(one, type) else type(one) for one in used]

    def _backend(self) -> Backend:
        return variants.find(str(self.variant), self.own_variants)

    def _offered_device(self) -> str | None:
        uses_torch = self._backend().name == "torch" if self.variant else "torch" in sys.modules
        wanted = self.values.get("device", getattr(self.kind, "device", None))
        # A plain benchmark's `device` is often worked out from what torch finds.
        is_chosen = str(wanted) == "cpu" and (self.variant or "device" in self.values)
        return torch_device_name(None) if uses_torch and not is_chosen and find_spec("torch") else None

    def _is_in(self, subset: str, wanted: Mapping[str, Any]) -> bool:
        have = {**self.values, "variant": self.variant, "variants": self.variant}
        for key in wanted.keys() - have.keys():
            raise BenchmarkError(f"The subset {subset!r} of {self.name} names {key!r}. {suggest(key, have)}")
        allowed = {key: _as_list(values) for key, values in wanted.items()}
        for key in allowed.keys() & {"variant", "variants"}:
            allowed[key] = [one and variants.name_of(one) for one in allowed[key]]
        return all(have[key] in values for key, values in allowed.items())


def find(module: ModuleType, overrides: Mapping[str, Any]) -> tuple[dict[str, Case], list[str]]:
    """The cases that a file defines, by id, and warnings about classes that are not yet benchmarks."""
    cases: dict[str, Case] = {}
    warnings = []
    for name, source, kind in _definitions(module):
        if not isinstance(kind.params, Mapping):
            raise BenchmarkError(f'`params` of {name} must be a dict of lists, such as {{"size": [1, 10]}}.')
        warnings += _misspellings(name, kind)
        # Before `--set` replaces the list with names.
        own = variants.own_among(_as_list(getattr(kind, "variants", ())))
        for key in CLASS_OPTIONS:
            if key in overrides and key not in kind.params and hasattr(kind, key):
                setattr(kind, key, overrides[key])
        if missing := kind._missing():
            if not kind.__subclasses__():
                warnings.append(f"{name} lacks {missing}, so it is not measured.")
            continue
        check_options(name, kind)
        for case in _expand(name, source, kind, overrides, own):
            if cases.setdefault(case.id, case) is not case:
                raise BenchmarkError(f"Two cases are both called {case.id}. Give them distinct values.")
    return cases, warnings


def _definitions(module: ModuleType) -> Iterator[tuple[str, Any, type[Benchmark]]]:
    seen = set()
    for name, source in list(vars(module).items()):
        if name.startswith("_") or id(source) in seen or not callable(source):
            continue
        is_class = isinstance(source, type) and issubclass(source, Benchmark)
        kind = source if is_class else getattr(source, "__dict__", {}).get("_perfbot_class")
        # One that is only imported is a base class, or is measured from its own file.
        if kind is not None and source.__module__ == module.__name__:
            seen.add(id(source))
            yield name, source, kind


def _settable(kind: type[Benchmark]) -> list[str]:
    return [
        key for key in dir(kind) if key[0] != "_" and key != "params" and not callable(getattr(kind, key))
    ]


def _misspellings(name: str, kind: type[Benchmark]) -> list[str]:
    """Attributes that look like an option or a method of perfbot's, and that the user's own code never reads."""
    ours = [one for one in kind.__mro__ if one.__module__.startswith("perfbot.benchmarks")]
    known = {key for one in ours for key in vars(one) if key[0] != "_"}
    theirs = [one for one in kind.__mro__[:-1] if one not in ours]
    found = []
    for key in sorted({key for one in theirs for key in vars(one) if key[0] != "_"} - known):
        nearest = difflib.get_close_matches(key.lower(), known, n=1, cutoff=LIKENESS)
        if nearest and not any(_is_read(key, one) for one in theirs):
            found.append(
                f"`{key}` of {name} is no option, and nothing reads it. Did you mean `{nearest[0]}`?"
            )
    return found


def _is_read(key: str, kind: type) -> bool:
    with contextlib.suppress(KeyError, OSError, TypeError):
        source = inspect.getsource(sys.modules[kind.__module__])
        return re.search(rf"(?<!def )\b{key}\b(?!\s*(:.*)?=[^=])", source) is not None
    return False


def check_options(name: str, kind: type[Benchmark]) -> None:
    for option, (types, least) in OPTIONS.items():
        value = getattr(kind, option)
        is_number = isinstance(value, types)
        if value is not None and not (is_number and least <= value <= 10**9):
            number = "a positive whole number" if types is int else "a positive number"
            raise BenchmarkError(f"`{option}` of {name} is {value!r}. Give {number}.")
    if kind.check_output not in (True, False, None):
        raise BenchmarkError(f"`check_output` of {name} is {kind.check_output!r}. Give True or False.")
    if not isinstance(kind.subsets, Mapping):
        raise BenchmarkError(f'`subsets` of {name} must be a dict, such as {{"small": {{"size": [1]}}}}.')
    if hasattr(kind, "variants") and not issubclass(kind, ModelBenchmark):
        raise BenchmarkError(f"{name} lists `variants`, which need a model. Subclass perfbot.ModelBenchmark.")


def _expand(
    name: str, source: Any, kind: type[Benchmark], overrides: Mapping[str, Any], own: Mapping[str, Any]
) -> Iterator[Case]:
    grid = {key: _as_list(values) for key, values in kind.params.items()}
    for key, value in overrides.items():
        if key in grid or (key in _settable(kind) and key not in CLASS_OPTIONS):
            grid[key] = _as_list(value)
    chosen: list[Any] = (
        list(map(variants.name_of, _as_list(kind.variants))) if issubclass(kind, ModelBenchmark) else [None]
    )
    for key, values in {**grid, "variants": chosen}.items():
        if not values:
            raise BenchmarkError(f"`{key}` of {name} has no values, so nothing would be measured. Add one.")
    for key in grid.keys() & METHODS if source is kind else ():
        raise BenchmarkError(
            f"The parameter `{key}` of {name} would hide the class's own `{key}`. Rename it."
        )
    check_case_count(name, [chosen, *grid.values()])
    _check_ranks(name, grid.get("ranks", [kind.ranks]))
    _check_reference(name, kind)
    for variant in filter(None, chosen):
        variants.find(variant, own)
    for combination in itertools.product(*grid.values()):
        for variant in chosen:
            given = dict(zip(map(str, grid), combination, strict=True))
            yield Case(name, kind, source, variant, given, own_variants=own)


def check_case_count(name: str, axes: list[list[Any]]) -> None:
    if math.prod(map(len, axes)) > MAX_CASES:
        raise BenchmarkError(f"{name} has over {MAX_CASES:,} cases. Shorten its `params`.")


def _check_ranks(name: str, counts: list[Any]) -> None:
    for count in counts:
        if count is not None and (type(count) is not int or not 1 <= count <= MAX_RANKS):
            raise BenchmarkError(
                f"`ranks` of {name} is {count!r}. Give a number of processes from 1 to {MAX_RANKS}, "
                "or rename it if it means something else."
            )


def _check_reference(name: str, kind: type[Benchmark]) -> None:
    if not isinstance(kind.check_against, Mapping):
        raise BenchmarkError(f'`check_against` of {name} must be a dict, such as {{"format": "dense"}}.')
    if "ranks" in kind.check_against:
        raise BenchmarkError(f"`check_against` of {name} cannot change `ranks`. Remove that key.")
    for key in kind.check_against:
        if key not in kind.params and not hasattr(kind, str(key)):
            raise BenchmarkError(
                f"`check_against` of {name} names {key!r}, which is no parameter. "
                f"{suggest(str(key), map(str, kind.params)) or 'Add it to `params`.'}"
            )


def _as_list(values: Any) -> list[Any]:
    if isinstance(values, (str, bytes, Mapping)) or not isinstance(values, Iterable):
        return [values]
    return list(itertools.islice(values, MAX_CASES + 1))


@functools.cache
def digest(*sources: Any) -> str | None:
    """Changes with the code of a benchmark, its variants or their own bases, not with comments or layout."""
    parts = [
        part for source in sources for part in getattr(source, "__mro__", [source]) if part is not object
    ]
    parts = [part for part in parts if not part.__module__.startswith("perfbot.benchmarks")]
    try:
        code = "".join(ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(part)))) for part in parts)
    except (OSError, TypeError, SyntaxError):
        return None
    return hashlib.sha256(code.encode()).hexdigest()[:16]

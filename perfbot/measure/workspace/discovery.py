"""Asks workers which cases a side has, and picks those that the user wants."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from perfbot.errors import PerfbotError, suggest
from perfbot.git import Repository
from perfbot.measure.process.scratch import Scratch
from perfbot.measure.process.worker import Fault
from perfbot.measure.sampling.budget import Budget, HardEnd
from perfbot.measure.workspace import other_suites, sides
from perfbot.measure.workspace.sides import Side
from perfbot.protocol import CaseSpec, Describe, Load
from perfbot.settings import Settings
from perfbot.suites import Suite
from perfbot.text import numbers

MOST_NAMED = 20


@dataclass(frozen=True)
class Selection:
    keywords: Sequence[str] = ()
    variants: Sequence[str] = ()
    subset: str | None = None
    # Exact ids, for commands that come back to known cases.
    ids: Sequence[str] = ()
    shard: tuple[int, int] | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    # The values of `base_with`, `head_with`, `base_python` and `head_python`. A backfill's digest leaves them out.
    stacks: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)

    @property
    def filters(self) -> tuple[str, ...]:
        return tuple(filter(None, (*self.keywords, *self.variants, self.subset)))

    def keeps(self, spec: CaseSpec) -> bool:
        return (
            (not self.keywords or any(keyword in spec.id for keyword in self.keywords))
            and (not self.variants or spec.variant in self.variants)
            and (self.subset is None or self.subset in spec.subsets)
            and (not self.ids or spec.id in self.ids)
        )


def discover(
    side: Side, settings: Settings, overrides: Mapping[str, Any], scratch: Scratch, budget: Budget
) -> list[CaseSpec]:
    """Every case of a side. A file that cannot be imported gives one broken case, named after the file."""

    @functools.cache
    def describe(file: str, python: str, suite: Suite | None = None) -> list[CaseSpec]:
        worker = side.start_worker(python, scratch, hash_seed=1)
        whole = CaseSpec(id=file, benchmark=file, file=file, suite=suite)
        try:
            # A whole suite is imported, however few of its cases are wanted, so that is off the budget.
            with budget.attempt(is_charged=not suite):
                load = Load(file, overrides, suite=suite)
                worker.send(load)
                loaded = budget.receive(worker, load, settings.timeout)
                described = worker.ask(Describe(), settings.timeout)
        except Fault as fault:
            if suite and fault.kind == "unavailable":
                return [replace(whole, unavailable=fault.message)]
            return [replace(whole, broken=f"Cannot import {file}. {fault.message}")]
        except HardEnd:
            return [replace(whole, broken=f"Cannot import {file}, as files that hang have used up the time.")]
        finally:
            worker.kill()
        side.warnings += [f"{file}: {warning}" for warning in loaded.warnings]
        side.libraries.setdefault("python", described.python)
        side.distributions = {**described.distributions, **side.distributions}
        side.note_imports(described.modules)
        return [replace(case, file=case.file or file, python=python, suite=suite) for case in described.cases]

    def in_own_interpreter(spec: CaseSpec) -> CaseSpec:
        try:
            python = sides.interpreter(side.user_folder, settings, spec.variant)
        except PerfbotError as error:
            return replace(spec, unavailable=str(error))
        there = {other.id: other for other in describe(spec.file, python)}
        missing = there[spec.file].broken if spec.file in there else f"{python} lacks this case."
        return there.get(spec.id, replace(spec, broken=missing))

    usual = side.usual_python
    specs = [
        in_own_interpreter(spec)
        for file in sides.benchmark_files(side, settings)
        for spec in describe(file, usual)
    ]
    present = (suite for suite in settings.suites if (side.folder / suite.path).exists())
    # Entries may overlap.
    found = {(spec.file, spec.id): spec for suite in present for spec in describe(suite.path, usual, suite)}
    return [*specs, *found.values()]


def select(
    specs: Sequence[CaseSpec], selection: Selection, settings: Settings, folder: Path
) -> list[CaseSpec]:
    """The wanted cases of all shards. A broken file is always kept, as it may hold wanted cases."""
    files: dict[str, str] = {}
    for spec in specs:
        if files.setdefault(spec.benchmark, spec.file) != spec.file:
            raise PerfbotError(
                f"Both {files[spec.benchmark]} and {spec.file} define {spec.benchmark}. Rename one of them."
            )
    if not specs:
        raise PerfbotError(_nothing_found(settings, folder))
    # A large suite often has a file that needs a library or a network, which must not fail a run of its others.
    problem = _unmatched(specs, selection)
    is_found = not problem and any(map(selection.keeps, specs))
    kept = [
        spec
        for spec in specs
        if selection.keeps(spec) or (spec.id == spec.file and not (spec.suite and is_found))
    ]
    if any(spec.broken for spec in kept):
        return kept
    known = {name for spec in specs for name in (*spec.params, *spec.options)}
    if unknown := selection.overrides.keys() - known:
        name = min(unknown)
        raise PerfbotError(f"--set names {name!r}, which no benchmark has. {suggest(name, known)}".strip())
    if problem or not kept:
        problem = problem or "No case matches all the filters together."
        raise PerfbotError(f"{problem.strip()} `perfbot list` shows the cases.")
    return kept


def _nothing_found(settings: Settings, folder: Path) -> str:
    def seen(entry: str) -> str:
        path = folder / entry
        count = 1 if path.is_file() else len(list(path.rglob("*.py")))
        return f"{entry} ({numbers.count(count, 'Python file')})" if path.exists() else f"{entry} (missing)"

    places = ", ".join(map(seen, dict.fromkeys(settings.benchmark_paths))) or "the settings"
    files = (file for depth in (1, 2, 3) for file in sorted(folder.glob("*/" * depth + "p*.toml")))
    for file in files:
        if (inner := Repository(folder).with_project(file.parent).prefix).parts:
            return f"No benchmarks found in {places}. {inner} has settings of its own: run perfbot in that folder."
    found = {
        tool: paths
        for tool, paths in other_suites.detect(folder).items()
        if tuple(paths) != getattr(settings, tool)
    }
    if lines := "` and `".join(other_suites.as_settings(found)):
        return f"No benchmarks found in {places}. To use your suites, run `perfbot init`, or set `{lines}`."
    return (
        f"No benchmarks found in {places}. `perfbot init` writes a first one; the settings `benchmarks`, "
        "`pytest` and `asv` say where to look. "
        "For a commit that is older than your benchmarks, pass `--benchmarks-from .`."
    )


def empty_suites(specs: Sequence[CaseSpec], settings: Settings) -> list[str]:
    """Warnings, as a mistyped entry would quietly leave its suite out."""
    used = {(spec.suite.tool, Path(spec.file)) for spec in specs if spec.suite}
    return [
        f"`{suite.tool}` names {suite.path}, which has no benchmarks."
        for suite in settings.suites
        if not any(tool == suite.tool and file.is_relative_to(suite.path) for tool, file in used)
    ]


def _unmatched(specs: Sequence[CaseSpec], selection: Selection) -> str | None:
    """A filter that matches nothing, even if the others do."""
    subsets = {name for spec in specs for name in spec.subsets}
    variants = {spec.variant for spec in specs if spec.variant}
    if selection.subset is not None and selection.subset not in subsets:
        return f"No benchmark has the subset {selection.subset!r}. {suggest(selection.subset, subsets)}"
    for variant in selection.variants:
        if variant not in variants:
            return f"No benchmark has the variant {variant!r}. {suggest(variant, variants)}"
    for keyword in selection.keywords:
        if not any(keyword in spec.id for spec in specs):
            return f"-k {keyword!r} matches no case. {suggest(keyword, {spec.benchmark for spec in specs})}"
    return None


def left_out_by_subset(specs: Sequence[CaseSpec], selection: Selection) -> list[str]:
    """A warning that names the benchmarks which would be measured if they had the chosen subset."""
    others = replace(selection, subset=None)
    wanted = {spec.benchmark for spec in specs if others.keeps(spec) and not spec.broken}
    lacking = sorted(wanted - {spec.benchmark for spec in specs if selection.subset in (None, *spec.subsets)})
    names = numbers.some(lacking, str, MOST_NAMED)
    return [f"Not measured, for lack of the subset {selection.subset!r}: {names}."] if lacking else []


def shard(specs: Sequence[CaseSpec], part: tuple[int, int] | None) -> list[CaseSpec]:
    """Deals the cases out in turn. Variants stay with their eager case, which they are checked against."""
    number, count = part or (1, 1)
    mine = set(sorted({spec.family for spec in specs})[number - 1 :: count])
    return [spec for spec in specs if spec.family in mine]

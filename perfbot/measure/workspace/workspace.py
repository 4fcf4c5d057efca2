"""The checkouts of a run or a comparison, and the cases that they hold."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from perfbot import settings as settings_file
from perfbot.errors import PerfbotError
from perfbot.git import Repository
from perfbot.measure.process.scratch import Scratch
from perfbot.measure.process.worker import Worker
from perfbot.measure.sampling.budget import Budget
from perfbot.measure.sampling.interpreters import Launch
from perfbot.measure.workspace import base_options, checkout, discovery, inputs, sides
from perfbot.measure.workspace.discovery import Selection
from perfbot.measure.workspace.environments import Environments
from perfbot.measure.workspace.package_cache import PackageCache
from perfbot.measure.workspace.sides import Side
from perfbot.protocol import CaseSpec
from perfbot.settings import Settings

# As the donor of benchmarks. No revision has this name.
WORKING_TREE = "."


class Workspace(Struct, dict=True):
    settings: Settings
    selection: Selection
    scratch: Scratch
    budget: Budget
    head: Side
    base: Side | None = None
    # This shard's cases: those of head, and those that head deleted.
    specs: list[CaseSpec] = []
    removed: list[CaseSpec] = []
    # Eager cases that the selection leaves out, but that a chosen variant is checked against.
    references: list[CaseSpec] = []
    # In all shards.
    case_count: int = 0
    edited: list[str] = []
    # Base's own cases by id. A file that it cannot import is one, named after the file.
    on_base: dict[str, CaseSpec] = {}
    # The case that base runs, where two cases of one commit are compared.
    rival: CaseSpec | None = None

    @property
    def sides(self) -> list[Side]:
        return [self.base, self.head] if self.base else [self.head]

    @functools.cached_property
    def own_base(self) -> Side | None:
        """Base before it got head's benchmarks, where those differ. Few comparisons need this copy."""
        if not self.edited:
            return None
        # Its folder's name is as long as the sides'.
        side = self.sides[0].copy_to("orig")
        checkout.copy_files(self.scratch.path / "replaced", side.folder, self.edited)
        return side

    def start_worker(self, launch: Launch) -> Worker:
        side = self.sides[0 if launch.side == "base" else -1]
        side = self.own_base if launch.is_own and self.own_base else side
        side = side.copy if launch.is_copy else side
        return side.start_worker(launch.python, self.scratch, launch.hash_seed, launch.layout_seed)


@contextlib.contextmanager
def open_workspace(
    repository: Repository,
    settings: Settings,
    selection: Selection,
    head: str | None,
    base: str | None = None,
    donor: str | None = None,
) -> Iterator[Workspace]:
    """Takes commit ids. With no head, head is the working tree. A donor gives both sides its benchmarks."""
    shared = [repository.root, *(Path.home() / os.path.expanduser(entry) for entry in settings.shared_caches)]
    with PackageCache(settings.environment_cache_gb * 1e9) as cache, Scratch(shared) as scratch:
        budget = Budget(settings.budget, settings.timeout)
        with budget.attempt(is_charged=False):
            check_out = functools.partial(sides.check_out, repository, settings)
            with ThreadPoolExecutor(2) as pool:
                both = pool.map(
                    check_out, ("head", "base"), [head, base] if base else [head], [scratch.path] * 2
                )
                space = Workspace(settings, selection, scratch, budget, next(both), next(both, None))
            if donor:
                commit = None if donor == WORKING_TREE else donor
                source = check_out("head", commit, scratch.path / "donor")
                for side in space.sides:
                    sides.donate_benchmarks(side, source, settings)
                space.head.warnings.append(
                    f"Benchmarks and settings were taken from {donor[:8] if commit else 'the working tree'}."
                )
            if space.base:
                _take_own_settings(space, space.base, has_donor=bool(donor))
                # Before the builds, as what those write is each side's own.
                differing = sides.differing_files(space.base, space.head, settings)
            Environments(space.sides, settings, scratch, cache, selection.stacks).prepare()
        specs, gone = (
            _meet_base(space, space.base, differing) if space.base else (_discover(space, space.head), [])
        )
        specs = inputs.with_digests(specs, space.head, settings)
        if space.head.failure:
            specs = [replace(spec, broken=space.head.failure) for spec in specs]
        wanted = discovery.select([*specs, *gone], selection, settings, space.head.folder)
        space.case_count = len(wanted)
        space.head.warnings += discovery.empty_suites(specs, settings)
        space.head.warnings += discovery.left_out_by_subset(specs, selection)
        for spec in discovery.shard(wanted, selection.shard):
            (space.removed if spec in gone else space.specs).append(spec)
        checked = {spec.family for spec in space.specs if spec.check_output and not spec.unavailable}
        checked -= {spec.family for spec in space.specs if spec.variant == "eager"}
        if not any(side.failure for side in space.sides):
            space.references = [spec for spec in specs if spec.variant == "eager" and spec.family in checked]
        yield space


def _take_own_settings(space: Workspace, base: Side, *, has_donor: bool) -> None:
    """Where the commits differ in how they are installed, built or searched, each side goes by its own settings."""
    try:
        before, after = (settings_file.load(side.folder) for side in space.sides)
    except PerfbotError:
        return
    if before.paths != after.paths:
        # Head may have moved the code.
        base.import_roots = tuple(
            dict.fromkeys((*sides.import_roots(base.folder, before), *base.import_roots))
        )
    # Or head could drop benchmarks by no longer listing or selecting them.
    if before.pytest and before.pytest_args != after.pytest_args:
        base.own_settings["pytest_args"] = before.pytest_args
    for key in ("benchmarks", "pytest", "asv"):
        dropped = [entry for entry in getattr(before, key) if entry not in getattr(after, key)]
        base.own_settings[key] = (*getattr(space.settings, key), *dropped)
    # A base from before perfbot does not say how it is built.
    if has_donor or (before == Settings() and not (base.folder / "perfbot.toml").exists()):
        return
    for side, own in zip(space.sides, (before, after), strict=True):
        if before.build != after.build:
            side.own_settings["build"] = own.build
        if before.requirements and after.requirements and before.requirements != after.requirements:
            side.own_settings["requirements"] = own.requirements
    if before.python != after.python or not before.interpreters.items() <= after.interpreters.items():
        reason = "The settings name another interpreter, but both sides ran on the same one."
        space.head.unmeasured[sides.EVERY_INTERPRETER] = reason


def _discover(space: Workspace, side: Side, **changes: Any) -> list[CaseSpec]:
    settings = structs.replace(space.settings, **side.own_settings | changes)
    return discovery.discover(side, settings, space.selection.overrides, space.scratch, space.budget)


def _discover_both(space: Workspace, base: Side) -> tuple[list[CaseSpec], list[CaseSpec]]:
    """At once. An import may take a port or a device's memory, so a side that fails by itself tries again alone."""
    pool = ThreadPoolExecutor(1)
    of_base = pool.submit(_discover, space, base)
    # Ctrl-C must not wait for base's import.
    pool.shutdown(wait=False)
    new = _discover(space, space.head)
    old = of_base.result()
    broken_before, broken_now = ({spec.id for spec in specs if spec.broken} for specs in (old, new))
    return (
        _discover(space, base) if broken_before - broken_now else old,
        _discover(space, space.head) if broken_now - broken_before else new,
    )


def _with_heads_ids(space: Workspace, old: list[CaseSpec], new: Sequence[CaseSpec]) -> list[CaseSpec]:
    """An id that holds a time or a random value is new in every listing. Base's case at its position has not gone."""
    if {spec.id for spec in old if spec.suite} <= {spec.id for spec in new}:
        return old
    again = {spec.id for spec in _discover(space, space.head, benchmarks=())}
    unstable = {spec.keys[-1]: spec.id for spec in new if spec.keys and spec.id not in again}
    return [replace(spec, id=unstable.get(spec.keys[-1], spec.id)) if spec.keys else spec for spec in old]


def _with_base_options(space: Workspace, specs: Sequence[CaseSpec]) -> Iterator[CaseSpec]:
    by_benchmark = {spec.benchmark: spec for spec in space.on_base.values()}
    for spec in specs:
        before = space.on_base.get(spec.id) or by_benchmark.get(spec.benchmark, spec)
        kept, notes = base_options.for_case(before, spec, space.settings)
        if space.selection.keeps(spec):
            space.head.warnings += notes
        yield kept


def _meet_base(
    space: Workspace, base: Side, differing: Sequence[str]
) -> tuple[list[CaseSpec], list[CaseSpec]]:
    """Reads each side's own benchmarks, then gives base head's. Returns head's cases, and those that it deleted."""
    notes = list(base.warnings)
    old, specs = _discover_both(space, base)
    old = _with_heads_ids(space, old, specs)
    files = {spec.file for spec in specs if not spec.broken}
    files.update(spec.file for spec in old if not (spec.broken or (space.head.folder / spec.file).exists()))
    space.edited = [name for name in differing if sides.drives_both_sides(name, files, space.settings)]
    checkout.copy_files(base.folder, space.scratch.path / "replaced", space.edited)
    checkout.copy_files(space.head.folder, base.folder, space.edited)
    # What base's own files say of themselves no longer applies.
    base.warnings = notes
    space.on_base = {spec.id: spec for spec in old}
    specs = list(_with_base_options(space, specs))
    homes = {spec.benchmark: spec.file for spec in specs}
    # A case that head took out of the chosen subset has gone from this comparison too.
    subset = space.selection.subset
    ids = {spec.id for spec in specs if subset in (None, *spec.subsets)}
    broken = [spec for spec in specs if spec.id == spec.file]
    failed, gone = [], []
    for spec in old:
        if spec.id in ids or spec.broken or subset not in (None, *spec.subsets):
            continue
        file = homes.setdefault(spec.benchmark, spec.file)
        # The cases of a file that no longer imports have failed, not gone. So have those of a suite's whole folder.
        if causes := [whole.broken for whole in broken if Path(file).is_relative_to(whole.file)]:
            failed.append(replace(spec, file=file, broken=causes[0]))
        else:
            gone.append(replace(spec, file=file))
    # They stand for that file's failure.
    named = {spec.file for spec in failed if space.selection.keeps(spec)}
    return [spec for spec in specs if spec.id not in named] + failed, gone

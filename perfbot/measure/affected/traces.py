"""Takes one side's traces, in a pass that is not timed, and finds those that are stored."""

import contextlib
import functools
import hashlib
import importlib.metadata
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from perfbot import secrets, tuning
from perfbot.errors import PerfbotError
from perfbot.measure.affected.watch import Finding, Watch
from perfbot.measure.process.worker import Fault, Worker
from perfbot.measure.sampling.budget import Budget, OutOfTime
from perfbot.measure.sampling.interpreters import Interpreters, Launch, sharing_interpreters
from perfbot.measure.sampling.pair import Mode, Pair, open_pair
from perfbot.measure.sampling.trial import Trial
from perfbot.measure.workspace.sides import Side
from perfbot.measure.workspace.workspace import Workspace
from perfbot.protocol import CaseSpec, StartTrace
from perfbot.records import Trace
from perfbot.store import Store
from perfbot.text import numbers

log = logging.getLogger(__name__)

# Tracing may take this part of the budget, and is not charged to it.
TIME_SHARE = 0.5
# After its warm-up a case is called as often as in a long round, within these times, and at least twice.
CALLING_SECONDS = (0.05, 1.0)
PERFBOT_VERSION = [package.version for package in importlib.metadata.distributions(name="perfbot")][:1]
# The settings that say what runs. The commit's own may not be the ones in force.
RUNNING_SETTINGS = ("benchmarks", "paths", "data", "requirements", "build")
# A larger file, such as a model's weights, is known by its size and time.
LARGEST_DIGESTED = 2**24


class Traces:
    """Of one commit. `context` is whatever else, beside the workspace, a trace holds only for."""

    def __init__(self, side: Side, space: Workspace, context: object) -> None:
        self.side = side
        self.space = space
        self.context = context
        self.budget = Budget(TIME_SHARE * space.budget.seconds, timeout=0)
        # By case, why it has no trace.
        self.problems: dict[str, str] = {}
        # By case, in the order in which they ran.
        self.findings: dict[str, list[Finding]] = {}
        self._state = functools.cache(self._state_outside)

    @functools.cached_property
    def watch(self) -> Watch:
        """What a case writes beside its code must not be there on one side only when it is timed."""
        return Watch(self.side.copy_to(f"{self.side.name}-traced"), self.space.scratch.path / "trace")

    def stored(self, store: Store, sources: Sequence[str]) -> dict[str, Trace]:
        """Return by case those that still hold, from runs of these sources."""
        valid = {}
        for run in store.runs(commit=self.side.commit):
            with contextlib.suppress(PerfbotError):
                traces = store.files.read(run.name).traces if run.source in sources else {}
                for spec in self.space.specs:
                    if (trace := traces.get(spec.id)) and trace.key == self._key(spec, trace):
                        valid[spec.id] = trace
        return valid

    def take(self, trials: Sequence[Trial]) -> dict[str, Trace]:
        """Return by case those that ran. `problems` tells of the others."""
        if not trials:
            return {}
        log.info(f"Tracing {numbers.count(len(trials), 'case')} of {self.side.commit[:8]}.")
        for group in sharing_interpreters(replace(trial, sides=(self.side.name,)) for trial in trials):
            self._run(group)
        native, is_written = self.watch.unnoted_use()
        # What was built may well read from the folder in which it was built, and not from the copy.
        sees_native_reads = self.watch.keeps_access_times() and not self.space.settings.build
        specs = {trial.spec.id: trial.spec for trial in trials if trial.spec.id not in self.problems}
        traces = {}
        used: set[Finding] = set()
        # The files that were read outside may have changed meanwhile, as a download's do.
        self._state.cache_clear()
        for case, findings in self.findings.items():
            # A case may load a file that an earlier one left behind, and skip the code that made it.
            used = {*(used if is_written else ()), *findings, *native}
            if case in specs:
                trace = assemble(used, sees_native_reads=sees_native_reads)
                # Nothing tells whether a server would still give the same answer.
                key = "" if ("connects", "") in used else self._key(specs[case], trace)
                traces[case] = structs.replace(trace, key=key)
        return traces

    def _run(self, trials: Sequence[Trial]) -> None:
        """Trace cases that share an interpreter."""
        on_import: list[Finding] = []
        with Interpreters(self._start, self.budget, trials, seed=1) as interpreters:
            for trial in trials:
                case = trial.spec.id
                if trial.spec.is_program:
                    self.problems[case] = "it runs a program, whose files cannot be traced"
                    continue
                self.problems[case] = "half of the budget was too short to trace it"
                if self.budget.left <= 0:
                    continue
                try:
                    if not interpreters.is_started:
                        interpreters.ready(trial, trial.sides)
                        on_import = self.watch.new_findings()
                    # As in a first round, its output is taken, and the case that it is checked against is run.
                    with open_pair(trial, interpreters, trial.sides, Mode(writes_outputs=True)) as pair:
                        _call(pair)
                    del self.problems[case]
                except OutOfTime:
                    interpreters.kill()
                except Fault as fault:
                    # A case that skips itself does so again if nothing changes. A variant may be required, though.
                    if fault.kind == "unavailable" and not trial.spec.variant:
                        del self.problems[case]
                        interpreters.workers[self.side.name].close_case()
                    else:
                        self.problems[case] = f"tracing it on base failed. {fault.message.rstrip('.')}"
                        interpreters.kill()
                self.findings[case] = [*on_import, *self.watch.new_findings()]
                self.watch.end_case(self.findings[case])

    def _start(self, launch: Launch) -> Worker:
        worker = self.watch.side.start_worker(launch.python, self.space.scratch, launch.hash_seed)
        try:
            worker.ask(StartTrace(str(self.watch.file)), self.space.settings.timeout)
        except Fault:
            worker.kill()
            raise
        self.watch.begin()
        return worker

    def _key(self, spec: CaseSpec, trace: Trace) -> str:
        """Return a digest of all that can make one commit run other code on another day."""
        side = self.side
        variables = os.environ if "*" in trace.variables else trace.variables
        is_timed = spec.is_timed and not self.space.settings.counts_only
        facts = (
            (PERFBOT_VERSION, self.context, side.commit, side.libraries.get("python")),
            (spec.devices, is_timed, spec.suite, dict(self.space.selection.overrides)),
            [getattr(self.space.settings, name) for name in RUNNING_SETTINGS],
            sorted((name, each.version) for name, each in side.distributions.items() if not each.is_own),
            secrets.mask_all([(name, os.environ.get(name)) for name in sorted(variables)]),
            [self._state(path, is_listed=False) for path in sorted(trace.read | trace.looked_for)],
            [self._state(path, is_listed=True) for path in sorted(trace.listed)],
        )
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]

    def _state_outside(self, path: str, *, is_listed: bool) -> object:
        """Return what is at a path now, unless the commit says that."""
        with contextlib.suppress(OSError, RuntimeError):
            file = (self.side.checkout / os.path.expanduser(os.path.expandvars(path))).resolve()
            if file.is_relative_to(self.side.checkout.resolve()):
                return None
            status = file.stat()
            if not file.is_file():
                return is_listed and sorted(os.listdir(file))
            if status.st_size > LARGEST_DIGESTED:
                return status.st_size, status.st_mtime_ns
            return hashlib.sha256(file.read_bytes()).digest()
        return None


def assemble(findings: Iterable[Finding], *, sees_native_reads: bool) -> Trace:
    lines: defaultdict[str, list[int]] = defaultdict(list)
    names: defaultdict[str, set[str]] = defaultdict(set)
    for kind, name, *line in sorted(findings):
        if kind == "lines":
            lines[name] += line
        elif kind in Trace.__struct_fields__:
            names[kind].add(name)
    # A module that ran counts anyway, and a run's file holds a trace for each case.
    names["looked_for"].difference_update(lines)
    fields: dict[str, Any] = {kind: frozenset(values) for kind, values in names.items()}
    ran = {path: tuple(numbers) for path, numbers in lines.items()}
    return Trace(lines=ran, sees_native_reads=sees_native_reads, **fields)


def _call(pair: Pair) -> None:
    spec = pair.trial.spec
    if spec.is_timed:
        least, most = (round(seconds / pair.profile.seconds) for seconds in CALLING_SECONDS)
        pair.call(pair.processes[0], spec.iterations or max(2, least, min(tuning.LONG_ROUND_CALLS, most)))

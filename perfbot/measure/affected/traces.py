"""Takes one side's traces, in a pass that is not timed, and finds those that are stored."""

import contextlib
import hashlib
import importlib.metadata
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from perfbot import secrets, tuning
from perfbot.errors import PerfbotError
from perfbot.measure.affected.diff import paths_in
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

# After its warm-up a case is called as often as in a long round, within these times, and at least twice.
CALLING_SECONDS = (0.05, 1.0)
PERFBOT_VERSION = [one.version for one in importlib.metadata.distributions(name="perfbot")][:1]
# The settings that say what runs. The commit's own may not be the ones in force.
RUNNING_SETTINGS = ("benchmarks", "paths", "data", "requirements", "build")


class Traces:
    """Of one commit. `context` is whatever else, beside the workspace, a trace holds only for."""

    def __init__(self, side: Side, space: Workspace, budget: Budget, context: object) -> None:
        self.side, self.space, self.context = side, space, context
        self.budget = budget
        self.file = space.scratch.path / f"{side.name}.trace"
        self.copy: Side | None = None
        # The findings of steps that left files behind. A later case may load those, and skip what made them.
        self.inherited: list[list[Any]] = []
        self.written: dict[Path, int] | None = None

    def stored(self, store: Store, specs: Sequence[CaseSpec], sources: Sequence[str]) -> dict[str, Trace]:
        """By case, those that still hold, from runs of these sources."""
        found = {}
        for run in store.runs(commit=self.side.commit):
            with contextlib.suppress(PerfbotError):
                traces = store.files.read(run.name).traces if run.source in sources else {}
                for spec in specs:
                    if (trace := traces.get(spec.id)) and trace.key == self._key(spec, trace):
                        found[spec.id] = trace
        return found

    def take(self, trials: Sequence[Trial]) -> Iterator[tuple[str, Trace]]:
        """A case that fails, or that the budget does not leave time for, has none."""
        for group in sharing_interpreters(replace(trial, sides=(self.side.name,)) for trial in trials):
            with Interpreters(self._start, self.budget, group, seed=1) as interpreters:
                for trial in group:
                    if self.budget.left <= 0:
                        return
                    try:
                        if not interpreters.is_started:
                            interpreters.ready(trial, trial.sides)
                            on_import = self._findings()
                        # As in a first round, its output is taken, and the case that it is checked against is run.
                        with open_pair(trial, interpreters, trial.sides, Mode(writes_outputs=True)) as pair:
                            _call(pair)
                    except (Fault, OutOfTime):
                        interpreters.kill()
                        self._findings()
                    else:
                        own = self._findings()
                        yield trial.spec.id, self._trace(trial.spec, [*on_import, *own, *self.inherited])

    def _start(self, launch: Launch) -> Worker:
        # What a case writes beside its code must not be there on one side only when it is timed.
        self.copy = self.copy or self.side.copy_to(f"{self.side.name}-traced")
        self._findings()
        worker = self.copy.start_worker(launch.python, self.space.scratch, launch.hash_seed)
        try:
            worker.ask(StartTrace(str(self.file)), self.space.settings.timeout)
        except Fault:
            worker.kill()
            raise
        return worker

    def _findings(self) -> list[list[Any]]:
        """Since the last look. A file's access time tells of the reads that Python does not, those of native code."""
        assert self.copy
        lines = self.file.read_bytes().splitlines() if self.file.exists() else []
        self.file.write_bytes(b"")
        found = [json.loads(line) for line in lines]
        checkout, written = self.copy.checkout, {}
        # Its temporary folder lies beside it, and begins with its name.
        for root in checkout.parent.glob(f"{checkout.name}*"):
            for path in paths_in(root):
                if (file := root / path).is_symlink() or not file.is_file():
                    continue
                written[file] = (status := file.stat()).st_mtime_ns
                if root == checkout and status.st_atime_ns:
                    found.append(["accessed", path])
                    os.utime(file, ns=(0, status.st_mtime_ns))
        if self.written is not None and not written.items() <= self.written.items():
            self.inherited += found
        self.written = written
        return found

    def _trace(self, spec: CaseSpec, findings: Sequence[Sequence[Any]]) -> Trace:
        # What was built may well read from the folder in which it was built, and not from the copy.
        sees_native_reads = self._keeps_access_times() and not self.space.settings.build
        trace = assemble(findings, self.side.checkout, sees_native_reads=sees_native_reads)
        return structs.replace(trace, key=self._key(spec, trace))

    def _keeps_access_times(self) -> bool:
        probe = self.file.with_suffix(".probe")
        probe.write_bytes(b"?")
        os.utime(probe, ns=(0, probe.stat().st_mtime_ns))
        probe.read_bytes()
        return probe.stat().st_atime_ns > 0

    def _key(self, spec: CaseSpec, trace: Trace) -> str:
        """A digest of all that can make one commit run other code on another day."""
        side, settings = self.side, self.space.settings
        linked = []
        for path in sorted(trace.read | trace.listed | trace.looked_for):
            with contextlib.suppress(OSError, ValueError):
                if not (file := (side.checkout / path).resolve()).is_relative_to(side.checkout.resolve()):
                    linked.append((path, file.stat().st_size, file.stat().st_mtime_ns))
        facts = (
            (
                PERFBOT_VERSION,
                self.context,
                side.commit,
                spec.devices,
                spec.is_timed,
                dict(self.space.selection.overrides),
            ),
            [getattr(settings, name) for name in RUNNING_SETTINGS],
            side.libraries.get("python"),
            sorted((name, one.version) for name, one in side.distributions.items() if not one.is_own),
            [secrets.mask(os.environ.get(name, "")) for name in sorted(trace.variables)],
            linked,
        )
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]


def assemble(findings: Sequence[Sequence[Any]], checkout: Path, *, sees_native_reads: bool) -> Trace:
    lines: defaultdict[str, set[int]] = defaultdict(set)
    seen: defaultdict[str, set[str]] = defaultdict(set)
    for kind, name, *line in findings:
        if kind == "lines":
            lines[name].update(line)
        else:
            seen[kind].add(name)
    native = seen.pop("accessed", set()) - seen["read"] - {path for path in lines if path.endswith(".py")}
    seen["read"] |= native | _link_targets(lines, checkout)
    # Native code may have listed that folder too, or looked for the file's companions.
    seen["listed"] |= {os.path.dirname(path) or "." for path in native}
    for kind in ("read", "listed", "looked_for"):
        seen[kind] |= _link_targets(seen[kind], checkout)
    found: dict[str, Any] = {kind: frozenset(names) for kind, names in seen.items()}
    ran = {path: tuple(sorted(numbers)) for path, numbers in lines.items()}
    # It is stored, and a path that is masked would match no file.
    for kind, names in list(found.items()):
        if (masked := frozenset(map(secrets.mask, names))) != names:
            found |= {kind: masked, "doubts": frozenset({"it uses a name that holds a secret"})}
    return Trace(lines=ran, sees_native_reads=sees_native_reads, **found)


def _link_targets(paths: Iterable[str], checkout: Path) -> set[str]:
    """Where those that pass through a link end, if that is in the checkout."""
    root = checkout.resolve()
    ends = ((path, Path(os.path.realpath(root / path))) for path in paths if "\0" not in path)
    return {
        str(end.relative_to(root)) for path, end in ends if end != root / path and end.is_relative_to(root)
    }


def _call(pair: Pair) -> None:
    spec = pair.trial.spec
    if spec.is_timed:
        least, most = (round(seconds / pair.profile.seconds) for seconds in CALLING_SECONDS)
        pair.call(pair.processes[0], spec.iterations or max(2, least, min(tuning.LONG_ROUND_CALLS, most)))

"""`perfbot explain` and `perfbot profile`: they time and profile each case, and store no result."""

import dataclasses
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from perfbot.errors import PerfbotError
from perfbot.explain import speedscope
from perfbot.explain.collect import Collector
from perfbot.explain.profiles import Profile, Row, tally
from perfbot.explain.ranking import Ranking
from perfbot.explain.records import CaseExplanation, CaseProfile, CommitProfile, Explanation, Hotspot
from perfbot.explain.sources import OUTSIDE, Sources
from perfbot.measure import sentences
from perfbot.measure.job import Job
from perfbot.measure.process.worker import Fault
from perfbot.measure.results import identity
from perfbot.measure.sampling.pair import Pair
from perfbot.measure.sampling.scheduler import Scheduler
from perfbot.measure.sampling.trial import Trial
from perfbot.measure.workspace.workspace import Workspace
from perfbot.metrics import LATENCY
from perfbot.store import Store

log = logging.getLogger(__name__)

File = str | os.PathLike[str] | None
# Each in fresh interpreters, as one pair of processes can differ by chance. A single commit takes one.
ROUNDS = 3
# For each profiler in a round: at least this, and for slow calls enough for a few turns.
ROUND_SECONDS = 0.4
TURNS = 4
# Their Python only wraps native code, so a profile of one commit gives their time to the function that calls them.
NOT_TRACED = {"torch", "numpy", "scipy", "mlx", "jax", "triton", "perfbot"}
NOT_SLOWER = "Head is not measurably slower in a quick timing. `perfbot compare` can find smaller changes."
NOT_REACHED = "The budget ran out. Raise --budget, or choose cases with -k."
NO_CAUSE = "No function stands out from the noise. The time may be in another thread or process."
NO_PROFILE = Fault("head", "unavailable", "It runs a program, which perfbot cannot profile.")


def explain(job: Job, base: str, head: str | None, *, merge_base: bool, file: File) -> Explanation:
    """With no head, the working tree. With no file, the profile goes into the store's folder."""
    with job.set_up(base, head, merge_base=merge_base) as space:
        old, new = space.sides
        cases, path = _profile_cases(job, space, new.moved_modules, _explanation, file)
    packages = {name: (version, new.moved_packages[name]) for name, version in old.moved_packages.items()}
    return Explanation(
        base=old.commit, head=new.commit, dirty=new.dirty, packages=packages, profile=path, cases=cases
    )


def profile(job: Job, revision: str | None, file: File) -> CommitProfile:
    with job.set_up(None, revision) as space:
        side = space.head
        modules = {module for package in side.distributions.values() for module in package.modules}
        cases, path = _profile_cases(job, space, modules - NOT_TRACED, _case_profile, file)
    return CommitProfile(commit=side.commit, dirty=side.dirty, profile=path, cases=cases)


def _profile_cases(
    job: Job, space: Workspace, modules: set[str], describe: Callable[..., Any], file: File
) -> tuple[tuple[Any, ...], str | None]:
    """Return each case as `describe` gives it, and the path of the file for speedscope."""
    if file and not Path(file).parent.is_dir():
        raise PerfbotError(f"The folder {Path(file).parent} does not exist. Create it, or change --profile.")
    for warning in dict.fromkeys(space.sides[0].warnings + space.head.warnings):
        log.warning(warning)
    sources = {side.name: Sources(side) for side in space.sides}
    collectors = {spec.id: Collector(sources, modules) for spec in space.specs}
    rounds = ROUNDS if space.base else 1

    def begin(trial: Trial) -> None:
        log.info(f"Profiling {trial.spec.id!r}, round {len(trial.rounds) + 1} of {rounds}.")

    def collect(pair: Pair) -> None:
        if len(pair.trial.sides) == len(sources) and pair.trial.spec.is_timed:
            collector = collectors[pair.trial.spec.id]
            seconds = max(ROUND_SECONDS, 2 * TURNS * pair.profile.seconds)
            with pair.unrepeated():
                collector.add_functions(pair, seconds)
                collector.add_operators(pair, seconds)

    trials = (_only_timed(job.trial(space, spec), rounds) for spec in space.specs)
    scheduler = Scheduler(trials, space.start_worker, space.budget, on_start=begin, with_pair=collect)
    scheduler.run()
    cases = tuple(
        describe(trial, *collectors[name].profiles.values()) for name, trial in scheduler.trials.items()
    )
    profiles = {
        f"{name}: {side}": profile
        for name, collector in collectors.items()
        for side, profile in collector.profiles.items()
        if profile.turns["function"]
    }
    name = "-".join(side.commit[:8] + "-dirty" * side.dirty for side in space.sides)
    return cases, _write(
        speedscope.render(profiles), file, Store(job.repository.project), name
    ) if profiles else None


def _only_timed(trial: Trial, rounds: int) -> Trial:
    """Return the trial without what only a verdict needs: counts, limits and the output check."""
    if trial.spec.is_program:
        return dataclasses.replace(trial, sides=("head",), faults={"head": NO_PROFILE})
    spec = dataclasses.replace(trial.spec, check_output=False)
    return dataclasses.replace(trial, spec=spec, fixed_rounds=rounds, counted_modules=None, limits=())


def _problem(trial: Trial) -> dict[str, Any]:
    """Return the outcome and the reason of a case that was not profiled, and nothing for one that was."""
    if trial.faults or trial.base_failure:
        outcome = {"failed": "failed", "skipped": "skipped", "removed": "skipped"}.get(
            trial.judgement.outcome
        )
        return {
            "outcome": outcome or ("failed" if trial.is_paired else "new"),
            "reason": sentences.reason(trial),
        }
    if not trial.spec.is_timed:
        return {"outcome": "skipped", "reason": "It is not timed, so there is nothing to profile."}
    return {} if LATENCY in trial.judgement.findings else {"outcome": "not_reached", "reason": NOT_REACHED}


def _explanation(trial: Trial, base: Profile, head: Profile) -> CaseExplanation:
    if problem := _problem(trial):
        return CaseExplanation(**identity(trial.spec), **problem)
    latency = trial.judgement.findings[LATENCY]
    slowdown = Ranking(base, head)
    causes = slowdown.causes()
    # Noise in the rest of a call can blur its timing, while an edited function's own gain is still clear.
    is_likely = latency.worse == "suspected" and any(cause.touched for cause in causes)
    is_slower = (
        latency.verdict == "regressed" or "apparent" in (latency.worse, latency.rare_cost) or is_likely
    )
    reason = NO_CAUSE
    if not is_slower:
        reason = NOT_SLOWER
        saved = Ranking(base, head, is_faster=True).causes() if latency.verdict == "improved" else ()
        causes = (*saved, *(replace(event, share=0.0) for event in slowdown.compiler_events()))
    return CaseExplanation(
        **identity(trial.spec),
        outcome="slower" if is_slower else "not_slower",
        reason=None if any(cause.share for cause in causes) else reason,
        base=latency.base,
        head=latency.head,
        causes=causes,
    )


def _case_profile(trial: Trial, profile: Profile) -> CaseProfile:
    if problem := _problem(trial):
        return CaseProfile(**identity(trial.spec), **problem)
    functions, operators, kernels = map(_hotspots, profile.turns.values())
    return CaseProfile(
        **identity(trial.spec),
        outcome="ok",
        latency=trial.judgement.findings[LATENCY].head,
        functions=functions,
        operators=operators,
        kernels=kernels,
    )


def _hotspots(turns: list[list[Row]]) -> tuple[Hotspot, ...]:
    seconds, calls = (tally(turns, lambda row: (row.stack[-1], row.line), of) for of in ("seconds", "calls"))
    total = sum(map(sum, seconds.values())) or 1
    spots = (
        Hotspot(what.name, what.file, line, float(own.sum() / total), float(calls[what, line].mean()))
        for (what, line), own in seconds.items()
        if what != OUTSIDE
    )
    return tuple(sorted(spots, key=lambda spot: -spot.share))


def _write(text: str, file: File, store: Store, name: str) -> str | None:
    try:
        if file is None:
            with store.writing():
                file = store.folder / "profiles" / f"{name}.speedscope.json"
                file.parent.mkdir(exist_ok=True)
        Path(file).write_text(text)
    except (OSError, PerfbotError) as error:
        log.warning(f"Cannot write the profile ({error}). Name another file with --profile.")
        return None
    return os.path.abspath(file)

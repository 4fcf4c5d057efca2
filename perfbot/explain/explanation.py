"""`perfbot explain`: times and profiles each case on both sides, and stores no result."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

from perfbot.errors import PerfbotError
from perfbot.explain import speedscope
from perfbot.explain.collect import Collector
from perfbot.explain.ranking import rank
from perfbot.explain.records import CaseExplanation, Explanation
from perfbot.explain.sources import Sources
from perfbot.measure import sentences
from perfbot.measure.job import Job
from perfbot.measure.results import identity
from perfbot.measure.sampling.pair import Pair
from perfbot.measure.sampling.scheduler import Scheduler
from perfbot.measure.sampling.trial import Trial
from perfbot.metrics import LATENCY
from perfbot.store import Store

log = logging.getLogger(__name__)

# Each in fresh interpreters, as one pair of processes can differ by chance.
ROUNDS = 3
# For each profiler in a round: at least this, and for slow calls enough for a few turns.
ROUND_SECONDS = 0.4
TURNS = 4
NOT_SLOWER = "Head is not measurably slower in a quick timing. `perfbot compare` can find smaller changes."
NOT_REACHED = "The budget ran out. Raise --budget, or choose cases with -k."
NO_CAUSE = "No function stands out from the noise. The time may be in another thread or process."


def explain(job: Job, base: str, head: str | None, *, merge_base: bool, file: Path | None) -> Explanation:
    """With no head, the working tree. With no file, the profile goes into the store's folder."""
    with job.set_up(base, head, merge_base=merge_base) as space:
        old, new = space.sides
        sources = Sources(old)
        for warning in (*space.notes, *old.warnings, *new.warnings):
            log.warning(warning)
        collectors = {spec.id: Collector(space, sources) for spec in space.specs}

        def begin(trial: Trial) -> None:
            log.info(f"Profiling {trial.spec.id!r}, round {len(trial.rounds) + 1} of {ROUNDS}.")

        def profile(pair: Pair) -> None:
            if pair.trial.is_paired and pair.trial.spec.is_timed:
                seconds = max(ROUND_SECONDS, 2 * TURNS * pair.profile.seconds)
                with pair.unrepeated():
                    collectors[pair.trial.spec.id].add(pair, seconds, is_thorough=True)

        trials = (_only_timed(job.trial(space, spec)) for spec in space.specs)
        scheduler = Scheduler(trials, space.start_worker, space.budget, on_start=begin, with_pair=profile)
        scheduler.run()
        cases = [_case(trial, collectors[name]) for name, trial in scheduler.trials.items()]
    profiles = {case.id: (collectors[case.id].base, collectors[case.id].head) for case in cases if case.base}
    name = f"{old.commit[:8]}-{new.commit[:8]}{'-dirty' if new.dirty else ''}.speedscope.json"
    return Explanation(
        base=old.commit,
        head=new.commit,
        dirty=new.dirty,
        packages={name: (version, new.moved_packages[name]) for name, version in old.moved_packages.items()},
        profile=_write(speedscope.render(profiles), file, Store(job.repository.project), name)
        if profiles
        else None,
        cases=tuple(cases),
    )


def _only_timed(trial: Trial) -> Trial:
    """Return the trial without what only a verdict needs: counts, limits and the output check."""
    spec = dataclasses.replace(trial.spec, check_output=False)
    return dataclasses.replace(trial, spec=spec, fixed_rounds=ROUNDS, counted_modules=None, limits=())


def _case(trial: Trial, collector: Collector) -> CaseExplanation:
    common: dict[str, Any] = identity(trial.spec)
    judgement = trial.judgement
    if trial.faults or trial.base_failure:
        outcome: Any = {"failed": "failed", "skipped": "skipped", "removed": "skipped"}.get(judgement.outcome)
        outcome = outcome or ("failed" if trial.is_paired else "new")
        return CaseExplanation(**common, outcome=outcome, reason=sentences.reason(trial))
    latency = judgement.findings.get(LATENCY)
    if not latency:
        return CaseExplanation(**common, outcome="not_reached", reason=NOT_REACHED)
    causes = tuple(rank(collector.base, collector.head))
    # Noise in the rest of a call can blur its timing, while an edited function's own gain is still clear.
    is_likely = latency.worse == "suspected" and any(cause.touched for cause in causes)
    is_slower = (
        latency.verdict == "regressed" or "apparent" in (latency.worse, latency.rare_cost) or is_likely
    )
    return CaseExplanation(
        **common,
        outcome="slower" if is_slower else "not_slower",
        reason=NOT_SLOWER if not is_slower else None if causes else NO_CAUSE,
        base=latency.base,
        head=latency.head,
        causes=causes if is_slower else tuple(rank(collector.base, collector.head, is_slower=False)),
    )


def _write(text: str, file: Path | None, store: Store, name: str) -> str | None:
    try:
        if file is None:
            with store.writing():
                file = store.folder / "profiles" / name
                file.parent.mkdir(exist_ok=True)
        file.write_text(text)
    except (OSError, PerfbotError) as error:
        log.warning(f"Cannot write the profile ({error}). Name another file with --profile.")
        return None
    return os.path.abspath(file)

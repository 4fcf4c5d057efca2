"""Decides whether an output is wrong: head's against base's, and each variant's against eager's."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from perfbot.measure import outputs
from perfbot.measure.sampling.trial import Trial
from perfbot.records import SideName

# Runs a trial's first round again on one side, under a name and with its random draws realigned or not.
# Says whether that worked.
Repeat = Callable[[Trial, SideName, str, bool], bool]
# The outputs that are compared, and when each was taken.
MOMENTS = {
    "first": "",
    "last": " after repeated calls",
    "last-silent": " once the weights that start near zero have values",
    "last-constant": " once the weights that start as constants have values",
}


def against_base(trial: Trial, repeat: Repeat) -> Trial:
    """The trial after its first round, with what the check found."""
    if not trial.is_paired or not trial.spec.check_output:
        return trial
    for moment, heads in _comparable_moments(trial):
        found = _compare(trial, trial.output_path("base", moment), trial.output_path("head", heads))
        if found.problem:
            what = f"It differs from {trial.rival.id}" if trial.rival else "Head differs from base"
            what += MOMENTS[moment]
            blamed = _blame(trial, what, found, (trial, "base", moment), repeat)
            is_cleared = blamed.output.problem and moment == "first" and _agree_on_equal_draws(trial, repeat)
            if is_cleared:
                return trial
            judged = trial if trial.accepts_output and blamed.output.problem else blamed
            return replace(judged, output=replace(judged.output, change=blamed.output.problem))
    return trial


def _comparable_moments(trial: Trial) -> Iterator[tuple[str, str]]:
    """Base's and head's."""
    yield "first", "first"
    if trial.rival and (trial.rival.variant or trial.spec.variant):
        # As against eager: noise in the weights does not reach a quantized or exported copy.
        return
    sides, path = trial.rounds[0].sides, trial.output_path
    # The last output shows a stale cache, but an output that counts calls compares only after equally many.
    if sides["base"].calls == sides["head"].calls:
        yield "last", "last"
    elif _compare(trial, path("base", "first"), path("base", "last")).problem:
        return
    for moment in ("last-silent", "last-constant"):
        if all(outputs.exists(path(side, moment)) for side in trial.sides):
            base, head = (outputs.Output(path(side, moment)) for side in trial.sides)
            # A tensor that only head has may have been derived from the weights as they were.
            if head.basis <= base.basis and not base.is_as_first:
                yield moment, "first" if head.is_as_first else moment


def _agree_on_equal_draws(trial: Trial, repeat: Repeat) -> bool:
    """A commit that draws random numbers in another order gets other fresh weights and inputs, and is no less right."""
    if not all(repeat(trial, side, f"{side}-realigned", True) for side in trial.sides):
        return False
    return not any(
        _compare(trial, *(trial.output_path(f"{side}-realigned", moment) for side in trial.sides)).problem
        for moment in ("first", "last")
    )


def against_eager(trials: Sequence[Trial], repeat: Repeat) -> Iterator[Trial]:
    """Check trials after their first round, yield those that have a reference, and delete the large outputs."""
    measured = [trial for trial in trials if trial.rounds and "head" not in trial.faults]
    eager = {trial.spec.family: trial for trial in measured if trial.spec.variant == "eager"}
    with_eager = {trial.spec.family for trial in trials if trial.spec.variant == "eager"}
    for trial in measured:
        family = trial.spec.family
        if not trial.spec.check_output or trial.output.problem:
            continue
        if trial.spec.reference:
            # The case's own process wrote it, after its last call.
            yield _against(trial, (trial, trial.sides[-1], "last-reference"), repeat)
        elif family in eager and eager[family] is not trial:
            # Where eager itself has gone wrong on head, base's eager is the better reference.
            source = eager[family]
            yield _against(trial, (source, source.sides[0 if source.output.problem else -1], "first"), repeat)
        elif family in with_eager and family not in eager:
            yield replace(trial, output=replace(trial.output, lacks_reference=True))
    for trial in measured:
        for path in trial.folder.glob("*.bin"):
            path.unlink()


def _against(trial: Trial, reference: tuple[Trial, SideName, str], repeat: Repeat) -> Trial:
    source, side, moment = reference
    expected, actual = source.output_path(side, moment), trial.output_path("head", "first")
    passes = source.output_path(side, f"{moment}-pass"), trial.output_path("head", "first-pass")
    found = _compare(trial, expected, actual)
    if not found.is_gross and all(map(outputs.exists, passes)) and outputs.may_part(expected, actual):
        found, moment = _compare(trial, *passes), f"{moment}-pass"
    checked = replace(trial, output=replace(trial.output, distance=found.distance))
    what = f"It differs from {trial.spec.reference or 'eager'}"
    return _blame(checked, what, found, (source, side, moment), repeat) if found.problem else checked


def _compare(trial: Trial, expected: Path, actual: Path) -> outputs.Difference:
    """Rank by rank, where the case has several. The ranks after the first put their number before the name."""
    found = outputs.compare(expected, actual, trial.spec.tolerance)
    for rank in itertools.count(1):
        want, got = (path.with_name(f"rank{rank}-{path.name}") for path in (expected, actual))
        if found.problem or not all(map(outputs.exists, (want, got))):
            break
        other = outputs.compare(want, got, trial.spec.tolerance)
        problem = other.problem and f"on rank {rank}, {other.problem}"
        found = replace(other, distance=max(found.distance, other.distance), problem=problem)
    return found


def _blame(
    trial: Trial, what: str, found: outputs.Difference, reference: tuple[Trial, SideName, str], repeat: Repeat
) -> Trial:
    """A difference counts unless the reference does not even agree with itself."""
    source, side, moment = reference
    # An output with few possible values can repeat once by chance.
    for _ in range(1 if trial.spec.variant or found.is_gross else 3):
        if not repeat(source, side, "again", False):
            break
        before, again = source.output_path(side, moment), source.output_path("again", moment)
        if not outputs.exists(again):
            break
        unstable = _compare(trial, before, again)
        if unstable.problem and (unstable.is_gross or not found.is_gross):
            return replace(trial, output=replace(trial.output, is_unstable=True))
    return replace(trial, output=replace(trial.output, problem=f"{what}: {found.problem}."))

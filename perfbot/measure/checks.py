"""Decides whether an output is wrong: head's against base's, and each variant's against eager's."""

from collections.abc import Callable, Sequence

from perfbot.measure import outputs
from perfbot.measure.sides import Side
from perfbot.measure.trial import Trial

# Runs a trial's first round again on one side, and says whether that worked.
Repeat = Callable[[Trial, Side], bool]

UNSTABLE = (
    "Its output differs from run to run, so it could not be checked. Seed it, or set `check_output = False`."
)


def check_against_base(trial: Trial, repeat: Repeat) -> None:
    if not trial.is_paired or not trial.spec.check_output:
        return
    first = trial.rounds[0]
    # The last output shows a stale cache, but an output that counts calls compares only after equally many.
    for moment in ("first", "last") if first["base"].calls == first["head"].calls else ("first",):
        found = outputs.compare(
            trial.output("base", moment), trial.output("head", moment), trial.spec.tolerance
        )
        if found.problem:
            when = "" if moment == "first" else " after repeated calls"
            _blame(trial, f"Head differs from base{when}", found, (trial, trial.sides[0], moment), repeat)
            return


def check_against_eager(trials: Sequence[Trial], repeat: Repeat) -> None:
    """Takes trials that have had their first round."""
    eager = {trial.spec.family: trial for trial in trials if trial.spec.variant == "eager"}
    for trial in trials:
        reference = eager.get(trial.spec.family)
        if not trial.spec.check_output or trial.wrong_output or reference in (None, trial):
            continue
        assert reference
        # Where eager itself has gone wrong on head, base's eager is the better reference.
        side = reference.sides[0 if reference.wrong_output else -1]
        expected, actual = reference.output(side.name, "first"), trial.output("head", "first")
        found = outputs.compare(expected, actual, trial.spec.tolerance)
        trial.output_distance = found.distance
        if found.problem:
            _blame(trial, "It differs from eager", found, (reference, side, "first"), repeat)


def _blame(
    trial: Trial, what: str, found: outputs.Difference, reference: tuple[Trial, Side, str], repeat: Repeat
) -> None:
    """A difference counts unless the reference does not even agree with itself."""
    source, side, moment = reference
    if repeat(source, side):
        before, again = source.output(side.name, moment), source.output("again", moment)
        unstable = outputs.compare(before, again, trial.spec.tolerance)
        if unstable.problem and (unstable.is_gross or not found.is_gross):
            trial.warn(UNSTABLE)
            return
    trial.wrong_output = f"{what}: {found.problem}."
    trial.is_done = True

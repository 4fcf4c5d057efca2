"""Decides whether an output is wrong: head's against base's, and each variant's against eager's."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from perfbot.measure import outputs
from perfbot.measure.outputs import Difference, Field, Mismatch
from perfbot.measure.sampling.trial import Trial
from perfbot.records import SideName

# Runs a trial's first round again on one side, under a name and with its random draws realigned or not.
# Says whether that worked.
Repeat = Callable[[Trial, SideName, str, bool], bool]
SECOND = "last-second"
# When the outputs after the first were taken.
MOMENTS = {
    "last": " after repeated calls",
    SECOND: " on a second input",
    "last-silent": " once the weights that start near zero have values",
    "last-constant": " once the weights that start as constants have values",
}
# A field with few possible values can repeat by chance, so it is blamed only after this many runs that clear nothing.
CONFIRMING_RUNS = 3
# The same, once another field has shown that there is chance in the output.
CONFIRMING_RUNS_BESIDE_CHANCE = 5


def against_base(trial: Trial, repeat: Repeat) -> Trial:
    """The trial after its first round, with what the check found."""
    if not trial.is_paired or not trial.spec.check_output:
        return trial
    check = _Check(trial, trial, "base", {"first": "first"}, repeat)
    # As against eager, noise in the weights would not reach a quantized or exported rival.
    if not (trial.rival and (trial.rival.variant or trial.spec.variant)):
        check.add_later_moments()
    wrong = check.wrong_fields()
    if wrong and wrong[0].field[0] == "first" and not trial.spec.is_program and check.agrees_on_equal_draws():
        wrong = []
    change = _describe(
        f"It differs from {trial.rival.id}" if trial.rival else "Head differs from base", wrong
    )
    return check.result(change=change, problem=None if trial.accepts_output else change)


def against_eager(trials: Sequence[Trial], repeat: Repeat) -> Iterator[Trial]:
    """Check trials after their first round, yield those that have a reference, and delete the large outputs."""
    measured = [trial for trial in trials if trial.rounds and "head" not in trial.faults]
    eager = {trial.spec.family: trial for trial in measured if trial.spec.variant == "eager"}
    with_eager = {trial.spec.family for trial in trials if trial.spec.variant == "eager"}
    for trial in measured:
        source = eager.get(trial.spec.family)
        if not trial.spec.check_output or trial.output.problem:
            continue
        if trial.spec.reference:
            # The case's own process wrote it, after its last call.
            yield _against(trial, trial, "head", "last-reference", repeat)
        elif source and source is not trial:
            # Where eager itself has gone wrong on head, base's eager is the better reference.
            yield _against(trial, source, source.sides[0 if source.output.problem else -1], "first", repeat)
        elif not source and trial.spec.family in with_eager:
            yield replace(trial, output=replace(trial.output, lacks_reference=True))
    for trial in measured:
        for path in trial.folder.glob("*.bin"):
            path.unlink()


def _against(trial: Trial, source: Trial, side: SideName, moment: str, repeat: Repeat) -> Trial:
    check = _Check(trial, source, side, {moment: "first"}, repeat)
    difference = check.compare(side, "head")
    passes = source.output_path(side, f"{moment}-pass"), trial.output_path("head", "first-pass")
    if outputs.may_part(source.output_path(side, moment), trial.output_path("head", "first")):
        if all(map(outputs.exists, passes)) and not any(
            mismatch.is_gross for mismatch in difference.mismatches
        ):
            check.moments = {f"{moment}-pass": "first-pass"}
            difference = check.compare(side, "head")
    elif (
        source is not trial and difference.expected.is_as_exact_as(difference.actual) and check.is_stateless()
    ):
        # A coarser variant is spared this: its allowance was chosen for real inputs, and it may be near that already.
        check.moments[SECOND] = SECOND
    problem = _describe(f"It differs from {trial.spec.reference or 'eager'}", check.wrong_fields())
    return check.result(problem=problem, distance=difference.distance)


def _describe(what: str, wrong: Sequence[Mismatch]) -> str | None:
    if not wrong:
        return None
    others = len({outputs.place(mismatch.field) for mismatch in wrong}) - 1
    more = f" Other fields that differ: {others:,}." if others else ""
    return f"{what}{MOMENTS.get(wrong[0].field[0], '')}: {wrong[0].description}.{more}"


@dataclass
class _Check:
    """Head's outputs against a reference's, which is one side of `source`."""

    trial: Trial
    source: Trial
    side: SideName
    # By each of the reference's outputs, the one of head's that must equal it.
    moments: dict[str, str]
    repeat: Repeat
    # The fields that differ from run to run, and whether any run differed grossly there.
    unsteady: dict[Field, bool] = field(default_factory=dict)
    all_nan: Sequence[Field] = ()

    def add_later_moments(self) -> None:
        # The last output shows a stale cache, but an output that counts calls compares only after equally many.
        if len({side.calls for side in self.trial.rounds[0].sides.values()}) == 1:
            self.moments["last"] = "last"
        elif not self.is_stateless():
            return
        self.moments[SECOND] = SECOND
        for moment in ("last-silent", "last-constant"):
            paths = [self.trial.output_path(side, moment) for side in self.trial.sides]
            if all(map(outputs.exists, paths)):
                base, head = map(outputs.Output, paths)
                # A tensor that only head has may have been derived from the weights as they were.
                if head.basis <= base.basis and not base.is_as_first:
                    self.moments[moment] = "first" if head.is_as_first else moment

    def is_stateless(self) -> bool:
        """Whether the reference's last call answered as its first did. Generation keeps no last output."""
        first, last = (self.source.output_path(self.side, moment) for moment in ("first", "last"))
        difference = outputs.compare(first, last, self.trial.spec.tolerance)
        return not difference.problem or difference.expected.tree["kind"] == "generation"

    def compare(self, expected_run: str, actual_run: str, *, is_repeat: bool = False) -> Difference:
        """Compare a run of the reference with one of head, or with a repeat of its own."""
        difference = Difference(self.trial.spec.tolerance)
        for moment, heads in self.moments.items():
            for rank in range(len(self.trial.spec.devices)):
                # The ranks after the first put their number before the name.
                prefix = f"rank{rank}-" if rank else ""
                owner, actual_moment = (self.source, moment) if is_repeat else (self.trial, heads)
                expected = self.source.output_path(prefix + expected_run, moment)
                actual = owner.output_path(prefix + actual_run, actual_moment)
                if outputs.exists(expected) and outputs.exists(actual):
                    difference.add(expected, actual, moment, f"on rank {rank}, " * bool(rank) + "the output")
        return difference

    def wrong_fields(self) -> list[Mismatch]:
        """Return the mismatches in the fields that are steady. Only a mismatch costs further runs."""
        difference = self.compare(self.side, "head")
        self.all_nan = difference.all_nan
        wrong = difference.mismatches
        futile_runs = 0
        # A variant's run is expensive.
        enough = 1 if self.trial.spec.variant else CONFIRMING_RUNS
        while wrong and futile_runs < (CONFIRMING_RUNS_BESIDE_CHANCE if self.unsteady else enough):
            if not self.repeat(self.source, self.side, "again", False):
                break
            for mismatch in self.compare(self.side, "again", is_repeat=True).mismatches:
                self.unsteady[mismatch.field] = mismatch.is_gross or self.unsteady.get(mismatch.field, False)
            # Where there is chance, head may have met a rare value that the reference never will.
            if self.unsteady and self._steady(wrong) and self.repeat(self.trial, "head", "head-again", False):
                recurring = {mismatch.field for mismatch in self.compare(self.side, "head-again").mismatches}
                for mismatch in wrong:
                    if mismatch.field not in recurring:
                        self.unsteady.setdefault(mismatch.field, False)
            remaining = self._steady(wrong)
            futile_runs = futile_runs + 1 if remaining == wrong else 0
            wrong = remaining
        return wrong

    def _steady(self, mismatches: Sequence[Mismatch]) -> list[Mismatch]:
        """Leave out those in or under an unsteady field. Only a gross variation excuses a gross mismatch."""
        return [
            mismatch
            for mismatch in mismatches
            if not any(
                self.unsteady.get(mismatch.field[: depth + 1], -1) >= mismatch.is_gross
                for depth in range(len(mismatch.field))
            )
        ]

    def agrees_on_equal_draws(self) -> bool:
        """A commit that draws in another order gets other fresh weights and inputs, and is no less right."""
        self.moments = {moment: moment for moment in ("first", "last", SECOND)}
        if not all(self.repeat(self.trial, side, f"{side}-realigned", True) for side in self.trial.sides):
            return False
        return not self._steady(self.compare("base-realigned", "head-realigned").mismatches)

    def result(self, **found: Any) -> Trial:
        output = self.trial.output
        unsteady = {*output.unsteady, *map(outputs.place, self.unsteady)}
        all_nan = {*output.all_nan, *map(outputs.place, self.all_nan)}
        return replace(self.trial, output=replace(output, unsteady=unsteady, all_nan=all_nan, **found))

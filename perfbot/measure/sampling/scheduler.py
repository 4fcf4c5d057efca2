"""Gives each undecided case one more round, again and again, while the budget lasts."""

import functools
import random
from collections.abc import Callable, Sequence
from dataclasses import replace

from perfbot.measure.process.worker import Fault
from perfbot.measure.sampling import counts, decisions, output_checks
from perfbot.measure.sampling.budget import Budget, OverBudget, least_rounds
from perfbot.measure.sampling.interpreters import Interpreters, Launcher, sharing_interpreters
from perfbot.measure.sampling.rounds import RoundRunner
from perfbot.measure.sampling.rules import Rules
from perfbot.measure.sampling.trial import Trial
from perfbot.metrics import LATENCY
from perfbot.records import SideName
from perfbot.stats import offsets


class Scheduler:
    """The only code that replaces a trial. `trials` is up to date even after an interruption."""

    def __init__(
        self,
        trials: Sequence[Trial],
        rules: Rules,
        budget: Budget,
        launcher: Launcher,
        on_start: Callable[[Trial], None] = lambda _: None,
        on_change: Callable[[Trial], None] = lambda _: None,
        usual_offset: float | None = None,
    ) -> None:
        """`on_start` is told before each round, and `on_change` of each new state of a trial."""
        self.trials = {trial.spec.id: trial for trial in trials}
        self.families: dict[str, list[str]] = {}
        for trial in trials:
            self.families.setdefault(trial.spec.family, []).append(trial.spec.id)
        self.rules, self.budget, self.launcher = rules, budget, launcher
        self.on_start, self.on_change = on_start, on_change
        self.first_seed, self.offsets = _hash_seed(), offsets.Machine(usual_offset)

    def run(self) -> None:
        while self._open():
            # Outputs are compared across cases, so all first rounds have one seed.
            fresh = [trial for trial in self._open() if not trial.latest]
            self._sweep(fresh, self.first_seed, decisions.Admission(self._open(), self.budget))
            self._check_against_eager([self.trials[trial.spec.id] for trial in fresh])
            for trial in decisions.unaffordable(self._open(), self.budget):
                self._put(self._stopped_by_budget(trial, trial.cost.total))
            begun = [trial for trial in self._open() if trial.latest]
            self._sweep(decisions.due(begun, self.rules, self.budget), _hash_seed())

    def _check_against_eager(self, trials: Sequence[Trial]) -> None:
        measured = [trial for trial in trials if trial.rounds and "head" not in trial.faults]
        for trial in output_checks.against_eager(measured, self._repeat):
            self._put(trial)
        for trial in measured:
            for path in trial.folder.glob("*.bin"):
                path.unlink()

    def _open(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if not trial.is_done]

    def _put(self, trial: Trial) -> Trial:
        self.trials[trial.spec.id] = trial
        self.on_change(trial)
        return trial

    def _sweep(self, due: Sequence[Trial], seed: int, admission: decisions.Admission | None = None) -> None:
        """One round for each. Those of one file share the round's interpreters."""
        length = 0 if decisions.is_short_of_time(self._open(), self.budget) else 1
        for trials in sharing_interpreters(due):
            with Interpreters(self.launcher, trials, seed) as interpreters:
                # Close calls first, in case the budget ends in this sweep. Then the cheap, which may spare the dear.
                emphases = zip(trials, decisions.emphases(trials, self.rules), strict=True)
                for trial, emphasis in sorted(emphases, key=lambda pair: (-pair[1], pair[0].cost.total)):
                    if admission and not admission.admits(trial):
                        continue
                    self._advance(self.trials[trial.spec.id], interpreters, length * emphasis)
                    self._tell_other_variants(self.trials[trial.spec.id])
                    if admission:
                        admission.note(self.trials[trial.spec.id])

    def _advance(self, trial: Trial, interpreters: Interpreters, emphasis: float) -> None:
        # Another variant's verdict may have made the rounds so far enough.
        if trial.expected and len(trial.rounds) > 1 and (trial := self._decided(trial, interpreters)).is_done:
            return
        self.on_start(trial)
        trial = self._with_round(trial, interpreters, emphasis)
        trial = self._put(trial if trial.is_done else self._with_prior(trial))
        if not trial.is_done and len(trial.rounds) == 1 and not trial.set_aside:
            trial = self._put(output_checks.against_base(trial, self._repeat))
        if not trial.is_done:
            self._decided(trial, interpreters)

    def _decided(self, trial: Trial, interpreters: Interpreters) -> Trial:
        trial = self._put(decisions.after_round(trial, self.rules))
        if decisions.wants_long_round(trial, self.rules):
            trial = self._put(self._after_long_rounds(replace(trial, has_looked_long=True), interpreters))
        if verdict := decisions.verdict_to_confirm(trial, self.rules):
            trial = replace(trial, to_confirm=verdict)
            is_affordable = decisions.cost_to_confirm(trial) < self.budget.left
            return self._put(
                trial.restarted(trial.method) if is_affordable else trial.ended(decisions.UNCONFIRMED)
            )
        return trial

    def _tell_other_variants(self, trial: Trial) -> None:
        others = [self.trials[name] for name in self.families[trial.spec.family] if name != trial.spec.id]
        if others and (changes := decisions.certain_changes(trial, self.rules)):
            for other in others:
                self._put(replace(other, expected=changes))

    def _with_prior(self, trial: Trial) -> Trial:
        """Also tells the other cases what this one's rounds show."""
        latency = self.rules.evidence(trial).get(LATENCY) if trial.is_paired else None
        if not latency or not (rounds := latency.rounds):
            return trial
        self.offsets.note(trial.spec.id, rounds)
        return replace(trial, prior=self.offsets.prior(trial.spec.id))

    def _with_round(self, trial: Trial, interpreters: Interpreters, emphasis: float) -> Trial:
        """The trial with one more round, or ended."""
        needed = (trial.cost.total if emphasis else trial.cost.least) + (
            0 if interpreters.is_started else trial.cost.shared_start
        )
        if trial.rounds and needed > self.budget.left:
            return self._stopped_by_budget(trial, trial.cost.total)
        threshold = self.rules.threshold(trial, LATENCY) / 100
        while not trial.is_done:
            spare, start = functools.partial(self._spare, trial), self.budget.spent
            runner = RoundRunner(
                trial, interpreters, self._check_budget, refund=self.budget.refund, spare=spare
            )
            try:
                self._check_budget(runner)
                return replace(trial, rounds=(*trial.rounds, runner.measure(emphasis, threshold)))
            except OverBudget:
                interpreters.kill()
                return self._stopped_by_budget(trial, runner.expected_seconds)
            except Fault as fault:
                interpreters.kill()
                self.budget.refund(self.budget.spent - start)
                if runner.has_begun_counting:
                    trial = counts.given_up(trial, fault.message)
                    continue
                base = runner.cases.get("base")
                base_has_run = trial.is_paired and bool(trial.latest or (base and base.first))
                trial = decisions.after_fault(trial, fault, base_has_run=base_has_run)
        return trial

    def _spare(self, trial: Trial, round_seconds: float) -> float:
        return self.budget.spare(trial, self._open(), round_seconds)

    def _after_long_rounds(self, trial: Trial, interpreters: Interpreters) -> Trial:
        """Starts it again with long rounds if two of them show the same hidden cost."""
        others = [one for one in self.trials.values() if one.spec.id != trial.spec.id]
        if self.budget.likely_seconds(others) > decisions.SPARE_SHARE * self.budget.left:
            return trial
        if not (calls := decisions.long_round_calls(trial, len(self.trials), self.budget)):
            return trial
        longer = replace(trial, method=replace(trial.method, least_calls=calls))

        def look() -> str | None:
            return decisions.hidden_cost(longer, RoundRunner(longer, interpreters).measure(), self.rules)

        try:
            found = look()
            return trial.restarted(longer.method) if found and found == look() else trial
        except Fault as fault:
            interpreters.kill()
            return decisions.after_fault(longer, fault, base_has_run=True)

    def _check_budget(self, runner: RoundRunner) -> None:
        """Raises OverBudget rather than go on with what cannot be finished, or could give no verdict."""
        trial, budget = runner.trial, self.budget
        if not trial.is_paired and not trial.rounds:
            return
        is_hopeless = (
            not trial.rounds and runner.calls and budget.owed(trial, runner.expected_seconds) > budget.seconds
        )
        if budget.left < 0 or is_hopeless:
            raise OverBudget

    def _stopped_by_budget(self, trial: Trial, round_seconds: float) -> Trial:
        budget = self.budget
        if (
            not trial.is_paired
            or len(trial.rounds) >= least_rounds(trial, budget.seconds)
            or (trial.knows_its_noise and len(trial.rounds) > 1)
        ):
            trial = self._with_prior(trial).ended()
            verdict = decisions.verdict_to_confirm(trial, self.rules)
            return replace(trial, to_confirm=verdict).ended(decisions.UNCONFIRMED) if verdict else trial
        budget.fall_short(self._open(), trial, round_seconds)
        return trial.ended(
            f"The budget of {budget.seconds:g} s covered {len(trial.rounds)} of the "
            f"{least_rounds(trial, budget.seconds, round_seconds)} rounds that a verdict needs."
        )

    def _repeat(self, trial: Trial, side: SideName, name: str, realign: bool) -> bool:
        # In another folder and at other addresses, as the other side is. Addresses order a set of plain objects.
        start = self.budget.spent
        with Interpreters(
            self.launcher, [trial], self.first_seed, _hash_seed(), in_copy=not realign
        ) as interpreters:
            try:
                calls = trial.rounds[0].sides["base" if realign else side].calls
                RoundRunner(trial, interpreters).repeat(side, calls, name, realign=realign)
            except Fault:
                return False
            finally:
                # One case's doubtful output must not cost the others their verdicts.
                self.budget.refund(self.budget.spent - start)
        return True


def _hash_seed() -> int:
    """The same on both sides, so that sets iterate alike, and always as long, like the rest of the environment."""
    return random.SystemRandom().randrange(10**8, 10**9)

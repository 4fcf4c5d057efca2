"""One round of one case: the sides are set up in fresh processes, and take turns."""

import dataclasses
import random
import time
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from perfbot.measure import compile_caches, pace, placement
from perfbot.measure.crew import Crew
from perfbot.measure.sides import Side
from perfbot.measure.trial import Observation, Trial
from perfbot.measure.worker import Worker
from perfbot.stats.turns import Level, Turn, calm_pairs, levels


@dataclass(eq=False)
class Player:
    """One side's process during a round."""

    worker: Worker
    values: dict[str, float] = field(default_factory=dict)
    work: tuple[float, str] = (1, "calls")
    call_seconds: float = 0.0
    timed_calls: int = 0
    timed_seconds: float = 0.0
    turns: list[Turn] = field(default_factory=list)
    ending: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.worker.side.name


class Round:
    """`checkpoint` is called between steps, and may raise to abandon the round."""

    def __init__(self, trial: Trial, crew: Crew, checkpoint: Callable[[], None] = lambda: None) -> None:
        self.trial, self.crew, self.checkpoint = trial, crew, checkpoint
        self.is_first = not trial.rounds and not trial.least_calls
        self.pace: pace.Pace | None = None
        self.overhead = 0.0
        self.cold_seconds = 0.0
        self.random = random.Random()

    def measure(self) -> dict[str, Observation]:
        """Raises Fault if a side cannot go on; the crew must then be dismissed."""
        trial, players = self.trial, []
        # The side that starts first tends to be a little slower, so they swap. Base is first at first.
        order = trial.sides[:: -1 if len(trial.rounds) % 2 else 1]
        start, starting = time.monotonic(), 0.0
        for sides in [[side] for side in order] if trial.alternates else [order]:
            if trial.alternates:
                self.crew.dismiss()
            before = time.monotonic()
            present = [Player(worker) for worker in self.crew.ready(sides)]
            starting += 0 if trial.alternates else time.monotonic() - before
            self._play(present)
            players += present
        if self.is_first:
            trial.graphs_differ = compile_caches.merge(trial.folder)
        share = self.crew.share_of_start
        trial.overhead = self.overhead + share
        trial.cost = time.monotonic() - start - starting - self.cold_seconds + share
        found = levels([player.turns for player in players])
        assert trial.warmth
        # A busy moment in the first warm-up must not set the pace for good.
        seconds = max(side["latency"].mean for side in found)
        trial.warmth = dataclasses.replace(
            trial.warmth, seconds=min(seconds, trial.warmth.seconds) if trial.rounds else seconds
        )
        return {player.name: _observation(player, one) for player, one in zip(players, found, strict=True)}

    def repeat(self, side: Side, calls: int) -> None:
        """Makes the first round's calls again on one side, to see whether its outputs repeat."""
        player = Player(self.crew.ready([side])[0])
        self._open(player, is_second=False)
        made = self._ask(player, "prepare", output=str(self.trial.output("again", "first")))["calls"]
        assert self.trial.warmth
        step = pace.untimed_step(self.trial.warmth.seconds)
        for done in range(made, calls, step):
            self._ask(player, "turn", samples=1, batch=min(step, calls - done))
        self._ask(player, "finish", output=str(self.trial.output("again", "last")))
        player.worker.close_case()

    def _play(self, players: Sequence[Player]) -> None:
        self._start(players)
        self._warm_up(players)
        trial = self.trial
        assert trial.warmth
        overhead = trial.overhead or self.overhead + self.crew.share_of_start
        self.pace = self.pace or pace.plan(
            trial.spec, trial.warmth.seconds, overhead, trial.has_helpers, trial.least_calls
        )
        if self.is_first:
            trial.cost = overhead + len(trial.sides) * self.pace.calls * trial.warmth.seconds
        is_alone = not trial.has_helpers and not any(player.worker.has_children for player in players)
        with placement.one_core(is_alone and trial.spec.device == "cpu") as core:
            self._take_turns(players, self.pace, core)
        for player in players:
            player.ending = self._ask(player, "finish", output=self._output(player, "last"))
            for warning in player.ending["warnings"]:
                trial.warn(warning)
        for player in players:
            player.worker.close_case()

    def _start(self, players: Sequence[Player]) -> None:
        start, cold = time.monotonic(), 0.0
        for player in players:
            self.checkpoint()
            self._open(player, is_second=self.is_first and player.name == "head")
            if self.is_first or not self.trial.spec.variant:
                player.worker.send("prepare", output=self._output(player, "first"))
                self._prepared(player)
                cold += player.values.get("compile_time", 0)
        if not self.is_first and self.trial.spec.variant:
            # Tracing a model again can take far longer than timing it, and is not measured.
            for player in players:
                player.worker.send("prepare", output=None)
            for player in players:
                self._prepared(player)
        self.cold_seconds += cold
        self.overhead += time.monotonic() - start - cold

    def _open(self, player: Player, *, is_second: bool) -> None:
        env = compile_caches.environment(self.trial.folder, is_second=is_second)
        self._ask(
            player, "open", case=self.trial.spec.id, env=env, limit=self.trial.timeout, fork=self.crew.forks
        )
        player.values.update(self._ask(player, "setup")["values"])

    def _prepared(self, player: Player) -> None:
        trial = self.trial
        reply = player.worker.receive(trial.timeout)
        amount, unit = reply["work"] or player.work
        player.work = amount, unit
        player.call_seconds = reply["seconds"]
        trial.have_run.add(player.name)
        if self.is_first:
            player.values.update(reply["values"])
            trial.cost = self.crew.start_seconds + 2 * len(trial.sides) * reply["seconds"]

    def _warm_up(self, players: Sequence[Player]) -> None:
        trial, start = self.trial, time.monotonic()

        def call(count: int) -> float:
            self.checkpoint()
            for player in players if count > 0 else ():
                reply = self._ask(player, "turn", samples=1, batch=count)
                player.call_seconds = reply["samples"]["latency"][0] - reply["lost"][0]
                trial.has_helpers |= reply["has_helpers"]
            return max(1e-8, *(player.call_seconds for player in players))

        if trial.warmth is None:
            trial.warmth = pace.warm_up(trial.spec, call)
            self.cold_seconds += time.monotonic() - start
        else:
            remaining = pace.later_warm_up(trial.spec, trial.warmth)
            step = pace.untimed_step(trial.warmth.seconds)
            for done in range(0, remaining, step):
                call(min(step, remaining - done))

    def _take_turns(self, players: Sequence[Player], plan: pace.Pace, core: int | None) -> None:
        order, start = list(players), time.monotonic()
        while not self._has_enough(players, plan, time.monotonic() - start):
            self.checkpoint()
            # Each random order is followed by its reverse, which cancels a steady drift.
            order.reverse() if len(order[0].turns) % 2 else self.random.shuffle(order)
            for player in order:
                reply = self._ask(player, "turn", samples=plan.samples, batch=plan.batch, core=core)
                seconds = sum(reply["samples"]["latency"]) * plan.batch
                # A lone thread's wait is known exactly, and is in `lost`.
                crowding = reply["crowding"] / seconds if core is None else 0.0
                player.turns.append(Turn(reply["samples"], reply["lost"], crowding))
                player.timed_calls += plan.samples * plan.batch
                player.timed_seconds += seconds
                self.trial.has_helpers |= reply["has_helpers"]

    def _has_enough(self, players: Sequence[Player], plan: pace.Pace, elapsed: float) -> bool:
        trial, taken = self.trial, len(players[0].turns)
        assert trial.warmth
        if trial.alternates:
            return taken >= plan.turns
        # Only the clock can tell when the faster side has had its least duration.
        if min(player.timed_seconds for player in players) < (trial.spec.min_duration or 0):
            return False
        if trial.spec.iterations is not None or trial.least_calls or plan.turns < 10:
            return taken >= plan.turns
        if taken < 10:
            return False
        # On a busy machine, wait a while for calm turns, but do not sit out a crowd that makes every turn slow.
        planned = len(players) * plan.calls * trial.warmth.seconds
        is_late = elapsed > 2 * planned + 0.1
        if taken % 10 and not (is_late and trial.has_helpers):
            return False
        return is_late or (
            taken >= plan.turns and 2 * len(calm_pairs([p.turns for p in players])) >= plan.turns
        )

    def _ask(self, player: Player, command: str, **arguments: Any) -> dict[str, Any]:
        return player.worker.ask(command, self.trial.timeout, **arguments)

    def _output(self, player: Player, moment: str) -> str | None:
        is_checked = self.is_first and self.trial.spec.check_output
        return str(self.trial.output(player.name, moment)) if is_checked else None


def _observation(player: Player, found: dict[str, Level]) -> Observation:
    samples = {
        name: array("d", (value for turn in player.turns for value in turn.samples[name])) for name in found
    }
    amount, latency = player.work[0], found["latency"]
    samples["throughput"] = array("d", (amount / max(seconds, 1e-12) for seconds in samples["latency"]))
    found = {**found, "throughput": Level(amount / latency.typical, amount / latency.mean)}
    typical = {name: level.typical for name, level in found.items()}
    for name, value in {**player.values, **player.ending["values"]}.items():
        samples[name], typical[name] = array("d", [value]), value
    return Observation(
        samples=samples,
        levels={name: level for name, level in typical.items() if level > 0},
        means={name: level.mean for name, level in found.items()},
        proof=player.ending["proof"],
        work=player.work,
        calls=player.ending["calls"],
        timed_calls=player.timed_calls,
    )

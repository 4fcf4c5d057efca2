"""Progress on standard error: a bar on a terminal, and a line now and then elsewhere."""

import logging
import statistics
import sys
import time
from collections.abc import Collection
from typing import Any

from perfbot.measure.sampling.budget import Budget
from perfbot.measure.sampling.trial import Trial
from perfbot.text import numbers
from perfbot.tuning import LEAST_ROUNDS

log = logging.getLogger(__name__)

LINE_EVERY_SECONDS = 15
# A shorter wait needs no forecast.
LONG_SECONDS = 20


class Progress:
    def __init__(self, *, quiet: bool = False) -> None:
        self.quiet = quiet
        self.shown_at = float("-inf")
        self.bar: Any = None

    def __enter__(self) -> "Progress":
        if sys.stderr.isatty() and not self.quiet:
            from rich import progress
            from rich.console import Console

            self.bar = progress.Progress(
                progress.BarColumn(),
                progress.TimeElapsedColumn(),
                progress.TextColumn("{task.description}", markup=False),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                # A thread that redraws would compete with the benchmark for a core.
                auto_refresh=False,
            )
            self.task = self.bar.add_task("starting", total=1)
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar:
            self.bar.stop()

    def show(self, current: Trial, trials: Collection[Trial], budget: Budget) -> None:
        if self.quiet or time.monotonic() - self.shown_at < (0.2 if self.bar else LINE_EVERY_SECONDS):
            return
        self.shown_at = time.monotonic()
        name = "".join(character if character.isprintable() else " " for character in current.spec.id[:80])
        done = sum(trial.is_done for trial in trials)
        text = f"{done} of {len(trials)} cases done, round {len(current.rounds) + 1} of {name}"
        if (likely := min(_likely_seconds(trials), budget.left)) > LONG_SECONDS:
            text += f". Likely about {numbers.duration(likely)} more"
        if not self.bar:
            return log.info(text)
        # How many rounds a case needs is not known ahead, so its share only approaches the whole.
        shares = (
            1 if trial.is_done else 1 - LEAST_ROUNDS / (LEAST_ROUNDS + len(trial.rounds)) for trial in trials
        )
        self.bar.update(self.task, completed=sum(shares) / len(trials), description=text, refresh=True)


def _likely_seconds(trials: Collection[Trial]) -> float:
    """Forecast the time until all are done. Most cases take half as many rounds again as the least, or as so far."""
    usual = statistics.fmean([trial.cost.least for trial in trials if trial.rounds] or [0])
    return sum(
        (1.5 * max(trial.least_rounds, len(trial.rounds)) - len(trial.rounds)) * (trial.cost.least or usual)
        for trial in trials
        if not trial.is_done
    )

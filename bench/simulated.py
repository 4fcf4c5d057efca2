"""The real scheduler on simulated workers: how soon verdicts come, and how often they are false.

Usage: python -m bench.simulated speed|errors|rounds|clean|overhead [--runs N]
"""

import argparse
import itertools
import logging
import math
import statistics
import tempfile
import time
import tracemalloc
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from perfbot.metrics import BUILT_IN
from tests.measure.simulation import Case, World, one_copy
from tests.stats.simulation import NOISES, false_alarms

# Makes cases variants of one benchmark.
LLAMA = {"benchmark": "Llama"}

# Assumed, from an A10G's memory bandwidth.
A10G = Case(call=3.4, load=12, noise=0.01, generates=True)
A10G_COMPILED = replace(A10G, call=2.9, compile=240, cached_compile=35)
# Measured with CUDA graphs and random weights, as docs/figures.md says. A step's noise is that of an H100.
H200 = Case(call=4, load=7, noise=0.03, steps=100, first=lambda process: 6)
H200_COMPILED = Case(call=0.52, load=7, noise=0.018, generates=True, compile=30, cached_compile=12)


def holding_one_copy(*cases: Case) -> tuple[Case, ...]:
    return tuple(replace(case, memory_share=0.6, fault=one_copy) for case in cases)


# By card, the costs of the eager case and of a compiled one, and the budget.
CARDS = {
    "48 GB": ((A10G, A10G_COMPILED), 600),
    "24 GB": (holding_one_copy(A10G, A10G_COMPILED), 1200),
    "H200": ((H200, H200_COMPILED), 600),
}


def llama_7b(
    change: float, seed: int, *, warm: bool, offset: float = 0.003, card: str = "48 GB", **settings: float
) -> World:
    """Three variants. With warm caches, an earlier run has left its kernels and the machine's offset."""
    eager, compiled = (replace(case, offset=offset, change=change, options=LLAMA) for case in CARDS[card][0])
    with tempfile.TemporaryDirectory() as name:
        kept = Path(name, "kept")
        if warm:
            (kept / "ab").mkdir(parents=True)
            (kept / "ab" / "kernel").touch()
        return World(
            {"eager": eager, "compiled": compiled, "kernelized": compiled},
            import_seconds=10,
            seed=seed,
            folder=Path(name),
            kept=kept,
            usual_offset=math.sqrt(2) * offset if warm else None,
            **settings,
        )


def speed(runs: int) -> None:
    settings = (("+10%, cold", 0.1, False), ("+10%, warm", 0.1, True), ("same, warm", 0, True))
    for card, (title, change, warm) in itertools.product(CARDS, settings):
        worlds = [llama_7b(change, seed, warm=warm, card=card, budget=CARDS[card][1]) for seed in range(runs)]
        minutes = [world.seconds / 60 for world in worlds]
        outcomes = Counter(outcome for world in worlds for outcome in world.outcomes.values())
        times = f"median {statistics.median(minutes):.1f} min, most {max(minutes):.1f}"
        print(f"7B, {card}, {title}: {times}, {dict(outcomes)}", flush=True)


def unchanged_code() -> Iterator[tuple[str, list[Case], float | None]]:
    """A title, the cases, and the stored offset."""
    for pace, usual in (
        ("cheap", {"call": 0.02, "noise": 0.02}),
        ("expensive", {"call": 3, "load": 10, "noise": 0.01}),
        ("expensive steps", {"call": 2, "load": 10, "noise": 0.05, "steps": 16}),
    ):
        calm, wild = Case(**usual), Case(offset=0.03, **usual)
        yield f"{pace}, usual offsets", [calm] * 3, None
        yield f"{pace}, heavy tails", [Case(offset=0.01, tails=2, **usual)] * 3, None
        yield f"{pace}, one of three tenfold", [calm, calm, wild], None
        yield f"{pace}, stale prior", [wild], 0.004
        yield f"{pace}, stale prior, one of three", [calm, wild, calm], 0.004
        yield f"{pace}, forks that share their luck", [Case(offset=0.01, layout=0.005, **usual)] * 3, None
        if calm.call > 1:
            # The size of change that the tenfold case can most easily mimic.
            slower = replace(calm, change=0.08, options=LLAMA)
            yield f"{pace}, tenfold beside a slower variant", [slower, replace(wild, options=LLAMA)], 0.004


def errors(runs: int) -> None:
    for title, cases, stored in unchanged_code():
        alarms = misses = 0
        for seed in range(runs):
            # The budget stops some cases at each number of rounds.
            budget = len(cases) * (1 if cases[0].call < 1 else 80) * (1 + seed % 5)
            # Every other run has an import that is worth forking for several rounds.
            options = {"usual_offset": stored, "budget": budget, "import_seconds": (0.05, 0.6)[seed % 2]}
            world = World({str(number): case for number, case in enumerate(cases)}, seed=seed, **options)
            same = [case for name, case in world.results.items() if not world.cases[name].change]
            alarms += any(case.outcome in ("regressed", "improved") for case in same)
            intervals = (case.metrics["latency"].interval for case in same if case.metrics)
            misses += sum(not one[0] <= 0 <= one[1] for one in intervals if one)
        print(
            f"{title}: false alarms {alarms / runs:.2%}, intervals that miss {misses / runs / len(same):.2%}",
            flush=True,
        )


def made_up_rounds(runs: int) -> None:
    """The judge alone, on drift, stalls and slow processes, in comparisons of up to 200 cases and 50 rounds."""
    shapes = [(runs, 1, 1), (runs // 5, 1, 4), (runs // 10, 6, 2), (runs // 80, 40, 2), (runs // 400, 200, 3)]
    for title, noise in NOISES.items():
        generator = np.random.default_rng(1)
        alarms, missed = np.transpose(
            [false_alarms(generator, noise, *shape) for shape in shapes if shape[0]]
        )
        total = sum(shape[0] for shape in shapes)
        print(
            f"{title}: false alarms {alarms.sum() / total:.2%}, intervals that miss {missed.mean():.2%}",
            flush=True,
        )


def clean(runs: int) -> None:
    """How often unchanged code passes, where the budget is short and the metrics that do not lead are noisy."""

    def scattered(level: float, spread: float):
        return lambda process: level * math.exp(process.world.random.gauss(0, spread))

    cheap = Case(call=0.005, noise=0.05, offset=0.007)
    first_token = {"time_to_first_token": (BUILT_IN["time_to_first_token"], scattered(0.1, 0.05))}
    model = Case(call=1.3, load=0.4, steps=32, noise=0.06, offset=0.006, metrics=first_token)
    for title, cases, options in (
        ("one cheap case", [cheap], {"budget": 2}),
        ("six with noisy first calls", [replace(cheap, first=scattered(0.01, 0.2))] * 6, {"budget": 12}),
        ("twenty noisy cases", [replace(cheap, call=0.001, noise=0.1)] * 20, {"budget": 15}),
        ("a small language model", [model], {"budget": 100, "import_seconds": 6}),
    ):
        named = {str(number): case for number, case in enumerate(cases)}
        passed = sum(not World(named, seed=seed, **options).status for seed in range(runs))
        print(f"{title}: {passed} of {runs} pass", flush=True)


def overhead(_: int) -> None:
    """The controller's own time and memory. The workers' simulation is a part of both."""
    for count, budget in itertools.product((100, 400, 1600), (2.0, 0.2)):
        start = time.process_time()
        World({str(number): Case(call=0.001) for number in range(count)}, budget=budget * count)
        each = (time.process_time() - start) / count * 1e3
        print(f"{count} cases with {budget} s for each: {each:.1f} ms of CPU for each", flush=True)
    for budget in (1, 4, 16):
        tracemalloc.start()
        world = World({"undecided": Case(call=0.001, offset=0.2)}, budget=budget)
        print(
            f"{world.results['undecided'].rounds} rounds: {tracemalloc.get_traced_memory()[0] / 1e6:.2f} MB held"
        )
        tracemalloc.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = {
        "speed": speed,
        "errors": errors,
        "rounds": made_up_rounds,
        "clean": clean,
        "overhead": overhead,
    }
    parser.add_argument("what", choices=commands)
    parser.add_argument("--runs", type=int, default=1000)
    arguments = parser.parse_args()
    logging.disable()
    commands[arguments.what](arguments.runs)

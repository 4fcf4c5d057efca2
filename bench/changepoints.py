"""Scores perfbot's change points beside asv's: python bench/changepoints.py [DATA_FOLDER] [--seed N]

Needs `pip install asv`. DATA_FOLDER holds planted.jsonl and sap_labelled.jsonl, derived from SAP's Performance
Regression Data Set (CC-BY-4.0). Without it, only the sets with synthetic noise are scored.

The detector's constants were chosen with seeds below 100, which draw on the even-numbered stretches of real
noise. Seeds from 100 up draw on the odd-numbered ones.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from perfbot.history.analysis import SHARE_OF_THRESHOLD
from perfbot.history.changepoints import find_steps
from perfbot.settings import Settings

Labelled = list[tuple[np.ndarray, list[int]]]
Noise = Callable[[np.random.Generator], np.ndarray]

LENGTH = 200
SERIES = 200
# A found change matches a true one within this many points.
TOLERANCE = 2
HELD_OUT = 100

SYNTHETIC: dict[str, Noise] = {
    "Gaussian": lambda rng: rng.normal(size=LENGTH),
    "heavy-tailed": lambda rng: rng.standard_t(3, LENGTH),
    "spiky": lambda rng: rng.normal(size=LENGTH) + (rng.random(LENGTH) < 0.05) * rng.uniform(4, 30, LENGTH),
    "two-speed": lambda rng: rng.normal(size=LENGTH) + 4 * (rng.random(LENGTH) < 0.25),
    "correlated": lambda rng: lfilter([1], [1, -0.4], rng.normal(size=LENGTH)),
}


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def real_noise(planted: list[dict], seed: int) -> Noise:
    """The planted series with their steps divided out, as logarithms."""
    stretches = []
    for series in planted[seed >= HELD_OUT :: 2]:
        logs = np.log(series["values"])
        for index, percent in zip(series["changes"], series["steps_pct"], strict=True):
            logs[index:] -= np.log1p(percent / 100)
        stretches.append(logs - np.median(logs))
    return lambda rng: stretches[rng.integers(len(stretches))][:: rng.choice([1, -1])]


def plant(noise: Noise, seed: int, sizes: tuple[float, float], gap: int, most: int) -> Labelled:
    """A third of the series stay flat. Sizes are in robust standard deviations."""
    rng = np.random.default_rng(seed)
    labelled = []
    for number in range(SERIES):
        logs = noise(rng).copy()
        sigma = 1.4826 * np.median(np.abs(logs - np.median(logs)))
        changes: list[int] = []
        for _ in range(rng.integers(1, most + 1) if number % 3 else 0):
            # Half of the steps follow closely on the one before.
            close = changes and rng.random() < 0.5
            index = int(changes[-1] + rng.integers(gap, 3 * gap) if close else rng.integers(gap, LENGTH))
            if all(abs(index - other) >= gap for other in [*changes, LENGTH]) and index < LENGTH:
                changes.append(index)
                logs[index:] += rng.choice([-1, 1]) * rng.uniform(*sizes) * sigma
        labelled.append((np.exp(logs), sorted(changes)))
    return labelled


def sets(folder: Path | None, seed: int) -> dict[str, Labelled]:
    found = {}
    if folder:
        for name in ("planted", "sap_labelled"):
            found[name] = [
                (np.array(one["values"]), one["changes"]) for one in read(folder / f"{name}.jsonl")
            ]
        real = real_noise(read(folder / "planted.jsonl"), seed)
        found["real, 3 to 10, 5 apart"] = plant(real, seed, (3, 10), 5, 8)
        found["real, 2 to 5, 8 apart"] = plant(real, seed + 1000, (2, 5), 8, 6)
        found["real, 1.5 to 4, 5 apart"] = plant(real, seed + 2000, (1.5, 4), 5, 6)
    for name, noise in SYNTHETIC.items():
        found[f"{name}, 2 to 5, 8 apart"] = plant(
            lambda rng, draw=noise: 0.02 * draw(rng), seed, (2, 5), 8, 6
        )
    rng = np.random.default_rng(seed)
    places = np.arange(LENGTH)
    found["creep of 2 to 20, no steps"] = [
        (np.exp(0.02 * (rng.normal(size=LENGTH) + np.linspace(0, rng.uniform(2, 20), LENGTH))), [])
        for _ in range(SERIES)
    ]
    found["4 to 20 points, no steps"] = [
        (np.exp(0.02 * rng.standard_t(4, rng.integers(4, 21))), []) for _ in range(SERIES)
    ]
    found["creep, and a step of 10"] = [
        (
            np.exp(0.01 * (rng.normal(size=LENGTH) + rng.uniform(0.05, 0.5) * places - 10 * (places >= at))),
            [at],
        )
        for at in rng.integers(LENGTH // 4, 3 * LENGTH // 4, SERIES).tolist()
    ]
    return found


def perfbot_changes(series: list[np.ndarray]) -> list[list[int]]:
    smallest = Settings().threshold / 100 * SHARE_OF_THRESHOLD
    return [
        [step.index for step in steps if abs(step.after / step.before - 1) >= smallest]
        for steps in find_steps([(values.tolist(), ()) for values in series])
    ]


def asv_changes(series: list[np.ndarray]) -> list[list[int]]:
    from asv.step_detect import detect_steps

    return [[segment[0] for segment in detect_steps(values.tolist())[1:]] for values in series]


def score(labelled: Labelled, found: list[list[int]]) -> dict[str, float]:
    hits = false = missed = exact = alarms = 0
    for (_, truth), changes in zip(labelled, found, strict=True):
        unmatched = list(truth)
        for index in changes:
            match = next((true for true in unmatched if abs(true - index) <= TOLERANCE), None)
            if match is None:
                false += 1
            else:
                unmatched.remove(match)
                hits, exact = hits + 1, exact + (match == index)
        missed += len(unmatched)
        alarms += bool(changes and not truth)
    f1 = 2 * hits / (2 * hits + false + missed) if hits else 0.0
    return {"f1": f1, "false": false, "missed": missed, "exact": exact, "alarms": alarms}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--seed", type=int, default=HELD_OUT)
    arguments = parser.parse_args()
    print("| Set | Steps | Detector | F1 | False | Missed | Exact | Flat series with an alarm | CPU |")
    print("|---|--:|---|--:|--:|--:|--:|--:|--:|")
    for name, labelled in sets(arguments.folder, arguments.seed).items():
        steps, flat = sum(len(truth) for _, truth in labelled), sum(not truth for _, truth in labelled)
        for detector, detect in (("perfbot", perfbot_changes), ("asv", asv_changes)):
            start = time.process_time()
            one = score(labelled, detect([values for values, _ in labelled]))
            print(
                f"| {name} | {steps} | {detector} | {one['f1']:.3f} | {one['false']} | {one['missed']} "
                f"| {one['exact']} | {one['alarms']} of {flat} | {time.process_time() - start:.1f} s |"
            )


if __name__ == "__main__":
    main()

"""Benchmarks of `perfbot doctor --selftest` that need no framework. `planted.IS_HEAD` switches the changes on."""

import importlib.util
import time
from pathlib import Path

import planted

import perfbot


def work():
    return sum(index * index % 7 for index in range(20_000))


@perfbot.benchmark
def same_loop():
    return work()


@perfbot.benchmark
def slower_loop():
    return max(work() for _ in range(3 if planted.IS_HEAD else 1))


class Cancelled(perfbot.Benchmark):
    # The self-test gives the path of a file, and cancels the run once that exists.
    ready = None

    def setup(self):
        if importlib.util.find_spec("torch"):
            import torch

            self.held = torch.ones(2**20, device=torch.accelerator.current_accelerator(check_available=True))
        Path(self.ready).touch()

    def run(self):
        time.sleep(600)

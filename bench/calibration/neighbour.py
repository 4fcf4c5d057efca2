"""A bursty neighbour: on each core, a process that now works flat out and now rests."""

import contextlib
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator

# Bursts and rests are exponentially distributed, with this mean.
MEAN_SECONDS = 0.4
LONGEST_LIFE_SECONDS = 3600


@contextlib.contextmanager
def bursty(seed: int = 0) -> Iterator[None]:
    cores = range(os.cpu_count() or 1)
    # Sessions of their own, as another job's processes would have.
    processes = [
        subprocess.Popen([sys.executable, __file__, f"{seed}-{core}"], start_new_session=True)
        for core in cores
    ]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def main(seed: str) -> None:
    chance, parent, start = random.Random(seed), os.getppid(), time.monotonic()
    # Copying it evicts the caches, as a build or a data loader would.
    ballast = bytearray(8 * 2**20)
    while os.getppid() == parent and time.monotonic() - start < LONGEST_LIFE_SECONDS:
        end = time.monotonic() + chance.expovariate(1 / MEAN_SECONDS)
        while time.monotonic() < end:
            sum(range(100_000))
            bytes(ballast)
        time.sleep(chance.expovariate(1 / MEAN_SECONDS))


if __name__ == "__main__":
    main(sys.argv[1])

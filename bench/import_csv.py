"""Times `perfbot import` on large CSV files: python bench/import_csv.py [COMMITSxBENCHMARKS ...]"""

import hashlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

SHAPES = ["100x1000", "1000x1000", "10x100000", "100000x10"]


def write_csv(path: Path, commits: int, benchmarks: int) -> None:
    noise = random.Random(0)
    with path.open("w") as file:
        file.write("commit,date,benchmark,value,unit\n")
        for number in range(commits):
            commit = hashlib.sha1(b"%d" % number).hexdigest()
            date = (datetime(2020, 1, 1) + timedelta(minutes=number)).isoformat()
            for name in range(benchmarks):
                file.write(f"{commit},{date}Z,bench_{name},{noise.gauss(100, 1):.6f},ms\n")


def timed_import(folder: str, expected: int) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-m", "perfbot", "import", "history.csv", "--format", "json"]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE)
    assert process.stdout
    added = json.load(process.stdout)["added"]
    usage = os.wait4(process.pid, 0)[2]
    assert added == expected, added
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    cpu = usage.ru_utime + usage.ru_stime
    return f"{time.perf_counter() - start:.1f} s ({cpu:.1f} s of CPU, {megabytes:.0f} MB)"


def main() -> None:
    for shape in sys.argv[1:] or SHAPES:
        commits, benchmarks = map(int, shape.split("x"))
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["git", "init", "--quiet", folder], check=True)
            write_csv(Path(folder, "history.csv"), commits, benchmarks)
            first, again = timed_import(folder, commits * benchmarks), timed_import(folder, 0)
        print(f"{commits:,} commits x {benchmarks:,} benchmarks: {first}; again: {again}", flush=True)


if __name__ == "__main__":
    main()

"""Times `perfbot site` on large histories: python bench/dashboard.py [COMMITSxBENCHMARKS ...]"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from import_csv import write_csv

SHAPES = ["1000x100", "1000x1000"]
PERFBOT = [sys.executable, "-m", "perfbot"]


def measure(folder: Path) -> str:
    process = subprocess.Popen([*PERFBOT, "site", "site"], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, status
    memory = usage.ru_maxrss * (1 if sys.platform == "darwin" else 2**10)
    size = sum(path.stat().st_size for path in (folder / "site").rglob("*"))
    page = (folder / "site" / "index.html").stat().st_size
    return (
        f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {memory / 1e6:.0f} MB of memory; "
        f"the site has {size / 1e6:.1f} MB and index.html {page / 1e6:.2f} MB"
    )


def main() -> None:
    for shape in sys.argv[1:] or SHAPES:
        commits, benchmarks = map(int, shape.split("x"))
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["git", "init", "--quiet", folder], check=True)
            write_csv(Path(folder, "history.csv"), commits, benchmarks)
            subprocess.run([*PERFBOT, "import", "history.csv"], cwd=folder, check=True, capture_output=True)
            print(f"{commits:,} commits x {benchmarks:,} benchmarks: {measure(Path(folder))}", flush=True)


if __name__ == "__main__":
    main()

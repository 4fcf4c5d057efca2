import contextlib
import dataclasses
import itertools
import json
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from bench.calibration import neighbour, scores, tools, workloads

LOADS = ("quiet", "bursty")
TOOLS = ("asv", "perfbot", "pytest-benchmark")
# What perfbot takes to start and to report, which its budget does not count.
STARTUP_SECONDS = 1.5


@click.command()
@click.option("--workload", multiple=True, type=click.Choice(list(workloads.SOURCES)), help="Default: all.")
@click.option("--load", multiple=True, type=click.Choice(LOADS), help="Default: both.")
@click.option("--tool", multiple=True, type=click.Choice(TOOLS), help="Default: all.")
@click.option("--runs", default=5, show_default=True)
@click.option(
    "--planted", default="0,1,2,3,5,10", show_default=True, help="Each case's slowdown in percent, in halves."
)
@click.option("--threshold", default=2.0, show_default=True)
@click.option(
    "--budget", default=180.0, show_default=True, help="perfbot's seconds, or half of asv's if less."
)
@click.option("--itself", is_flag=True, help="Have perfbot compare head with itself.")
@click.option(
    "--record", type=click.Path(path_type=Path), help="Add the runs to this file, and score all of it."
)
def main(
    workload: tuple[str, ...],
    load: tuple[str, ...],
    tool: tuple[str, ...],
    record: Path | None,
    **options: Any,
) -> None:
    """Scores perfbot, tuned asv and pytest-benchmark on planted slowdowns."""
    runs = (
        [json.loads(line) for line in record.read_text().splitlines()] if record and record.exists() else []
    )
    chosen = [name for name in TOOLS if name in (["perfbot"] if options["itself"] else tool or TOOLS)]
    for name, setting in (
        itertools.product(workload or workloads.SOURCES, load or LOADS) if options["runs"] else ()
    ):
        for run in measure(name, setting, chosen, **options):
            runs.append(run)
            click.echo(f"{name}, {setting}: {run['tool']} took {run['seconds']:.0f} s", err=True)
            if record:
                with record.open("a") as file:
                    print(json.dumps(run), file=file)
    click.echo(scores.table(runs))


def measure(
    workload: str,
    load: str,
    chosen: list[str],
    runs: int,
    planted: str,
    threshold: float,
    budget: float,
    itself: bool,
) -> Iterator[dict[str, Any]]:
    sizes = [0.0 if itself else float(size) for size in planted.split(",")]
    base = "HEAD" if itself else "HEAD~1"
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        tools.prepare(folder, len(sizes))
        for number in range(runs):
            seed, allowed = random.randrange(10**9), budget
            # No tool gains from where a case stands in the suite.
            random.shuffle(sizes)
            workloads.commit_pair(folder, workload, sizes, seed)
            if "asv" in chosen and not number:
                tools.set_up_asv(folder)
            for tool in chosen:
                with neighbour.bursty(seed) if load == "bursty" else contextlib.nullcontext():
                    start = time.monotonic()
                    if tool == "perfbot":
                        answers = tools.perfbot(folder, allowed - STARTUP_SECONDS, threshold, base)
                    else:
                        answers = (tools.asv if tool == "asv" else tools.pytest_benchmark)(folder, threshold)
                    seconds = time.monotonic() - start
                allowed = min(budget, seconds / 2)
                yield {
                    **{"workload": f"{workload}, itself" if itself else workload, "load": load, "tool": tool},
                    **{"threshold": threshold, "planted": list(sizes), "seconds": seconds},
                    "answers": [dataclasses.asdict(answer) for answer in answers],
                }


main()

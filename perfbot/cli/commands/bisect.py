import sys
from typing import TYPE_CHECKING

import click

from perfbot.cli import measuring, options

if TYPE_CHECKING:
    from perfbot.measure.job import Job


@click.command()
@click.argument("good")
@click.argument("bad")
@click.option("--metric", metavar="NAME", help="Follow this metric.  [default: the worst regression]")
@click.option("--restart", is_flag=True, help="Forget the steps of an interrupted search.")
@options.output_format()
@measuring.takes_job()
def command(job: "Job", good: str, bad: str, metric: str | None, restart: bool, output_format: str) -> None:
    """Finds the commit that made a case slower.

    It follows the worst regression from GOOD to BAD. The budget is for each comparison.
    After an interruption, the same command resumes.
    """
    from perfbot.bisect.run import bisect
    from perfbot.report.bisect import render

    result = bisect(job, good, bad, metric=metric, restart=restart)
    click.echo(render(result, output_format))
    sys.exit(result.exit_status)

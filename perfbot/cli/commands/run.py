import sys
from typing import TYPE_CHECKING

import click

from perfbot.cli import measuring, options

if TYPE_CHECKING:
    from perfbot.measure.job import Job


@click.command()
@click.argument("revision", metavar="[REV]", required=False)
@options.output_format()
@measuring.takes_job()
def command(job: "Job", revision: str | None, output_format: str) -> None:
    """Measures one commit, and stores the result.

    REV defaults to the working tree, uncommitted changes included.
    """
    from perfbot.cli.output import wants_color
    from perfbot.records import exit_status
    from perfbot.report import render

    run = job.run(revision)
    click.echo(render(run, output_format, color=wants_color()))
    sys.exit(exit_status(run))

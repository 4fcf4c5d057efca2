import sys
from typing import TYPE_CHECKING

import click

from perfbot.cli import measuring, options

if TYPE_CHECKING:
    from perfbot.measure.job import Job


@click.command()
@click.argument("base")
@click.argument("head", required=False)
@click.option("--no-merge-base", is_flag=True, help="Compare with BASE itself.")
@options.output_format()
@measuring.takes_job()
def command(job: "Job", base: str, head: str | None, no_merge_base: bool, output_format: str) -> None:
    """Measures HEAD against its merge base with BASE, and stores both.

    HEAD defaults to the working tree, uncommitted changes included.
    """
    from perfbot.cli.output import show
    from perfbot.errors import PerfbotError
    from perfbot.records import exit_status

    root, template = job.repository.root, None
    if job.settings.template and output_format == "markdown":
        template = root / job.settings.template
        if not template.is_file():
            raise PerfbotError(f"The template {job.settings.template} does not exist. Correct the setting.")
    comparison = job.compare(base, head, merge_base=not no_merge_base)
    show([comparison], output_format, root, template)
    sys.exit(exit_status(comparison))

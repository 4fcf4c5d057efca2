import click

from perfbot.cli import measuring, options


@click.command()
@click.option("-k", "keyword", metavar="TEXT", help="Try your own cases whose id holds this text.")
@click.option(
    "--budget",
    type=float,
    default=10,
    callback=measuring.positive,
    metavar="SECONDS",
    show_default=True,
    help="For the comparison of a commit with itself.",
)
@options.output_format()
def command(keyword: str | None, budget: float, output_format: str) -> None:
    """Says what on this machine will spoil a measurement.

    It also compares a commit with itself, to find the smallest change that can be seen here.
    """
    import logging

    from perfbot.doctor import checks, sensitivity
    from perfbot.measure import machine
    from perfbot.report import doctor

    found = checks.run_all()
    logging.getLogger(__name__).info(f"Comparing a commit with itself for {budget:g} s.")
    click.echo(
        doctor.render(machine.describe(), found, sensitivity.measure(keyword, budget), budget, output_format)
    )

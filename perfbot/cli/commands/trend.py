"""`perfbot trend`"""

import click

from perfbot.cli import options

INCLUDE = ["dirty", "overridden", "pull_request", "merge_group", "dispatch", "other_branch", "all"]


@click.command("trend")
@click.argument("commits", metavar="[FROM..TO]", required=False)
@options.keyword
@click.option("--metric", metavar="NAME", help="Keep one metric, such as latency.")
@click.option("--machine", metavar="NAME", help="Keep one machine.")
@click.option("--branch", metavar="NAME", help="Follow this branch.  [default: the one checked out]")
@click.option("--since", metavar="WHEN", help="Start at this tag, commit or date (2026-01-31).")
@click.option("--until", metavar="WHEN", help="End at this tag, commit or date.")
@click.option(
    "--include", type=click.Choice(INCLUDE), multiple=True, help="Add runs that are left out. Repeatable."
)
@click.option(
    "--threshold",
    type=float,
    metavar="PERCENT",
    help="The smallest change to list.  [default: a quarter of the threshold setting]",
)
@options.output_format("csv")
def command(
    commits: str | None,
    keyword: str | None,
    metric: str | None,
    machine: str | None,
    branch: str | None,
    since: str | None,
    until: str | None,
    include: tuple[str, ...],
    threshold: float | None,
    output_format: str,
) -> None:
    """Show history and its change points.

    FROM..TO is short for --since FROM --branch TO. The exit status is 0 whatever history holds.
    """
    from perfbot import history
    from perfbot.report.trend import render

    if commits:
        start, dots, end = commits.partition("..")
        if not dots or end.startswith("."):
            raise click.UsageError(f"{commits!r} is not a range such as v1.0..main. To pick cases, use -k.")
        if (start and since) or (end and branch):
            raise click.UsageError("FROM..TO stands for --since and --branch. Give each only once.")
        since, branch = start or since, end or branch
    found = history.trend(
        keyword=keyword,
        metric=metric,
        machine=machine,
        branch=branch,
        since=since,
        until=until,
        include=include,
        threshold=threshold,
    )
    click.echo(render(found, output_format))

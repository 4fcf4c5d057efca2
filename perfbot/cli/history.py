"""The commands for stored results."""

import gc
import re
from pathlib import Path
from typing import Any

import click

from perfbot.cli import options
from perfbot.errors import PerfbotError, suggest
from perfbot.logs import LOG

by_keyword = click.option("-k", "keyword", metavar="TEXT", help="Keep the cases whose id holds this text.")
by_metric = click.option("--metric", metavar="NAME", help="Keep one metric, such as latency.")
by_machine = click.option("--machine", metavar="NAME", help="Keep one machine.")
since = click.option("--since", metavar="WHEN", help="Start at this tag, commit or date (2026-01-31).")
until = click.option("--until", metavar="WHEN", help="End at this tag, commit or date.")
with_all = click.option("--all", "show_all", is_flag=True, help="List every row, not only what changed.")
on_branch = click.option(
    "--branch", metavar="NAME", help="Follow this branch.  [default: the one checked out]"
)


@click.command("trend")
@click.argument("commits", metavar="[FROM..TO]", required=False)
@by_keyword
@by_metric
@by_machine
@on_branch
@since
@until
@click.option(
    "--include",
    type=click.Choice(
        ["dirty", "overridden", "pull_request", "merge_group", "dispatch", "other_branch", "all"]
    ),
    multiple=True,
    help="Add runs that are left out. Repeatable.",
)
@click.option(
    "--threshold",
    type=float,
    metavar="PERCENT",
    help="The smallest change to list.  [default: a quarter of the threshold setting]",
)
@options.output_format("csv")
@with_all
def trend_command(commits: str | None, output_format: str, show_all: bool, **filters: Any) -> None:
    """Show history and its change points.

    FROM..TO is short for --since FROM --branch TO. The exit status is 0 whatever history holds.
    """
    from perfbot import history
    from perfbot.report.trend import render

    if commits:
        start, dots, end = commits.partition("..")
        if not dots or end.startswith("."):
            raise click.UsageError(f"{commits!r} is not a range such as v1.0..main. To pick cases, use -k.")
        if (start and filters["since"]) or (end and filters["branch"]):
            raise click.UsageError("FROM..TO stands for --since and --branch. Give each only once.")
        filters.update(since=start or filters["since"], branch=end or filters["branch"])
    click.echo(render(history.trend(**filters), output_format, show_all=show_all))


@click.command("diff")
@click.argument("old")
@click.argument("new", required=False)
@by_keyword
@by_metric
@by_machine
@options.output_format()
@with_all
def diff_command(
    old: str, new: str | None, output_format: str, show_all: bool, **filters: str | None
) -> None:
    """Shows what changed between two commits or tags, from stored results.

    NEW defaults to the newest commit of this branch, and OLD..NEW works too. It measures nothing, and the exit
    status is 0 whatever changed.
    """
    from perfbot.git import Repository
    from perfbot.history.difference import between
    from perfbot.report.trend import render_difference

    if new is None and ".." in old:
        old, new = re.split(r"\.{2,3}", old, maxsplit=1)
    difference = between(Repository.find(), old or "HEAD", new or None, **filters)
    click.echo(render_difference(difference, output_format, show_all=show_all))


@click.command("variants")
@by_keyword
@click.option("--metric", metavar="NAME", help="Rank by this metric.  [default: latency, where there is one]")
@by_machine
@on_branch
@until
@options.output_format()
def variants_command(metric: str | None, output_format: str, **filters: Any) -> None:
    """Shows each benchmark's variants side by side on each machine, from stored results."""
    from perfbot import history
    from perfbot.report import variants

    series = history.trend(**filters).series
    known = {one.metric for one in series}
    if metric and known and metric not in known:
        raise PerfbotError(f"No matching case has the metric {metric!r}. {suggest(metric, known)}")
    click.echo(variants.render(variants.compare(series, metric), output_format))


@click.command("sql")
@click.argument("query")
@options.output_format("csv")
def sql_command(query: str, output_format: str) -> None:
    """Runs a read-only SQL query on the stored results.

    \b
    results    each run, case and metric: its value, and its paired change
    outcomes   each run and case: ok, over_limit, failed, wrong_output or skipped, and why
    libraries  each run and library: its version

    `pragma table_info(results)` lists a view's columns.
    """
    from perfbot.git import Repository
    from perfbot.report import tables
    from perfbot.store import Store

    if not query.strip(" \t\r\n;"):
        raise PerfbotError('The query is empty. Try `perfbot sql "select * from results limit 10"`.')
    rows = Store(Repository.find().project).query(query)
    headers = rows[0].keys() if rows else []
    if rows or output_format == "json":
        click.echo(tables.render(headers, rows, output_format), color=True)
    else:
        LOG.info("The query gave no rows.")


@click.command("site")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@on_branch
@since
@click.option(
    "--repository-url", metavar="URL", help="The web page that commits link to.  [default: from origin]"
)
def site_command(folder: Path, **choices: str | None) -> None:
    """Writes the static dashboard of the stored history.

    Open DIR/index.html in a browser, or publish DIR. Other files in DIR are left alone.
    """
    from perfbot.git import Repository
    from perfbot.report import site

    click.echo(site.write(Repository.find(), folder, **choices))


def _name(_context: click.Context, _option: click.Parameter, value: str | None) -> str | None:
    if value is not None and not (value.strip() and value.isprintable()):
        raise click.BadParameter("it must be printable text, and not empty.")
    return value


@click.command("import")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--commit", metavar="REV", help="The commit of results that name none.")
@click.option("--machine", metavar="NAME", callback=_name, help="Store the results under this machine.")
@click.option("--unit", metavar="UNIT", callback=_name, help="CSV: the unit of rows that give none.")
@click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="CSV: how to read 01/02/2024.")
@click.option("--decimal", type=click.Choice(["point", "comma"]), help="CSV: the decimal mark of the values.")
@click.option(
    "--param",
    "param_columns",
    metavar="COLUMN",
    multiple=True,
    help="CSV: a column that is a parameter of the benchmarks. Repeatable.",
)
@click.option(
    "--ignore",
    "ignored_columns",
    metavar="COLUMN",
    multiple=True,
    help="CSV: a column that differs between reruns of one case. Repeatable.",
)
@click.option("--skip-invalid", is_flag=True, help="CSV: leave out invalid rows instead of stopping.")
@options.output_format()
def import_command(paths: tuple[Path, ...], output_format: str, **choices: Any) -> None:
    """Takes in other tools' results, from files or folders.

    It reads github-action-benchmark's data.js, asv, pytest-benchmark, optimum-benchmark, Google Benchmark,
    transformers' benchmark_v2, and CSV with the columns commit,date,benchmark,value,unit. The format is
    detected. Only results that the store lacks are added, and nothing is if any file is broken.
    """
    from perfbot.git import Repository
    from perfbot.importers import Options, import_paths
    from perfbot.report.imported import render

    # The collector would walk a million results again and again, and they hold no cycles.
    gc.disable()
    summary = import_paths(Repository.find(), paths, Options(**choices))
    for warning in summary.warnings:
        LOG.warning("%s", warning)
    click.echo(render(summary, output_format))


@click.command("sync")
def sync_command() -> None:
    """Exchanges stored runs with the data branch of `origin`.

    Takes the runs that this clone lacks or holds damaged. Sends imports, and clean runs of commits that origin has.
    """
    from perfbot import settings
    from perfbot.git import Repository
    from perfbot.github.actions import git_credentials
    from perfbot.store.branch import sync

    repository = Repository.find()
    name = settings.load(repository.project).github.data_branch
    with git_credentials():
        received, sent = sync(repository, name)
    click.echo(
        f"Received {received} run{'' if received == 1 else 's'} from origin's {name}, and sent {sent}."
    )

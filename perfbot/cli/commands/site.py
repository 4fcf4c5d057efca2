from pathlib import Path

import click


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--branch", metavar="NAME", help="Follow this branch.  [default: the one checked out]")
@click.option("--since", metavar="WHEN", help="Start at this tag, commit or date (2026-01-31).")
@click.option(
    "--repository-url", metavar="URL", help="The web page that commits link to.  [default: from origin]"
)
def command(folder: Path, branch: str | None, since: str | None, repository_url: str | None) -> None:
    """Writes the static dashboard of the stored history.

    Open DIR/index.html in a browser, or publish DIR. Other files in DIR are left alone.
    """
    from perfbot.git import Repository
    from perfbot.report import site

    click.echo(
        site.write(Repository.find(), folder, branch=branch, since=since, repository_url=repository_url)
    )

"""The commands that set a project or a machine up."""

import importlib
import json
import sys
from pathlib import Path

import click

from perfbot import logs
from perfbot.cli import options


@click.command("init")
@click.option(
    "--runner",
    "runners",
    multiple=True,
    metavar="cuda|mac|hosted",
    help="A machine to measure on. Repeatable. KIND:NAME names a second one of a kind. Default: hosted.",
)
@click.option(
    "--source",
    metavar="OWNER/REPO@SHA",
    help="Where perfbot's own workflows live. Default: as yours have it, or where it was installed from.",
)
@click.option("--pages", is_flag=True, help="Publish the dashboard on GitHub Pages.")
@click.option("--watch", is_flag=True, help="Bisect new slowdowns in history each night.")
@click.option("--counts-only", is_flag=True, help="These machines count, and time nothing.")
def init_command(runners: tuple[str, ...], source: str | None, **wanted: bool) -> None:
    """Writes settings, a first benchmark and the workflows. Run again, it adds to them and keeps your edits."""
    from perfbot.github.init import scaffold

    for line in scaffold.write(scaffold.project_here(), runners, source, **wanted):
        click.echo(line)


@click.command("doctor")
@click.option(
    "-k",
    "keyword",
    metavar="TEXT",
    help="Try your own cases whose id holds this text. With --selftest, only those checks.",
)
@click.option(
    "--selftest", is_flag=True, help="Plant known changes on this machine's device, and check the answers."
)
@click.option("--python", metavar="PATH", help="For --selftest: the interpreter that has your frameworks.")
@click.option(
    "--budget",
    type=float,
    default=10,
    callback=options.positive,
    metavar="SECONDS",
    show_default=True,
    help="For the comparison of a commit with itself.",
)
@options.output_format()
def doctor_command(
    keyword: str | None, selftest: bool, python: str | None, budget: float, output_format: str
) -> None:
    """Says what on this machine will spoil a measurement.

    It also compares a commit with itself, to find the smallest change that can be seen here.
    --selftest exits 1 if perfbot reads a planted change wrongly.
    """
    from perfbot import variants
    from perfbot.doctor import checks, report, sensitivity
    from perfbot.doctor.selftest import run
    from perfbot.measure import machine

    if selftest:
        result = run(variants.names(), keyword, python)
        click.echo(report.render_selftest(result, output_format))
        sys.exit(any(answer.state == "wrong" for answer in result.checks))
    if python:
        raise click.UsageError("--python goes with --selftest. Otherwise the `python` setting decides.")
    found = checks.run_all()
    logs.LOG.info(f"Comparing a commit with itself for {budget:g} s.")
    click.echo(
        report.render(machine.describe(), found, sensitivity.measure(keyword, budget), budget, output_format)
    )


def _environment_command(variant: str, summary: str) -> click.Command:
    folder = f".venv-{variant}"

    @click.command(
        variant, help=f"{summary}\n\nIt goes in DIR, by default {folder}. Prints the setting that names it."
    )
    @click.argument("folder", metavar="[DIR]", default=folder, type=click.Path(path_type=Path))
    def command(folder: Path) -> None:
        python = importlib.import_module(f"perfbot.variants.{variant}.environment").build(folder)
        click.echo("The environment is ready. Add this to perfbot.toml:\n", err=True)
        click.echo(f"[interpreters]\n{variant} = {json.dumps(str(python), ensure_ascii=False)}")

    return command


openvino_command = _environment_command(
    "openvino", "Builds the environment that the openvino variants run in."
)
mpact_command = _environment_command(
    "mpact", "Builds the environment that the mpact variant runs in. Needs micromamba, mamba or conda."
)

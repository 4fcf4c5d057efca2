"""The commands that run benchmarks, and `report`, which renders what they saved."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from perfbot import logs
from perfbot.cli import options
from perfbot.cli.options import ACCEPT_OUTPUT, JUDGING, RUNNING, SELECTING, SHOW_ALL, STORING, add
from perfbot.errors import Exit, Interrupted, PerfbotError

if TYPE_CHECKING:
    from perfbot.records import Comparison, Run

OUTPUT = options.output_format()
PROFILE_FILE = click.option(
    "--profile",
    type=click.Path(dir_okay=False, writable=True),
    help="Where to write the profile for speedscope. [default: in .perfbot/profiles/]",
)
TWO_COMMITS = [
    click.argument("base"),
    click.argument("head", required=False),
    click.option("--no-merge-base", is_flag=True, help="Compare with BASE itself."),
    click.option("--base-with", multiple=True, metavar="REQ", help="Install this for base only. Repeatable."),
    click.option("--head-with", multiple=True, metavar="REQ", help="Install this for head only. Repeatable."),
    click.option("--base-python", metavar="PATH", help="The interpreter that base runs on."),
    click.option("--head-python", metavar="PATH", help="The interpreter that head runs on."),
]


@click.command("compare")
@click.option(
    "--affected/--all",
    default=None,
    help="Measure only what the diff can have changed, or measure and list every case.  [default: the setting]",
)
@add(*TWO_COMMITS, OUTPUT, *SELECTING, *JUDGING, *STORING, ACCEPT_OUTPUT)
def compare_command(no_merge_base: bool, output_format: str, **given: Any) -> None:
    """Measures HEAD against its merge base with BASE, and stores both.

    HEAD defaults to the working tree, uncommitted changes included.
    """
    from perfbot import api

    template = _configured_template(output_format)
    comparison = _even_if_interrupted(api.compare, merge_base=not no_merge_base, **given)
    _conclude(comparison, output_format, given["affected"] is False, template)


@click.command("run")
@click.argument("rev", required=False)
@add(OUTPUT, SHOW_ALL, *SELECTING, *JUDGING, *STORING)
def run_command(output_format: str, show_all: bool, **given: Any) -> None:
    """Measures one commit, and stores the result.

    REV defaults to the working tree, uncommitted changes included.
    """
    from perfbot import api
    from perfbot.records import FAILURES

    run = _even_if_interrupted(api.run, **given)
    _show(run, output_format, show_all)
    outcomes = {case.outcome for case in run.cases}
    failed = not outcomes.isdisjoint(FAILURES)
    sys.exit(Exit.of(interrupted=run.interrupted, failed=failed, regressed="over_limit" in outcomes))


@click.command("versus")
@click.argument("a")
@click.argument("b")
@click.argument("rev", required=False)
@add(OUTPUT, SHOW_ALL, *RUNNING, *JUDGING, ACCEPT_OUTPUT)
def versus_command(output_format: str, show_all: bool, **given: Any) -> None:
    """Says whether case B is faster than case A, and checks that their outputs agree.

    Each is an id from `perfbot list`, or a part that only one id holds. A runs as base and B as head,
    both at REV or in the working tree. Nothing is stored.
    """
    from perfbot import api

    _conclude(_even_if_interrupted(api.versus, **given), output_format, show_all)


@click.command("backfill")
@click.argument("commits", metavar="OLD..NEW")
@click.option("--restart", is_flag=True, help="Measure again what an earlier backfill has stored.")
@add(OUTPUT, SHOW_ALL, *SELECTING, *JUDGING, *STORING)
def backfill_command(show_all: bool, output_format: str, **given: Any) -> None:
    """Measures each first-parent commit after OLD with its parent, into history.

    It uses the working tree's benchmarks and settings, and goes on past commits that cannot run.
    The budget is for each pair. After an interruption, the same command resumes.
    """
    from perfbot import api
    from perfbot.report.backfill import render

    result = _even_if_interrupted(api.backfill, **given)
    click.echo(render(result, output_format, show_all=show_all))
    nothing_ran = all(one.outcome == "failed" for one in result.commits)
    sys.exit(Exit.of(interrupted=result.interrupted, incomplete=nothing_ran))


@click.command("list")
@add(OUTPUT, *SELECTING)
def list_command(output_format: str, **given: Any) -> None:
    """Shows the cases, and whether each can run here."""
    from perfbot import api
    from perfbot.measure.results import identity
    from perfbot.measure.workspace.workspace import open_workspace
    from perfbot.records import FORMAT, to_json
    from perfbot.report import tables

    with (
        api.open_job(".", given) as job,
        open_workspace(job.repository, job.settings, job.selection, None) as space,
    ):
        for warning in dict.fromkeys(space.head.warnings):
            logs.LOG.warning(warning)
    cases, rows = [], []
    for spec in space.specs:
        problem = spec.broken or spec.unavailable
        cases.append({**identity(spec), "file": spec.file, "runnable": not problem, "reason": problem})
        rows.append(
            (tables.Code(spec.id), spec.file, f"no: {problem}" if problem else f"yes, on {spec.devices[0]}")
        )
    if output_format == "json":
        click.echo(to_json({"format": FORMAT, "cases": cases}))
    else:
        click.echo(tables.render(("case", "file", "runs here"), rows, output_format))
    sys.exit(Exit.FAILURE if any(spec.broken for spec in space.specs) else Exit.OK)


@click.command("explain")
@add(PROFILE_FILE, *TWO_COMMITS, OUTPUT, *SELECTING, *JUDGING)
def explain_command(no_merge_base: bool, output_format: str, **given: Any) -> None:
    """Says where in the code HEAD spends more or less time than its merge base with BASE.

    HEAD defaults to the working tree, uncommitted changes included.
    """
    from perfbot import api

    _show_profiles(api.explain(merge_base=not no_merge_base, progress=True, **given), output_format)


@click.command("profile")
@click.argument("rev", required=False)
@add(PROFILE_FILE, OUTPUT, *SELECTING, *JUDGING)
def profile_command(output_format: str, **given: Any) -> None:
    """Shows the functions and operators that take the most time in one commit.

    REV defaults to the working tree, uncommitted changes included.
    """
    from perfbot import api

    _show_profiles(api.profile(progress=True, **given), output_format)


@click.command("bisect")
@click.argument("good")
@click.argument("bad")
@click.option("--package", metavar="NAME", help="Search this package's releases. GOOD and BAD are versions.")
@click.option("--metric", metavar="NAME", help="Follow this metric.  [default: the worst regression]")
@click.option("--restart", is_flag=True, help="Forget the steps of an interrupted search.")
@add(OUTPUT, *SELECTING, *JUDGING, *STORING, ACCEPT_OUTPUT)
def bisect_command(output_format: str, **given: Any) -> None:
    """Finds the commit, or the release of a package, that made a case slower.

    It follows the worst regression from GOOD to BAD. The budget is for each comparison.
    After an interruption, the same command resumes.
    """
    from perfbot import api
    from perfbot.report.bisect import render

    result = api.bisect(progress=True, **given)
    click.echo(render(result, output_format))
    sys.exit(Exit.of(failed=result.outcome == "failed", regressed=result.is_regression))


@click.command("report")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@add(OUTPUT, SHOW_ALL)
@click.option("--template", type=click.Path(path_type=Path), help="A Jinja template for the Markdown report.")
def report_command(
    files: tuple[Path, ...], output_format: str, show_all: bool, template: Path | None
) -> None:
    """Renders saved results of `compare --format json`.

    Several files make one report: shards are joined, and each machine gets a section.
    The Markdown report is the pull request's comment.
    """
    from perfbot import records
    from perfbot.report.comparison import merge

    if template and output_format != "markdown":
        raise PerfbotError("--template shapes the Markdown report. Add --format markdown.")
    comparisons = [records.read(file, records.Comparison) for file in files]
    _show(comparisons, output_format, show_all, template or _configured_template(output_format))
    sys.exit(merge.exit_status(merge.merge(comparisons)))


def _even_if_interrupted(measure: Callable[..., Any], **given: Any) -> Any:
    """After Ctrl-C, what was measured is still worth a report."""
    try:
        return measure(progress=True, **given)
    except Interrupted as interruption:
        return interruption.result


def _conclude(comparison: "Comparison", *how: Any) -> None:
    """Show it as `_show` does, and exit."""
    from perfbot import passing

    _show([comparison], *how)
    sys.exit(Exit.INTERRUPTED if comparison.interrupted else passing.status([comparison]))


def _show_profiles(result: Any, output_format: str) -> None:
    from perfbot.report.explain import render

    click.echo(render(result, output_format))
    outcomes = {case.outcome for case in result.cases}
    sys.exit(Exit.of(failed="failed" in outcomes, incomplete="not_reached" in outcomes))


def _configured_template(output_format: str) -> Path | None:
    from perfbot import settings
    from perfbot.git import project_folder

    root = project_folder()
    if output_format != "markdown" or not (name := settings.load(root).template):
        return None
    if not (root / name).is_file():
        raise PerfbotError(f"The template {name} does not exist. Correct the setting.")
    return root / name


def _show(
    result: "Run | list[Comparison]", output_format: str, show_all: bool, template: Path | None = None
) -> None:
    from perfbot.git import project_folder
    from perfbot.report import render

    root, history = project_folder(), None
    if isinstance(result, list) and output_format != "json" and (root / ".perfbot" / "runs").is_dir():
        from perfbot.history import recent

        history = recent(root, result)
    # click drops the colours where the output is no terminal.
    color = not os.environ.get("NO_COLOR")
    click.echo(
        render(result, output_format, template=template, history=history, show_all=show_all, color=color)
    )

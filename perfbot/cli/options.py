"""Options that several commands share. Their names are those of `perfbot.api.Options`."""

import io
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])
SOURCES = ["local", "push", "backfill", "pull_request", "merge_group", "dispatch"]


def positive(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 < value <= 1e7:
        raise click.BadParameter("give a number above 0, up to 10,000,000.")
    return value


def _overrides(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> dict[str, Any]:
    from perfbot.settings import parse_overrides

    return parse_overrides(values)


def _prepare_output(_: click.Context, __: click.Parameter, output_format: str) -> str:
    """Text is for a terminal, in its encoding. The other formats are for programs, which expect UTF-8."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if output_format == "text" else "utf-8", errors="replace")
    return output_format


RUNNING = [
    click.option(
        "--set",
        "overrides",
        multiple=True,
        metavar="KEY=VALUE",
        callback=_overrides,
        help="Change a parameter. A JSON list gives several cases. Repeatable.",
    ),
    click.option("--python", metavar="PATH", help="The interpreter that workers use."),
    click.option(
        "--timeout", type=float, callback=positive, metavar="SECONDS", help="The limit for one step."
    ),
]
SELECTING = [
    click.option(
        "-k",
        "keyword",
        multiple=True,
        metavar="TEXT",
        help="Keep the cases whose id holds this text. Repeatable.",
    ),
    click.option("--variant", multiple=True, metavar="NAME", help="Keep this variant. Repeatable."),
    click.option("--subset", metavar="NAME", help="Keep the cases of this named subset."),
    click.option("--shard", metavar="I/N", help="Keep the Ith of N parts of the cases."),
    *RUNNING,
]
JUDGING = [
    click.option(
        "--require-device",
        type=click.Choice(["cuda", "mps", "cpu"]),
        help="Exit 2 unless it is there and used.",
    ),
    click.option(
        "--benchmarks-from",
        metavar="REV",
        help="Take the benchmarks and settings from this commit; `.` is the working tree.",
    ),
    click.option(
        "--budget", type=float, callback=positive, metavar="SECONDS", help="The limit for all of it."
    ),
    click.option(
        "--threshold",
        type=float,
        callback=positive,
        metavar="PERCENT",
        help="The smallest change to report.",
    ),
]
ACCEPT_OUTPUT = click.option(
    "--accept-output", is_flag=True, help="Judge the speed of a case whose output differs from base's."
)
SHOW_ALL = click.option(
    "--all", "show_all", is_flag=True, help="List everything, and not only what fits on a screen."
)
STORING = [
    click.option("--counts-only", is_flag=True, help="Count and check outputs, and time nothing."),
    click.option("--require", multiple=True, metavar="VARIANT", help="Fail if it is skipped. Repeatable."),
    click.option("--machine", metavar="NAME", help="The name that results are kept under."),
    click.option("--source", type=click.Choice(SOURCES), help="What started this run."),
    click.option("--branch", metavar="NAME", help="The branch that the commit is on."),
]


def add(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def output_format(*extra: str) -> Callable[[Command], Command]:
    return click.option(
        "--format",
        "output_format",
        type=click.Choice(["text", "markdown", "json", *extra]),
        default="text",
        show_default=True,
        callback=_prepare_output,
        help="How to write the report to standard output.",
    )

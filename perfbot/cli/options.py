"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


def output_format(*extra: str) -> Callable[[Command], Command]:
    return click.option(
        "--format",
        "output_format",
        type=click.Choice(["text", "markdown", "json", *extra]),
        default="text",
        show_default=True,
        help="How to write the report to standard output.",
    )


keyword = click.option("-k", "keyword", metavar="TEXT", help="Keep the cases whose id holds this text.")

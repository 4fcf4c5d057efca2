"""Writes a report to standard output."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from perfbot.records import Comparison
from perfbot.report import render


def wants_color() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def show(comparisons: Sequence[Comparison], output_format: str, root: Path, template: Path | None) -> None:
    history = None
    if output_format != "json" and (root / ".perfbot" / "runs").is_dir():
        from perfbot.history import recent

        history = recent(root, comparisons)
    click.echo(render(comparisons, output_format, template=template, history=history, color=wants_color()))

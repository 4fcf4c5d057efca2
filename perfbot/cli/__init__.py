"""The `perfbot` command. Every file in `commands/` is a subcommand."""

import importlib
import logging
import pkgutil
import sys
from typing import Any

import click

from perfbot import __version__
from perfbot.cli import commands
from perfbot.errors import Exit, PerfbotError, suggest


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        # A trailing underscore keeps a file's name clear of Python's own words.
        return sorted(module.name.rstrip("_") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module in pkgutil.iter_modules(commands.__path__):
            if module.name.rstrip("_") == cmd_name:
                return importlib.import_module(f"{commands.__name__}.{module.name}").command
        if not cmd_name.startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"No such command {cmd_name!r}. {suggest(cmd_name, self.list_commands(ctx))}")
        return None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            sys.exit(Exit.INTERRUPTED)
        except BrokenPipeError:
            raise
        except (PerfbotError, OSError) as error:
            click.echo(f"error: {error}", err=True)
            sys.exit(Exit.CANNOT_RUN)
        except (click.ClickException, click.exceptions.Exit, click.Abort):
            raise
        except Exception:
            # Python's own status for a crash is 1, which would read as a regression.
            logging.getLogger("perfbot").exception("perfbot has a bug. Please report this traceback.")
            sys.exit(Exit.CANNOT_RUN)


class StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # Looked up each time: a progress bar replaces the stream while it is showing.
        print(prefix + self.format(record), file=sys.stderr, flush=True)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="perfbot")
def main() -> None:
    """Tracks the performance of ML models commit by commit.

    Exit status: 0 nothing to act on, 1 a regression, 2 the command could not do its job,
    3 a benchmark failed or gave wrong output.
    """
    log = logging.getLogger("perfbot")
    log.handlers = [StandardError()]
    log.setLevel(logging.INFO)
    log.propagate = False

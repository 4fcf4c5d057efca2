"""The `perfbot` command. Heavy imports stay inside each command's function, so that `--help` is quick."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from typing import Any

import click

from perfbot import __version__, logs
from perfbot.cli import github, history, measure, setup
from perfbot.errors import Exit, PerfbotError, suggest


class Commands(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands and not cmd_name.startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"No such command {cmd_name!r}. {suggest(cmd_name, self.commands)}")
        return self.commands.get(cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        with logs.without_workflow_commands(), logs.on_standard_error(), _terminating_gently():
            try:
                return super().invoke(ctx)
            except KeyboardInterrupt:
                click.echo("Interrupted.", err=True)
                sys.exit(Exit.INTERRUPTED)
            except (BrokenPipeError, click.ClickException, click.exceptions.Exit, click.Abort):
                raise
            except (PerfbotError, OSError) as error:
                logs.LOG.error("%s", error)
            except Exception:
                # Python's own status for a crash is 1, which would read as a regression.
                logs.LOG.exception("perfbot has a bug. Please report this traceback.")
            sys.exit(Exit.CANNOT_RUN)


@contextlib.contextmanager
def _terminating_gently() -> Iterator[None]:
    """Treats a cancelled job or a closed terminal like Ctrl-C."""
    with contextlib.ExitStack() as stack:
        for number in (signal.SIGTERM, signal.SIGHUP):
            # Only the main thread may set a handler.
            with contextlib.suppress(ValueError):
                if signal.getsignal(number) == signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="perfbot")
def main() -> None:
    """Tracks the performance of ML models commit by commit.

    Exit status: 0 nothing to act on, 1 a regression or a removed case, 2 something was not checked
    or the command could not do its job, 3 a benchmark failed or gave wrong output.
    """


main.add_command(github.command)
for module in (measure, history, setup):
    for value in vars(module).values():
        if isinstance(value, click.Command):
            main.add_command(value)

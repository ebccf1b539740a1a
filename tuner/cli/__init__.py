"""The command line. It parses and prints; the API does the work.

Commands import the API inside their bodies, so that `--help` needs none of it.
"""

import logging
import signal
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from tiletune.cli import (
    analysis,
    compiling,
    defaults,
    dispatches,
    explaining,
    exporting,
    importing,
    inspection,
    queries,
    specs,
    tuning,
)
from tiletune.cli.output import notify
from tiletune.cli.streams import forgiving_streams
from tiletune.common.errors import InputError, NoResultError, TiletuneError

# These say what to work on, so whoever repeats one wants both, and not the last.
_SUBJECTS = ("--target", "--shape", "--dtype", "--config", "--dispatch")


class _Commands(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        words = [each.partition("=")[0] for each in rest]
        for option in command.params if command else ():
            flag = option.opts[0]
            if flag in _SUBJECTS and not option.multiple and words.count(flag) > 1:
                raise InputError(f"{name} takes one {flag}. Run the command once for each.")
        return name, command, rest


app = typer.Typer(
    cls=_Commands,
    help="Find the fastest legal config of a GPU kernel, verify it, store it and export it.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS = (
    inspection,
    compiling,
    tuning,
    queries,
    explaining,
    analysis,
    importing,
    defaults,
    exporting,
    dispatches,
    specs,
)
for module in _COMMANDS:
    app.add_typer(module.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tiletune {version('tiletune')}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True),
) -> None:
    pass


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notify(record.getMessage())


def main() -> None:
    log = logging.getLogger("tiletune")
    log.setLevel(logging.INFO)
    log.addHandler(_Notices())
    # A scheduler's polite kill ends a run as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with forgiving_streams():
            app(prog_name="tiletune")
    except TiletuneError as error:
        is_empty = isinstance(error, NoResultError)
        with forgiving_streams():
            notify(str(error) if is_empty else f"Error: {error}")
        sys.exit(1 if is_empty else 2)

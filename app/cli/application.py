"""The table of commands."""

import io
import sys
from typing import Annotated

import typer
from rich.markup import escape

from weighbridge.app.client.engine_choice import FORMS
from weighbridge.app.present import text

from . import runner
from .commands.adapters import merge, repair, spectrum
from .commands.check import check
from .commands.checkpoints import consolidate, diff, inspect, load, sample, stats
from .commands.doctor import doctor
from .commands.fit import fit
from .commands.score import score
from .commands.selftest import selftest
from .commands.sweep import sweep
from .examples import EXAMPLES, epilog
from .options import PATH_HELP

cli = typer.Typer(context_settings={"help_option_names": ["-h", "--help"]})


def _show_version(asked: bool) -> None:
    if asked:
        print(f"weighbridge {text.version()}")
        raise typer.Exit


@cli.callback(epilog=epilog(*(EXAMPLES[name][0] for name in ("check", "repair", "fit"))))
def _start(
    context: typer.Context,
    _version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
    _engine: Annotated[
        str | None, typer.Option("--engine", metavar="ENGINE", help=f"With any command: {escape(FORMS)}.")
    ] = None,
) -> None:
    """Check checkpoints and adapters, and size a training step, before you spend GPU hours.

    `weighbridge [PATH]` opens the window. Exit status: 0 fine, 1 an error was found, 2 wrong usage.
    """
    context.call_on_close(runner.close)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A terminal that is not UTF-8 should not end in a traceback.
            stream.reconfigure(errors="backslashreplace")


@cli.command("open", epilog=epilog(*EXAMPLES["open"]))
def open_window(
    paths: Annotated[list[str] | None, typer.Argument(metavar="[PATH]...", help=PATH_HELP)] = None,
) -> None:
    """Open the window on a model, an adapter, or saved runs."""
    from weighbridge.app.window.launch import launch

    raise typer.Exit(launch(paths or []))


for _command in (
    sample,
    inspect,
    check,
    load,
    stats,
    spectrum,
    consolidate,
    diff,
    repair,
    merge,
    score,
    sweep,
    fit,
    selftest,
    doctor,
):
    cli.command(epilog=epilog(*EXAMPLES[_command.__name__]))(_command)

"""The table of commands."""

import io
import sys
from typing import Annotated

import typer
from rich.markup import escape

from .. import text
from ..engines import FORMS
from . import runner
from .adapter_commands import merge, repair, spectrum
from .check_command import check
from .checkpoint_commands import consolidate, diff, inspect, load, sample, stats
from .doctor_command import doctor
from .examples import EXAMPLES, epilog
from .fit_command import fit
from .options import PATH_HELP
from .score_command import score
from .selftest_command import selftest
from .sweep_command import sweep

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
    from ..window.launch import launch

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

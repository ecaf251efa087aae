"""The `record` command."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from weighbridge.engine.api.errors import CannotWrite, TargetExists
from weighbridge.engine.recording.format import SUFFIX
from weighbridge.engine.recording.launch import recording_environment
from weighbridge.engine.util.escaping import printable

DEFAULT_PARENT = Path("weighbridge-runs")
CANNOT_RUN, NOT_FOUND = 126, 127
"""The exit statuses that a shell gives for the same failures."""


def record(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The training command, as it is.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help=f"The recording's folder. By default it is a new one in {DEFAULT_PARENT}."),
    ] = None,
) -> None:
    """Run a PyTorch training command unchanged, and record its steps and its memory for `explain`.

    The output, the signals and the exit status are the command's own. It runs on this machine, whatever the engine.
    """
    folder = out or _default_folder()
    created = _prepare(folder)
    if out is None:
        print(f"weighbridge: recording in {folder}", file=sys.stderr, flush=True)
    try:
        _become(command, recording_environment(folder, _user_environment()))
    except (OSError, ValueError) as error:
        for each in created:
            each.rmdir()
        reason = error.strerror if isinstance(error, OSError) else "Its name is empty"
        remedy = "Check its name and PATH. A script needs its interpreter, as in `record -- python train.py`."
        print(f"error  cannot-open\n  {printable(command[0])} cannot be run: {reason}.\n  {remedy}", file=sys.stderr)
        raise typer.Exit(NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_RUN) from error


def _default_folder() -> Path:
    """Return a folder named by the time. The process id keeps apart the runs that start in the same second."""
    return DEFAULT_PARENT / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"


def _prepare(folder: Path) -> list[Path]:
    """Create the folder and check that it can take a new recording. Return the folders made, the innermost first."""
    try:
        missing = [each for each in (folder, *folder.parents) if not each.exists()]
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        reason = "It is a file" if isinstance(error, FileExistsError) else error.strerror
        raise CannotWrite(f"The recording cannot be written in {folder}: {reason}.", file=folder) from error
    if any(folder.glob(f"*{SUFFIX}")):
        remedy = "Give --out a new folder, or delete the earlier recording."
        raise TargetExists(f"{folder} already holds a recording.", file=folder, remedy=remedy)
    return missing


def _user_environment() -> dict[str, str]:
    """Return the environment as the user set it, without a frozen build's own libraries."""
    environment = dict(os.environ)
    if getattr(sys, "frozen", False):
        environment.pop("LD_LIBRARY_PATH", None)
        if original := environment.pop("LD_LIBRARY_PATH_ORIG", None):
            environment["LD_LIBRARY_PATH"] = original
    return environment


def _become(command: list[str], environment: dict[str, str]) -> NoReturn:
    """Replace this process with the command. Windows cannot, so there it is a child that shares the console."""
    if sys.platform == "win32":
        signal.signal(signal.SIGINT, lambda *_: None)  # The console sends Ctrl+C to the command too.
        sys.exit(subprocess.call(command, env=environment))
    else:
        ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
        previous = [signal.signal(number, signal.SIG_DFL) for number in ignored_by_python]
        try:
            os.execvpe(command[0], command, environment)
        finally:
            for number, handler in zip(ignored_by_python, previous, strict=True):
                signal.signal(number, handler)

"""A helper process that cleans up after a job once its stdin closes, which happens even if the worker is killed.

Each line of input is a JSON object, and only the last complete one counts. Its `moves` are renames to undo, because the
worker had not finished them all, and its `folders` are the staging folders to remove after that.
"""

import json
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

READY = b"ready\n"


def undo(moves: Sequence[Sequence[str]]) -> None:
    """Reverse each of the renames that has been made. It is safe to call this twice."""
    for source, destination in reversed(moves):
        if os.path.lexists(destination) and not os.path.lexists(source):
            Path(destination).rename(source)


def clean_up(folders: Sequence[str], moves: Sequence[Sequence[str]]) -> None:
    """Undo `moves` and remove `folders`. If undoing fails, the folders stay, since they hold the earlier output."""
    undo(moves)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def main() -> None:
    for name in ("SIGTERM", "SIGHUP", "SIGINT", "SIGQUIT", "SIGUSR1", "SIGUSR2"):  # Schedulers signal every process.
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    os.write(1, READY)
    if lines := sys.stdin.buffer.read().split(b"\n")[:-1]:
        clean_up(**json.loads(lines[-1]))


if __name__ == "__main__":
    main()

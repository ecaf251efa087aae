"""Stages an output in a hidden folder, and moves it into place once it is complete."""

import json
import secrets
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from weighbridge.engine.api.errors import CannotWrite
from weighbridge.engine.runtime import helper_processes
from weighbridge.engine.util.units import format_size

from . import cleanup
from .permissions import copy_permissions
from .target import STAGING_PREFIX, Target, is_model_weights, list_entries, writing

Move = tuple[str, str]
_SPARE_BYTES = 1 << 24  # For the configs and the tokenizer.
_CLEANUP_SECONDS = 0.4  # Removing many gigabytes should not hold up Cancel.


@contextmanager
def staged(target: Target, size_bytes: int) -> Iterator[Path]:
    """Yield an empty folder to write into, and move its contents to the target if the block succeeds.

    The move is refused if it would delete a file that the output does not replace. A target folder that already exists
    is kept, so it may be a mount point, and its permissions do not change.
    """
    with writing(target.path):
        real = target.resolved
        nearest = next(folder for folder in (real, *real.parents) if folder.exists())
        if (free_bytes := shutil.disk_usage(nearest).free) < size_bytes + _SPARE_BYTES:
            message = f"The output needs {format_size(size_bytes)}, but {nearest} has {format_size(free_bytes)} free."
            raise CannotWrite(message, file=target.path, remedy="Free some disk space, or choose another disk.")
        name = STAGING_PREFIX + secrets.token_hex(6)
        staging, beside = nearest / name, real.parent / name
        with _CleanupProcess([staging, beside]) as cleaner:
            staging.mkdir(mode=0o700)
            if nearest == real:
                with suppress(OSError):  # It has to stay inside if this is a mount point or the parent is read-only.
                    staging = staging.rename(beside)
            (new := staging / "new").mkdir()
            yield new
            target.check_replaceable_by(new)
            real.parent.mkdir(parents=True, exist_ok=True)
            cleaner.move_all(_plan_moves(new, real, staging / "old"))


def _plan_moves(new: Path, folder: Path, old: Path) -> list[Move]:
    """List the renames that move `folder`'s files to `old`, and then `new`'s to `folder`, with their permissions."""
    if not folder.exists():
        return [(str(new), str(folder))]
    old.mkdir()
    earlier = {entry.name: entry for entry in list_entries(folder) if entry.is_file()}
    earlier_weights = next((entry for name, entry in earlier.items() if is_model_weights(name)), None)
    moves = [(str(entry), str(old / name)) for name, entry in earlier.items()]
    for entry in list_entries(new):
        if entry.is_dir():
            moves += _plan_moves(entry, folder / entry.name, old / entry.name)
            continue
        if replaced := earlier.get(entry.name, earlier_weights if is_model_weights(entry.name) else None):
            copy_permissions(replaced, entry)
        moves.append((str(entry), str(folder / entry.name)))
    return moves


class _CleanupProcess:
    """Runs the cleanup process, which removes `folders` at the end even if this process is killed."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = [str(folder) for folder in folders]
        self._moves: Sequence[Move] = ()

    def __enter__(self) -> "_CleanupProcess":
        self._process = helper_processes.spawn("writing.cleanup")
        assert self._process.stdout
        with self._process.stdout as lines:  # Create nothing until the process is ready to survive a SIGTERM.
            is_ready = any(line.endswith(cleanup.READY) for line in lines)
        if not is_ready:
            self._process.wait()
            raise OSError("the process that cleans up after the job did not start")
        self._record(())
        return self

    def move_all(self, moves: Sequence[Move]) -> None:
        """Perform all the renames in `moves`, or undo those already made if one fails.

        If this process is killed partway through, the cleanup process undoes them.
        """
        self._record(moves)
        try:
            for source, destination in moves:
                Path(source).rename(destination)
        except OSError:
            cleanup.undo(moves)
            raise
        self._record(())

    def _record(self, moves: Sequence[Move]) -> None:
        """Tell the cleanup process which renames to undo if the worker dies now."""
        assert self._process.stdin
        self._moves = moves
        with suppress(OSError):  # If the cleanup process was killed, `__exit__` does its work.
            self._process.stdin.write(json.dumps({"folders": self._folders, "moves": moves}).encode() + b"\n")
            self._process.stdin.flush()

    def __exit__(self, *_: object) -> None:
        assert self._process.stdin
        with suppress(OSError):
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            if self._process.wait(_CLEANUP_SECONDS) == 0:
                return
            try:
                cleanup.clean_up(self._folders, self._moves)
            except OSError as error:
                kept = next(filter(Path.exists, map(Path, self._folders)), Path(self._folders[0])) / "old"
                message = f"The earlier output could not be put back: {error.strerror}. Its files are in {kept}."
                raise CannotWrite(message, remedy="Move them back by hand.") from error

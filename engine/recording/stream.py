"""Creates a process's stream, and appends records to it."""

import itertools
import json
import math
import os
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch

from .format import FORMAT, SUFFIX, VERSION, Header, Number, Record, stream_name
from .import_hooks import warn

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def number(value: float | None) -> Number:
    """Return the value as JSON can hold it."""
    if value is None or math.isfinite(value):
        return value
    return "nan" if math.isnan(value) else "inf" if value > 0 else "-inf"


def rank_and_world_size() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    for rank, size in (("RANK", "WORLD_SIZE"), ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")):
        with suppress(KeyError, ValueError):
            return max(int(os.environ[rank]), 0), max(int(os.environ[size]), 1)
    return 0, 1


class Stream:
    """One process's file. Each record goes to the system at once, so it survives the process being killed."""

    def __init__(self, folder: Path, *, is_reserved: bool) -> None:
        rank, world_size = rank_and_world_size()
        if not is_reserved:
            folder = _unused_folder(folder, rank, world_size)
        folder.mkdir(parents=True, exist_ok=True)
        self._file = (folder / stream_name(rank, os.getpid())).open("xb", buffering=0)
        self._size = self._last_record_start = 0
        header: Header = {
            "type": "header",
            "format": FORMAT,
            "version": VERSION,
            "time": time.time(),
            "rank": rank,
            "world_size": world_size,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "script": Path(sys.argv[0]).name if sys.argv else "",  # The arguments could hold a prompt or a token.
            "torch": str(torch.__version__),
        }
        self.write(header)

    def write(self, record: Record) -> None:
        line = remaining = f"{_encode(record)}\n".encode()
        while remaining:
            remaining = remaining[self._file.write(remaining) :]
        self._last_record_start, self._size = self._size, self._size + len(line)

    def close(self, last: Record | None = None) -> None:
        """Write the last record and close the file.

        On a full disk it takes the place of a half-written record or, failing that, of the last whole one. Without it,
        a run that went on unrecorded would look killed.
        """
        for start in (self._size, self._last_record_start or self._size) if last else ():
            with suppress(OSError):
                self._file.seek(start)
                self.write(last)  # type: ignore[arg-type]
                self._file.truncate()
                break
        with suppress(OSError):
            self._file.close()


def _unused_folder(wanted: Path, rank: int, world_size: int) -> Path:
    """Return the first of `wanted`, `wanted-2` and so on that holds no other run. All ranks reach the same answer."""
    candidates = itertools.chain([wanted], (Path(f"{wanted}-{count}") for count in itertools.count(2)))
    folder = next(each for each in candidates if not _holds_another_run(each, rank, world_size))
    if folder != wanted and rank == 0:
        warn(f"{wanted} holds an earlier run, so this one is recorded in {folder}.")
    return folder


def _holds_another_run(folder: Path, rank: int, world_size: int) -> bool:
    for path in folder.glob(f"*{SUFFIX}"):
        if path.name.startswith(f"rank-{rank}-"):
            return True
        with suppress(OSError, ValueError, KeyError, TypeError), path.open("rb") as file:
            if json.loads(file.readline(1 << 16))["world_size"] != world_size:
                return True
    return False

"""Unpickles a file of plain dicts, lists, strings and numbers. Nothing that the file names is looked up or called."""

import io
import pickle
import pickletools
import re
from collections.abc import Callable, Generator
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

from weighbridge.engine.api.errors import (
    BadHeader,
    LimitExceeded,
    ShardTruncated,
    Unsupported,
    WeighbridgeError,
    reporting_read_errors,
)
from weighbridge.engine.api.events import Event, Job
from weighbridge.engine.runtime.progress import StopFlag, in_thread
from weighbridge.engine.util.units import format_size

MAX_SNAPSHOT_BYTES = 1 << 30
DUMP_AGAIN = "Write the snapshot with `torch.cuda.memory._dump_snapshot(path)`, and copy it once that has finished."
_CODE_OPCODES = frozenset(
    "GLOBAL STACK_GLOBAL INST OBJ REDUCE BUILD NEWOBJ NEWOBJ_EX EXT1 EXT2 EXT4 PERSID BINPERSID".split()  # noqa: SIM905
)
_OPCODES_PER_MATCH = 5000


def load_plain_data(path: Path, report: Callable[[float], Event]) -> Job[Any]:
    """Return the value in a pickle. `report` makes a progress event from the share of the work that is done."""
    with reporting_read_errors(path), path.open("rb") as file:
        data = file.read(MAX_SNAPSHOT_BYTES + 1) if path.stat().st_size <= MAX_SNAPSHOT_BYTES else None
    if data is None or len(data) > MAX_SNAPSHOT_BYTES:
        raise LimitExceeded(
            f"{path.name} is past the limit of {format_size(MAX_SNAPSHOT_BYTES)} for a memory snapshot.",
            file=path,
            remedy="Record fewer events with `_record_memory_history(max_entries=100_000, stacks='python')`.",
        )
    for position in _check_opcodes(path, data):
        yield report(position / len(data) / 2)
    stop = StopFlag()
    stream = _Stream(data, stop)
    try:
        return (yield from in_thread(_Unpickler(stream).load, lambda: report(0.5 + stream.share_read / 2), stop))
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise damaged(path, error) from error


def damaged(path: Path, reason: object) -> WeighbridgeError:
    return BadHeader(
        f"{path.name} is damaged, or is not a CUDA memory snapshot: {reason}.", file=path, remedy=DUMP_AGAIN
    )


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it refers to {module}.{name}")


class _Stream(io.BytesIO):
    """Feeds the unpickler in pieces. Each call lets other threads run, and is a chance to stop."""

    def __init__(self, data: bytes, stop: StopFlag) -> None:
        super().__init__(data)
        self._data, self._stop = data, stop

    @property
    def share_read(self) -> float:
        return self.tell() / len(self._data)

    def peek(self, size_bytes: int) -> bytes:
        self._stop.raise_if_cancelled()
        return self._data[self.tell() : self.tell() + size_bytes]


def _check_opcodes(path: Path, data: bytes) -> Generator[int, None, None]:
    """Check the opcodes and yield the position now and then, since unpickling allocates whatever an index asks for.

    `pickletools` takes half a minute for 100 MB, so it only sees the rare opcodes at which a pattern stops.
    """
    stream, position = io.BytesIO(data), 0
    while True:
        if run := _common_opcodes(len(data) >> 26).match(data, position):
            position = run.end()
        else:
            stream.seek(position)
            if _check_one_opcode(path, stream, len(data)) == "STOP":
                return
            position = stream.tell()
        yield position


def _check_one_opcode(path: Path, stream: io.BytesIO, size_bytes: int) -> str:
    start = stream.tell()
    try:
        opcode, argument, _ = next(pickletools.genops(stream))
    except (ValueError, OverflowError) as error:
        if start and stream.tell() == size_bytes:
            message = f"{path.name} is cut short: it ends after {size_bytes:,} bytes, in the middle of its data."
            raise ShardTruncated(message, file=path, remedy=DUMP_AGAIN) from error
        raise damaged(path, f"byte {start:,} is not part of a pickle" if size_bytes else "it is empty") from error
    if opcode.name in _CODE_OPCODES:
        message = f"{path.name} is not a CUDA memory snapshot: it is a pickle of Python objects. None was loaded."
        raise Unsupported(message, file=path, remedy=f"For a checkpoint, use `weighbridge check`. {DUMP_AGAIN}")
    if opcode.name.endswith("PUT") and not 0 <= int(argument or 0) <= start:
        raise damaged(path, f"the reference at byte {start:,} is out of range")
    return opcode.name


@cache
def _common_opcodes(max_index_top_byte: int) -> re.Pattern[bytes]:
    """Return a pattern for a run of the opcodes that plain data is made of, with their arguments."""
    short_string = b"|".join(b"\\x%02x.{%d}" % (length, length) for length in range(256))
    padded_string = b"|".join(b"\\x%02x\\0\\0\\0.{%d}" % (length, length) for length in range(256))
    opcodes = (
        rb"[hKq\x80].",  # BINGET, BININT1, BINPUT, PROTO
        rb"[jJ]....",  # LONG_BINGET, BININT
        rb"[\x94(}\])aestuN\x85-\x89]",  # MEMOIZE, MARK, containers and constants
        rb"M..",  # BININT2
        rb"[\x8a\x8c](?:%b)" % short_string,  # LONG1, SHORT_BINUNICODE
        rb"r...[\0-\x%02x]" % max_index_top_byte,  # LONG_BINPUT, with an index that suits the file's size
        rb"X(?:%b)" % padded_string,  # BINUNICODE
        rb"[G\x95].{8}",  # BINFLOAT, FRAME
    )
    return re.compile(b"(?:%b){1,%d}" % (b"|".join(opcodes), _OPCODES_PER_MATCH), re.DOTALL)

"""Reads the records of a dataset file in any of the supported formats, one at a time."""

import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import LfsPointer, reporting_read_errors
from weighbridge.engine.api.findings import Finding

from .decoding import TextFile
from .json_records import json_records
from .table_records import csv_records, parquet_records

_START_OF_JSON = re.compile(r'\s*(\[\s*)?\{\s*"')
_LFS_POINTER = b"version https://git-lfs"


class Record(NamedTuple):
    """A record as the file has it. `location` is for messages, such as "Line 3", and `share_read` is for progress."""

    location: str
    value: Any
    share_read: float


def read_records(path: Path, notes: list[Finding]) -> Generator[Record, None, None]:
    """Yield the file's records, and add to `notes` if it is in a legacy encoding."""
    with reporting_read_errors(path), path.open("rb") as file:
        start = file.peek(len(_LFS_POINTER))
        if start.startswith(_LFS_POINTER):
            message = f"{path.name} is a Git LFS pointer, and not the dataset itself."
            raise LfsPointer(message, file=path, remedy="Run `git lfs pull` in its folder.")
        if path.suffix.lower() == ".parquet" or start.startswith(b"PAR1\x15"):
            yield from map(Record._make, parquet_records(path))
            return
        text, size_bytes = TextFile(path, file), max(path.stat().st_size, 1)
        if not text.encoding.startswith(("utf", "ascii")):
            message = f"{path.name} is not valid UTF-8, and was read as {text.encoding}."
            remedy = "Save it as UTF-8 before training, which is what the datasets library expects."
            notes.append(Finding("note", Code.TEXT_ENCODING, path.name, message, remedy))
        for location, value in _text_records(text):
            yield Record(location, value, file.tell() / size_bytes)


def _text_records(file: TextFile) -> Iterator[tuple[str, Any]]:
    """Choose the format by the file's suffix, or else by how it starts. Plain text has one example on each line."""
    suffix, start = file.path.suffix.lower(), file.read(1024)
    file.rewind()
    if suffix in (".csv", ".tsv"):
        return csv_records(file)
    if suffix in (".json", ".jsonl", ".ndjson") or _START_OF_JSON.match(start):
        return json_records(file)
    return ((f"Line {number}", line.removesuffix("\n")) for number, line in enumerate(file.lines(), 1) if line.strip())

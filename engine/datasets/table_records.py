"""Reads the rows of a CSV or Parquet file as records."""

import csv
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.runtime.helper_processes import short_message

from .decoding import MAX_RECORD_CHARACTERS, TextFile
from .examples import COLUMNS

_DELIMITERS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 20
_PARQUET_BATCH_ROWS, _PARQUET_BUFFER_BYTES = 64, 1 << 20
_QUOTING_REMEDY = "Put double quotes around a cell that holds a delimiter or a line break, and double any inside it."

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))


def csv_records(file: TextFile) -> Iterator[tuple[str, Any]]:
    """Yield each row under the header, with its location. Titles above the header and blank rows are passed over."""
    lines = file.lines()
    head = list(islice(lines, _MAX_LINES_ABOVE_HEADER + 1))
    header_index, delimiter = _find_header(head, "\t" if file.path.suffix.lower() == ".tsv" else ",")
    reader = csv.reader(chain(head[header_index:], lines), delimiter=delimiter, strict=True)
    columns: list[str] = []
    location = f"Line {header_index + 1}"
    try:
        for cells in reader:
            if not columns:
                columns = _column_names(cells) if any(cells) else []
            elif any(cells[len(columns) :]):
                message = f"{location} of {file.path.name} has {len(cells)} cells, and the header has {len(columns)}."
                raise BadRequest(message, file=file.path, remedy=_QUOTING_REMEDY)
            elif any(cell.strip() for cell in cells):
                yield location, dict(zip_longest(columns, cells[: len(columns)], fillvalue=""))
            location = f"Line {header_index + reader.line_num + 1}"
    except csv.Error as error:
        message = f"{location} of {file.path.name} is not valid CSV: {error}."
        raise BadRequest(message, file=file.path, remedy=_QUOTING_REMEDY) from error


def _column_names(cells: list[str]) -> list[str]:
    return [cell.strip().strip('"').lower() for cell in cells]


def _find_header(lines: list[str], usual_delimiter: str) -> tuple[int, str]:
    """Return the index of the first line that names a known column, and the delimiter that gives it the most."""
    for index, line in enumerate(lines):
        known = {each: len(COLUMNS & {*_column_names(line.split(each))}) for each in usual_delimiter + _DELIMITERS}
        if any(known.values()):
            return index, max(known, key=known.__getitem__)
    return 0, usual_delimiter


def parquet_records(path: Path) -> Iterator[tuple[str, Any, float]]:
    """Yield each row with its location, and the share of the rows that has been read."""
    import pyarrow  # type: ignore[import-untyped]
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path, buffer_size=_PARQUET_BUFFER_BYTES, pre_buffer=False) as file:
            batches, count = file.iter_batches(_PARQUET_BATCH_ROWS, use_threads=False), file.metadata.num_rows
            for number, row in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1):
                yield f"Row {number}", row, number / count
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        message = f"{path.name} is not a valid Parquet file: {short_message(error)}."
        raise BadRequest(message, file=path, remedy="Download or export the file again.") from error

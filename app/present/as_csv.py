"""A table as CSV."""

import csv
import io

from .blocks import Table
from .text import printable


def as_csv(table: Table) -> str:
    csv.writer(buffer := io.StringIO()).writerows(map(_inert, row) for row in (table.headers, *table.rows))
    return buffer.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run a name that begins like a formula."""
    if not isinstance(cell, str):
        return cell
    return printable(f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell)

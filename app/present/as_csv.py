"""Renders a table as CSV."""

import csv
import io

from .blocks import Table
from .text import printable


def as_csv(table: Table) -> str:
    csv.writer(buffer := io.StringIO()).writerows(map(_safe_cell, row) for row in (table.headers, *table.rows))
    return buffer.getvalue()


def _safe_cell(cell: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would run as a formula, and escape control characters."""
    if not isinstance(cell, str):
        return cell
    return printable(f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell)

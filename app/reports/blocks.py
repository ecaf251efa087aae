"""What a report is made of. Every string in a block is plain text, which each format escapes for itself."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass

from ...engine.findings import Finding
from ..text import printable


@dataclass(frozen=True, slots=True)
class Words:
    """With a `severity`, it is a verdict."""

    text: str
    severity: str | None = None


@dataclass(frozen=True, slots=True)
class Code:
    text: str


@dataclass(frozen=True, slots=True)
class Picture:
    name: str
    png: bytes


@dataclass(frozen=True, slots=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]

    def as_csv(self) -> str:
        csv.writer(buffer := io.StringIO()).writerows(map(_inert, row) for row in (self.headers, *self.rows))
        return buffer.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run a name that begins like a formula."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + printable(cell)


Block = Words | Code | Picture | Table | Finding


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    blocks: Sequence[Block]

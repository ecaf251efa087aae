"""The building blocks of a report. Every string in them is plain text, which each renderer escapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from weighbridge.engine.api.findings import Finding


@dataclass(frozen=True, slots=True)
class Paragraph:
    """A paragraph. With a `severity` (error, warning, note or ok) it is highlighted as a verdict."""

    text: str
    severity: str | None = None


@dataclass(frozen=True, slots=True)
class CodeBlock:
    text: str


@dataclass(frozen=True, slots=True)
class Picture:
    name: str
    png: bytes


class Table(NamedTuple):
    headers: Sequence[str]
    rows: Sequence[Sequence[Any]]


Block = Paragraph | CodeBlock | Picture | Table | Finding


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    blocks: Sequence[Block]

"""What a report is made of. Every string in a block is plain text, which each format escapes for itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from weighbridge.engine.api.findings import Finding


@dataclass(frozen=True, slots=True)
class Words:
    """With a `severity`, it is a verdict."""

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


Block = Words | CodeBlock | Picture | Table | Finding


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    blocks: Sequence[Block]

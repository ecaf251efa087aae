"""An open checkpoint: its parts, and the tensors that they make up."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from weighbridge.engine.api.errors import Refused
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.checkpoints import Kind

from .dtypes import DType
from .stored import Part, StoredTensor

Naming = Literal["transformers", "meta", "gguf", "other"]


class Piece(NamedTuple):
    part: Part
    stored: StoredTensor


@dataclass(frozen=True, slots=True)
class JoinedTensor:
    """Its pieces lie side by side along `axis`.

    With `rotary_heads`, reading it puts each head's even rows before its odd ones, as transformers has them.
    """

    name: str
    dtype: DType
    shape: tuple[int, ...]
    pieces: tuple[Piece, ...]
    axis: int = 0
    rotary_heads: int | None = None

    @classmethod
    def of(cls, pieces: Sequence[Piece], axis: int = 0) -> "JoinedTensor":
        first = pieces[0].stored
        shape = tuple(size * (len(pieces) if dim == axis else 1) for dim, size in enumerate(first.shape))
        return cls(first.name, first.dtype, shape, tuple(pieces), axis)

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.dtype.size_bytes(self.elements)

    @property
    def file(self) -> str:
        return self.pieces[0].part.name


def whole_tensors(parts: Iterable[Part]) -> tuple[JoinedTensor, ...]:
    """For the formats that never cut a tensor up."""
    return tuple(JoinedTensor(t.name, t.dtype, t.shape, (Piece(part, t),)) for part in parts for t in part.tensors)


@dataclass(frozen=True)
class Checkpoint:
    """`config` is in transformers' terms whatever the format, and `assumed` names the keys that no file states.

    Each pair in `copies` is a piece that is used, and another that should hold the same bytes. `indexed` is what an
    index promises. `cannot_export` says why the tensors are not one model's weights, and what to do instead.
    """

    path: Path
    format: str
    parts: tuple[Part, ...]
    tensors: tuple[JoinedTensor, ...]
    findings: tuple[Finding, ...]
    kind: Kind = "model"
    naming: Naming = "other"
    config: dict[str, Any] = field(default_factory=dict)
    assumed: tuple[str, ...] = ()
    copies: tuple[tuple[Piece, Piece], ...] = ()
    indexed: frozenset[str] = frozenset()
    cannot_export: Finding | None = None

    @cached_property
    def by_name(self) -> dict[str, JoinedTensor]:
        return {tensor.name: tensor for tensor in self.tensors}

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def paths(self) -> list[Path]:
        return [self.folder, *(part.path for part in self.parts)]

    @property
    def metadata(self) -> dict[str, Any]:
        return self.parts[0].metadata if self.parts else {}

    def require_exportable(self) -> None:
        if self.cannot_export:
            raise Refused(self.cannot_export)

    def require_values(self) -> None:
        """Some that cannot be exported, such as a pipeline, can still be read."""
        self.require_readable()
        if not self.tensors:
            self.require_exportable()

    def require_readable(self) -> None:
        if fault := next((part.fault for part in self.parts if part.fault), None):
            raise fault

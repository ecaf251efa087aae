"""An open checkpoint: its shards, and the tensors that they make up."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from weighbridge.engine.api.errors import Refused
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.checkpoints import Kind

from .dtypes import DType
from .stored import Shard, StoredTensor

Naming = Literal["transformers", "meta", "gguf", "other"]
"""The convention that a checkpoint's tensor names follow."""
CopyKind = Literal["duplicate", "exact_replica", "drifting_replica", "training_replica"]
"""Why a tensor is in several shards: by accident, or because every model-parallel rank holds a replica of it.
Drifting replicas were updated separately in training, so they may differ by a few rounding errors.
Training replicas are those of a distributed training checkpoint's data-parallel ranks."""


class Piece(NamedTuple):
    """The slice of a tensor that one shard stores. In most layouts this is the whole tensor.

    `origin` is the index of the slice's first element in the tensor, and may be left empty for a whole tensor.
    """

    shard: Shard
    stored: StoredTensor
    origin: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class JoinedTensor:
    """A tensor as the model sees it, made of `pieces` that do not overlap.

    `replicas` hold some of the same values again: they are scanned, but never used.

    If `rotary_heads` is set, reading it reorders each attention head's rows from Meta's interleaved order to
    transformers' order, which has the even rows before the odd ones.
    """

    name: str
    dtype: DType
    shape: tuple[int, ...]
    pieces: tuple[Piece, ...]
    rotary_heads: int | None = None
    replicas: tuple[Piece, ...] = ()

    @classmethod
    def from_pieces(cls, pieces: Sequence[Piece], axis: int = 0) -> "JoinedTensor":
        """Join equally shaped pieces along `axis`."""
        first = pieces[0].stored
        shape = tuple(size * (len(pieces) if dim == axis else 1) for dim, size in enumerate(first.shape))
        placed = (
            piece._replace(origin=tuple(number * size * (dim == axis) for dim, size in enumerate(first.shape)))
            for number, piece in enumerate(pieces)
        )
        return cls(first.name, first.dtype, shape, tuple(placed))

    @property
    def is_complete(self) -> bool:
        """Return whether every element is in a piece. Those of an unreadable shard may be absent."""
        return sum(piece.stored.elements for piece in self.pieces) == self.elements

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.dtype.size_bytes(self.elements)

    @property
    def file(self) -> str:
        """Return the name of the shard that holds the first piece."""
        return self.pieces[0].shard.name


def unsplit_tensors(shards: Iterable[Shard]) -> tuple[JoinedTensor, ...]:
    """Return the shards' tensors, for a layout that never splits one tensor across shards."""
    return tuple(JoinedTensor(t.name, t.dtype, t.shape, (Piece(shard, t),)) for shard in shards for t in shard.tensors)


def repeated_names(tensors: Iterable[JoinedTensor]) -> list[str]:
    """Return the names that more than one of the tensors has."""
    return [name for name, count in Counter(tensor.name for tensor in tensors).items() if count > 1]


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose headers have been read, with its shards, tensors, config and the findings so far.

    `config` uses transformers' keys whatever the format, and `assumed` lists the keys that were guessed because no file
    states them. Each pair in `copies` is a piece that is used, and another piece that should hold the same bytes.
    `indexed_names` are the tensors that the index file lists. `export_error` is set if the tensors are not one model's
    weights, and says what to do instead. `companions_at` is set if the config and tokenizer are not in `folder`.
    """

    path: Path
    format: str
    shards: tuple[Shard, ...]
    tensors: tuple[JoinedTensor, ...]
    findings: tuple[Finding, ...]
    kind: Kind = "model"
    naming: Naming = "other"
    config: dict[str, Any] = field(default_factory=dict)
    assumed: tuple[str, ...] = ()
    copies: tuple[tuple[Piece, Piece], ...] = ()
    copy_kind: CopyKind = "duplicate"
    indexed_names: frozenset[str] = frozenset()
    export_error: Finding | None = None
    companions_at: Path | None = None

    @cached_property
    def by_name(self) -> dict[str, JoinedTensor]:
        return {tensor.name: tensor for tensor in self.tensors}

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def companion_folder(self) -> Path:
        """Return the folder that holds the config and the tokenizer, which a trainer may keep apart from the shards."""
        return self.companions_at or self.folder

    @property
    def paths(self) -> list[Path]:
        """Return the folders and every shard's path, none of which an output may overwrite."""
        return [*dict.fromkeys((self.folder, self.companion_folder)), *(shard.path for shard in self.shards)]

    @property
    def metadata(self) -> dict[str, Any]:
        """Return the metadata in the first shard's header."""
        return self.shards[0].metadata if self.shards else {}

    def require_exportable(self) -> None:
        """Raise if the tensors are not the weights of a single model, as in a diffusers pipeline."""
        if self.export_error:
            raise Refused(self.export_error)

    def require_values(self) -> None:
        """Raise unless the tensors' values can be read.

        A checkpoint that cannot be exported as one model, such as a diffusers pipeline, is accepted if it lists
        tensors.
        """
        self.require_readable()
        if not self.tensors:
            self.require_exportable()

    def require_readable(self) -> None:
        """Raise the error of the first shard that could not be read, if there is one."""
        if fault := next((shard.fault for shard in self.shards if shard.fault), None):
            raise fault

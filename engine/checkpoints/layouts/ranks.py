"""Joins the parts of a model-parallel Llama, each of which holds a slice of every tensor."""

from collections.abc import Sequence
from pathlib import Path

from weighbridge.engine.api.errors import PartMissing, PartsDisagree
from weighbridge.engine.checkpoints import llama
from weighbridge.engine.checkpoints.checkpoint import JoinedTensor, Piece
from weighbridge.engine.checkpoints.stored import Part, StoredTensor
from weighbridge.engine.util.units import format_shape, plural


def implied_count(parts: Sequence[Part]) -> int | None:
    """An attention's output layer is as tall as the model is wide, and each part has a share of its columns."""
    for tensor in (tensor for part in parts for tensor in part.tensors):
        match tensor.shape:
            case (rows, columns) if tensor.name.endswith("attention.wo.weight") and columns:
                return max(round(rows / columns), 1)
    return None


def with_set_faults(parts: Sequence[Part]) -> tuple[Part, ...]:
    """Says how many were found, and spoils each part that is not a sibling of the first sound one."""
    first, count = next((part for part in parts if not part.fault), None), implied_count(parts) or len(parts)
    found = sum(not isinstance(part.fault, PartMissing) for part in parts)

    def checked(number: int, part: Part) -> Part:
        if isinstance(part.fault, PartMissing):
            message = f"Found {found} of {plural(len(parts), 'part')}. {part.fault}"
            return part.spoilt_by(PartMissing(message, file=part.path, remedy=part.fault.remedy))
        if first is None or part.fault:
            return part
        if number >= count:
            return _stranger(part, f"is one too many: the tensors' widths add up to {plural(count, 'part')}")
        return (
            _stranger(part, f"is not from the set of {first.name}: {why}")
            if (why := _difference(part, first))
            else part
        )

    return tuple(checked(number, part) for number, part in enumerate(parts))


def _stranger(part: Part, why: str) -> Part:
    return part.spoilt_by(PartsDisagree(f"{part.name} {why}.", file=Path(part.name)))


def _difference(part: Part, first: Part) -> str | None:
    def described(tensor: StoredTensor | None) -> str:
        return f"{tensor.dtype.name} {format_shape(tensor.shape)}" if tensor else "absent"

    own, wanted = ({tensor.name: tensor for tensor in each.tensors} for each in (part, first))
    for name in wanted | own:
        if (here := described(own.get(name))) != (there := described(wanted.get(name))):
            return f"{name} is {here} here, and {there} there"
    return "its header or its vocabulary differs" if part.metadata != first.metadata else None


def join(
    parts: Sequence[Part], key_rows: int | None = None
) -> tuple[tuple[JoinedTensor, ...], tuple[tuple[Piece, Piece], ...]]:
    """The tensors, and the pairs of pieces that should be the same. `key_rows` is what a joined `wk` should have.

    A sound part stands in for each faulty one, so that a broken set is still listed at its true shapes.
    """
    sound = [part for part in parts if not part.fault]
    if not sound:
        return (), ()
    ranks = [part if not part.fault else sound[0] for part in parts[: implied_count(parts)]]
    tables = [{tensor.name: tensor for tensor in part.tensors} for part in ranks]
    width = next((t.shape[0] for name, t in tables[0].items() if name == "norm.weight" and t.shape), None)
    tensors, copies = [], []
    for name, first in tables[0].items():
        pieces = [Piece(part, table[name]) for part, table in zip(ranks, tables, strict=True)]
        axis, repeats = llama.join_axis(name), 1
        if axis is None or len(first.shape) != 2:
            axis, repeats = 0, len(pieces)
        elif name == "tok_embeddings.weight" and first.shape[1] == width:  # Llama 3 splits the vocabulary instead.
            axis = 0
        elif key_rows and name.endswith((".wk.weight", ".wv.weight")):  # With more ranks than heads, neighbours repeat.
            repeats = min(max(first.shape[0] * len(pieces) // key_rows, 1), len(pieces))
        tensors.append(JoinedTensor.of(pieces[::repeats], axis))
        copies += [(pieces[n - n % repeats], piece) for n, piece in enumerate(pieces) if n % repeats]
    return tuple(tensors), tuple(copies)

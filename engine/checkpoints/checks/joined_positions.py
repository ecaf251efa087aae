"""Translates what a scan found in each shard's piece of a tensor into positions in the whole tensor."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.results.checkpoints import NonFinite
from weighbridge.engine.checkpoints.checkpoint import JoinedTensor, Piece
from weighbridge.engine.checkpoints.values import value_blocks

_Position = tuple[int, ...]


def combine_pieces(in_pieces: list[NonFinite], names: dict[str, JoinedTensor]) -> tuple[NonFinite, ...]:
    """Merge the entries of a tensor that is split across shards into one, with positions in the whole tensor.

    The merged entry names the first shard that has bad values. A replica counts only if no piece in use is bad.
    """
    found: dict[object, NonFinite] = {}
    in_replicas: dict[object, NonFinite] = {}
    for bad in in_pieces:
        tensor = names.get(bad.tensor)
        if tensor and (piece := _piece_of(bad, tensor.pieces)):
            _add(found, bad, piece)
        elif tensor and (piece := _piece_of(bad, tensor.replicas)):
            _add(in_replicas, bad, piece)
        else:
            found[bad.tensor, bad.file] = bad
    return (*found.values(), *(bad for name, bad in in_replicas.items() if name not in found))


def _add(found: dict[object, NonFinite], bad: NonFinite, piece: Piece) -> None:
    """Add one piece's bad values to the tensor's entry in `found`."""

    def first(earlier: _Position | None, in_piece: _Position | None) -> _Position | None:
        positions = (earlier, None if in_piece is None else _in_tensor(in_piece, piece))
        return min((each for each in positions if each is not None), default=None)

    entry = found.get(bad.tensor, NonFinite(bad.tensor, bad.file, 0, 0, None, None))
    found[bad.tensor] = replace(
        entry,
        nan_count=entry.nan_count + bad.nan_count,
        inf_count=entry.inf_count + bad.inf_count,
        first_nan=first(entry.first_nan, bad.first_nan),
        first_inf=first(entry.first_inf, bad.first_inf),
    )


def _in_tensor(position: _Position, piece: Piece) -> _Position:
    """Translate a position in the piece to one in the tensor."""
    return tuple(map(sum, zip(position, piece.origin, strict=True))) if piece.origin else position


def _piece_of(bad: NonFinite, pieces: tuple[Piece, ...]) -> Piece | None:
    """Return the piece in which the scan found `bad`. If its shard holds several, their values tell them apart."""
    in_file = [piece for piece in pieces if piece.shard.name == bad.file]
    position = bad.first_nan or bad.first_inf or ()
    likeliest = (piece for piece in in_file if len(in_file) > 1 and _is_non_finite_at(position, piece))
    return next(likeliest, in_file[0] if in_file else None)


def _is_non_finite_at(position: _Position, piece: Piece) -> bool:
    with suppress(ValueError, WeighbridgeError):  # The position may lie outside this piece.
        index = int(np.ravel_multi_index(position, piece.stored.shape))
        for block in value_blocks(JoinedTensor.from_pieces([piece])):
            if index < block.size:
                return not np.isfinite(block[index])
            index -= block.size
    return False

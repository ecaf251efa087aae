"""Translates what a scan found in each shard's piece of a tensor into positions in the whole tensor."""

from weighbridge.engine.api.results.checkpoints import NonFinite
from weighbridge.engine.checkpoints.checkpoint import JoinedTensor


def combine_pieces(in_pieces: list[NonFinite], names: dict[str, JoinedTensor]) -> tuple[NonFinite, ...]:
    """Merge the entries of a tensor that is split across shards into one, with positions in the whole tensor.

    The merged entry names the first shard that has bad values.
    """
    found: dict[object, NonFinite] = {}
    for bad in in_pieces:
        tensor = names.get(bad.tensor)
        files = [piece.shard.name for piece in tensor.pieces] if tensor else []
        if tensor is None or len(files) < 2 or bad.file not in files:
            found[bad.tensor, bad.file] = bad
            continue
        shift = [files.index(bad.file) * tensor.shape[dim] // len(files) * (dim == tensor.axis) for dim in range(2)]
        earlier = found.get(bad.tensor, NonFinite(bad.tensor, bad.file, 0, 0, None, None))
        firsts = [
            min(filter(None, (old, new and (new[0] + shift[0], new[1] + shift[1]))), default=None)
            for old, new in ((earlier.first_nan, bad.first_nan), (earlier.first_inf, bad.first_inf))
        ]
        counts = earlier.nan_count + bad.nan_count, earlier.inf_count + bad.inf_count
        found[bad.tensor] = NonFinite(bad.tensor, earlier.file, *counts, *firsts)
    return tuple(found.values())

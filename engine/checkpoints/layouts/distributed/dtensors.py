"""Works out which slice of a tensor a rank saved, from the pickled state of a DTensor or a ShardedTensor."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, product
from typing import Any, NamedTuple

from weighbridge.engine.api.errors import Unsupported
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.formats.pickled_values import View, WrapperTensor, attributes
from weighbridge.engine.checkpoints.formats.pickles import TorchFile

from .reading import as_size, as_sizes
from .slices import Slice

_SAVE_AS_DCP = "Load it with its trainer, and save it with torch.distributed.checkpoint or as a full state dict."
_BATCH_STATISTICS = (".running_mean", ".running_var", ".num_batches_tracked")  # Each rank keeps its own.
_Cell = tuple[int, ...]
"""A rank's coordinates on the mesh dimensions that split one dimension of a tensor, the outermost split first."""


class LocalSlice(NamedTuple):
    """A slice as one rank's file describes it. `world_size` is the fewest ranks that the run can have had.

    A DTensor does not store its origin, which depends on the other ranks' sizes. It has a cell for each dimension.
    """

    slice: Slice
    world_size: int = 1
    cells: tuple[_Cell, ...] | None = None


def local_slices(file: TorchFile, name: str, tensor: View | WrapperTensor) -> Iterator[LocalSlice]:
    """Yield the slices of the tensor `name` that are in this rank's file."""
    if isinstance(tensor, View):
        yield LocalSlice(Slice.whole(file.path.name, file.locate(name, tensor)))
    elif tensor.class_name == "DTensor":
        yield _dtensor_slice(file, name, tensor)
    elif tensor.class_name == "ShardedTensor":
        local_shards, _, process_group, *_ = tensor.state
        for shard in map(attributes, local_shards):
            origin = as_sizes(attributes(shard["metadata"])["shard_offsets"])
            found = _slice_of(file, name, shard["tensor"], tensor)._replace(origin=origin)
            yield LocalSlice(found, as_size(attributes(process_group)["global_world_size"]))
    else:
        raise _unsupported(file, name, f"is a {tensor.class_name}, whose values only its own library can read")


def _slice_of(file: TorchFile, name: str, local: Any, whole: WrapperTensor) -> Slice:
    if isinstance(local, WrapperTensor):
        raise _unsupported(file, name, f"holds a {local.class_name}, whose values only its own library can read")
    return Slice.whole(file.path.name, file.locate(name, local))._replace(whole_shape=as_sizes(whole.shape))


def _dtensor_slice(file: TorchFile, name: str, tensor: WrapperTensor) -> LocalSlice:
    state = attributes(tensor)
    found, spec = _slice_of(file, name, state["_local_tensor"], tensor), attributes(state["_spec"])
    mesh = attributes(spec["mesh"])
    outer: list[list[int]] = [[] for _ in found.stored.shape]
    inner: list[list[int]] = [[] for _ in found.stored.shape]
    # A rank outside the tensor's mesh has no coordinates, and an empty slice.
    for placement, coordinate in zip(spec["placements"], as_sizes(mesh["_coordinate_on_dim"] or ()), strict=False):
        if placement.class_name == "Shard":
            outer[attributes(placement)["dim"]].append(coordinate)
        elif placement.class_name == "_StridedShard":  # FSDP splits again what tensor parallelism has split.
            inner[attributes(placement)["dim"]].insert(0, coordinate)
        elif placement.class_name != "Replicate":
            raise _unsupported(file, name, f"has the placement {placement.class_name}, which is not a slice of it")
    if any(strided and not plain for plain, strided in zip(outer, inner, strict=True)):
        raise _unsupported(file, name, "is split into interleaved rows")
    ranks = mesh.get("_flatten_rank_map") or mesh.get("_flatten_mesh_list") or [0]
    cells = tuple((*plain, *strided) for plain, strided in zip(outer, inner, strict=True))
    return LocalSlice(found, as_size(max(ranks)) + 1, cells)


def _unsupported(file: TorchFile, name: str, cause: str) -> Unsupported:
    return Unsupported(f"In {file.path.name}, {name} {cause}.", file=file.path, tensor=name, remedy=_SAVE_AS_DCP)


def placed(group: Sequence[LocalSlice]) -> list[Slice]:
    """Return all the ranks' slices of one tensor, with the origins of a DTensor's worked out."""
    slices = [each.slice for each in group]
    if slices[0].stored.name.endswith(_BATCH_STATISTICS) and all(each.cells is None for each in group):
        return [each._replace(is_spare=number > 0) for number, each in enumerate(slices)]
    dims = len(slices[0].whole_shape)
    on_mesh = [(each.slice, each.cells) for each in group if each.cells is not None and len(each.cells) == dims]
    if not on_mesh:
        return slices
    starts = [_starts({cells[dim]: each.stored.shape[dim] for each, cells in on_mesh}) for dim in range(dims)]
    slices = [each._replace(origin=tuple(map(dict.__getitem__, starts, cells))) for each, cells in on_mesh]
    extent = tuple(max(each.origin[dim] + each.stored.shape[dim] for each in slices) for dim in range(dims))
    if _is_uneven_split({each.whole_shape for each in slices}, extent, len(slices)):
        slices = [each._replace(whole_shape=extent) for each in slices]
    return slices + [each.slice for each in group if each.cells is None or len(each.cells) != dims]


def _starts(sizes: dict[_Cell, int]) -> dict[_Cell, int]:
    """Lay the cells end to end along one dimension. A cell whose rank is absent takes the largest size."""
    counts = [max(coordinates) + 1 for coordinates in zip(*sizes, strict=False)]
    grid = product(*map(range, counts)) if math.prod(counts) <= limits.MAX_SHARDS else ()
    cells, largest = sorted({*sizes, *grid}), max(sizes.values())
    return dict(zip(cells, accumulate((sizes.get(cell, largest) for cell in cells), initial=0), strict=False))


def _is_uneven_split(stated: set[tuple[int, ...]], extent: tuple[int, ...], rank_count: int) -> bool:
    """Return whether the ranks state different shapes only because the tensor, of shape `extent`, was split unevenly.

    Unless it is given the shape, `DTensor.from_local` takes every rank's slice to be as large as its own. The first
    rank then overstates the size by less than one row for each rank.
    """
    return len(stated) > 1 and all(0 <= a - b < rank_count for a, b in zip(max(stated), extent, strict=False))

"""Reads a checkpoint's tensors into torch tensors on a device."""

import time
from pathlib import Path

import torch

from weighbridge.engine.api.errors import OutOfMemory
from weighbridge.engine.api.events import Job, Peak, Phase
from weighbridge.engine.api.results.machine import LoadedWeightsInfo
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor
from weighbridge.engine.checkpoints.checks.scan import require_full_length
from weighbridge.engine.checkpoints.stored import Shard, StoredTensor, ValueReader, open_value_reader
from weighbridge.engine.memory import devices
from weighbridge.engine.memory.peaks import track_peak
from weighbridge.engine.runtime.progress import ShardProgress
from weighbridge.engine.util.units import format_size

_READ_BYTES = 1 << 23
_PieceRef = tuple[JoinedTensor, int]
"""A tensor, and the index of one of its pieces."""


def unload_weights(weights: dict[str, torch.Tensor]) -> None:
    """Empty `weights`, and return their memory to the system."""
    weights.clear()
    devices.release_unused_memory()


def load_weights(
    checkpoint: Checkpoint, path: Path, device: torch.device, weights: dict[str, torch.Tensor]
) -> Job[LoadedWeightsInfo]:
    """Read every tensor into `weights` on the device, and report the time and the peak memory that this takes.

    `path` is named in an out-of-memory error. After a failure or a cancellation, `weights` is empty.
    """
    checkpoint.require_values()

    shards, pieces_by_shard = checkpoint.shards, _group_pieces_by_shard(checkpoint)
    sizes = [_bytes_to_read(shard, pieces_by_shard[shard]) for shard in shards]
    if sum(sizes) > (free_bytes := devices.free_bytes(device)):
        raise _out_of_memory_error(path, device, sum(sizes), f"has {format_size(free_bytes)} free")
    progress = ShardProgress("Loading", [(shard.name, size) for shard, size in zip(shards, sizes, strict=True)])
    yield progress.plan
    start_seconds = time.perf_counter()
    loaded = False
    try:
        with devices.suppress_out_of_memory(), track_peak(device) as reading:
            for shard in shards:
                yield progress.start()
                yield from _load_shard(shard, pieces_by_shard[shard], device, weights, progress)
                require_full_length(shard)
                yield from progress.finish()
                yield Phase("load", str(device), start_seconds, time.perf_counter())
            loaded = True
    finally:
        if not loaded:
            unload_weights(weights)
    if not loaded:
        raise _out_of_memory_error(path, device, sum(sizes), "ran out of memory")
    yield Peak(str(device), time.perf_counter(), reading.resident_bytes, reading.peak_bytes)
    return LoadedWeightsInfo(str(device), len(weights), sum(sizes))


def _group_pieces_by_shard(checkpoint: Checkpoint) -> dict[Shard, list[_PieceRef]]:
    pieces_by_shard: dict[Shard, list[_PieceRef]] = {shard: [] for shard in checkpoint.shards}
    for tensor in checkpoint.tensors:
        for number, piece in enumerate(tensor.pieces):
            pieces_by_shard[piece.shard].append((tensor, number))
    return pieces_by_shard


def _bytes_to_read(shard: Shard, pieces: list[_PieceRef]) -> int:
    """Return the size of the shard's pieces, in which tied tensors count once."""
    ties = shard.tied_tensors()
    return sum(t.pieces[number].stored.span_bytes for t, number in pieces if t.name not in ties or len(t.pieces) > 1)


def _out_of_memory_error(path: Path, device: torch.device, size_bytes: int, state: str) -> OutOfMemory:
    return OutOfMemory(f"The weights take {format_size(size_bytes)}, and {device} {state}.", file=path)


def _load_shard(
    shard: Shard,
    pieces: list[_PieceRef],
    device: torch.device,
    weights: dict[str, torch.Tensor],
    progress: ShardProgress,
) -> Job[None]:
    ties = shard.tied_tensors()
    host_buffer = None if device.type == "cpu" else torch.empty(_READ_BYTES, dtype=torch.uint8)
    with open_value_reader(shard.path) as reader:
        for tensor, number in pieces:
            stored = tensor.pieces[number].stored
            if len(tensor.pieces) == 1 and ties.get(tensor.name) in weights:
                weights[tensor.name] = weights[ties[tensor.name]]
                continue
            raw = torch.empty(stored.span_bytes, dtype=torch.uint8, device=device)
            for start in range(0, len(raw), _READ_BYTES):
                piece = raw[start : start + _READ_BYTES]
                _read_into(reader, stored.offset_bytes + start, piece, host_buffer)
                yield progress.advance(len(piece))
            _store_piece(weights, tensor, number, _as_tensor(raw, stored))


def _store_piece(weights: dict[str, torch.Tensor], tensor: JoinedTensor, number: int, piece: torch.Tensor) -> None:
    """Put a piece into `weights`: as the tensor itself, or copied into its place in the joined tensor."""
    if len(tensor.pieces) == 1:
        weights[tensor.name] = piece
        return
    _, stored, origin = tensor.pieces[number]
    shape, start = list(tensor.shape), list(origin)
    if piece.shape != stored.shape:  # A quantised type's rows are counted in bytes.
        shape[-1], start[-1] = map(tensor.dtype.size_bytes, (shape[-1], start[-1]))
    if tensor.name not in weights:
        weights[tensor.name] = piece.new_empty(shape)
    weights[tensor.name][tuple(slice(at, at + size) for at, size in zip(start, piece.shape, strict=True))] = piece


def _read_into(reader: ValueReader, offset_bytes: int, piece: torch.Tensor, host_buffer: torch.Tensor | None) -> None:
    """Fill `piece` from the file, through `host_buffer` if the piece is on an accelerator."""
    host = piece if host_buffer is None else host_buffer[: len(piece)]
    reader.fill(host.numpy().data, offset_bytes)
    if host_buffer is not None:
        piece.copy_(host)


def _as_tensor(raw: torch.Tensor, stored: StoredTensor) -> torch.Tensor:
    """View raw bytes in the stored dtype and shape. A dtype that torch lacks, such as a quantised one, stays bytes."""
    if not isinstance(dtype := getattr(torch, stored.dtype.name, None), torch.dtype):
        return (
            raw.view(stored.shape[0], -1) if stored.dtype.scale_offsets and len(raw) and len(stored.shape) > 1 else raw
        )
    values = raw.view(dtype) if len(raw) else raw.new_empty(0, dtype=dtype)
    return values.as_strided(stored.shape, stored.strides) if stored.strides else values.view(stored.shape)

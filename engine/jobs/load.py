"""Puts a checkpoint's weights on a device, and takes them off again."""

import time
from pathlib import Path

import torch

from weighbridge.engine.api.errors import OutOfMemory
from weighbridge.engine.api.events import Job, Peak, Phase
from weighbridge.engine.api.requests import Load, Unload
from weighbridge.engine.api.results.machine import Resident
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor
from weighbridge.engine.checkpoints.checks.scan import require_last_byte
from weighbridge.engine.checkpoints.stored import Part, StoredTensor, ValueReader, read_values
from weighbridge.engine.memory import devices
from weighbridge.engine.memory.peaks import track_peak
from weighbridge.engine.runtime.progress import PartProgress
from weighbridge.engine.sources.locate import open_source
from weighbridge.engine.util.units import format_size

from .workspace import Workspace

_STEP_BYTES = 1 << 23
_Share = tuple[JoinedTensor, int]
"""A tensor, and which of its pieces a part holds."""


def unload(_: Unload, workspace: Workspace) -> Job[Resident]:
    workspace.weights.clear()
    devices.release()
    yield None
    return Resident()


def load(request: Load, workspace: Workspace) -> Job[Resident]:
    """Replaces whatever was loaded. After a failure or Cancel, nothing is."""
    yield from unload(Unload(), workspace)
    device = torch.device(devices.choose(request.device).id)
    source, checkpoint = yield from open_source(request.path)
    checkpoint.require_values()

    parts, shares = checkpoint.parts, _shares(checkpoint)
    sizes = [_bytes_to_read(part, shares[part]) for part in parts]
    if sum(sizes) > (free_bytes := devices.free_bytes(device)):
        raise _no_room(source.path, device, sum(sizes), f"has {format_size(free_bytes)} free")
    progress = PartProgress("Loading", [(part.name, size) for part, size in zip(parts, sizes, strict=True)])
    yield progress.plan
    start_seconds = time.perf_counter()
    loaded = False
    try:
        with devices.unless_out_of_memory(), track_peak(device) as reading:
            for part in parts:
                yield progress.start()
                yield from _load_part(part, shares[part], device, workspace.weights, progress)
                require_last_byte(part)
                yield from progress.finish()
                yield Phase("load", str(device), start_seconds, time.perf_counter())
            loaded = True
    finally:
        if not loaded:
            workspace.weights.clear()
            devices.release()
    if not loaded:
        raise _no_room(source.path, device, sum(sizes), "ran out of memory")
    yield Peak(str(device), time.perf_counter(), reading.resident_bytes, reading.peak_bytes)
    return Resident(str(device), len(workspace.weights), sum(sizes))


def _shares(checkpoint: Checkpoint) -> dict[Part, list[_Share]]:
    shares: dict[Part, list[_Share]] = {part: [] for part in checkpoint.parts}
    for tensor in checkpoint.tensors:
        for number, piece in enumerate(tensor.pieces):
            shares[piece.part].append((tensor, number))
    return shares


def _bytes_to_read(part: Part, shares: list[_Share]) -> int:
    ties = part.ties()
    return sum(t.pieces[number].stored.span_bytes for t, number in shares if t.name not in ties or len(t.pieces) > 1)


def _no_room(path: Path, device: torch.device, size_bytes: int, state: str) -> OutOfMemory:
    return OutOfMemory(f"The weights take {format_size(size_bytes)}, and {device} {state}.", file=path)


def _load_part(
    part: Part, shares: list[_Share], device: torch.device, weights: dict[str, torch.Tensor], progress: PartProgress
) -> Job[None]:
    ties = part.ties()
    staging = None if device.type == "cpu" else torch.empty(_STEP_BYTES, dtype=torch.uint8)
    with read_values(part.path) as reader:
        for tensor, number in shares:
            stored = tensor.pieces[number].stored
            if len(tensor.pieces) == 1 and ties.get(tensor.name) in weights:
                weights[tensor.name] = weights[ties[tensor.name]]
                continue
            raw = torch.empty(stored.span_bytes, dtype=torch.uint8, device=device)
            for start in range(0, len(raw), _STEP_BYTES):
                piece = raw[start : start + _STEP_BYTES]
                _read(reader, stored.offset_bytes + start, piece, staging)
                yield progress.advance(len(piece))
            _put(weights, tensor, number, _typed(raw, stored))


def _put(weights: dict[str, torch.Tensor], tensor: JoinedTensor, number: int, piece: torch.Tensor) -> None:
    count = len(tensor.pieces)
    if count == 1:
        weights[tensor.name] = piece
        return
    if number == 0:
        weights[tensor.name] = piece.new_empty(
            [size * count if dim == tensor.axis else size for dim, size in enumerate(piece.shape)]
        )
    weights[tensor.name].tensor_split(count, tensor.axis)[number].copy_(piece)


def _read(reader: ValueReader, offset_bytes: int, piece: torch.Tensor, staging: torch.Tensor | None) -> None:
    host = piece if staging is None else staging[: len(piece)]
    reader.fill(host.numpy().data, offset_bytes)
    if staging is not None:
        piece.copy_(host)


def _typed(raw: torch.Tensor, stored: StoredTensor) -> torch.Tensor:
    """A type that torch lacks, such as a quantised one, stays as the bytes of its rows."""
    if not isinstance(dtype := getattr(torch, stored.dtype.name, None), torch.dtype):
        return raw.view(stored.shape[0], -1) if stored.dtype.scales_at and len(raw) and len(stored.shape) > 1 else raw
    values = raw.view(dtype) if len(raw) else raw.new_empty(0, dtype=dtype)
    return values.as_strided(stored.shape, stored.strides) if stored.strides else values.view(stored.shape)

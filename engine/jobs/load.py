"""Puts a checkpoint's weights on a device, and takes them off again."""

import time
from pathlib import Path

import torch

from ..checkpoints.folder import open_checkpoint
from ..checkpoints.stored import Part, StoredTensor, ValueReader, read_values
from ..errors import OutOfMemory
from ..events import Job, Peak, Phase
from ..memory import devices
from ..memory.peaks import track_peak
from ..progress import PartProgress
from ..requests import ListDevices, Load, Unload
from ..results import DeviceList, Resident
from ..sources import locate
from ..units import format_size
from .workspace import Workspace

_STEP_BYTES = 1 << 23


def list_devices(_request: ListDevices, _: Workspace) -> Job[DeviceList]:
    yield None
    return DeviceList(devices.usable())


def unload(_: Unload, workspace: Workspace) -> Job[Resident]:
    workspace.weights.clear()
    devices.release()
    yield None
    return Resident()


def load(request: Load, workspace: Workspace) -> Job[Resident]:
    """Replaces whatever was loaded. After a failure or Cancel, nothing is."""
    yield from unload(Unload(), workspace)
    device = torch.device(devices.choose(request.device).id)
    source = yield from locate(request.path)
    parts = (yield from open_checkpoint(source.path)).parts
    if fault := next((part.fault for part in parts if part.fault), None):
        raise fault

    sizes = [_bytes_to_read(part) for part in parts]
    if sum(sizes) > (free_bytes := devices.free_bytes(device)):
        raise _no_room(source.path, device, sum(sizes), f"has {format_size(free_bytes)} free")
    progress = PartProgress("Loading", [(part.path.name, size) for part, size in zip(parts, sizes, strict=True)])
    yield progress.plan
    start_seconds = time.perf_counter()
    loaded = False
    try:
        with devices.unless_out_of_memory(), track_peak(device) as reading:
            for part in parts:
                yield progress.start()
                yield from _load_part(part, device, workspace.weights, progress)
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


def _bytes_to_read(part: Part) -> int:
    ties = part.ties()
    return sum(tensor.span_bytes for tensor in part.tensors if tensor.name not in ties)


def _no_room(path: Path, device: torch.device, size_bytes: int, state: str) -> OutOfMemory:
    return OutOfMemory(f"The weights take {format_size(size_bytes)}, and {device} {state}.", file=path)


def _load_part(part: Part, device: torch.device, weights: dict[str, torch.Tensor], progress: PartProgress) -> Job[None]:
    ties = part.ties()
    staging = None if device.type == "cpu" else torch.empty(_STEP_BYTES, dtype=torch.uint8)
    with read_values(part.path) as reader:
        for tensor in part.tensors:
            if tensor.name in ties:
                weights[tensor.name] = weights[ties[tensor.name]]
                continue
            raw = torch.empty(tensor.span_bytes, dtype=torch.uint8, device=device)
            weights[tensor.name] = _typed(raw, tensor)
            for start in range(0, len(raw), _STEP_BYTES):
                piece = raw[start : start + _STEP_BYTES]
                _read(reader, tensor.offset_bytes + start, piece, staging)
                yield progress.advance(len(piece))


def _read(reader: ValueReader, offset_bytes: int, piece: torch.Tensor, staging: torch.Tensor | None) -> None:
    host = piece if staging is None else staging[: len(piece)]
    reader.fill(host.numpy().data, offset_bytes)
    if staging is not None:
        piece.copy_(host)


def _typed(raw: torch.Tensor, stored: StoredTensor) -> torch.Tensor:
    """A type that torch lacks, such as a 6-bit float, stays as its bytes."""
    if not isinstance(dtype := getattr(torch, stored.dtype.name, None), torch.dtype):
        return raw
    values = raw.view(dtype) if len(raw) else raw.new_empty(0, dtype=dtype)
    return values.as_strided(stored.shape, stored.strides) if stored.strides else values.view(stored.shape)

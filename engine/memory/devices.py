"""The devices that this torch can use."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.results.machine import Device

from . import spill, system
from .processor import processor_name


def usable() -> tuple[Device, ...]:
    """The best first."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [Device(f"cuda:{index}", torch.cuda.get_device_name(index)) for index in range(count)]
    if torch.backends.mps.is_available():
        gpus.append(Device("mps", "Apple GPU"))
    return (*gpus, Device("cpu", processor_name()))


def choose(typed: str) -> Device:
    devices, wanted = usable(), typed.strip().lower()
    for device in devices:
        if wanted in ("auto", device.id, device.id.removesuffix(":0")):
            return device
    cause = " This build of torch has no CUDA." if wanted.startswith("cuda") and not torch.version.cuda else ""
    raise BadRequest(
        f"The engine has no device {typed!r}.{cause}", remedy=f"Choose from {', '.join(d.id for d in devices)}."
    )


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if device.type == "mps":
        return int(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    return system.available_bytes()


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


def release() -> None:
    """Give back what the allocators hold but do not use."""
    system.release()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()


@contextmanager
def unless_out_of_memory() -> Iterator[None]:
    """Leave the block quietly if memory runs out. Only CUDA has a type for that; the CPU and MPS have a message."""
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError):
        pass
    except RuntimeError as error:
        if not re.search("out of memory|(allocate|enough) memory|ALLOC_FAILED", str(error)):
            raise


def spilled_bytes(device: torch.device, reserved_bytes: int | None) -> int:
    """Return how much of a reserved peak, at least, cannot have been in VRAM."""
    if device.type != "cuda" or not reserved_bytes or not spill.can_spill():
        return 0
    free, total = torch.cuda.mem_get_info(device)
    return max(reserved_bytes - min(free + torch.cuda.memory_reserved(device), total), 0)

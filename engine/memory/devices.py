"""Lists the devices that torch can use, and reports and releases their memory."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.results.machine import Device

from . import spill, system
from .processor import processor_name


def list_usable() -> tuple[Device, ...]:
    """Return the devices that torch can use: CUDA GPUs first, then an Apple GPU, then the CPU."""
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [Device(f"cuda:{index}", torch.cuda.get_device_name(index)) for index in range(count)]
    if torch.backends.mps.is_available():
        gpus.append(Device("mps", "Apple GPU"))
    return (*gpus, Device("cpu", processor_name()))


def choose(name: str) -> Device:
    """Return the device that a name such as "auto", "cuda" or "cuda:1" means. Raise `BadRequest` if there is none."""
    devices, wanted = list_usable(), name.strip().lower()
    for device in devices:
        if wanted in ("auto", device.id, device.id.removesuffix(":0")):
            return device
    cause = " This build of torch has no CUDA." if wanted.startswith("cuda") and not torch.version.cuda else ""
    raise BadRequest(
        f"The engine has no device {name!r}.{cause}", remedy=f"Choose from {', '.join(d.id for d in devices)}."
    )


def free_bytes(device: torch.device) -> int:
    """Return how much more torch could allocate on the device, including what its allocator has cached."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if device.type == "mps":
        return int(torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    return system.available_bytes()


def synchronize(device: torch.device) -> None:
    """Wait until the device has finished all its queued work."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif device.type == "mps":
        torch.mps.synchronize()


def release_unused_memory() -> None:
    """Collect garbage, and return the allocators' cached but unused memory to the system."""
    system.release()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()


@contextmanager
def suppress_out_of_memory() -> Iterator[None]:
    """Suppress an out-of-memory error in the block, so that execution continues after it.

    Only CUDA has an exception type for it. The CPU and MPS raise a `RuntimeError`, which is recognised by its message.
    """
    try:
        yield
    except (MemoryError, torch.OutOfMemoryError):
        pass
    except RuntimeError as error:
        if not re.search("out of memory|(allocate|enough) memory|ALLOC_FAILED", str(error)):
            raise


def spilled_bytes(device: torch.device, reserved_bytes: int | None) -> int:
    """Return a lower bound on how much of a reserved peak Windows moved from VRAM into RAM. It is 0 elsewhere."""
    if device.type != "cuda" or not reserved_bytes or not spill.can_spill():
        return 0
    free, total = torch.cuda.mem_get_info(device)
    return max(reserved_bytes - min(free + torch.cuda.memory_reserved(device), total), 0)

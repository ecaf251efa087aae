"""Describes an exception: whether memory ran out, what held it, and which line of the user's code was running."""

import errno
import re
import sysconfig
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from .models import live_instances

Held = dict[Literal["weights", "gradients", "optimizer", "other"], int]
_OUT_OF_MEMORY = re.compile(
    r"(CUDA|HIP|XPU|MPS backend)( error:)? out of memory|DefaultCPUAllocator: (can't allocate|not enough) memory"
    r"|std::bad_alloc|CU(BLAS|DNN)_STATUS_ALLOC_FAILED|unable to mmap .* Cannot allocate memory|Invalid buffer size: \d"
)
_LIBRARIES = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]), str(Path(torch.__file__).parent), "<frozen")


def out_of_memory_cause(error: BaseException | None) -> BaseException | None:
    """Return the error itself if memory ran out, or else the one among its causes that says so."""
    for _ in range(8):
        if error is None or isinstance(error, MemoryError | torch.OutOfMemoryError):
            return error
        if isinstance(error, OSError) and error.errno == errno.ENOMEM:
            return error
        if isinstance(error, RuntimeError) and _OUT_OF_MEMORY.search(str(error)):
            return error
        error = error.__cause__
    return None


def out_of_memory_message(error: BaseException) -> str:
    """Return the allocator's own words, without what a wrapper added around them, which could quote the data."""
    text = str(error)
    if isinstance(error, torch.OutOfMemoryError) and not _OUT_OF_MEMORY.search(text):
        return text[:2000]  # cudaMallocAsync's message has several lines.
    if found := _OUT_OF_MEMORY.search(text):
        return text[found.start() :].partition("\n")[0]
    return text if text.startswith("Unable to allocate") else type(error).__name__  # The first is numpy's.


def user_location(error: BaseException) -> str | None:
    """Return the innermost `file:line` of the traceback that is not in a library."""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if error.__traceback__ is not None:  # While an exception is on its way up, it does not list the callers yet.
        callers = traceback.walk_stack(error.__traceback__.tb_frame)
        frames[:0] = reversed([(frame.f_code.co_filename, line) for frame, line in callers][1:])
    for file, line in reversed(frames):
        if not file.startswith(_LIBRARIES) and not {"site-packages", "dist-packages"} & set(Path(file).parts):
            return f"{file}:{line}"
    return None


def not_finite_loss(error: BaseException) -> Tensor | None:
    """Return a differentiable number that is NaN or Inf among the variables of the traceback, if there is one.

    A script that checks its own loss stops before the backward pass, which is where the recorder would see it.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for value in list(frame.f_locals.values()):
            if type(value) is Tensor and value.grad_fn is not None and value.ndim == 0 and not value.isfinite():
                return value
    return None


def held_bytes(device: torch.device, used_bytes: int, optimizers: Iterable[torch.optim.Optimizer]) -> Held:
    """Split the memory in use on the device by what holds it. A storage that is shared counts once."""
    seen: set[int] = set()

    def total(values: Iterable[object]) -> int:
        size = 0
        for value in values:
            tensor: Any = getattr(value, "_local_tensor", value)
            if _has_storage_on(tensor, device) and (storage := tensor.untyped_storage()).data_ptr() not in seen:
                seen.add(storage.data_ptr())
                size += storage.nbytes()
        return size

    parameters = live_instances(nn.Parameter)
    modules = [vars(each) for each in live_instances(nn.Module)]
    parameters += [each for module in modules for each in module.get("_parameters", {}).values() if each is not None]
    held: Held = {
        "weights": total([*parameters, *(each for module in modules for each in module.get("_buffers", {}).values())]),
        "gradients": total(each.grad for each in parameters if each.is_leaf),
        "optimizer": total(
            value
            for optimizer in optimizers
            for state in optimizer.state.values()
            if isinstance(state, dict)
            for value in state.values()
        ),
    }
    held["other"] = max(used_bytes - sum(held.values()), 0)
    return held


def _has_storage_on(value: object, device: torch.device) -> bool:
    if not isinstance(value, Tensor) or nn.parameter.is_lazy(value) or hasattr(value, "__tensor_flatten__"):
        return False
    is_here = value.device.type == device.type and (value.device.index or 0) == (device.index or 0)
    return is_here and value.layout is torch.strided

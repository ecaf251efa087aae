"""Says why a request for memory failed, from the figures in the message alone."""

from collections.abc import Callable
from typing import NamedTuple

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.util.units import abbreviated_list, format_size

from .parsing import OutOfMemoryMessage
from .sharing import CONTEXT_BYTES, share_out

_MIN_SHARE = 0.05
"""A smaller share of the device is not a cause: without it, the run would most likely fail a moment later."""
_MIN_INFERRED_SHARE = 0.1
"""The same for memory that the message does not list, and that is found by subtraction."""
_MIN_OTHERS_BYTES = 1 << 30
"""The driver and a desktop may hold this much on any GPU."""
_MIN_SPARE_SHARE = 0.02
_ABSURD_BYTES = 1 << 40

USE_LESS = (
    "Lower the batch size or the sequence length, and turn on gradient checkpointing. `weighbridge fit` finds "
    "settings that fit, and `weighbridge record` shows which step and phase take the memory."
)


class _Cause(NamedTuple):
    code: Code
    reason: str
    remedy: str


def cause_of(message: OutOfMemoryMessage, file: str | None) -> Finding:
    """Return an error with the message's figures: fragmentation, another process, or else `oom-unexplained`."""
    cause = next((found for rule in _RULES if (found := rule(message))), None) or _plain_shortage(message)
    return Finding("error", cause.code, file, f"{_describe(message)} {cause.reason}".rstrip(), cause.remedy)


def is_plain_shortage(message: OutOfMemoryMessage) -> bool:
    """Return whether the figures show nothing but a run that needs more memory than there is."""
    return not any(rule(message) for rule in _RULES if rule is not _larger_than_the_device)


def device_name(message: OutOfMemoryMessage) -> str:
    if message.backend in ("CPU", "MPS"):
        return f"The {message.backend} allocator"
    return "The GPU" if message.device is None else f"GPU {message.device}"


def _describe(message: OutOfMemoryMessage) -> str:
    figures = {
        "allocated by PyTorch": message.allocated_bytes,
        "reserved but unallocated": message.unallocated_bytes or None,
        "in private pools such as CUDA graphs": message.private_pool_bytes,
        "in Metal's other allocations for this process": message.metal_bytes,
        "free": message.free_bytes,
        "allowed": message.allowed_bytes,
        "in all": message.total_bytes,
    }
    listed = ", ".join(f"{format_size(size)} {label}" for label, size in figures.items() if size is not None)
    text = f"{device_name(message)} ran out of memory"
    if message.requested_bytes is not None:
        size = "more than 1 EB" if message.is_over_an_exabyte else format_size(message.requested_bytes)
        text += f" on a request for {size}"
    return f"{text} ({listed})." if listed else f"{text}."


def _impossible_size(message: OutOfMemoryMessage) -> _Cause | None:
    if (message.requested_bytes or 0) < _ABSURD_BYTES:
        return None
    return _Cause(
        Code.OOM_UNEXPLAINED,
        "No device holds a single tensor of that size, so its shape is most likely wrong.",
        "Print the shapes at the failing line. Look for unintended broadcasting, a size that was read from a "
        "tensor's values, or ranks whose collective calls are out of step.",
    )


def _larger_than_the_device(message: OutOfMemoryMessage) -> _Cause | None:
    capacity_bytes = message.total_bytes or message.allowed_bytes
    if not capacity_bytes or (message.requested_bytes or 0) <= capacity_bytes:
        return None
    return _Cause(
        Code.OOM_UNEXPLAINED,
        "That single request is larger than the whole device, so freeing memory cannot help.",
        "Print the shapes at the failing line. Attention scores grow with the square of the length, and logits with "
        "the length times the vocabulary: truncate the inputs, lower the batch size, or use flash attention.",
    )


def _memory_fraction(message: OutOfMemoryMessage) -> _Cause | None:
    allowed_bytes, requested_bytes = message.allowed_bytes, message.requested_bytes or 0
    if allowed_bytes is None or message.free_bytes is None or message.free_bytes < requested_bytes:
        return None
    if (message.reserved_bytes or message.allocated_bytes or 0) + requested_bytes < 0.99 * allowed_bytes:
        return None
    return _Cause(
        Code.OOM_UNEXPLAINED,
        f"The device had room, but a memory fraction limits this process to {format_size(allowed_bytes)}.",
        "Raise or remove `set_per_process_memory_fraction`, or `per_process_memory_fraction` in PYTORCH_ALLOC_CONF.",
    )


def _refused_with_room(message: OutOfMemoryMessage) -> _Cause | None:
    if message.requested_bytes is None or message.free_bytes is None:
        return None
    if message.free_bytes - message.requested_bytes < max(_MIN_SHARE * _capacity_bytes(message), 1 << 28):
        return None
    return _Cause(
        Code.OOM_UNEXPLAINED,
        "The driver refused although more than that was free, so these figures do not show the cause.",
        "Check for a process that held the memory for a moment, and for a limit on the host: `ulimit -v`, a "
        "container's share of the GPU, or the RAM and page file on Windows and WSL.",
    )


def _other_process(message: OutOfMemoryMessage) -> _Cause | None:
    shares = share_out(message)
    is_large = shares.others_bytes >= max(message.unallocated_bytes, _MIN_OTHERS_BYTES)
    if not (
        is_large and _would_help(message, shares.others_bytes, _MIN_SHARE if shares.others else _MIN_INFERRED_SHARE)
    ):
        return None
    size = format_size(shares.others_bytes)
    if shares.others:
        names = abbreviated_list([f"process {pid} has {format_size(used)}" for pid, used in shares.others])
        reason = f"Other processes held {size}: {names}."
    elif shares.is_measured:
        reason = f"Another process, which the message does not name, held {size}."
    else:
        reason = f"About {size} was held outside PyTorch and its context, most likely by another process."
    tool = {"HIP": "rocm-smi --showpids", "XPU": "xpu-smi ps"}.get(message.backend, "nvidia-smi")
    return _Cause(
        Code.OOM_OTHER_PROCESS,
        reason,
        f"Find it with `{tool}` and stop it, or choose a free GPU. It may be a notebook, an earlier run, or ranks of "
        "this run that all use one GPU.",
    )


def _fragmentation(message: OutOfMemoryMessage) -> _Cause | None:
    unallocated_bytes, requested_bytes = message.unallocated_bytes, message.requested_bytes or 0
    spare_bytes = unallocated_bytes + (message.free_bytes or 0) - requested_bytes
    is_too_close = unallocated_bytes < requested_bytes and spare_bytes < _MIN_SPARE_SHARE * _capacity_bytes(message)
    if is_too_close or not _would_help(message, unallocated_bytes, _MIN_SHARE):
        return None
    variable = "PYTORCH_HIP_ALLOC_CONF" if message.backend == "HIP" else "PYTORCH_CUDA_ALLOC_CONF"
    return _Cause(
        Code.OOM_FRAGMENTATION,
        f"There was enough unused memory, but fragmentation left the {format_size(unallocated_bytes)} in PyTorch's "
        "cache in pieces that were each too small.",
        f"Set {'PYTORCH_ALLOC_CONF' if message.backend == 'XPU' else variable}=expandable_segments:True. Where that is "
        "not supported, as on Windows or before torch 2.1, set max_split_size_mb:512 or pad batches to a few lengths.",
    )


def _other_library(message: OutOfMemoryMessage) -> _Cause | None:
    outside_bytes = share_out(message).outside_pytorch_bytes
    if not _would_help(message, outside_bytes - CONTEXT_BYTES, _MIN_INFERRED_SHARE):
        return None
    return _Cause(
        Code.OOM_UNEXPLAINED,
        f"This process itself held {format_size(outside_bytes)} outside PyTorch's allocator.",
        "Look for another library that uses the GPU in this process. TensorFlow and JAX take most of it at once, "
        "unless TF_FORCE_GPU_ALLOW_GROWTH=true or XLA_PYTHON_CLIENT_PREALLOCATE=false is set.",
    )


def _plain_shortage(message: OutOfMemoryMessage) -> _Cause:
    reason, remedy = "The run needs more memory than the device has.", USE_LESS
    if message.backend == "CPU":
        reason = "This is the host's RAM or a limit on it, not the GPU's memory."
        remedy = f"Check `ulimit -v`, the job's memory limit and the number of data loader workers. {USE_LESS}"
    elif message.allocated_bytes is None:
        reason = "The message does not say what held the memory."
        remedy = USE_LESS if message.backend == "MPS" else f"Check that no other process is using the GPU. {USE_LESS}"
    elif message.total_bytes and message.allocated_bytes > message.total_bytes:
        reason = "More was allocated than the device has: the driver had spilled into RAM, as on Windows and WSL."
    elif message.backend == "MPS":
        remedy += " PYTORCH_MPS_HIGH_WATERMARK_RATIO=0.0 lifts the limit, but the Mac may then swap or freeze."
    elif message.unallocated_bytes >= (message.requested_bytes or 0):
        reason += " The unallocated part is too small a share for fragmentation to be the cause."
    return _Cause(Code.OOM_UNEXPLAINED, reason, remedy)


def _capacity_bytes(message: OutOfMemoryMessage) -> int:
    return message.total_bytes or (message.reserved_bytes or 0) + (message.free_bytes or 0)


def _would_help(message: OutOfMemoryMessage, size_bytes: int, min_share: float) -> bool:
    """Return whether this much memory is a large share of the device, and would have made room for the request."""
    missing_bytes = (message.requested_bytes or 0) - (message.free_bytes or 0)
    spilled_bytes = max((message.reserved_bytes or 0) - _capacity_bytes(message), 0)
    return size_bytes >= max(min_share * _capacity_bytes(message), missing_bytes + spilled_bytes, 1)


_RULES: tuple[Callable[[OutOfMemoryMessage], _Cause | None], ...] = (
    _impossible_size,
    _memory_fraction,
    _larger_than_the_device,
    _refused_with_room,
    _other_process,
    _fragmentation,
    _other_library,
)
"""The first rule that applies gives the cause."""

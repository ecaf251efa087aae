"""Works out from an out-of-memory message how a GPU's memory was shared between this process and others."""

from typing import NamedTuple

from .parsing import OutOfMemoryMessage

CONTEXT_BYTES = 3 << 29
"""A generous allowance for what a process holds outside PyTorch's allocator: its context, kernels and NCCL buffers."""
_MIN_CONTEXT_BYTES = 1 << 28
_ROUNDING_BYTES = 1 << 25


class Shares(NamedTuple):
    """Who held a GPU's memory. `others` has the id and the memory of each other process that is named, largest first.

    `is_measured` is false if `others_bytes` rests on the allowance for this process's context.
    """

    others_bytes: int = 0
    others: tuple[tuple[int, int], ...] = ()
    outside_pytorch_bytes: int = 0
    is_measured: bool = False


def share_out(message: OutOfMemoryMessage) -> Shares:
    reserved_bytes = message.allocated_bytes if message.reserved_bytes is None else message.reserved_bytes
    if message.total_bytes is None or message.free_bytes is None or reserved_bytes is None:
        return Shares()
    used_bytes, own_bytes = message.total_bytes - message.free_bytes, message.process_bytes
    others = sorted(message.processes, key=lambda process: -process[1])
    # In a container this process is listed by its id on the host. It is then the smallest that covers PyTorch's memory.
    candidates = [process for process in others if process[1] + _ROUNDING_BYTES >= reserved_bytes]
    unlisted_bytes = used_bytes - sum(size for _, size in others)
    if own_bytes is None and candidates and unlisted_bytes < reserved_bytes + _MIN_CONTEXT_BYTES:
        others.remove(candidates[-1])
        own_bytes = candidates[-1][1]
    if own_bytes is not None:
        others_bytes = used_bytes - max(own_bytes, reserved_bytes)
        return Shares(max(others_bytes, 0), tuple(others), own_bytes - reserved_bytes, is_measured=True)
    listed_bytes = min(sum(size for _, size in others), used_bytes - reserved_bytes)
    others_bytes = max(listed_bytes, used_bytes - reserved_bytes - CONTEXT_BYTES, 0)
    return Shares(others_bytes, tuple(others), is_measured=bool(others))

"""Copies a tensor to the host's memory, and back."""

import torch
from torch import Tensor

from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.kernels.common.chunks import split

_BLOCK_BYTES = 64 << 20
"""torch rounds pinned allocations up to a power of two, which could double a large one. Blocks avoid that."""


def pinned_bytes(size_bytes: int) -> int:
    """Return the pinned memory that a `HostCopy` of a tensor of this size takes."""
    remainder = size_bytes % _BLOCK_BYTES
    return size_bytes - remainder + (remainder and 1 << (remainder - 1).bit_length())


class HostCopy:
    """A tensor's values in host memory, which is pinned if the tensor is on a GPU that has memory of its own.

    Both copies are queued on the device's current stream. They are therefore ordered with the computation, and the host
    does not wait for them.
    """

    def __init__(self, tensor: Tensor) -> None:
        self._shape, self._dtype, self._device = tensor.shape, tensor.dtype, tensor.device
        self._is_pinned = tensor.device.type in ("cuda", "xpu")
        self._blocks: list[tuple[slice, Tensor]] = []
        if dry_run.is_active() and dry_run.effective_device_type("cpu") != "cpu":
            return  # A trace for a GPU would count the blocks as the GPU's memory.
        flat = tensor.detach().reshape(-1)
        for span in split(len(flat), _BLOCK_BYTES // flat.element_size()):
            block = torch.empty(span.stop - span.start, dtype=flat.dtype, device="cpu", pin_memory=self._is_pinned)
            self._blocks.append((span, block.copy_(flat[span], non_blocking=self._is_pinned)))

    def restore(self) -> Tensor:
        """Return a new tensor with these values, on the original device."""
        tensor = torch.empty(self._shape, dtype=self._dtype, device=self._device)
        for span, block in self._blocks:
            tensor.view(-1)[span].copy_(block, non_blocking=self._is_pinned)
        return tensor

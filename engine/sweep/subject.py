"""What a sweep needs to know of the kernel that it measures."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from weighbridge.engine.api.results.sweep import SweepSetup
from weighbridge.engine.kernels.common.precision import Precision


class Subject(ABC):
    """`leaves` are the tensors that get gradients, and `upstream` is the output's."""

    leaves: list[Tensor]
    upstream: Tensor | None = None

    def __init__(self, setup: SweepSetup) -> None:
        self.setup = setup
        self.dtype: torch.dtype = getattr(torch, setup.dtype)
        self.device = torch.device(setup.device.id)
        self.precision = Precision.choose(self.dtype, self.device.type)
        self.edge_bytes: int = setup.tokens * setup.hidden * self.dtype.itemsize

    def make_input(self) -> Tensor:
        shape = (self.setup.tokens, self.setup.hidden)
        return torch.randn(shape, dtype=self.dtype, device=self.device, requires_grad=True)

    def tiled_bytes(self, working_bytes: int, grad_bytes: int, weights: int) -> int:
        """The peak of a working set together with the gradients of this many weights, each of `grad_bytes`."""
        if self.dtype == self.precision.sums:
            return working_bytes + weights * grad_bytes
        # The gradients are rounded one by one from the sums, after the chunk buffers are freed.
        sums_bytes: int = weights * grad_bytes * self.precision.sums.itemsize // self.dtype.itemsize
        return max(working_bytes, sums_bytes + grad_bytes)

    @property
    @abstractmethod
    def auto_chunk_tokens(self) -> int: ...

    @property
    @abstractmethod
    def resident_bytes(self) -> int:
        """What `allocate` takes."""

    @abstractmethod
    def allocate(self) -> None:
        """Comes before the methods below, for which a chunk of None is the untiled pass."""

    @abstractmethod
    def forward(self, chunk_tokens: int | None) -> Callable[[], Tensor]: ...

    @abstractmethod
    def predicted_bytes(self, chunk_tokens: int | None) -> int: ...

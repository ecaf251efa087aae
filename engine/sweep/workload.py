"""The interface between a sweep and the kernel that it measures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from weighbridge.engine.api.events import Job
from weighbridge.engine.api.results.sweep import SweepSetup
from weighbridge.engine.kernels.common.precision import Precision


class Workload(ABC):
    """One layer with random weights and inputs, which a sweep runs untiled and at each chunk size.

    `leaves` are the tensors that receive gradients, and `upstream` is the gradient of the output, or None for a scalar
    loss. `input_bytes` is the size of one [tokens, hidden] tensor. In the methods, a chunk size of None means untiled.
    """

    leaves: list[Tensor]
    upstream: Tensor | None = None
    needs_warm_up = False
    """Whether the first pass at a chunk size allocates more than later ones, and so must not be measured."""

    def __init__(self, setup: SweepSetup) -> None:
        self.setup = setup
        self.dtype: torch.dtype = getattr(torch, setup.dtype)
        self.device = torch.device(setup.device.id)
        self.precision = Precision.choose(self.dtype, self.device.type)
        self.input_bytes: int = setup.tokens * setup.hidden * self.dtype.itemsize

    def prepare(self, chunks_tokens: Sequence[int]) -> Job[None]:
        """Do any slow work that `resident_bytes`, and the predictions for these chunk sizes, depend on."""
        yield from ()

    def make_input(self) -> Tensor:
        """Allocate random hidden states that require a gradient."""
        shape = (self.setup.tokens, self.setup.hidden)
        return torch.randn(shape, dtype=self.dtype, device=self.device, requires_grad=True)

    def tiled_bytes(self, working_bytes: int, grad_bytes: int, weight_count: int) -> int:
        """Return the peak memory of a tiled pass, including the gradients of `weight_count` weights.

        `working_bytes` is the kernel's working memory, and `grad_bytes` is the size of one weight's gradient.
        """
        if self.dtype == self.precision.sum_dtype:
            return working_bytes + weight_count * grad_bytes
        # The gradients are rounded one by one from the sums, after the chunk buffers are freed.
        sums_bytes: int = weight_count * grad_bytes * self.precision.sum_dtype.itemsize // self.dtype.itemsize
        return max(working_bytes, sums_bytes + grad_bytes)

    @property
    @abstractmethod
    def auto_chunk_tokens(self) -> int:
        """Return the chunk size that the kernel would choose by default."""

    @property
    @abstractmethod
    def resident_bytes(self) -> int:
        """Return the size of the weights and inputs that `allocate` creates."""

    @abstractmethod
    def allocate(self) -> None:
        """Create the weights and inputs. Call this before `forward` or `predicted_bytes`."""

    @abstractmethod
    def forward(self, chunk_tokens: int | None) -> Callable[[], Tensor]:
        """Return a function that runs one forward pass at this chunk size."""

    @abstractmethod
    def predicted_bytes(self, chunk_tokens: int | None) -> int:
        """Predict the peak memory of one forward and backward pass, above the weights and inputs."""

"""The sweep's workload for the fused loss: an output layer followed by cross-entropy."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from weighbridge.engine.api.results.sweep import SweepSetup
from weighbridge.engine.kernels import linear_cross_entropy
from weighbridge.engine.kernels.common.chunks import auto_loss_tokens
from weighbridge.engine.kernels.introspection.projections import Projection
from weighbridge.engine.kernels.ops.fused_loss import FusedLoss
from weighbridge.engine.kernels.ops.objective import Objective
from weighbridge.engine.kernels.ops.targets import Targets

from .workload import Workload


class LossWorkload(Workload):
    """An output layer and its loss, on random hidden states and targets."""

    def __init__(self, setup: SweepSetup) -> None:
        super().__init__(setup)
        assert setup.vocabulary
        self._classes = setup.vocabulary
        self._weight_bytes: int = setup.hidden * setup.vocabulary * self.dtype.itemsize

    @property
    def auto_chunk_tokens(self) -> int:
        return auto_loss_tokens(self.setup.hidden * self._classes, self.precision.work_dtype, self.device.type)

    @property
    def resident_bytes(self) -> int:
        return self._weight_bytes + self.input_bytes

    def allocate(self) -> None:
        self._head = nn.Linear(self.setup.hidden, self._classes, False, self.device, self.dtype)
        self._head.requires_grad_(self.setup.trained)
        self._x = self.make_input()
        self._targets = torch.randint(self._classes, (self.setup.tokens,), device=self.device)
        self.leaves = [self._x, self._head.weight]

    def forward(self, chunk_tokens: int | None) -> Callable[[], Tensor]:
        if chunk_tokens is None:  # transformers casts the logits to float32 too.
            return lambda: nn.functional.cross_entropy(self._head(self._x).float(), self._targets)
        return lambda: linear_cross_entropy(self._x, self._head.weight, self._targets, chunk_tokens=chunk_tokens)[0]

    def predicted_bytes(self, chunk_tokens: int | None) -> int:
        grad_bytes = self._weight_bytes if self.setup.trained else 0
        if chunk_tokens is None:
            # Autograd peaks with three float32 tensors alive: the log-probabilities, their gradient, and the logits'
            # gradient. With few tokens, it peaks in the output layer's backward instead.
            logit_count: int = self.setup.tokens * self._classes
            return max(3 * 4 * logit_count, logit_count * self.dtype.itemsize + self.input_bytes + grad_bytes)
        targets = Targets.validate(self._targets, self._x, self._classes, Objective())
        kernel = FusedLoss(Projection(self._head.weight), targets, self.precision)
        return self.input_bytes + self.tiled_bytes(kernel.working_bytes(chunk_tokens), grad_bytes, 1)

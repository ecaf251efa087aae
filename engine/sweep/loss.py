"""The output layer and its loss as a subject for a sweep."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from weighbridge.engine.api.results.sweep import SweepSetup
from weighbridge.engine.kernels import linear_cross_entropy
from weighbridge.engine.kernels.common.chunks import auto_loss_tokens
from weighbridge.engine.kernels.modules.projections import Projection
from weighbridge.engine.kernels.ops.fused_loss import FusedLoss
from weighbridge.engine.kernels.ops.objective import Objective
from weighbridge.engine.kernels.ops.targets import Targets

from .subject import Subject


class LossSubject(Subject):
    def __init__(self, setup: SweepSetup) -> None:
        super().__init__(setup)
        assert setup.vocabulary
        self._classes = setup.vocabulary
        self._weight_bytes: int = setup.hidden * setup.vocabulary * self.dtype.itemsize

    @property
    def auto_chunk_tokens(self) -> int:
        return auto_loss_tokens(self.setup.hidden * self._classes, self.precision.work, self.device.type)

    @property
    def resident_bytes(self) -> int:
        return self._weight_bytes + self.edge_bytes

    def allocate(self) -> None:
        self._head = nn.Linear(self.setup.hidden, self._classes, False, self.device, self.dtype)
        self._head.requires_grad_(self.setup.trained)
        self._x, self._targets = (
            self.make_input(),
            torch.randint(self._classes, (self.setup.tokens,), device=self.device),
        )
        self.leaves = [self._x, self._head.weight]

    def forward(self, chunk_tokens: int | None) -> Callable[[], Tensor]:
        if chunk_tokens is None:  # As transformers does it.
            return lambda: nn.functional.cross_entropy(self._head(self._x).float(), self._targets)
        return lambda: linear_cross_entropy(self._x, self._head.weight, self._targets, chunk_tokens=chunk_tokens)[0]

    def predicted_bytes(self, chunk_tokens: int | None) -> int:
        grad_bytes = self._weight_bytes if self.setup.trained else 0
        if chunk_tokens is None:
            # In float32: the log-probabilities, their gradient and the logits'. With few tokens, the head's backward.
            logits: int = self.setup.tokens * self._classes
            return max(3 * 4 * logits, logits * self.dtype.itemsize + self.edge_bytes + grad_bytes)
        targets = Targets.check(self._targets, self._x, self._classes, Objective())
        kernel = FusedLoss(Projection(self._head.weight), targets, self.precision)
        return self.edge_bytes + self.tiled_bytes(kernel.working_bytes(chunk_tokens), grad_bytes, 1)

"""A linear layer with its LoRA adapters, one chunk of tokens at a time, with a hand-written backward.

PEFT keeps a float32 copy of the input for each adapter, and makes several of the output. This saves only the input.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from weighbridge.engine.kernels.common.chunks import split
from weighbridge.engine.kernels.common.dry_run import first_if_dry_run

from . import linear
from .hand_written import HandWrittenKernel


@dataclass(frozen=True, slots=True)
class TiledLinear(HandWrittenKernel):
    """A tiled linear layer, ready to call. `projections` has just that layer."""

    def working_bytes(self, chunk_tokens: int) -> int:
        outputs, inputs = self.projections[0].shape
        copies_bytes: int = chunk_tokens * (inputs + outputs) * self.precision.work_dtype.itemsize
        return copies_bytes + linear.working_bytes(self.projections, self.precision, chunk_tokens, 0)

    def forward(self, x: Tensor, y: Tensor, chunk_tokens: int) -> None:
        matmuls, (layer,) = linear.prepare(self.projections, self.precision, None, chunk_tokens)

        def run_chunk(x: Tensor, y: Tensor) -> None:
            layer.draw_dropout_masks(len(x))
            layer.forward(x, out := y if y.dtype == x.dtype else matmuls.buffer(*y.shape))
            y.copy_(out)

        for rows in first_if_dry_run(split(len(x), chunk_tokens)):
            run_chunk(matmuls.operand(x[rows]), y[rows])

    def backward(
        self, x: Tensor, grad_y: Tensor, needs_grad: Sequence[bool], chunk_tokens: int
    ) -> tuple[Tensor | None, list[Tensor | None]]:
        matmuls, (layer,) = linear.prepare(self.projections, self.precision, needs_grad[1:], chunk_tokens)

        def run_chunk(x: Tensor, grad_y: Tensor, grad_x: Tensor | None) -> None:
            layer.draw_dropout_masks(len(x))
            layer.add_grads(grad_y, x)
            if grad_x is not None:
                out = grad_x if grad_x.dtype == x.dtype else x  # If `x` was cast, it is a copy that can be reused.
                layer.backward(grad_y, out)
                grad_x.copy_(out)

        grad_x = x.new_empty(x.shape) if needs_grad[0] else None
        for rows in first_if_dry_run(split(len(x), chunk_tokens)):
            run_chunk(matmuls.operand(x[rows]), matmuls.operand(grad_y[rows]), None if grad_x is None else grad_x[rows])
        return grad_x, layer.grad_sums

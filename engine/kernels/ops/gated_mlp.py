"""The gated MLP, down(act(gate(x)) · up(x)), one chunk of tokens at a time, with a hand-written backward.

Only `x` is saved. Backward recomputes `gate` and `up` but never `down`. That takes 11 matmuls with trained weights and
8 with frozen ones, where running autograd on each chunk takes 12 and 9.

In the code, g = gate(x), u = up(x) and h = act(g) · u.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from weighbridge.engine.kernels.common.activations import Activation
from weighbridge.engine.kernels.common.chunks import split
from weighbridge.engine.kernels.common.dry_run import first_if_dry_run

from . import backends, linear
from .hand_written import HandWrittenKernel


@dataclass(frozen=True, slots=True)
class GatedMlp(HandWrittenKernel):
    """A tiled gated MLP, ready to call. `projections` are gate, up and down, in that order."""

    activation: Activation

    @property
    def backend(self) -> backends.Backend:
        return backends.choose(self.projections[0].weight.device, self.precision.work_dtype)

    def working_bytes(self, chunk_tokens: int, *, copies: bool = True) -> int:
        """Return the memory that backward needs at this chunk size, besides its inputs and results. Forward needs less.

        `copies` says whether each chunk's input and upstream gradient are copied, to cast them or make them contiguous.
        """
        (intermediate, hidden), precision = self.projections[0].shape, self.precision
        buffer_bytes: int = chunk_tokens * (3 * intermediate + 2 * hidden * copies) * precision.work_dtype.itemsize
        elementwise_bytes = self.backend.gate_scratch_bytes(chunk_tokens, intermediate, precision)
        return buffer_bytes + linear.working_bytes(self.projections, precision, chunk_tokens, elementwise_bytes)

    def forward(self, x: Tensor, y: Tensor, chunk_tokens: int) -> None:
        matmuls, (gate, up, down) = linear.prepare(self.projections, self.precision, None, chunk_tokens)
        buffers = matmuls.buffer(2, chunk_tokens, self.projections[0].shape[0])

        def run_chunk(x: Tensor, y: Tensor) -> None:
            g, u = buffers[:, : len(x)]
            for projection in (gate, up, down):
                projection.draw_dropout_masks(len(x))
            gate.forward(x, g)
            up.forward(x, u)
            self.backend.gate_forward(g, u, self.activation)
            down.forward(g, out := y if y.dtype == g.dtype else matmuls.buffer(*y.shape))
            y.copy_(out)

        for rows in first_if_dry_run(split(len(x), chunk_tokens)):
            run_chunk(matmuls.operand(x[rows]), y[rows])

    def backward(
        self, x: Tensor, grad_y: Tensor, needs_grad: Sequence[bool], chunk_tokens: int
    ) -> tuple[Tensor | None, list[Tensor | None]]:
        matmuls, (gate, up, down) = linear.prepare(self.projections, self.precision, needs_grad[1:], chunk_tokens)
        buffers = matmuls.buffer(3, chunk_tokens, self.projections[0].shape[0])

        def run_chunk(x: Tensor, grad_y: Tensor, grad_x: Tensor | None) -> None:
            g, u, grad_h = buffers[:, : len(x)]
            for projection in (gate, up, down):
                projection.draw_dropout_masks(len(x))
            gate.forward(x, g)
            up.forward(x, u)
            down.backward(grad_y, grad_h)
            self.backend.gate_backward(g, u, grad_h, self.activation)
            grad_g, h, grad_u = g, u, grad_h
            down.add_grads(grad_y, h)
            gate.add_grads(grad_g, x)
            up.add_grads(grad_u, x)
            if grad_x is not None:
                out = grad_x if grad_x.dtype == x.dtype else x  # If `x` was cast, it is a copy that can be reused.
                gate.backward(grad_g, out)
                up.backward(grad_u, out, add=True)
                grad_x.copy_(out)

        grad_x = x.new_empty(x.shape) if needs_grad[0] else None
        for rows in first_if_dry_run(split(len(x), chunk_tokens)):
            run_chunk(matmuls.operand(x[rows]), matmuls.operand(grad_y[rows]), None if grad_x is None else grad_x[rows])
        return grad_x, [*gate.grad_sums, *up.grad_sums, *down.grad_sums]

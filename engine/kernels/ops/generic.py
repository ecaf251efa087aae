"""Tiles any token-wise module: forward keeps only the input, and backward runs autograd on each chunk again."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from weighbridge.engine.kernels.common.chunks import split
from weighbridge.engine.kernels.common.precision import autocast_dtype
from weighbridge.engine.kernels.common.randomness import RandomState
from weighbridge.engine.kernels.modules.snapshot import Snapshot
from weighbridge.engine.kernels.modules.tokenwise import CannotTile, Forward, as_sequence

from .linear import round_sums


@dataclass(frozen=True, slots=True)
class _Call:
    """Everything needed to make the same call again."""

    forward: Forward
    snapshot: Snapshot
    random: RandomState
    autocast: torch.dtype | None
    parameter_ids: list[int]
    chunk_tokens: int
    needs_grad: bool


def tiled(module: nn.Module, forward: Forward, x: Tensor, chunk_tokens: int) -> Tensor:
    """Raises `CannotTile` if a gradient would be lost."""
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    call = _Call(
        forward=forward,
        snapshot=Snapshot(module),
        random=RandomState(x.device),
        autocast=autocast_dtype(x.device.type),
        parameter_ids=[id(parameter) for parameter in trained],
        chunk_tokens=chunk_tokens,
        needs_grad=torch.is_grad_enabled(),
    )
    try:
        y: Tensor = _Recompute.apply(call, x, *trained)  # type: ignore[no-untyped-call]
    except CannotTile:
        call.random.restore()
        raise
    return y


class _Recompute(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, x: Tensor, *trained: Tensor) -> Tensor:
        ctx.call = call
        ctx.save_for_backward(x, *trained)
        flat, y = x.detach().flatten(0, -2), None
        detached = {key: parameter.detach() for key, parameter in zip(call.parameter_ids, trained, strict=True)}
        # With all that we know of detached, no graph is built, unless something else here wants a gradient.
        with call.snapshot.restored(detached), torch.set_grad_enabled(call.needs_grad):
            for rows in split(len(flat), call.chunk_tokens):
                piece = call.forward(as_sequence(flat[rows], x))
                if piece.requires_grad:
                    raise CannotTile("it uses a trained tensor that is not one of its parameters")
                if y is None:
                    y = piece.new_empty(*x.shape[:-1], piece.shape[-1])
                y.flatten(0, -2)[rows] = piece.flatten(0, -2)
        assert y is not None
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        call, (x, *trained) = ctx.call, ctx.saved_tensors
        # Fresh leaves, so that hooks on the real parameters, such as DDP's, see one gradient and not one a chunk.
        leaves = [parameter.detach().requires_grad_() for parameter in trained]
        flat, grad_flat = x.detach().flatten(0, -2), grad_y.flatten(0, -2)
        grad_x = flat.new_empty(flat.shape)
        sums: list[Tensor | None] = [None] * len(leaves)
        autocast = torch.autocast(x.device.type, call.autocast, call.autocast is not None, cache_enabled=False)
        with call.snapshot.restored(dict(zip(call.parameter_ids, leaves, strict=True))), call.random.replayed():
            for rows in split(len(flat), call.chunk_tokens):
                chunk = as_sequence(flat[rows], x).requires_grad_()
                with torch.enable_grad(), autocast:
                    piece = call.forward(chunk)
                grads = torch.autograd.grad(piece, (chunk, *leaves), as_sequence(grad_flat[rows], x), allow_unused=True)
                grad_x[rows] = grads[0].flatten(0, -2)
                _add(sums, grads[1:])
                del piece, grads
        round_sums(sums, trained)
        return None, grad_x.view(x.shape), *sums


def _add(sums: list[Tensor | None], grads: tuple[Tensor | None, ...]) -> None:
    for index, (total, grad) in enumerate(zip(sums, grads, strict=True)):
        if grad is not None:
            wide = torch.promote_types(grad.dtype, torch.float32)
            sums[index] = grad.to(wide, copy=True) if total is None else total.add_(grad)

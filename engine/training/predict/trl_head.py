"""Allocates what the tiled output head of TRL 1.20 does, without computing anything. It is for fake tensors only.

TRL multiplies the hidden states by the head's weight one tile at a time, into a single buffer. With Triton it reduces
each tile in place. Without Triton it uses plain torch, which makes float32 copies of the tile. The tests compare this
with TRL's real trainers.
"""

from typing import Any

import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from weighbridge.engine.kernels.common.precision import autocast_dtype

_TILE_TOKENS, _TILE_WORDS = 4096, 32768
_STATISTICS_PER_TOKEN = 11
_COPIES_IN_FORWARD = (torch.float32,) * 4 + (torch.bool,) * 2
_COPIES_IN_BACKWARD = (torch.float32,) * 7 + (torch.bool,)
_CUDA_SUMS_IN_FLOAT32 = TorchVersion(torch.__version__) >= "2.8"


class TiledLogProbabilities(torch.autograd.Function):
    """Maps hidden states of shape (tokens, hidden) and the head's weight to one log-probability for each token."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, has_triton: bool, is_cuda: bool, is_capped: bool) -> Tensor:
        ctx.save_for_backward(hidden, weight)
        ctx.dtype, ctx.has_triton = autocast_dtype("cpu") or hidden.dtype, has_triton
        ctx.copies = _COPIES_IN_BACKWARD + (torch.float32,) * is_capped  # Soft-capping keeps its tanh.
        ctx.sums_in_float32 = is_cuda and _CUDA_SUMS_IN_FLOAT32
        statistics = [hidden.new_empty(len(hidden), dtype=torch.float32) for _ in range(_STATISTICS_PER_TOKEN)]
        tile, (_rows, words) = _first_tile(hidden, weight, ctx.dtype)
        del words
        if not has_triton:
            _allocate_together(tile, _COPIES_IN_FORWARD)
        return statistics[0]

    @staticmethod
    def backward(ctx: Any, _gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        sums = [
            each.new_empty(each.shape, dtype=torch.float32) if is_needed else None
            for each, is_needed in zip(inputs, ctx.needs_input_grad, strict=False)
        ]
        tile, operands = _first_tile(inputs[0], inputs[1], ctx.dtype)
        if len(inputs[1]) > _TILE_WORDS:  # The next slice of the weight is cast while this one is still held.
            inputs[1][_TILE_WORDS : 2 * _TILE_WORDS].to(ctx.dtype)
        if not ctx.has_triton:
            _allocate_together(tile, ctx.copies)
        for total, operand in zip(sums, reversed(operands), strict=True):
            if total is not None and not ctx.sums_in_float32:
                _float32_operands = tile.float(), operand.float()
                del _float32_operands
        casts = (None if total is None else total.to(each.dtype) for total, each in zip(sums, inputs, strict=True))
        return *casts, None, None, None


def _first_tile(hidden: Tensor, weight: Tensor, dtype: torch.dtype) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Return a tile of logits, and the slices of the hidden states and the weight that it is the product of."""
    buffer = hidden.new_empty(min(len(hidden), _TILE_TOKENS), _TILE_WORDS, dtype=dtype)
    operands = hidden[:_TILE_TOKENS].to(dtype), weight[:_TILE_WORDS].to(dtype)
    return buffer[:, : len(operands[1])], operands


def _allocate_together(tile: Tensor, dtypes: tuple[torch.dtype, ...]) -> None:
    """Allocate a tensor of the tile's shape for each dtype, and then free them all."""
    _copies = [tile.new_empty(tile.shape, dtype=dtype) for dtype in dtypes]

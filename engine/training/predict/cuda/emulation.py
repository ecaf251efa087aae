"""Makes fake CPU tensors take the code paths that a GPU's tensors would, wherever those differ in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from weighbridge.engine.api.cards import Abilities
from weighbridge.engine.training.predict.substitution import substituted

from .attention import choose_kernel, scaled_dot_product_attention
from .autocast import float32_rules

_is_autocast_enabled = torch.is_autocast_enabled


@contextmanager
def emulating_gpu(abilities: Abilities) -> Iterator[None]:
    attention = partial(scaled_dot_product_attention, abilities)
    with (
        substituted(functional, "scaled_dot_product_attention", attention),
        substituted(torch, "_fused_sdp_choice", partial(choose_kernel, abilities)),
        substituted(functional, "dropout", _dropout),
        substituted(functional, "softmax", _softmax),
        # Without an argument this asks about CUDA, and PEFT's 4-bit layer relies on that.
        substituted(torch, "is_autocast_enabled", lambda *_, **__: _is_autocast_enabled("cpu")),
        float32_rules(),
    ):
        yield


def _dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """Keep a mask of bytes for backward, as a GPU does. The CPU keeps one of floats."""
    return torch.native_dropout(input, p, True)[0] if training and p else input


def _softmax(input: Tensor, dim: int = -1, _stacklevel: int = 3, dtype: torch.dtype | None = None) -> Tensor:
    """Compute softmax with CUDA's allocations: float16 input, unlike bfloat16, is not copied to float32 first."""
    if input.dtype == torch.float16 and dtype == torch.float32:
        return torch._softmax(input, dim, True)
    return input.softmax(dim, dtype=dtype)

"""Chooses the attention kernel that torch would choose on a given GPU, and runs it on fake CPU tensors."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.torch_version import TorchVersion
from transformers import AttentionInterface

from weighbridge.engine.api.cards import Abilities
from weighbridge.engine.kernels.common.precision import autocast_dtype

FLASH_PACKAGE = "weighbridge_emulated_varlen"
"""Stands in for `flash_attention_2`. transformers builds no mask for a name that has no mask function."""

_aten = torch.ops.aten
_MAX_FLASH_HEAD_WIDTH = 256
_EFFICIENT_TAKES_GROUPED_HEADS = TorchVersion(torch.__version__) >= "2.14"


def scaled_dot_product_attention(
    abilities: Abilities,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Run the first of the flash, memory-efficient and math kernels that takes these inputs on such a GPU."""
    dtype = autocast_dtype("cpu") or query.dtype
    query, key, value = (each.to(dtype) for each in (query, key, value))
    if attn_mask is not None:
        attn_mask = torch.zeros_like(attn_mask, dtype=dtype) if attn_mask.dtype == torch.bool else attn_mask.to(dtype)
    if attn_mask is None and _can_use_flash(abilities, query, value):
        return _aten._scaled_dot_product_flash_attention(query, key, value, dropout_p, is_causal, scale=scale)[0]
    if _can_use_efficient(abilities, query, key):
        bias = None if attn_mask is None else attn_mask.expand(*query.shape[:3], -1)
        return _aten._scaled_dot_product_efficient_attention(
            query, key, value, bias, True, dropout_p, is_causal, scale=scale
        )[0]
    options = {"scale": scale, "enable_gqa": enable_gqa}
    return _aten._scaled_dot_product_attention_math(query, key, value, attn_mask, dropout_p, is_causal, **options)[0]


def _can_use_flash(abilities: Abilities, query: Tensor, value: Tensor) -> bool:
    is_enabled = abilities.flash_attention and torch.backends.cuda.flash_sdp_enabled()
    return is_enabled and query.dtype.itemsize == 2 and query.shape[-1] == value.shape[-1] <= _MAX_FLASH_HEAD_WIDTH


def _can_use_efficient(abilities: Abilities, query: Tensor, key: Tensor) -> bool:
    is_enabled = abilities.efficient_attention and torch.backends.cuda.mem_efficient_sdp_enabled()
    takes_heads = key.shape[1] == query.shape[1] or _EFFICIENT_TAKES_GROUPED_HEADS
    return is_enabled and takes_heads and (abilities.bfloat16 or query.dtype != torch.bfloat16)


def _flash_package(
    _module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, dropout: float = 0.0, **__: Any
) -> tuple[Tensor, None]:
    """Allocate what the flash-attn package does. It needs no mask for padding or for a sliding window."""
    dtype = autocast_dtype("cpu") or (query.dtype if query.dtype.itemsize == 2 else torch.bfloat16)
    query, key, value = (each.to(dtype) for each in (query, key, value))
    if missing_width := query.shape[-1] - (width := value.shape[-1]):
        value = functional.pad(value, (0, missing_width))
    output = _aten._scaled_dot_product_flash_attention(query, key, value, dropout, True)[0]
    return output[..., :width].transpose(1, 2).contiguous(), None


AttentionInterface.register(FLASH_PACKAGE, _flash_package)

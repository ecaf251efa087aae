"""Chooses the attention kernel that torch would choose on a given GPU, and runs it on fake CPU tensors.

The rules are those of `sdp_utils.cpp` in ATen. On Hopper and the B200, recent builds try cuDNN first. It is traced as
the fused kernel that it displaces, which saves the same tensors for backward.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend
from torch.torch_version import TorchVersion
from transformers import AttentionInterface

from weighbridge.engine.api.cards import Abilities
from weighbridge.engine.kernels.common.precision import autocast_dtype

FLASH_PACKAGE = "weighbridge_emulated_varlen"
"""Stands in for `flash_attention_2`. transformers builds no mask for a name that has no mask function."""

_aten = torch.ops.aten
_MAX_FLASH_HEAD_WIDTH = 256
_ALIGNMENT = 8
"""The fused kernels need heads, and rows of a mask, whose number of 16-bit elements is a multiple of this."""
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
    if enable_gqa and attn_mask is not None:
        # transformers asks for this only if the engine is a Mac. On the GPU that is planned for, it repeats the heads.
        key, value = (each.repeat_interleave(query.shape[-3] // each.shape[-3], dim=-3) for each in (key, value))
    query, key, value = (each.to(dtype) for each in (query, key, value))
    if attn_mask is not None:
        attn_mask = torch.zeros_like(attn_mask, dtype=dtype) if attn_mask.dtype == torch.bool else attn_mask.to(dtype)
    with torch.autocast("cpu", enabled=False):  # It ends at the inputs: the math kernel works in float32.
        choice = choose_kernel(abilities, query, key, value, attn_mask, dropout_p, is_causal, enable_gqa=enable_gqa)
        if choice == SDPBackend.FLASH_ATTENTION:
            return _flash(query, key, value, dropout_p, is_causal)
        if choice == SDPBackend.EFFICIENT_ATTENTION:
            bias = None if attn_mask is None else _aligned(attn_mask).expand(*query.shape[:3], key.shape[2])
            return _aten._scaled_dot_product_efficient_attention(query, key, value, bias, True, dropout_p, is_causal)[0]
        return _aten._scaled_dot_product_attention_math(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )[0]


def choose_kernel(
    abilities: Abilities,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    *,
    enable_gqa: bool,
) -> SDPBackend:
    """Return the kernel for these inputs on such a GPU, as `torch._fused_sdp_choice` does."""
    if _suit_a_fused_kernel(query, key, value, enable_gqa):
        if attn_mask is None and _can_use_flash(abilities, query, key, value, dropout_p, is_causal):
            return SDPBackend.FLASH_ATTENTION
        if _can_use_efficient(abilities, query, key, value):
            return SDPBackend.EFFICIENT_ATTENTION
    return SDPBackend.MATH


def _suit_a_fused_kernel(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> bool:
    """Return whether the inputs are laid out as both fused kernels need. Neither broadcasts a batch or a head."""
    inputs = (query, key, value)
    is_dense = all(each.dim() == 4 and each.stride(-1) == 1 and len(each) == len(query) for each in inputs)
    return is_dense and key.shape[1] == value.shape[1] and (enable_gqa or key.shape[1] == query.shape[1])


def _can_use_flash(
    abilities: Abilities, query: Tensor, key: Tensor, value: Tensor, dropout: float, is_causal: bool
) -> bool:
    width, is_training = query.shape[-1], any(each.requires_grad for each in (query, key, value))
    needs_more_shared_memory = is_training and width > 192 and (width <= 224 or dropout > 0)
    return (
        abilities.flash_attention
        and torch.backends.cuda.flash_sdp_enabled()
        and query.dtype.itemsize == 2
        and width == value.shape[-1] <= _MAX_FLASH_HEAD_WIDTH
        and (abilities.wide_flash_heads or not needs_more_shared_memory)
        and (not is_causal or query.shape[2] == key.shape[2])
    )


def _can_use_efficient(abilities: Abilities, query: Tensor, key: Tensor, value: Tensor) -> bool:
    # Tensor cores load 16 bytes at once. GPUs that are too old for bfloat16 do not use them for float32.
    uses_tensor_cores = abilities.bfloat16 or query.dtype.itemsize == 2
    alignment = 16 // query.dtype.itemsize if uses_tensor_cores else 1
    return (
        abilities.efficient_attention
        and torch.backends.cuda.mem_efficient_sdp_enabled()
        and (abilities.bfloat16 or query.dtype != torch.bfloat16)
        and query.shape[-1] % alignment == value.shape[-1] % alignment == 0
        and (key.shape[1] == query.shape[1] or (_EFFICIENT_TAKES_GROUPED_HEADS and not abilities.rocm))
        and (not abilities.rocm or query.shape[-1] == value.shape[-1] <= _MAX_FLASH_HEAD_WIDTH)
    )


def _flash(query: Tensor, key: Tensor, value: Tensor, dropout: float, is_causal: bool) -> Any:
    """Run the flash kernel, on padded copies if the heads' width is not aligned."""
    width = query.shape[-1]
    if padding := -width % _ALIGNMENT:
        query, key, value = (functional.pad(each, (0, padding)) for each in (query, key, value))
    output = _aten._scaled_dot_product_flash_attention(query, key, value, dropout, is_causal)[0]
    return output[..., :width] if padding else output


def _aligned(mask: Tensor) -> Tensor:
    """Return the mask with aligned rows, which takes a copy unless the sequence length is aligned."""
    if all(stride % _ALIGNMENT == 0 for stride in mask.stride()[:-1]):
        return mask
    length = mask.shape[-1]
    return functional.pad(mask, (0, _ALIGNMENT - length % _ALIGNMENT))[..., :length]


def _flash_package(
    _module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, dropout: float = 0.0, **__: Any
) -> tuple[Tensor, None]:
    """Emulate the allocations of the flash-attn package, which needs no mask for padding or for a sliding window."""
    dtype = autocast_dtype("cpu") or (query.dtype if query.dtype.itemsize == 2 else torch.bfloat16)
    query, key, value = (each.to(dtype) for each in (query, key, value))
    if missing_width := query.shape[-1] - (width := value.shape[-1]):
        value = functional.pad(value, (0, missing_width))
    output = _flash(query, key, value, dropout, True)
    return output[..., :width].transpose(1, 2).contiguous(), None


AttentionInterface.register(FLASH_PACKAGE, _flash_package)

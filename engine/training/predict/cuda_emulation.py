"""Where torch would choose another kernel on a GPU, makes that choice on fake CPU tensors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional

from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.kernels.common.precision import autocast_dtype

_aten = torch.ops.aten
_WIDEST_FLASH_HEAD = 256


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Flash attention takes 16 bits and no mask. The memory-efficient kernel takes a mask, but not grouped heads."""
    dtype = autocast_dtype("cpu") or query.dtype
    query, key, value = (each.to(dtype) for each in (query, key, value))
    if attn_mask is not None:
        attn_mask = torch.zeros_like(attn_mask, dtype=dtype) if attn_mask.dtype == torch.bool else attn_mask.to(dtype)
    elif dtype.itemsize == 2 and query.shape[-1] == value.shape[-1] <= _WIDEST_FLASH_HEAD:
        return _aten._scaled_dot_product_flash_attention(query, key, value, dropout_p, is_causal, scale=scale)[0]
    if key.shape[1] == query.shape[1]:
        bias = None if attn_mask is None else attn_mask.expand(*query.shape[:3], -1)
        return _aten._scaled_dot_product_efficient_attention(
            query, key, value, bias, True, dropout_p, is_causal, scale=scale
        )[0]
    options = {"scale": scale, "enable_gqa": enable_gqa}
    return _aten._scaled_dot_product_attention_math(query, key, value, attn_mask, dropout_p, is_causal, **options)[0]


def _dropout(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """A GPU keeps a mask of bytes, where the CPU keeps one of floats."""
    return torch.native_dropout(x, p, True)[0] if training and p else x


def _for_fakes(ours: Callable[..., Any], torchs: Callable[..., Any]) -> Callable[..., Any]:
    """Another thread may be running a real model."""
    return lambda *args, **kwargs: (ours if dry_run.is_on() else torchs)(*args, **kwargs)


@contextmanager
def gpu_kernels() -> Iterator[None]:
    attention = _for_fakes(_attention, functional.scaled_dot_product_attention)
    dropout = _for_fakes(_dropout, functional.dropout)
    with mock.patch.multiple(functional, scaled_dot_product_attention=attention, dropout=dropout):
        yield

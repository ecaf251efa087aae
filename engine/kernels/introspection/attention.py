"""Finds out which attention kernel torch would run, and whether an attention function can be tiled over its queries."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend
from torch.utils._python_dispatch import _disable_current_modes

from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.kernels.common.precision import autocast_dtype

from .tokenwise import CannotTile, agree_within_rounding, probing

Attend = Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor]
"""Maps queries, keys and values, each [batch, heads, tokens, width], and a mask to [batch, tokens, heads, width]."""

_PROBE_TOKENS = 8


def has_fused_kernel(query: Tensor, key: Tensor, value: Tensor, dropout: float, *, is_masked: bool) -> bool:
    """Return whether transformers' SDPA would run a kernel that never holds all the attention scores.

    With a mask, transformers repeats grouped keys and values for each query head. Without one, it leaves them grouped.
    """
    device_type = dry_run.effective_device_type(query.device.type)
    if device_type == "cpu":
        if not torch.backends.cuda.flash_sdp_enabled() or dropout or query.shape[-1] != value.shape[-1]:
            return False
        return is_masked or query.shape[1] == key.shape[1] or _cpu_fuses_grouped_heads()
    if device_type not in ("cuda", "xpu"):
        return False
    dtype = autocast_dtype(query.device.type) or query.dtype
    heads = [query.shape[1] if is_masked else each.shape[1] for each in (query, key, value)]
    q, k, v = (
        each.new_empty(1, count, _PROBE_TOKENS, each.shape[-1], dtype=dtype).requires_grad_(each.requires_grad)
        for each, count in zip((query, key, value), heads, strict=True)
    )
    mask = query.new_empty(_PROBE_TOKENS, _PROBE_TOKENS, dtype=dtype) if is_masked else None
    choice = torch._fused_sdp_choice(q, k, v, mask, dropout, not is_masked, enable_gqa=heads[0] != heads[1])
    return SDPBackend(choice) != SDPBackend.MATH


@cache
def _cpu_fuses_grouped_heads() -> bool:
    """Return whether the CPU's fused kernel takes fewer key heads than query heads. That of torch 2.6 does not."""
    with _disable_current_modes():  # A dry run would make these tensors fake.
        query, key = (torch.empty(1, heads, _PROBE_TOKENS, 8, device="cpu") for heads in (4, 2))
        return SDPBackend(torch._fused_sdp_choice(query, key, key, enable_gqa=True)) != SDPBackend.MATH


def probe_attention(attend: Attend, query: Tensor, key: Tensor, value: Tensor, mask_dtype: torch.dtype) -> None:
    """Raise `CannotTile` unless `attend` gives a tile of random queries the outputs that it gives them untiled.

    That fails if it takes positions from the shapes of its inputs, rather than from the mask. It must have no dropout.
    """
    with probing(query.device), torch.no_grad():
        q, k, v = (
            torch.randn(*each.shape[:2], _PROBE_TOKENS, each.shape[3], device=each.device).to(each.dtype)
            for each in (query, key, value)
        )
        is_allowed = q.new_ones(len(q), 1, _PROBE_TOKENS, _PROBE_TOKENS, dtype=torch.bool).tril().triu(-2)
        mask = is_allowed
        if mask_dtype != torch.bool:
            mask = torch.zeros_like(mask, dtype=mask_dtype).masked_fill(~is_allowed, torch.finfo(mask_dtype).min)
        rows, keys = slice(4, 6), slice(1, 7)
        tile = attend(q[:, :, rows], k[:, :, keys], v[:, :, keys], mask[:, :, rows, keys].contiguous())
        expected = attend(q, k, v, mask)[:, rows]
        if tile.shape != expected.shape or not agree_within_rounding(expected, tile, q):
            raise CannotTile("its result depends on the tokens' positions, and not only on the mask")

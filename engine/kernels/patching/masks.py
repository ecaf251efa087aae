"""Makes transformers return a `LazyMask` wherever a patched model asks it for a tokens² attention mask."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch

from weighbridge.engine.kernels.ops.recompute import Tile

from .lazy_mask import LazyMask, MaskBlocks
from .reporting import Reporter

_NEVER_SKIPPED = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
_active: ContextVar[tuple[int, Reporter] | None] = ContextVar("lazy_masks", default=None)


@contextmanager
def making_lazy_masks(min_tokens: int, reporter: Reporter) -> Iterator[None]:
    """Inside the block, and on this thread only, masks for more than `min_tokens` tokens are lazy.

    The interception stays in transformers' registry afterwards, where it calls the stock functions unchanged.
    """
    masking = sys.modules["transformers.masking_utils"]
    registry = masking.ALL_MASK_ATTENTION_FUNCTIONS
    for name, function in registry._global_mapping.items():
        if function in (masking.sdpa_mask, masking.eager_mask) and name not in registry._local_mapping:
            registry[name] = partial(_make_mask, masking, name)
    token = _active.set((min_tokens, reporter))
    try:
        yield
    finally:
        _active.reset(token)


def _make_mask(masking: Any, name: str, *args: Any, **options: Any) -> Any:
    """Return what transformers' mask function of this name would, lazily if it is for a whole, long sequence."""
    stock = masking.ALL_MASK_ATTENTION_FUNCTIONS._global_mapping[name]
    is_known = stock in (masking.sdpa_mask, masking.eager_mask)
    if torch.compiler.is_compiling() or not (active := _active.get()) or args or not is_known:
        return stock(*args, **options)
    (min_tokens, reporter), tokens, is_additive = active, options.get("q_length"), stock is masking.eager_mask
    has_offset = any(not isinstance(each := options.get(key, 0), int) or each for key in ("q_offset", "kv_offset"))
    if tokens is None or tokens <= min_tokens or tokens != options.get("kv_length") or has_offset:
        return stock(**options)
    if _needs_no_mask(masking.sdpa_mask, options | ({"allow_is_causal_skip": False} if is_additive else {})):
        return None
    if (padding := options.get("attention_mask")) is not None:  # Backward reads it, and its owner may reuse it by then.
        options["attention_mask"] = padding.clone()
    # An additive mask lets a padding token, which may attend to no key, attend to them all.
    window = None if is_additive and padding is not None else options.get("local_size")
    message = "Attention is not tiled: the model computes with its whole tokens² mask."
    on_whole = partial(reporter.note, message, logging.WARNING)
    return LazyMask.of(MaskBlocks(partial(_compute_block, stock, options), tokens, window or tokens, on_whole))


def _needs_no_mask(sdpa_mask: Callable[..., Any], options: dict[str, Any]) -> bool:
    """Ask transformers whether it would return None for this mask, with a pattern that takes no memory."""

    def allow_all(_batch: Any, _head: Any, query: Any, _key: Any) -> Any:
        return query.new_ones((1, 1, 1, 1), dtype=torch.bool)

    return sdpa_mask(**options | {"mask_function": allow_all, "use_vmap": False}) is None


def _compute_block(stock: Callable[..., Any], options: dict[str, Any], tile: Tile) -> Any:
    queries = {"q_offset": tile.rows.start, "q_length": tile.rows.stop - tile.rows.start}
    keys = {"kv_offset": tile.keys.start, "kv_length": tile.keys.stop - tile.keys.start}
    return stock(**options | queries | keys | _NEVER_SKIPPED)

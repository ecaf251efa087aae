"""Tiles attention over its queries wherever it would hold a tokens² mask, or tokens² scores.

Each tile calls the model's own attention function, with a block of the mask and only the keys that the block allows.
"""

import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor, nn

from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.kernels.common.chunks import ChunkPolicy, auto_query_tokens, split
from weighbridge.engine.kernels.introspection.attention import has_fused_kernel, probe_attention
from weighbridge.engine.kernels.introspection.snapshot import ModuleSnapshot
from weighbridge.engine.kernels.introspection.tokenwise import CannotTile
from weighbridge.engine.kernels.ops import recompute
from weighbridge.engine.kernels.ops.recompute import Tile

from . import overrides
from .lazy_mask import LazyMask
from .reporting import Reporter

AttentionFunction = Callable[..., tuple[Tensor, Any]]
"""One of transformers': it maps a module, queries, keys, values and a mask to the output and the attention weights."""


def intercept_attention_functions() -> bool:
    """Make transformers hand the attention of patched modules to `TiledAttention`. Return False if it is too old.

    The interception stays in place. For a module that is not patched, it calls the stock function unchanged.
    """
    registry = sys.modules["transformers.modeling_utils"].ALL_ATTENTION_FUNCTIONS
    if not hasattr(registry, "get_interface"):
        return False
    if "get_interface" not in vars(registry):
        registry.get_interface = lambda *args, **kwargs: _intercepted(
            type(registry).get_interface(registry, *args, **kwargs)
        )
    return True


def _intercepted(stock: AttentionFunction) -> AttentionFunction:
    if torch.compiler.is_compiling():
        return stock

    @wraps(stock)
    def attend(module: nn.Module, *args: Any, **options: Any) -> tuple[Tensor, Any]:
        if isinstance(override := overrides.installed(module), TiledAttention) and len(args) >= 3:
            mask = args[3] if len(args) > 3 else options.pop("attention_mask", None)
            return override.attend(_Call(stock, module, args[4:], options), args[0], args[1], args[2], mask)
        return stock(module, *args, **options)

    return attend


@dataclass(frozen=True, slots=True)
class _Call:
    """A call of an attention function, without its queries, keys, values and mask."""

    function: AttentionFunction
    module: Any
    args: tuple[Any, ...]
    options: dict[str, Any]

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> tuple[Tensor, Any]:
        return self.function(self.module, query, key, value, mask, *self.args, **self.options)

    @property
    def implementation(self) -> str | None:
        return getattr(getattr(self.module, "config", None), "_attn_implementation", None)

    @property
    def is_causal(self) -> bool:
        """Whether SDPA is causal when it is given no mask."""
        given = self.options.get("is_causal")
        return bool(getattr(self.module, "is_causal", True) if given is None else given)

    def has_fused_kernel(self, inputs: tuple[Tensor, Tensor, Tensor], *, is_masked: bool) -> bool:
        dropout = self.options.get("dropout") or 0.0
        return self.implementation != "eager" and has_fused_kernel(*inputs, dropout, is_masked=is_masked)


class TiledAttention(overrides.Override):
    """Marks an attention module as patched. Its `forward` runs unchanged, and its attention function calls `attend`."""

    def __init__(self, policy: ChunkPolicy, reporter: Reporter) -> None:
        self._policy, self._reporter = policy, reporter
        self._probed: tuple[Hashable, str] = None, ""

    def attend(self, call: _Call, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> tuple[Tensor, Any]:
        """Return what the stock function would, except that tiled attention has no attention weights."""
        try:
            if (output := self._tiled(call, (query, key, value), mask)) is not None:
                self._reporter.count("attention layer", call.module)
                return output, None
        except CannotTile as reason:
            self._reporter.refuse(call.module, reason)
        return call(query, key, value, mask.blocks.whole() if isinstance(mask, LazyMask) else mask)

    def _tiled(self, call: _Call, inputs: tuple[Tensor, Tensor, Tensor], mask: Tensor | None) -> Tensor | None:
        """Return attention's output, or None if tiling would save no memory."""
        query, key, value = inputs
        if query.dim() != 4 or (tokens := query.shape[2]) != key.shape[2] or torch.is_inference_mode_enabled():
            return None
        if mask is None and (call.implementation != "sdpa" or call.has_fused_kernel(inputs, is_masked=False)):
            if call.implementation != "eager":
                self._reporter.note("Attention with no mask is left alone: a fused kernel runs it in linear memory.")
            return None
        chunk_tokens = query_tokens(
            self._policy, query.device.type, holds_scores=not call.has_fused_kernel(inputs, is_masked=True)
        )
        if tokens <= chunk_tokens:
            self._reporter.note(f"Attention is left alone up to {chunk_tokens} tokens: that is a single tile.")
            return None
        block: Callable[[Tile], Tensor | None]
        if isinstance(mask, LazyMask) and mask.shape[-1] == tokens:
            block, tiles = mask.blocks.block, mask.blocks.tiles(chunk_tokens)
        elif mask is None:
            block = partial(_causal_block, query.device) if call.is_causal else lambda _: None
            tiles = _unmasked_tiles(tokens, chunk_tokens, is_causal=call.is_causal)
        else:
            self._reporter.note("Attention is left alone where its tokens² mask already exists.")
            return None
        self._probe(call, inputs, torch.bool if mask is None else mask.dtype)
        return recompute.tiled(call.module, _tile_forward(call, block), tiles, [query], [key, value], output_axis=1)

    def _probe(self, call: _Call, inputs: tuple[Tensor, Tensor, Tensor], mask_dtype: torch.dtype) -> None:
        """Raise `CannotTile` unless the call can be tiled. The result is cached until the call changes."""
        given = [*enumerate(call.args), *call.options.items()]
        tensors = {name: each.dim() for name, each in given if isinstance(each, Tensor)}
        # Multimodal models hand on their three-dimensional position_ids. The probe shows whether they are read.
        if any(dimensions > 2 for name, dimensions in tensors.items() if name != "position_ids"):
            raise CannotTile("its attention function takes another tensor over the tokens, such as a position bias")
        configuration = call.function, mask_dtype, *tensors
        if self._probed[0] != configuration and not dry_run.is_active():
            without_dropout = replace(call, options=call.options | {"dropout": 0.0})
            try:
                with ModuleSnapshot(call.module).restored({}, training=False):
                    probe_attention(lambda *args: without_dropout(*args)[0], *inputs, mask_dtype)
                self._probed = configuration, ""
            except CannotTile as reason:
                self._probed = configuration, str(reason)
        if self._probed[1]:
            raise CannotTile(self._probed[1])


def query_tokens(policy: ChunkPolicy, device_type: str, *, holds_scores: bool) -> int:
    """Return the number of queries in a tile. A fixed chunk size lowers it, but does not raise it."""
    auto = auto_query_tokens(dry_run.effective_device_type(device_type), holds_scores=holds_scores)
    return min(auto, policy.chunk_tokens) if isinstance(policy.chunk_tokens, int) else auto


def _tile_forward(call: _Call, block: Callable[[Tile], Tensor | None]) -> Callable[..., Tensor]:
    """Return the function that computes one tile's output.

    An option may be one of the module's parameters, as attention sinks are. That is read from the module each time,
    because recomputation puts its own tensor there.
    """
    names = {id(parameter): name for name, parameter in call.module.named_parameters(recurse=False)}
    own = {option: names[id(each)] for option, each in call.options.items() if id(each) in names}

    def forward(tile: Tile, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        options = call.options | {option: getattr(call.module, name) for option, name in own.items()}
        return replace(call, options=options)(query, key, value, block(tile))[0]

    return forward


def _unmasked_tiles(tokens: int, chunk_tokens: int, *, is_causal: bool) -> list[Tile]:
    """Return the tiles of attention that has no mask, beginning with the largest."""
    chunks = [slice(tokens - chunk_tokens, tokens)] * 2 if dry_run.is_active() else list(split(tokens, chunk_tokens))
    return [Tile(rows, slice(0, rows.stop if is_causal else tokens)) for rows in reversed(chunks)]


def _causal_block(device: torch.device, tile: Tile) -> Tensor:
    queries, keys = (torch.arange(span.start, span.stop, device=device) for span in tile)
    return (queries[:, None] >= keys)[None, None]

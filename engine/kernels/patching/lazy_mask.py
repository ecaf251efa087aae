"""An attention mask that is computed one block at a time, so that its tokens² elements are never held together."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.kernels.common.chunks import ALIGNMENT, split
from weighbridge.engine.kernels.ops.recompute import Tile
from weighbridge.engine.util.integers import rounded_up

_aten = torch.ops.aten
_MASKED_BIAS = -1e4
"""An additive mask hides a key where it is below this. transformers uses the lowest number of the mask's dtype."""


@dataclass(slots=True)
class MaskBlocks:
    """Computes blocks of a square mask, of shape [batch, 1, tokens, tokens], with `compute(tile)`.

    `max_keys` is the most keys that one query attends to, as far as that is known without the mask's values.
    """

    compute: Callable[[Tile], Tensor]
    tokens: int
    max_keys: int
    on_whole: Callable[[], None] = lambda: None
    """Called when the model itself computes with the whole mask."""
    _whole: Tensor | None = None
    _tiles: dict[int, list[Tile]] = field(default_factory=dict)

    def block(self, tile: Tile) -> Tensor:
        # Once the whole mask exists, the model may have changed it in place.
        return self.compute(tile) if self._whole is None else self._whole[:, :, tile.rows, tile.keys]

    def whole(self) -> Tensor:
        if self._whole is None:
            self._whole = self.compute(Tile(slice(0, self.tokens), slice(0, self.tokens)))
        return self._whole

    def tiles(self, chunk_tokens: int) -> list[Tile]:
        """Return a tile for each chunk of queries, with only the range of keys that they attend to.

        The last chunk comes first, so that the largest tile's memory is reused by the others. Finding the ranges waits
        for the device once, and all the layers share the result. If the chunks are aligned, so are the ranges.
        """
        if chunk_tokens not in self._tiles:
            chunks = list(split(self.tokens, chunk_tokens))[::-1]
            step = 1 if chunk_tokens % ALIGNMENT else ALIGNMENT
            if dry_run.is_active():  # The mask has no values, and only the first tile is traced.
                self._key_range(rows := slice(self.tokens - chunk_tokens, self.tokens))
                first_key = max(rows.start - rounded_up(self.max_keys, step), 0)
                return [Tile(rows, slice(first_key, self.tokens))] * len(chunks)
            ranges = torch.stack([self._key_range(rows) for rows in chunks]).tolist()
            self._tiles[chunk_tokens] = [
                Tile(rows, slice(start - start % step, min(rounded_up(stop, step), self.tokens)))
                for rows, (start, stop) in zip(chunks, ranges, strict=True)
            ]
        return self._tiles[chunk_tokens]

    def _key_range(self, rows: slice) -> Tensor:
        """Return the first key that these queries attend to and one past the last, in a tensor on the device."""
        block = self.block(Tile(rows, slice(0, self.tokens)))
        is_allowed = block if block.dtype == torch.bool else block > _MASKED_BIAS
        is_used = is_allowed.any(dim=(0, 1, 2))
        if block.dtype != torch.bool:  # With an additive mask, a query that may attend to no key attends to them all.
            is_used = is_used | ~is_allowed.any(dim=3).all()
        used = is_used.to(torch.uint8)
        return torch.stack((used.argmax(), self.tokens - used.flip(0).argmax()))


class LazyMask(Tensor):
    """Stands in for a mask on its way from the model to tiled attention, which reads its `blocks`.

    It behaves as the real mask. Moving or casting it keeps it lazy, and any other operation computes the whole of it.
    """

    blocks: MaskBlocks
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def of(blocks: MaskBlocks) -> "LazyMask":
        corner = blocks.compute(Tile(slice(0, 1), slice(0, 1)))
        shape = (*corner.shape[:2], blocks.tokens, blocks.tokens)
        mask: LazyMask = Tensor._make_wrapper_subclass(LazyMask, shape, dtype=corner.dtype, device=corner.device)
        mask.blocks = blocks
        return mask

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if func is _aten.detach.default:
            return cls.of(args[0].blocks)
        if func is _aten._to_copy.default and _keeps_meaning(args[0].dtype, kwargs.get("dtype") or args[0].dtype):
            old = args[0].blocks
            return cls.of(
                MaskBlocks(lambda tile: func(old.block(tile), **kwargs), old.tokens, old.max_keys, old.on_whole)
            )
        args, kwargs = tree_map_only(LazyMask, LazyMask._for_the_model, (args, kwargs))
        return func(*args, **kwargs)

    def _for_the_model(self) -> Tensor:
        self.blocks.on_whole()
        return self.blocks.whole()

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        return f"LazyMask(shape={list(self.shape)}, dtype={self.dtype})"


def _keeps_meaning(old: torch.dtype, new: torch.dtype) -> bool:
    """Return whether a mask hides the same keys after a cast. A boolean mask that is cast to floats does not."""
    return old == new or (old.is_floating_point and new.is_floating_point)

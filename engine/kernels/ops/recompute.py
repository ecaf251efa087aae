"""Tiles a module's computation by recomputation: forward saves only the inputs, and backward reruns each tile."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from weighbridge.engine.kernels.common.chunks import split
from weighbridge.engine.kernels.common.dry_run import first_if_dry_run
from weighbridge.engine.kernels.common.precision import autocast_dtype
from weighbridge.engine.kernels.common.random_state import RandomState
from weighbridge.engine.kernels.introspection.snapshot import ModuleSnapshot
from weighbridge.engine.kernels.introspection.tokenwise import CannotTile, Forward, as_sequence

from .guards import InputVersions, refuse_second_order
from .linear import round_sums


class Tile(NamedTuple):
    """The tokens whose outputs are computed together and, in attention, the keys that they attend to."""

    rows: slice
    keys: slice = slice(None)


def tokenwise(module: nn.Module, forward: Forward, inputs: Sequence[Tensor], chunk_tokens: int) -> Tensor:
    """Return `forward(*inputs)`, computed one chunk of tokens at a time. Each input has one vector for each token."""
    sequences = [as_sequence(each.flatten(0, -2), each) for each in inputs]
    tiles = [Tile(rows) for rows in split(sequences[0].shape[-2], chunk_tokens)]
    y = tiled(module, lambda _, *chunks: forward(*chunks), tiles, sequences)
    return y.view(*inputs[0].shape[:-1], y.shape[-1])


def tiled(
    module: nn.Module,
    forward: Callable[..., Tensor],
    tiles: Sequence[Tile],
    by_row: Sequence[Tensor],
    by_key: Sequence[Tensor] = (),
    *,
    output_axis: int = -2,
) -> Tensor:
    """Call `forward(tile, *slices)` for each tile, and return the outputs joined along `output_axis`.

    Every input has its tokens on its second-to-last axis. Those in `by_row` are sliced to the tile's rows, and those in
    `by_key` to its keys, which may overlap with another tile's. Raise `CannotTile` if `forward` uses a trained tensor
    outside the inputs and the module's parameters, since its gradient would be lost.
    """
    inputs, trained = [*by_row, *by_key], [each for each in module.parameters() if each.requires_grad]
    device = inputs[0].device
    call = _Call(
        forward=forward,
        tiles=tiles,
        row_inputs=len(by_row),
        output_axis=output_axis,
        snapshot=ModuleSnapshot(module),
        parameter_ids=[id(parameter) for parameter in trained],
        random=RandomState(device),
        autocast=autocast_dtype(device.type),
    )
    try:
        return call.compute(inputs, trained)
    except CannotTile:
        call.random.restore()
        raise


@dataclass(frozen=True, slots=True)
class _Call:
    """One tiled call, with the state that backward needs in order to repeat it exactly."""

    forward: Callable[..., Tensor]
    tiles: Sequence[Tile]
    row_inputs: int
    output_axis: int
    snapshot: ModuleSnapshot
    parameter_ids: list[int]
    random: RandomState
    autocast: torch.dtype | None

    def compute(self, inputs: list[Tensor], trained: Sequence[Tensor]) -> Tensor:
        """Return the output, with an autograd node that saves only the inputs and the parameters."""
        y = None
        for tile in first_if_dry_run(self.tiles):
            with self._using([parameter.detach() for parameter in trained]):
                piece = self.forward(tile, *self._slices(tile, [each.detach() for each in inputs]))
            if piece.requires_grad:  # Although the inputs and the parameters are detached.
                raise CannotTile("the module uses a trained tensor that is not one of its parameters")
            if y is None:
                # Activation checkpointing stops recomputing a layer as soon as its last tensor is saved. Creating the
                # node before the other tiles are computed lets it skip them.
                shape = list(piece.shape)
                shape[self.output_axis] = inputs[0].shape[-2]
                y = _Recompute.apply(self, shape, piece.dtype, *inputs, *trained)  # type: ignore[no-untyped-call]
            self._output_rows(y.detach(), tile).copy_(piece)
            del piece
        assert isinstance(y, Tensor)
        return y

    def backward(self, saved: Sequence[Tensor], needs_grad: Sequence[bool], grad_y: Tensor) -> list[Tensor | None]:
        """Return the gradients of the saved inputs and parameters. Sums over tiles are in float32 at least."""
        count = len(saved) - len(self.parameter_ids)
        inputs = [each.detach() for each in saved[:count]]
        # Fresh leaves, so that hooks on the real parameters, such as DDP's, fire once and not once per tile.
        parameters = [each.detach().requires_grad_() for each in saved[count:]]
        totals = [self._zeros(index, each) if needs_grad[index] else None for index, each in enumerate(inputs)]
        sums: list[Tensor | None] = [None] * len(parameters)
        with self._using(parameters), self.random.replayed():
            for tile in first_if_dry_run(self.tiles, 2 if parameters else 1):  # The sums exist from the second tile on.
                # Every floating-point slice gets a gradient: bitsandbytes takes another path for one that needs none.
                slices = [each.requires_grad_(each.is_floating_point()) for each in self._slices(tile, inputs)]
                grads = self._grads(tile, slices, parameters, self._output_rows(grad_y, tile))
                for index, total in enumerate(totals):
                    if total is not None and (grad := grads[index]) is not None:
                        total[..., self._span(index, tile), :].add_(grad)
                self._accumulate(sums, grads[count:])
                grad = None
                del grads
        totals += sums
        del sums
        round_sums(totals, saved)
        return totals

    def _grads(self, tile: Tile, slices: list[Tensor], parameters: list[Tensor], grad: Tensor) -> list[Tensor | None]:
        """Run one tile's forward and backward. Return a gradient, or None, for each slice and each parameter."""
        autocast = torch.autocast(grad.device.type, self.autocast, self.autocast is not None, cache_enabled=False)
        with torch.enable_grad(), autocast:
            piece = self.forward(tile, *slices)
        leaves = [each for each in (*slices, *parameters) if each.requires_grad]
        grads = iter(torch.autograd.grad(piece, leaves, grad, allow_unused=True))
        return [next(grads) if each.requires_grad else None for each in (*slices, *parameters)]

    def _accumulate(self, sums: list[Tensor | None], grads: Sequence[Tensor | None]) -> None:
        """Add one tile's parameter gradients to the running sums."""
        for index, (total, grad) in enumerate(zip(sums, grads, strict=True)):
            if grad is not None and total is not None:
                total.add_(grad)
            elif grad is not None:
                sums[index] = grad if len(self.tiles) == 1 else grad.to(_sum_dtype(grad), copy=True)

    def _zeros(self, index: int, like: Tensor) -> Tensor:
        """Return the buffer for an input's gradient. Only inputs that are sliced by key are summed over tiles."""
        return torch.zeros_like(like, dtype=like.dtype if index < self.row_inputs else _sum_dtype(like))

    def _using(self, parameters: list[Tensor]) -> AbstractContextManager[None]:
        """Put the module in its state at forward time, with these tensors in place of its trained parameters."""
        return self.snapshot.restored(dict(zip(self.parameter_ids, parameters, strict=True)))

    def _span(self, index: int, tile: Tile) -> slice:
        return tile.rows if index < self.row_inputs else tile.keys

    def _slices(self, tile: Tile, inputs: list[Tensor]) -> Iterator[Tensor]:
        return (each[..., self._span(index, tile), :] for index, each in enumerate(inputs))

    def _output_rows(self, output: Tensor, tile: Tile) -> Tensor:
        return output.narrow(self.output_axis, tile.rows.start, tile.rows.stop - tile.rows.start)


def _sum_dtype(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


class _Recompute(torch.autograd.Function):
    """The autograd function of `tiled`. Its forward only allocates the output, which the caller then fills."""

    @staticmethod
    def forward(ctx: Any, call: _Call, shape: list[int], dtype: torch.dtype, *tensors: Tensor) -> Tensor:
        ctx.call, ctx.versions = call, InputVersions(tensors[: len(tensors) - len(call.parameter_ids)])
        ctx.save_for_backward(*tensors)
        return tensors[0].new_empty(shape, dtype=dtype)

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_order()
        ctx.versions.check()
        return None, None, None, *ctx.call.backward(ctx.saved_tensors, ctx.needs_input_grad[3:], grad_y)

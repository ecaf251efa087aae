"""A linear layer's forward and backward on one chunk, with the running sums of its weight gradients."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from weighbridge.engine.kernels.common.chunks import split
from weighbridge.engine.kernels.common.dry_run import first_if_dry_run
from weighbridge.engine.kernels.common.mps_workaround import safe_output
from weighbridge.engine.kernels.common.precision import Precision
from weighbridge.engine.kernels.introspection.projections import LoraAdapter, Projection

from . import matmul
from .matmul import Matmuls


class _Adapter:
    """A LoRA adapter's part in a linear layer's forward and backward.

    Its matmuls are cheap, because the rank is small, so their results are recomputed rather than saved.
    """

    def __init__(self, adapter: LoraAdapter, precision: Precision, chunk_tokens: int) -> None:
        self._dtype = precision.adapter_dtype(adapter.a.dtype)
        self._a, self._b = adapter.a.to(self._dtype), adapter.b.to(self._dtype)
        self._keep_probability = 1 - adapter.dropout
        self._scale = adapter.scale / self._keep_probability
        self._masks = self._a.new_empty(chunk_tokens, self._a.shape[1]) if adapter.dropout else None

    def draw_dropout_masks(self, tokens: int) -> None:
        if self._masks is not None:
            self._masks[:tokens].bernoulli_(self._keep_probability)

    def forward(self, x: Tensor, out: Tensor) -> None:
        self._add_product(self._apply_dropout(x) @ self._a.T, self._b.T, out)

    def backward(self, grad: Tensor, out: Tensor) -> None:
        grad_low_rank = grad.to(self._dtype) @ self._b
        if self._masks is None:
            self._add_product(grad_low_rank, self._a, out)
        else:
            out.addcmul_(grad_low_rank @ self._a, self._masks[: len(out)], value=self._scale)

    def add_grads(self, grad: Tensor, x: Tensor, a_sum: Tensor | None, b_sum: Tensor | None) -> None:
        grad, x = grad.to(self._dtype), self._apply_dropout(x)
        if a_sum is not None:
            a_sum.add_((grad @ self._b).T @ x, alpha=self._scale)
        if b_sum is not None:
            b_sum.add_(grad.T @ (x @ self._a.T), alpha=self._scale)

    def _apply_dropout(self, x: Tensor) -> Tensor:
        return x.to(self._dtype) if self._masks is None else x * self._masks[: len(x)]

    def _add_product(self, low_rank: Tensor, factor: Tensor, out: Tensor) -> None:
        if out.dtype == self._dtype:
            out.addmm_(low_rank, factor, alpha=self._scale)
        else:
            out.add_(low_rank @ factor, alpha=self._scale)


class Linear:
    """Runs one projection on chunk after chunk, during a single forward or backward pass.

    `grad_sums` has one entry for each of `Projection.tensors`, which is None where no gradient is needed.
    """

    def __init__(self, projection: Projection, matmuls: Matmuls, needs_grad: Sequence[bool], chunk_tokens: int) -> None:
        precision = matmuls.precision
        self._matmuls = matmuls
        self._four_bit = projection.four_bit
        self._stored_weight = projection.weight if self._four_bit else self._cast(projection.weight)
        self._bias = None if projection.bias is None else projection.bias.to(precision.work_dtype)
        self._adapters = [_Adapter(adapter, precision, chunk_tokens) for adapter in projection.adapters]
        self.grad_sums = [
            tensor.new_zeros(tensor.shape, dtype=precision.sum_dtype) if tensor is not None and is_needed else None
            for tensor, is_needed in zip(projection.tensors, needs_grad, strict=True)
        ]

    def draw_dropout_masks(self, tokens: int) -> None:
        """Draw this chunk's LoRA dropout masks. Backward gets the same masks by replaying the random state."""
        for adapter in self._adapters:
            adapter.draw_dropout_masks(tokens)

    def forward(self, x: Tensor, out: Tensor) -> None:
        """Write the layer's output for `x` to `out`."""
        with safe_output(out) as out:
            self._matmuls.forward(x, self._weight(), out)
            if self._bias is not None:
                out.add_(self._bias)
            for adapter in self._adapters:
                adapter.forward(x, out)

    def backward(self, grad: Tensor, out: Tensor, *, add: bool = False) -> None:
        """Write the gradient of the layer's input to `out`, or with `add` add it, given that of its output."""
        with safe_output(out) as out:
            self._matmuls.backward(grad, self._weight(), out, add=add)
            for adapter in self._adapters:
                adapter.backward(grad, out)

    def add_grads(self, grad: Tensor, x: Tensor) -> None:
        """Add this chunk's weight, bias and adapter gradients to `grad_sums`."""
        weight_sum, bias_sum, *factor_sums = self.grad_sums
        if weight_sum is not None:
            self._matmuls.add_weight_grad(grad, x, weight_sum)
        if bias_sum is not None:
            # The CPU copies its operand in order to sum in a wider dtype, so there only a few rows are summed at once.
            copies = self._matmuls.precision.device_type == "cpu" and grad.dtype != bias_sum.dtype
            for rows in first_if_dry_run(split(len(grad), 8) if copies else [slice(None)]):
                bias_sum.add_(grad[rows].sum(0, dtype=bias_sum.dtype))
        for adapter, a_sum, b_sum in zip(self._adapters, factor_sums[::2], factor_sums[1::2], strict=True):
            if a_sum is not None or b_sum is not None:
                adapter.add_grads(grad, x, a_sum, b_sum)

    def _weight(self) -> Tensor:
        """Return the weight to multiply by. A 4-bit one is dequantised each time, so only one is in memory at once."""
        return self._cast(self._four_bit.dequantise(self._stored_weight)) if self._four_bit else self._stored_weight

    def _cast(self, weight: Tensor) -> Tensor:
        precision = self._matmuls.precision
        return weight if precision.casts_by_tile else weight.to(precision.work_dtype)


def prepare(
    projections: Sequence[Projection], precision: Precision, needs_grad: Sequence[bool] | None, chunk_tokens: int
) -> tuple[Matmuls, list[Linear]]:
    """Set up one pass over the projections, and return their shared `Matmuls` and a `Linear` for each.

    `needs_grad` has a flag for each tensor of each projection, in order. It is None for a pass with no gradients.
    """
    flags = iter(needs_grad or ())
    flags_by_projection = [[next(flags, False) for _ in projection.tensors] for projection in projections]
    tiled_shapes = [
        p.shape
        for p, own_flags in zip(projections, flags_by_projection, strict=True)
        if _needs_tile(p, precision, own_flags[0])
    ]
    matmuls = Matmuls(precision, projections[0].weight.device, tiled_shapes)
    return matmuls, [
        Linear(p, matmuls, own_flags, chunk_tokens)
        for p, own_flags in zip(projections, flags_by_projection, strict=True)
    ]


def round_sums(sums: list[Tensor | None], tensors: Sequence[Tensor | None]) -> None:
    """Cast each gradient sum to its tensor's dtype. The list is changed in place, to free each sum before the next."""
    for index, tensor in enumerate(tensors):
        if tensor is not None and (total := sums[index]) is not None:
            sums[index] = total.to(tensor.dtype)


def _needs_tile(projection: Projection, precision: Precision, trained: bool) -> bool:
    """Return whether the projection needs the scratch tile, to cast its weight or to sum its gradient."""
    if precision.casts_by_tile:
        return precision.onednn or projection.weight_dtype != precision.work_dtype
    return trained and precision.work_dtype != precision.sum_dtype


def _is_trained(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad and torch.is_grad_enabled()


def working_bytes(projections: Sequence[Projection], precision: Precision, tokens: int, elementwise_bytes: int) -> int:
    """Return the peak memory that `prepare` and the methods of `Linear` allocate for a chunk of `tokens`.

    It leaves out gradient sums that need no rounding, since those are returned as the gradients. `elementwise_bytes` is
    the scratch memory of the elementwise step, which runs between the matmuls.
    """
    tiled_shapes = [p.shape for p in projections if _needs_tile(p, precision, _is_trained(p.weight))]
    persistent = sum(each for p in projections for each in _persistent_bytes(p, precision, tokens))
    temporary = [each for p in projections for each in _temporary_bytes(p, precision, tokens)]
    return matmul.tile_bytes(precision, tiled_shapes) + persistent + max(elementwise_bytes, *temporary)


def _cast_bytes(projection: Projection, precision: Precision) -> int:
    """Return the size of the whole weight cast to the working dtype, or 0 if no such copy is made."""
    is_cast_whole = projection.weight_dtype != precision.work_dtype and not precision.casts_by_tile
    return projection.shape[0] * projection.shape[1] * precision.work_dtype.itemsize if is_cast_whole else 0


def _persistent_bytes(projection: Projection, precision: Precision, tokens: int) -> Iterator[int]:
    """Yield the size of each buffer that lives for the whole pass."""
    if not projection.four_bit:
        yield _cast_bytes(projection, precision)
    for tensor in projection.tensors:
        if tensor is not None and _is_trained(tensor) and tensor.dtype != precision.sum_dtype:
            yield tensor.numel() * precision.sum_dtype.itemsize
    if projection.bias is not None:
        yield projection.bias.numel() * precision.work_dtype.itemsize
    for adapter in projection.adapters:
        mask_elements = tokens * projection.shape[1] if adapter.dropout else 0
        dtype = precision.adapter_dtype(adapter.a.dtype)
        yield (adapter.a.numel() + adapter.b.numel() + mask_elements) * dtype.itemsize


def _temporary_bytes(projection: Projection, precision: Precision, tokens: int) -> Iterator[int]:
    """Yield the size of each operation's temporaries. Only one operation's are alive at a time."""
    outputs, inputs = projection.shape
    matmul_bytes = matmul.temporary_bytes(precision, projection.shape, tokens, trained=_is_trained(projection.weight))
    if projection.four_bit:  # The dequantised weight, and a float32 scale for each block of at least 32 values.
        matmul_bytes += outputs * inputs * projection.weight_dtype.itemsize + outputs * inputs // 8
        matmul_bytes += _cast_bytes(projection, precision)
    yield matmul_bytes
    if _is_trained(projection.bias):
        yield 9 * outputs * precision.sum_dtype.itemsize
    for adapter in projection.adapters:
        dtype = precision.adapter_dtype(adapter.a.dtype)
        elements = 2 * len(adapter.a) + (inputs if adapter.dropout else 0)
        elements += 2 * (inputs + outputs) if dtype != precision.work_dtype else 0
        yield 6 * max(adapter.a.numel(), adapter.b.numel()) + tokens * elements * max(dtype.itemsize, 4)

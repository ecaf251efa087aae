"""Projections at work: forward and backward on a chunk, and the running sums of their gradients."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from weighbridge.engine.kernels.common.chunks import split
from weighbridge.engine.kernels.common.offsets import writable
from weighbridge.engine.kernels.common.precision import Precision
from weighbridge.engine.kernels.modules.projections import LowRank, Projection

from . import products
from .products import Products


class _Adapter:
    """A LoRA's share. Its products are thin, so they are recomputed rather than kept."""

    def __init__(self, adapter: LowRank, precision: Precision, chunk_tokens: int) -> None:
        self._dtype = precision.adapter_dtype(adapter.a.dtype)
        self._a, self._b = adapter.a.to(self._dtype), adapter.b.to(self._dtype)
        self._keep = 1 - adapter.dropout
        self._scale = adapter.scale / self._keep
        self._masks = self._a.new_empty(chunk_tokens, self._a.shape[1]) if adapter.dropout else None

    def draw(self, tokens: int) -> None:
        if self._masks is not None:
            self._masks[:tokens].bernoulli_(self._keep)

    def forward(self, x: Tensor, out: Tensor) -> None:
        self._add_product(self._dropped(x) @ self._a.T, self._b.T, out)

    def backward(self, grad: Tensor, out: Tensor) -> None:
        grad_low = grad.to(self._dtype) @ self._b
        if self._masks is None:
            self._add_product(grad_low, self._a, out)
        else:
            out.addcmul_(grad_low @ self._a, self._masks[: len(out)], value=self._scale)

    def add_grads(self, grad: Tensor, x: Tensor, a_sum: Tensor | None, b_sum: Tensor | None) -> None:
        grad, x = grad.to(self._dtype), self._dropped(x)
        if a_sum is not None:
            a_sum.add_((grad @ self._b).T @ x, alpha=self._scale)
        if b_sum is not None:
            b_sum.add_(grad.T @ (x @ self._a.T), alpha=self._scale)

    def _dropped(self, x: Tensor) -> Tensor:
        return x.to(self._dtype) if self._masks is None else x * self._masks[: len(x)]

    def _add_product(self, low: Tensor, factor: Tensor, out: Tensor) -> None:
        if out.dtype == self._dtype:
            out.addmm_(low, factor, alpha=self._scale)
        else:
            out.add_(low @ factor, alpha=self._scale)


class Linear:
    """One projection during one pass. `sums` follows `Projection.tensors`, with None where no gradient is wanted."""

    def __init__(self, projection: Projection, shared: Products, wanted: Sequence[bool], chunk_tokens: int) -> None:
        precision = shared.precision
        self._products = shared
        self._four_bit = projection.four_bit
        self._stored = projection.weight if self._four_bit else self._cast(projection.weight)
        self._bias = None if projection.bias is None else projection.bias.to(precision.work)
        self._adapters = [_Adapter(adapter, precision, chunk_tokens) for adapter in projection.adapters]
        self.sums = [
            tensor.new_zeros(tensor.shape, dtype=precision.sums) if tensor is not None and is_wanted else None
            for tensor, is_wanted in zip(projection.tensors, wanted, strict=True)
        ]

    def draw(self, tokens: int) -> None:
        """Make this chunk's dropout masks. Backward draws the same ones, from the same state and in the same order."""
        for adapter in self._adapters:
            adapter.draw(tokens)

    def forward(self, x: Tensor, out: Tensor) -> None:
        with writable(out) as out:
            self._products.forward(x, self._weight(), out)
            if self._bias is not None:
                out.add_(self._bias)
            for adapter in self._adapters:
                adapter.forward(x, out)

    def backward(self, grad: Tensor, out: Tensor, *, add: bool = False) -> None:
        with writable(out) as out:
            self._products.backward(grad, self._weight(), out, add=add)
            for adapter in self._adapters:
                adapter.backward(grad, out)

    def add_grads(self, grad: Tensor, x: Tensor) -> None:
        weight_sum, bias_sum, *factor_sums = self.sums
        if weight_sum is not None:
            self._products.add_weight_grad(grad, x, weight_sum)
        if bias_sum is not None:
            # To sum in a wider dtype the CPU makes a copy, so there it takes a few rows at a time.
            copies = self._products.precision.device_type == "cpu" and grad.dtype != bias_sum.dtype
            for rows in split(len(grad), 8) if copies else (slice(None),):
                bias_sum.add_(grad[rows].sum(0, dtype=bias_sum.dtype))
        for adapter, a_sum, b_sum in zip(self._adapters, factor_sums[::2], factor_sums[1::2], strict=True):
            if a_sum is not None or b_sum is not None:
                adapter.add_grads(grad, x, a_sum, b_sum)

    def _weight(self) -> Tensor:
        """A 4-bit weight is unpacked for each product, so that no more than one is ever whole."""
        return self._cast(self._four_bit.dequantise(self._stored)) if self._four_bit else self._stored

    def _cast(self, weight: Tensor) -> Tensor:
        precision = self._products.precision
        return weight if precision.casts_by_tile else weight.to(precision.work)


def prepare(
    projections: Sequence[Projection], precision: Precision, wanted: Sequence[bool] | None, chunk_tokens: int
) -> tuple[Products, list[Linear]]:
    """`wanted` runs over all the projections' tensors. None is for a pass that computes no gradients."""
    flags = iter(wanted or ())
    each_wanted = [[next(flags, False) for _ in projection.tensors] for projection in projections]
    tiled = [p.shape for p, own in zip(projections, each_wanted, strict=True) if _is_tiled(p, precision, own[0])]
    shared = Products(precision, projections[0].weight.device, tiled)
    return shared, [Linear(p, shared, own, chunk_tokens) for p, own in zip(projections, each_wanted, strict=True)]


def round_sums(sums: list[Tensor | None], tensors: Sequence[Tensor | None]) -> None:
    """In place, so that each sum is let go before the next is rounded."""
    for index, tensor in enumerate(tensors):
        if tensor is not None and (total := sums[index]) is not None:
            sums[index] = total.to(tensor.dtype)


def _is_tiled(projection: Projection, precision: Precision, trained: bool) -> bool:
    if precision.casts_by_tile:
        return precision.onednn or projection.weight_dtype != precision.work
    return trained and precision.work != precision.sums


def _is_trained(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad and torch.is_grad_enabled()


def working_bytes(projections: Sequence[Projection], precision: Precision, tokens: int, step_bytes: int) -> int:
    """What `prepare` and the methods of `Linear` allocate, but for sums that are themselves the gradients.

    `step_bytes` is the scratch of the elementwise step, which comes between the products.
    """
    tiled = [p.shape for p in projections if _is_tiled(p, precision, _is_trained(p.weight))]
    held = sum(each for p in projections for each in _held_bytes(p, precision, tokens))
    passing = [each for p in projections for each in _passing_bytes(p, precision, tokens)]
    return products.tile_bytes(precision, tiled) + held + max(step_bytes, *passing)


def _cast_bytes(projection: Projection, precision: Precision) -> int:
    whole = projection.weight_dtype != precision.work and not precision.casts_by_tile
    return projection.shape[0] * projection.shape[1] * precision.work.itemsize if whole else 0


def _held_bytes(projection: Projection, precision: Precision, tokens: int) -> Iterator[int]:
    if not projection.four_bit:
        yield _cast_bytes(projection, precision)
    for tensor in projection.tensors:
        if tensor is not None and _is_trained(tensor) and tensor.dtype != precision.sums:
            yield tensor.numel() * precision.sums.itemsize
    if projection.bias is not None:
        yield projection.bias.numel() * precision.work.itemsize
    for adapter in projection.adapters:
        mask_elements = tokens * projection.shape[1] if adapter.dropout else 0
        yield (adapter.a.numel() + adapter.b.numel() + mask_elements) * precision.adapter_dtype(
            adapter.a.dtype
        ).itemsize


def _passing_bytes(projection: Projection, precision: Precision, tokens: int) -> Iterator[int]:
    """The temporaries of each step. Only one step's are alive at a time."""
    outputs, inputs = projection.shape
    product_bytes = products.passing_bytes(precision, projection.shape, tokens, trained=_is_trained(projection.weight))
    if projection.four_bit:  # The unpacked weight, and a float32 scale for each block of at least 32 values.
        product_bytes += outputs * inputs * projection.weight_dtype.itemsize + outputs * inputs // 8
        product_bytes += _cast_bytes(projection, precision)
    yield product_bytes
    if _is_trained(projection.bias):
        yield 9 * outputs * precision.sums.itemsize
    for adapter in projection.adapters:
        dtype = precision.adapter_dtype(adapter.a.dtype)
        elements = 2 * len(adapter.a) + (inputs if adapter.dropout else 0)
        elements += 2 * (inputs + outputs) if dtype != precision.work else 0
        yield 6 * max(adapter.a.numel(), adapter.b.numel()) + tokens * elements * max(dtype.itemsize, 4)

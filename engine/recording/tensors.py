"""Reduces tensors to one number each, and brings the numbers to the host without waiting for the device."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

_DTYPES = frozenset({torch.float64, torch.float32, torch.bfloat16, torch.float16})
_UNWRITTEN = -float.fromhex("0x1.abcdep+126")
"""A float32 that no loss or norm will equal."""

Reduction = Callable[[list[Tensor]], Tensor]


class HostCopy:
    """Numbers on their way to the host.

    The copy is queued behind the device's work, into a buffer filled with a marker. It has arrived when no marker is
    left. Unlike querying a CUDA event, that check is allowed while another thread captures a graph.
    """

    def __init__(self, source: Tensor) -> None:
        self._buffer: Tensor | None = None
        source = source.detach().reshape(-1)
        if source.is_cpu:
            self.values: list[float] = source.tolist()
        else:
            pinned = source.is_cuda
            self._buffer = torch.full(source.shape, _UNWRITTEN, dtype=torch.float32, device="cpu", pin_memory=pinned)
            self._buffer.copy_(source.float(), non_blocking=True)
            self.values = []

    def has_arrived(self) -> bool:
        if self._buffer is not None and _UNWRITTEN not in (values := self._buffer.tolist()):
            self.values, self._buffer = values, None
        return self._buffer is None


class PerParameter:
    """One number for each of several parameters, such as the norm of its gradient."""

    def __init__(self, pairs: Iterable[tuple[Tensor, Tensor]], reduce: Reduction) -> None:
        """Start reducing the second tensor of each pair. The first is the parameter that it belongs to."""
        groups: dict[object, tuple[list[Tensor], list[Tensor]]] = defaultdict(lambda: ([], []))
        with torch.no_grad():
            for parameter, tensor in pairs:
                if (values := local_values(tensor)) is not None:
                    parameters, tensors = groups[values.device, values.dtype]
                    parameters.append(parameter)
                    tensors.append(values)
            self._parts = [(owners, HostCopy(reduce(tensors))) for owners, tensors in groups.values()]

    def has_arrived(self) -> bool:
        return all(copy.has_arrived() for _, copy in self._parts)

    def values(self) -> Iterator[float]:
        for _, copy in self._parts:
            yield from copy.values

    def not_finite(self) -> list[Tensor]:
        """Return the parameters whose number is NaN or Inf."""
        return [
            parameter
            for parameters, copy in self._parts
            if not math.isfinite(sum(copy.values))
            for parameter, value in zip(parameters, copy.values, strict=True)
            if not math.isfinite(value)
        ]


def local_values(tensor: Tensor) -> Tensor | None:
    """Return this process's part of a tensor as plain real numbers, or None if it is empty, quantised or fake."""
    if type(tensor) not in (Tensor, torch.nn.Parameter):
        tensor = getattr(tensor, "_local_tensor", tensor).detach()  # Reducing a DTensor would wait for other ranks.
        if type(tensor) is not Tensor:
            return None
    if tensor.layout is not torch.strided:
        tensor = tensor.coalesce().values() if tensor.is_sparse else tensor.values()
    if tensor.dtype not in _DTYPES:
        return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else None
    return tensor if tensor.numel() and not tensor.is_meta else None


def norms(tensors: list[Tensor]) -> Tensor:
    """Return the 2-norm of each tensor. They have one device and one dtype."""
    first = tensors[0]
    if first.is_cpu and first.dtype is torch.float32:  # A dot product uses every thread, and a norm only one.
        squares = [_squared_norm(each) for each in tensors]
        return torch.stack(squares).sqrt()
    # Only CUDA widens without a copy, but a norm overflows float16 too easily to do without.
    widen = first.dtype is torch.float16 or (first.is_cuda and first.dtype is torch.bfloat16)
    return torch.stack(torch._foreach_norm(tensors, 2, dtype=torch.float32 if widen else None))


def _squared_norm(tensor: Tensor) -> Tensor:
    if not tensor.is_contiguous():  # Flattening would copy it.
        return torch.square(torch.linalg.vector_norm(tensor))
    flat = tensor.view(-1)
    return flat.dot(flat)


def finiteness_probes(tensors: list[Tensor]) -> Tensor:
    """Return a number for each tensor that is finite if all its values are, by the device's fastest reduction."""
    if not tensors[0].is_cpu:
        return torch.stack(torch._foreach_norm(tensors, math.inf))
    if tensors[0].dtype is torch.float16:  # A sum could overflow.
        return torch.stack([torch.stack(torch.aminmax(each)).float().sum() for each in tensors])
    return torch.stack([each.sum() for each in tensors])

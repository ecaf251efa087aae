"""Finds the batch among the arguments of a model's call. Only its shape is kept."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .format import Shape


class Batch(NamedTuple):
    """`tokens` includes padding. It is None for a model whose input is not token ids or their embeddings."""

    shape: Shape = None
    tokens: int | None = None
    device: torch.device | None = None


def named_inputs(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Mapping[str, Any]:
    """Return the call's keyword arguments, or the dictionary that it has in their place."""
    return args[0] if args and isinstance(args[0], Mapping) else kwargs


def find_batch(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Batch:
    named = named_inputs(args, kwargs)
    for name in ("input_ids", "inputs_embeds"):
        if isinstance(tensor := named.get(name), Tensor) and not tensor.is_nested:
            return Batch(list(tensor.shape[:2]), math.prod(tensor.shape[:2]), tensor.device)
    if (first := _first_tensor((*args, *kwargs.values()), depth=2)) is None:
        return Batch()
    is_token_ids = first.dtype in (torch.int64, torch.int32) and first.ndim in (1, 2)
    return Batch(list(first.shape), first.numel() if is_token_ids else None, first.device)


def larger(first: Shape, second: Shape) -> Shape:
    """Return the shape with more elements, or the first of two equal ones."""
    return second if first is None or (second is not None and math.prod(second) > math.prod(first)) else first


def _first_tensor(values: Iterable[object], depth: int) -> Tensor | None:
    for value in values:
        if isinstance(value, Tensor) and value.ndim and not value.is_nested:
            return value
        if depth and isinstance(value, Mapping | list | tuple):
            found = _first_tensor(value.values() if isinstance(value, Mapping) else value[:8], depth - 1)
            if found is not None:
                return found
    return None

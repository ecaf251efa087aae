"""Shortens a model's Python loops over tokens, such as the scan of a state-space layer without its fused kernel.

Of such a loop, the first three and the last two turns run. What the third leaves behind, for backward or in a list of
outputs, is then enlarged to the size of what all the omitted turns would leave too.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from types import CodeType, ModuleType
from typing import Any

import torch
from torch import Tensor

from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.training.traces import Allocation, Change, Changes

from .substitution import substituted
from .tracer import Tracer

LoopLengths = dict[tuple[CodeType, int], int]
"""The length of each `range` in a model's code, by the function and the instruction that make it."""

_MIN_TURNS = 8


@contextmanager
def recording_lengths(code: list[ModuleType], lengths: LoopLengths) -> Iterator[None]:
    """Inside the block, record in `lengths` the longest `range` made at each call site in the modules `code`."""

    def record(place: tuple[CodeType, int], whole: range) -> range:
        lengths[place] = max(lengths.get(place, 0), len(whole))
        return whole

    with _replacing_range(code, record):
        yield


@contextmanager
def shortening(code: list[ModuleType], short_lengths: LoopLengths, tracer: Tracer) -> Iterator[None]:
    """Inside the block, skip most iterations of the layers' Python loops over tokens, to make tracing faster.

    A loop is taken to run over tokens if it is longer than in `short_lengths`, which were recorded on a short sequence.
    """
    repeats: dict[Allocation | None, int] = {}

    def shorten(place: tuple[CodeType, int], whole: range) -> Any:
        has_grown = len(whole) > max(short_lengths.get(place, len(whole)), _MIN_TURNS)
        return _ShortRange(whole, tracer, repeats) if has_grown and tracer.stage[1] is not None else whole

    def join(original: Any, is_stack: bool, tensors: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
        counts = [repeats.get(tracer.allocation_of(each), 1) for each in tensors] if repeats else []
        if max(counts, default=1) == 1:
            return original(tensors, *args, **kwargs)
        dim = next(iter((*args, *kwargs.values())), 0)
        parts = [each.unsqueeze(dim) for each in tensors] if is_stack else tensors
        return _RepeatingCat.apply(dim, counts, *parts)  # type: ignore[no-untyped-call]

    with (
        _replacing_range(code, shorten),
        substituted(torch, "stack", partial(join, torch.stack, True)),
        substituted(torch, "cat", partial(join, torch.cat, False)),
    ):
        yield


@contextmanager
def _replacing_range(code: list[ModuleType], replace: Callable[[tuple[CodeType, int], range], Any]) -> Iterator[None]:
    def range_in_a_trace(*args: Any) -> Any:
        caller = sys._getframe(1)
        return replace((caller.f_code, caller.f_lasti), range(*args)) if dry_run.is_active() else range(*args)

    with ExitStack() as stack:
        for module in code:
            vars(module)["range"] = range_in_a_trace
            stack.callback(vars(module).pop, "range")
        yield


class _ShortRange:
    """A range that skips its middle iterations, if the second and third allocate the same sizes.

    What the third iteration leaves allocated is enlarged in the trace, to account for the skipped ones.
    """

    def __init__(self, whole: range, tracer: Tracer, repeats: dict[Allocation | None, int]) -> None:
        self._whole, self._tracer, self._repeats = whole, tracer, repeats

    def __len__(self) -> int:
        return len(self._whole)

    def __getitem__(self, index: Any) -> Any:
        return self._whole[index]

    def __iter__(self) -> Iterator[int]:
        changes, starts = self._tracer.sections[-1].changes, []
        for index in self._whole[:3]:
            starts.append(len(changes))
            yield index
        second, third = _allocated(changes[starts[1] : starts[2]]), _allocated(changes[starts[2] :])
        if not third or [each.size_bytes for each in second] != [each.size_bytes for each in third]:
            yield from self._whole[3:]
            return
        yield self._whole[-2]  # This frees what the third turn only handed to the next.
        freed = {each for change, each in changes[starts[2] :] if change is Change.FREE}
        for allocation in (each for each in third if each not in freed):
            self._repeats[allocation] = turns = len(self._whole) - 4
            allocation.size_bytes *= turns
        yield self._whole[-1]


def _allocated(changes: Changes) -> list[Allocation]:
    return [allocation for change, allocation in changes if change is Change.ALLOCATE]


class _RepeatingCat(torch.autograd.Function):
    """Allocates what `torch.cat` would if each of `parts` were repeated as many times as its entry in `counts`."""

    @staticmethod
    def forward(ctx: Any, dim: int, counts: list[int], *parts: Tensor) -> Tensor:
        ctx.dim, ctx.lengths, shape = dim, [part.shape[dim] for part in parts], list(parts[0].shape)
        shape[dim] = sum(length * count for length, count in zip(ctx.lengths, counts, strict=True))
        return parts[0].new_empty(shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(gradient.narrow(ctx.dim, 0, length) for length in ctx.lengths)

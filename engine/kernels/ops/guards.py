"""Checks that turn two silently wrong gradients, which autograd itself would let through, into errors."""

from collections.abc import Sequence

import torch
from torch import Tensor


def refuse_second_order() -> None:
    """Raise `RuntimeError` in a backward pass with `create_graph=True`.

    `once_differentiable` is not enough: if the upstream gradient is a constant, it makes the result a constant too.
    """
    if torch.is_grad_enabled():
        raise RuntimeError(
            "Weighbridge's kernels have no second derivative, so backward cannot run with create_graph=True. "
            "Call unpatch(model) first."
        )


class InputVersions:
    """Detects a change in place to a kernel's inputs between its forward and its backward, without keeping them.

    A kernel needs its input in backward even where the stock module does not. Autograd checks saved tensors for
    changes, but not under activation checkpointing or any other saved-tensor hooks.
    """

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        self._counters: list[tuple[Tensor, int]] = []
        for each in inputs:
            if type(each) is Tensor and not each.is_inference():
                alias = each.detach()
                alias.data = each.new_empty(0)  # It still shares the version counter, but no longer the memory.
                self._counters.append((alias, alias._version))

    def check(self) -> None:
        """Raise `RuntimeError` if an input has changed."""
        if any(alias._version != version for alias, version in self._counters):
            raise RuntimeError(
                "The input of a tiled module was modified by an inplace operation, and backward needs it. "
                "Write that operation out of place, such as x = x + y for x += y, or call unpatch(model)."
            )

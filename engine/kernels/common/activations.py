"""The activations whose backward we write by hand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from .offsets import writable


@dataclass(frozen=True, slots=True)
class Activation:
    """`approximate` is None for SiLU, and torch's argument of that name for the GELUs."""

    approximate: str | None

    def __call__(self, x: Tensor) -> Tensor:
        return functional.silu(x) if self.approximate is None else functional.gelu(x, approximate=self.approximate)

    def forward(self, x: Tensor, out: Tensor) -> None:
        with writable(out) as out:
            if self.approximate is None:
                torch.ops.aten.silu.out(x, out=out)
            else:
                torch.ops.aten.gelu.out(x, approximate=self.approximate, out=out)

    def backward(self, grad: Tensor, x: Tensor, out: Tensor) -> None:
        with writable(out) as out:
            if self.approximate is None:
                torch.ops.aten.silu_backward.grad_input(grad, x, grad_input=out)
            else:
                torch.ops.aten.gelu_backward.grad_input(grad, x, approximate=self.approximate, grad_input=out)


ACTIVATIONS = {"silu": Activation(None), "gelu": Activation("none"), "gelu_tanh": Activation("tanh")}


def identify(function: Callable[[Tensor], Tensor]) -> Activation | None:
    """Tell an activation by its values: transformers alone has five classes for these three functions."""
    if isinstance(function, nn.Module):
        if [*function.children(), *function.parameters()]:
            return None
        function = function.forward  # The user's hooks should not see the probe.
    floats = partial(torch.tensor, dtype=torch.float64, device="cpu")
    probe = floats([[-1e4, -30, -4, -2.5, -1, -0.3], [0, 0.2, 1.1, 2.7, 30, 1e4]])  # The ends expose any clipping.
    try:
        values = function(probe.clone())
        return next((known for known in ACTIVATIONS.values() if torch.allclose(values, known(probe), 0, 1e-8)), None)
    except Exception:  # Whatever cannot take the probe is not one of ours.
        return None

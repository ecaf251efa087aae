"""The activation functions that the hand-written MLP kernel supports: SiLU and both forms of GELU."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from .mps_workaround import safe_output


@dataclass(frozen=True, slots=True)
class Activation:
    """An activation function, with a forward and a backward that write into existing buffers.

    `approximate` is None for SiLU. For GELU it is torch's argument of that name: "none" or "tanh".
    """

    approximate: str | None

    def __call__(self, x: Tensor) -> Tensor:
        return functional.silu(x) if self.approximate is None else functional.gelu(x, approximate=self.approximate)

    def forward(self, x: Tensor, out: Tensor) -> None:
        """Write the activation of `x` to `out`."""
        with safe_output(out) as out:
            if self.approximate is None:
                torch.ops.aten.silu.out(x, out=out)
            else:
                torch.ops.aten.gelu.out(x, approximate=self.approximate, out=out)

    def backward(self, grad: Tensor, x: Tensor, out: Tensor) -> None:
        """Write the gradient of the input `x` to `out`, given `grad`, the gradient of the output."""
        with safe_output(out) as out:
            if self.approximate is None:
                torch.ops.aten.silu_backward.grad_input(grad, x, grad_input=out)
            else:
                torch.ops.aten.gelu_backward.grad_input(grad, x, approximate=self.approximate, grad_input=out)


ACTIVATIONS = {"silu": Activation(None), "gelu": Activation("none"), "gelu_tanh": Activation("tanh")}


def identify(function: Callable[[Tensor], Tensor]) -> Activation | None:
    """Return the supported activation that `function` computes, or None if it computes something else.

    It compares values on a few test inputs, because transformers alone has five classes for SiLU and the two GELUs.
    """
    if isinstance(function, nn.Module):
        if [*function.children(), *function.parameters()]:
            return None
        function = function.forward  # The user's hooks should not see the probe.
    float64_tensor = partial(torch.tensor, dtype=torch.float64, device="cpu")
    probe = float64_tensor([[-1e4, -30, -4, -2.5, -1, -0.3], [0, 0.2, 1.1, 2.7, 30, 1e4]])  # ±1e4 detects clamping.
    try:
        values = function(probe.clone())
        return next((known for known in ACTIVATIONS.values() if torch.allclose(values, known(probe), 0, 1e-8)), None)
    except Exception:  # A function that fails on this input is none of the supported activations.
        return None

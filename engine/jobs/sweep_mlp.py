"""The MLP as a subject for a sweep: its tensors, its passes, and the memory that they should take."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..kernels import gated, tile_mlp
from ..kernels.activations import ACTIVATIONS
from ..kernels.products import Precision
from ..results import SweepSetup


class GatedMlp(nn.Module):
    """The MLP of Llama, Mistral, Qwen and Gemma, as transformers writes it."""

    def __init__(self, hidden: int, intermediate: int, activation: str, dtype: torch.dtype, device: str) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(hidden, intermediate, bias=False, dtype=dtype, device=device)
        self.up_proj = nn.Linear(hidden, intermediate, bias=False, dtype=dtype, device=device)
        self.down_proj = nn.Linear(intermediate, hidden, bias=False, dtype=dtype, device=device)
        self.act_fn = ACTIVATIONS[activation]

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
        return y


class MlpSubject:
    def __init__(self, setup: SweepSetup) -> None:
        self._setup = setup
        self._dtype: torch.dtype = getattr(torch, setup.dtype)
        self._precision = Precision.choose(self._dtype, torch.device(setup.device.id).type)
        self._weight_bytes: int = setup.hidden * setup.intermediate * self._dtype.itemsize
        self._edge_bytes: int = setup.tokens * setup.hidden * self._dtype.itemsize

    @property
    def resident_bytes(self) -> int:
        """Three weights, the input and the upstream gradient."""
        return 3 * self._weight_bytes + 2 * self._edge_bytes

    def allocate(self) -> None:
        setup = self._setup
        self._mlp = GatedMlp(setup.hidden, setup.intermediate, setup.activation, self._dtype, setup.device.id)
        self._mlp.requires_grad_(setup.trained)
        self._x = torch.randn(setup.tokens, setup.hidden, dtype=self._dtype, device=setup.device.id, requires_grad=True)
        self.upstream = torch.randn_like(self._x)
        self.leaves = [self._x, *self._mlp.parameters()]

    def forward(self, chunk_tokens: int | None) -> Callable[[], Tensor]:
        mlp = self._mlp if chunk_tokens is None else tile_mlp(copy.copy(self._mlp), chunk_tokens)
        return lambda: mlp(self._x)

    def predicted_bytes(self, chunk_tokens: int | None) -> int:
        setup = self._setup
        grad_bytes = self._weight_bytes if setup.trained else 0
        if chunk_tokens is None:
            # Autograd peaks in the product's backward, with gate, up, the activation and three gradients alive;
            # or, if the weights are large beside the tokens, in the last projection's.
            wide_bytes = setup.tokens * setup.intermediate * self._dtype.itemsize
            early = self._edge_bytes + 6 * wide_bytes + grad_bytes
            return max(early, 3 * self._edge_bytes + wide_bytes + 3 * grad_bytes)

        trained_elements = 3 * setup.hidden * setup.intermediate if setup.trained else 0
        working_bytes = gated.working_set(
            setup.hidden,
            setup.intermediate,
            self._precision,
            weight_dtype=self._dtype,
            trained_elements=trained_elements,
        ).size_bytes(chunk_tokens)
        if self._dtype == self._precision.sums:
            return 2 * self._edge_bytes + working_bytes + 3 * grad_bytes
        # The gradients are rounded one by one from the sums, after the chunk buffers are freed.
        rounding_bytes = trained_elements * self._precision.sums.itemsize + grad_bytes
        return 2 * self._edge_bytes + max(working_bytes, rounding_bytes)

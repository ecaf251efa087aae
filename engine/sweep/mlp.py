"""The sweep's workload for the tiled MLP."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from weighbridge.engine.api.results.sweep import SweepSetup
from weighbridge.engine.kernels import tile_mlp
from weighbridge.engine.kernels.common.activations import ACTIVATIONS
from weighbridge.engine.kernels.common.chunks import auto_mlp_tokens
from weighbridge.engine.kernels.introspection.projections import Projection
from weighbridge.engine.kernels.ops.gated_mlp import GatedMlp

from .workload import Workload


class PlainMlp(nn.Module):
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


class MlpWorkload(Workload):
    """A gated MLP, on random hidden states and a random upstream gradient."""

    def __init__(self, setup: SweepSetup) -> None:
        super().__init__(setup)
        assert setup.intermediate and setup.activation
        self._intermediate, self._activation = setup.intermediate, setup.activation
        self._weight_bytes: int = setup.hidden * setup.intermediate * self.dtype.itemsize

    @property
    def auto_chunk_tokens(self) -> int:
        return auto_mlp_tokens(
            self.setup.hidden * self._intermediate, self.dtype, self.device.type, trained=self.setup.trained
        )

    @property
    def resident_bytes(self) -> int:
        """Return the size of the three weights, the input and the upstream gradient."""
        return 3 * self._weight_bytes + 2 * self.input_bytes

    def allocate(self) -> None:
        self._mlp = PlainMlp(self.setup.hidden, self._intermediate, self._activation, self.dtype, self.setup.device.id)
        self._mlp.requires_grad_(self.setup.trained)
        self._x = self.make_input()
        self.upstream = torch.randn_like(self._x)
        self.leaves = [self._x, *self._mlp.parameters()]

    def forward(self, chunk_tokens: int | None) -> Callable[[], Tensor]:
        mlp = self._mlp if chunk_tokens is None else tile_mlp(copy.copy(self._mlp), chunk_tokens)
        return lambda: mlp(self._x)

    def predicted_bytes(self, chunk_tokens: int | None) -> int:
        grad_bytes = self._weight_bytes if self.setup.trained else 0
        if chunk_tokens is None:
            # Autograd peaks in the backward of act(gate) · up, with gate, up, the activation and three gradients
            # alive. With large weights and few tokens, it peaks in the last projection's backward instead.
            intermediate_bytes: int = self.setup.tokens * self._intermediate * self.dtype.itemsize
            gating_peak_bytes = self.input_bytes + 6 * intermediate_bytes + grad_bytes
            return max(gating_peak_bytes, 3 * self.input_bytes + intermediate_bytes + 3 * grad_bytes)
        projections = [Projection(weight) for weight in self._mlp.parameters()]
        kernel = GatedMlp(projections, self.precision, self.dtype, self._mlp.act_fn)
        working_bytes = kernel.working_bytes(chunk_tokens, copies=self.dtype != self.precision.work_dtype)
        return 2 * self.input_bytes + self.tiled_bytes(working_bytes, grad_bytes, 3)

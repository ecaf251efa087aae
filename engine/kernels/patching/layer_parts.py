"""The overrides for the token-wise parts of a layer besides its MLP: norms, LoRA projections and experts."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.kernels.common.chunks import auto_experts_tokens, auto_norm_tokens
from weighbridge.engine.kernels.introspection import projections
from weighbridge.engine.kernels.introspection.hooks import is_replaced
from weighbridge.engine.kernels.introspection.tokenwise import CannotTile, MemoryProfile
from weighbridge.engine.kernels.ops.tiled_linear import TiledLinear

from .tokenwise import TiledForward, are_per_token, kernel_dtypes


class TiledProjection(TiledForward):
    """The override that tiles a linear layer with LoRA. Without an adapter, such a layer makes no copies to save."""

    noun = "LoRA projection"

    def _kernel(self, module: Any, x: Tensor) -> TiledLinear | None:
        projection = None if is_replaced(module, self.replaced) else projections.read_class_forward(module)
        dtypes = kernel_dtypes([projection], x) if projection else None
        return TiledLinear([projection], *dtypes) if projection and dtypes else None


class TiledNorm(TiledForward):
    """The override that tiles a norm, whose float32 copies of its input would otherwise be kept for backward."""

    noun = "norm"

    def __call__(self, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():  # The compiler fuses a norm, and leaving its graph would cost time.
            return self.original(module)(*args, **kwargs)
        return super().__call__(module, *args, **kwargs)

    def _check_inputs(self, inputs: Sequence[Any]) -> None:
        if not are_per_token(inputs):  # A gated norm also takes its gate.
            raise CannotTile("the module was called with something other than hidden states")

    def _recomputed_tokens(self, module: Any, inputs: Sequence[Tensor], profile: MemoryProfile) -> int:
        """Return the number of rows in a chunk. A norm of queries or keys has a row for each head of each token."""
        x = inputs[0]
        heads = min(x.shape[1:3]) if x.dim() == 4 else 1
        width = heads * x.shape[-1]
        auto = auto_norm_tokens(width, dry_run.effective_device_type(x.device.type))
        tokens = x.shape[:-1].numel() // heads
        return heads * self._policy.choose(tokens, hidden=width, auto=auto, working_bytes=profile.working_bytes)


class TiledExperts(TiledForward):
    """The override that tiles a layer's routed experts, given the hidden states and what the router chose for them."""

    noun = "expert layer"

    def _check_inputs(self, inputs: Sequence[Any]) -> None:
        if not (len(inputs) == 3 and are_per_token(inputs) and not all(each.is_floating_point() for each in inputs)):
            raise CannotTile("the module is not given each token's hidden state, chosen experts and their weights")

    def _recomputed_tokens(self, module: Any, inputs: Sequence[Tensor], profile: MemoryProfile) -> int:
        x, chosen = inputs[0], next(each for each in inputs if not each.is_floating_point())
        experts = max(getattr(each, "num_experts", 0) for each in module.modules())
        auto = auto_experts_tokens(experts, chosen.shape[-1], dry_run.effective_device_type(x.device.type))
        return self._choose(x, auto, profile.working_bytes)

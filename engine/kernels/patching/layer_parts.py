"""The overrides for the token-wise parts of a layer besides its MLP and experts: norms and LoRA projections."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.kernels.common.chunks import auto_norm_tokens
from weighbridge.engine.kernels.introspection import projections
from weighbridge.engine.kernels.introspection.hooks import is_replaced
from weighbridge.engine.kernels.introspection.tokenwise import MemoryProfile, NotTokenwise
from weighbridge.engine.kernels.ops.tiled_linear import TiledLinear

from .tokenwise import TiledForward, kernel_dtypes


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

    def _check_inputs(self, module: nn.Module, inputs: Sequence[Any]) -> None:
        super()._check_inputs(module, inputs)
        if any(each.dim() > 1 and each.shape[-2] > 1 for each in module.parameters()):
            raise NotTokenwise("the module has separate weights for each head")

    def _recomputed_tokens(self, module: Any, inputs: Sequence[Tensor], profile: MemoryProfile) -> int:
        """Return the number of rows in a chunk. A norm of queries or keys has a row for each head of each token."""
        x = inputs[0]
        heads = min(x.shape[1:3]) if x.dim() == 4 else 1
        width = heads * x.shape[-1]
        auto = auto_norm_tokens(width, dry_run.effective_device_type(x.device.type))
        tokens = x.shape[:-1].numel() // heads
        return heads * self._policy.choose(tokens, hidden=width, auto=auto, working_bytes=profile.working_bytes)

"""`tile_mlp`, which chooses on every call between the hand-written kernel, recomputation, and the original forward."""

import logging
from typing import Any, TypeVar

from torch import Tensor, nn

from weighbridge.engine.kernels.common import activations
from weighbridge.engine.kernels.common.chunks import ChunkPolicy, ChunkTokens
from weighbridge.engine.kernels.common.logs import log_once
from weighbridge.engine.kernels.common.precision import Precision
from weighbridge.engine.kernels.introspection import projections
from weighbridge.engine.kernels.introspection.gated_forward import PROJECTIONS, has_gated_forward
from weighbridge.engine.kernels.introspection.hooks import is_intercepted, is_replaced
from weighbridge.engine.kernels.ops.gated_mlp import GatedMlp

from . import overrides
from .reporting import Reporter
from .tokenwise import TiledForward, kernel_dtypes

_Module = TypeVar("_Module", bound=nn.Module)


def tile_mlp(mlp: _Module, chunk_tokens: ChunkTokens = None, budget_bytes: int | None = None) -> _Module:
    """Make an MLP run a chunk of tokens at a time, and keep only its input for backward.

    The module is changed in place and returned; its parameters and `state_dict` stay as they are. One that cannot be
    tiled safely runs as before, and the reason is logged.

    Args:
        mlp: Any module that treats tokens independently. It is fastest with `gate_proj`, `up_proj`, `down_proj` and
            `act_fn`, where the projections may be 4-bit or carry LoRA.
        chunk_tokens: A number of tokens; "arctic" for about as many as the hidden size, as in DeepSpeed; or None or
            "auto" for the smallest chunk that runs near full speed.
        budget_bytes: An alternative to `chunk_tokens`: use the largest chunk whose working set fits in this many bytes.
    """
    overrides.install(mlp, TiledMlp(ChunkPolicy(chunk_tokens, budget_bytes), Reporter()))
    time_matmuls(mlp)
    return mlp


def time_matmuls(module: nn.Module) -> None:
    """Time the CPU's matmuls in the dtypes of the module's weights now, rather than during the first step."""
    for dtype, device_type in {(p.dtype, p.device.type) for p in module.parameters() if p.is_floating_point()}:
        Precision.choose(dtype, device_type)


class TiledMlp(TiledForward):
    """The override that tiles an MLP."""

    noun = "MLP"
    _is_gated: bool | None = None
    _activation: tuple[object, activations.Activation | None] = None, None
    _has_logged = False

    def _kernel(self, mlp: Any, x: Tensor) -> GatedMlp | None:
        if self._is_gated is None:
            self._is_gated = has_gated_forward(mlp)
        if not self._is_gated or is_replaced(mlp, self.replaced) or is_intercepted(mlp.act_fn):
            return None
        if self._activation[0] is not mlp.act_fn:
            self._activation = mlp.act_fn, activations.identify(mlp.act_fn)
        activation = self._activation[1]
        found = [projection for name in PROJECTIONS if (projection := projections.read(getattr(mlp, name)))]
        if activation is None or len(found) < len(PROJECTIONS):
            return None
        gate, up, down = found
        dtypes = kernel_dtypes(found, x) if gate.shape == up.shape == down.shape[::-1] else None
        return GatedMlp(found, *dtypes, activation) if dtypes else None

    def _log_tiling(self, tokens: int, chunk_tokens: int, method: str) -> None:
        """Log that tiling is on, once at INFO, and each call's chunk size at DEBUG."""
        if not self._has_logged:
            self._has_logged = True
            log_once(
                logging.INFO, f"MLP tiling is on, {method}, in chunks of {chunk_tokens} tokens ({self._policy.name})."
            )
        super()._log_tiling(tokens, chunk_tokens, method)

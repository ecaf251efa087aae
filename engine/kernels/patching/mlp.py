"""`tile_mlp`, which chooses on every call between the hand-written kernel, recomputation, and the original forward."""

import logging
from collections.abc import Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from weighbridge.engine.kernels.common import activations, dry_run
from weighbridge.engine.kernels.common.chunks import ChunkPolicy, ChunkTokens, WorkingBytes, auto_mlp_tokens
from weighbridge.engine.kernels.common.logs import log, log_once
from weighbridge.engine.kernels.common.precision import Precision, autocast_dtype
from weighbridge.engine.kernels.introspection import projections
from weighbridge.engine.kernels.introspection.gated_forward import PROJECTIONS, has_gated_forward
from weighbridge.engine.kernels.introspection.hooks import HOOKS, is_intercepted, is_replaced
from weighbridge.engine.kernels.introspection.tokenwise import CannotTile, MemoryProfile, probe_module
from weighbridge.engine.kernels.ops import recompute
from weighbridge.engine.kernels.ops.gated_mlp import GatedMlp

from . import overrides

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
    overrides.install(mlp, _TiledForward(ChunkPolicy(chunk_tokens, budget_bytes), has_gated_forward(mlp)))
    for parameter in mlp.parameters():  # Time the CPU's matmuls now, rather than during the first step.
        if parameter.is_floating_point():
            Precision.choose(parameter.dtype, parameter.device.type)
    return mlp


class _TiledForward(overrides.Override):
    """The override that tiles an MLP.

    It inspects the module on every call, since the module may be wrapped, cast or given other adapters at any time.
    """

    def __init__(self, policy: ChunkPolicy, is_gated: bool) -> None:
        self._policy = policy
        self._is_gated = is_gated
        self._has_logged = False
        self._activation: tuple[object, activations.Activation | None] = None, None
        self._probed: tuple[Hashable, MemoryProfile | str] = None, ""

    def __call__(self, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self.__call__)(module, *args, **kwargs)
        try:
            if kwargs or len(args) != 1 or not isinstance(args[0], Tensor) or not args[0].is_floating_point():
                raise CannotTile("the module was called with something other than a single tensor of hidden states")
            if (y := self._tiled(module, args[0])) is not None:
                return y
        except CannotTile as reason:
            log_once(logging.WARNING, f"{type(module).__name__} is not tiled: {reason}.")
        return self.original(module)(*args, **kwargs)

    def _tiled(self, module: nn.Module, x: Tensor) -> Tensor | None:
        """Return the module's output, computed in chunks, or None if tiling would save no memory."""
        tokens = x.shape[:-1].numel()
        is_inference = not module.training and not torch.is_grad_enabled()
        if gated := self._as_gated(module, x):
            intermediate, hidden = gated.projections[0].shape
            trained = gated.projections[0].weight.requires_grad
            chunk_tokens = self._choose_chunk_tokens(x, intermediate * hidden, gated.working_bytes, trained=trained)
            if is_inference and tokens <= chunk_tokens:
                return None
            self._log_tiling(tokens, chunk_tokens, "by the fused kernel")
            return gated(x.reshape(tokens, hidden), chunk_tokens).view(x.shape)
        if is_inference or tokens < 2 or torch.is_inference_mode_enabled():
            return None
        profile = self._profile(module, x)
        chunk_tokens = self._choose_chunk_tokens(x, profile.weight_elements, profile.working_bytes)
        self._log_tiling(tokens, chunk_tokens, "by recomputation")
        return recompute.tiled(module, self.original(module), x, chunk_tokens)

    def _as_gated(self, mlp: Any, x: Tensor) -> GatedMlp | None:
        """Return the hand-written kernel for this module and input, or None if it does not apply."""
        if not self._is_gated or is_replaced(mlp, self.replaced) or is_intercepted(mlp.act_fn):
            return None
        if self._activation[0] is not mlp.act_fn:
            self._activation = mlp.act_fn, activations.identify(mlp.act_fn)
        activation = self._activation[1]
        found = [projection for name in PROJECTIONS if (projection := projections.read(getattr(mlp, name)))]
        if activation is None or len(found) < len(PROJECTIONS):
            return None
        gate, up, down = found
        if not (gate.shape == up.shape == down.shape[::-1] and gate.shape[1:] == x.shape[-1:]):
            return None
        precision = Precision.choose(gate.matmul_dtype(x), x.device.type)
        # A 4-bit layer accepts any input dtype and returns it. A plain one needs its own dtype, except under autocast.
        are_alike = len({(p.matmul_dtype(x), p.four_bit is None, p.weight.device) for p in found}) == 1
        if (
            not are_alike
            or x.device != gate.weight.device
            or not (gate.four_bit or precision.autocast or x.dtype == precision.dtype)
        ):
            return None
        return GatedMlp(found, activation, precision, x.dtype if gate.four_bit else precision.dtype)

    def _profile(self, module: nn.Module, x: Tensor) -> MemoryProfile:
        """Return the module's memory profile, or raise `CannotTile`. The result is cached until the module changes."""
        configuration = (
            *(x.dtype, x.dim(), autocast_dtype(x.device.type)),
            *((type(m), m.training, *(tuple(getattr(m, table)) for table in HOOKS)) for m in module.modules()),
            *(parameter.requires_grad for parameter in module.parameters()),
        )
        if self._probed[0] != configuration:
            try:
                self._probed = configuration, probe_module(module, self.original(module), x)
            except CannotTile as reason:
                self._probed = configuration, str(reason)
        if isinstance(outcome := self._probed[1], str):
            raise CannotTile(outcome)
        return outcome

    def _choose_chunk_tokens(
        self, x: Tensor, weight_elements: int, working_bytes: WorkingBytes, *, trained: bool = False
    ) -> int:
        dtype, device_type = autocast_dtype(x.device.type) or x.dtype, dry_run.effective_device_type(x.device.type)
        auto = auto_mlp_tokens(weight_elements, dtype, device_type, trained=trained)
        return self._policy.choose(x.shape[:-1].numel(), hidden=x.shape[-1], auto=auto, working_bytes=working_bytes)

    def _log_tiling(self, tokens: int, chunk_tokens: int, method: str) -> None:
        """Log that tiling is on, once at INFO, and each call's chunk size at DEBUG."""
        if not self._has_logged:
            self._has_logged = True
            log_once(
                logging.INFO, f"MLP tiling is on, {method}, in chunks of {chunk_tokens} tokens ({self._policy.name})."
            )
        log.debug("Tiling %d tokens in chunks of %d.", tokens, chunk_tokens)

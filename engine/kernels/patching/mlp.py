"""`tile_mlp`: chooses, on every call, between the hand-written kernel, recomputation, and leaving the module alone."""

import logging
from collections.abc import Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from weighbridge.engine.kernels.common import activations, dry_run
from weighbridge.engine.kernels.common.chunks import ChunkPolicy, ChunkTokens, WorkingBytes, auto_mlp_tokens
from weighbridge.engine.kernels.common.logs import log, say_once
from weighbridge.engine.kernels.common.precision import Precision, autocast_dtype
from weighbridge.engine.kernels.modules import projections
from weighbridge.engine.kernels.modules.recognise import (
    HOOKS,
    PROJECTIONS,
    has_gated_forward,
    is_intercepted,
    is_replaced,
)
from weighbridge.engine.kernels.modules.tokenwise import CannotTile, Profile, examine
from weighbridge.engine.kernels.ops import generic
from weighbridge.engine.kernels.ops.gated import GatedMlp

from . import overrides

_Module = TypeVar("_Module", bound=nn.Module)


def tile_mlp(mlp: _Module, chunk_tokens: ChunkTokens = None, budget_bytes: int | None = None) -> _Module:
    """Make an MLP run a chunk of tokens at a time, and keep only its input for backward.

    The module is changed in place and returned; its parameters and `state_dict` stay as they are. One that cannot be
    tiled safely runs as before, and the reason is logged.

    Args:
        mlp: Any module that treats each token by itself. It is fastest with `gate_proj`, `up_proj`, `down_proj` and
            `act_fn`, where the projections may be 4-bit or carry LoRA.
        chunk_tokens: A fixed chunk; "arctic" for about one hidden size of tokens, as in DeepSpeed; or None or
            "auto" for the smallest chunk that runs near full speed.
        budget_bytes: Instead, the largest chunk whose working set fits in this many bytes.
    """
    overrides.install(mlp, _Tiling(ChunkPolicy(chunk_tokens, budget_bytes), has_gated_forward(mlp)))
    for parameter in mlp.parameters():  # Probe the processor now, not inside the first step.
        if parameter.is_floating_point():
            Precision.choose(parameter.dtype, parameter.device.type)
    return mlp


class _Tiling(overrides.Override):
    """The module is looked at afresh on every call, since it may be wrapped, cast or switched at any time."""

    def __init__(self, policy: ChunkPolicy, is_gated: bool) -> None:
        self._policy = policy
        self._is_gated = is_gated
        self._announced = False
        self._activation: tuple[object, activations.Activation | None] = None, None
        self._examined: tuple[Hashable, Profile | str] = None, ""

    def __call__(self, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self.__call__)(module, *args, **kwargs)
        try:
            if kwargs or len(args) != 1 or not isinstance(args[0], Tensor) or not args[0].is_floating_point():
                raise CannotTile("it takes something other than one tensor of hidden states")
            if (y := self._tiled(module, args[0])) is not None:
                return y
        except CannotTile as reason:
            say_once(logging.WARNING, f"{type(module).__name__} is not tiled: {reason}.")
        return self.original(module)(*args, **kwargs)

    def _tiled(self, module: nn.Module, x: Tensor) -> Tensor | None:
        """None where there is nothing to gain."""
        tokens = x.shape[:-1].numel()
        inferring = not module.training and not torch.is_grad_enabled()
        if gated := self._as_gated(module, x):
            intermediate, hidden = gated.projections[0].shape
            trained = gated.projections[0].weight.requires_grad
            chunk_tokens = self._choose(x, intermediate * hidden, gated.working_bytes, trained=trained)
            if inferring and tokens <= chunk_tokens:
                return None
            self._announce(tokens, chunk_tokens, "by the fused kernel")
            return gated(x.reshape(tokens, hidden), chunk_tokens).view(x.shape)
        if inferring or tokens < 2 or torch.is_inference_mode_enabled():
            return None
        profile = self._profile(module, x)
        chunk_tokens = self._choose(x, profile.weight_elements, profile.working_bytes)
        self._announce(tokens, chunk_tokens, "by recomputation")
        return generic.tiled(module, self.original(module), x, chunk_tokens)

    def _as_gated(self, mlp: Any, x: Tensor) -> GatedMlp | None:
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
        precision = Precision.choose(gate.product_dtype(x), x.device.type)
        # A 4-bit layer takes any dtype and gives the same back. A plain one takes its own, unless autocast steps in.
        agree = len({(p.product_dtype(x), p.four_bit is None, p.weight.device) for p in found}) == 1
        if (
            not agree
            or x.device != gate.weight.device
            or not (gate.four_bit or precision.autocast or x.dtype == precision.dtype)
        ):
            return None
        return GatedMlp(found, activation, precision, x.dtype if gate.four_bit else precision.dtype)

    def _profile(self, module: nn.Module, x: Tensor) -> Profile:
        """The module is examined again whenever its make-up has changed."""
        make_up = (
            *(x.dtype, x.dim(), autocast_dtype(x.device.type)),
            *((type(m), m.training, *(tuple(getattr(m, table)) for table in HOOKS)) for m in module.modules()),
            *(parameter.requires_grad for parameter in module.parameters()),
        )
        if self._examined[0] != make_up:
            try:
                self._examined = make_up, examine(module, self.original(module), x)
            except CannotTile as reason:
                self._examined = make_up, str(reason)
        if isinstance(verdict := self._examined[1], str):
            raise CannotTile(verdict)
        return verdict

    def _choose(self, x: Tensor, weight_elements: int, working_bytes: WorkingBytes, *, trained: bool = False) -> int:
        dtype, kind = autocast_dtype(x.device.type) or x.dtype, dry_run.device_kind(x.device.type)
        auto = auto_mlp_tokens(weight_elements, dtype, kind, trained=trained)
        return self._policy.choose(x.shape[:-1].numel(), hidden=x.shape[-1], auto=auto, working_bytes=working_bytes)

    def _announce(self, tokens: int, chunk_tokens: int, how: str) -> None:
        if not self._announced:
            self._announced = True
            say_once(
                logging.INFO, f"MLP tiling is on, {how}, in chunks of {chunk_tokens} tokens ({self._policy.name})."
            )
        log.debug("Tiling %d tokens in chunks of %d.", tokens, chunk_tokens)

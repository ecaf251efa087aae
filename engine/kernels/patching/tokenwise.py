"""The base of the overrides for modules that treat each token independently: MLPs, experts, norms and projections."""

import logging
from collections.abc import Hashable, Sequence
from copy import copy
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.kernels.common.chunks import ALIGNMENT, ChunkPolicy, WorkingBytes, auto_mlp_tokens
from weighbridge.engine.kernels.common.logs import log
from weighbridge.engine.kernels.common.precision import Precision, autocast_dtype
from weighbridge.engine.kernels.introspection.hooks import HOOKS
from weighbridge.engine.kernels.introspection.projections import Projection
from weighbridge.engine.kernels.introspection.tokenwise import (
    CannotTile,
    MemoryProfile,
    NotTokenwise,
    estimate_memory,
    probe_module,
)
from weighbridge.engine.kernels.ops import recompute
from weighbridge.engine.kernels.ops.hand_written import HandWrittenKernel

from . import generation, overrides
from .bound_forward import BoundForward
from .reporting import Reporter


class TiledForward(overrides.Override):
    """Runs a module one chunk of tokens at a time: by a hand-written kernel if one applies, and else by recomputation.

    It inspects the module on every call, since the module may be wrapped, cast or given other adapters at any time.
    """

    noun: ClassVar[str]
    """What the summary calls such a module."""

    def __init__(self, policy: ChunkPolicy, reporter: Reporter) -> None:
        self._policy, self._reporter = policy, reporter
        self._probed: tuple[Hashable, MemoryProfile | CannotTile] = None, CannotTile()

    def __call__(self, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self.__call__)(module, *args, **kwargs)
        original = self.original(module)
        forward, inputs = BoundForward.split(original, args, kwargs)
        try:
            if (y := self._tiled(module, forward, inputs)) is not None:
                self._reporter.count(self.noun, module)
                return y
        except CannotTile as reason:
            is_misnamed = self.is_from_patch and isinstance(reason, NotTokenwise)  # `patch` chose it by its name.
            self._reporter.refuse(module, reason, logging.INFO if is_misnamed else logging.WARNING)
        return original(*args, **kwargs)

    def _check_inputs(self, module: nn.Module, inputs: Sequence[Any]) -> None:
        """Raise `CannotTile` unless each input, such as a norm's gate or an MLP's residual, has a vector per token."""
        if not are_per_token(inputs):
            raise NotTokenwise("the module was called with something other than hidden states")

    def _kernel(self, module: Any, x: Tensor) -> HandWrittenKernel | None:
        """Return the hand-written kernel for this module and input, or None if there is none."""
        return None

    def _tiled(self, module: nn.Module, forward: BoundForward, inputs: Sequence[Tensor]) -> Tensor | None:
        """Return the module's output, computed in chunks, or None if tiling would save no memory."""
        self._check_inputs(module, inputs)
        x, tokens = inputs[0], inputs[0].shape[:-1].numel()
        is_inference = generation.is_inference(module)
        if is_inference and tokens <= ALIGNMENT and self._policy.name == "auto":  # A step of generation.
            return None
        if len(forward.arguments) == 1 and (kernel := self._kernel(module, x)):
            first = kernel.projections[0]
            auto = auto_tokens(x, first.shape[0] * first.shape[1], trained=first.weight.requires_grad)
            chunk_tokens = self._choose(x, auto, kernel.working_bytes)
            if is_inference and tokens <= chunk_tokens:
                return None
            self._log_tiling(tokens, chunk_tokens, "by the fused kernel")
            y = kernel(x.reshape(tokens, x.shape[-1]), chunk_tokens)
            return y.view(*x.shape[:-1], y.shape[-1])
        if tokens < 2 or torch.is_inference_mode_enabled():
            return None
        if is_inference and tokens <= self._recomputed_tokens(module, inputs, estimate_memory(module, x)):
            return None
        chunk_tokens = self._recomputed_tokens(module, inputs, self._profile(module, forward, inputs))
        self._log_tiling(tokens, chunk_tokens, "by recomputation")
        return recompute.tokenwise(module, forward, inputs, chunk_tokens)

    def _recomputed_tokens(self, module: Any, inputs: Sequence[Tensor], profile: MemoryProfile) -> int:
        """Return the chunk size for recomputation."""
        return self._choose(inputs[0], auto_tokens(inputs[0], profile.weight_elements), profile.working_bytes)

    def _choose(self, x: Tensor, auto: int, working_bytes: WorkingBytes) -> int:
        return self._policy.choose(x.shape[:-1].numel(), hidden=x.shape[-1], auto=auto, working_bytes=working_bytes)

    def _profile(self, module: nn.Module, forward: BoundForward, inputs: Sequence[Tensor]) -> MemoryProfile:
        """Return the module's memory profile, or raise `CannotTile`. The result is cached until the module changes."""
        configuration = (
            *((each.dtype, each.dim(), each.shape[-1]) for each in inputs),
            *(forward.arguments, autocast_dtype(inputs[0].device.type), dry_run.is_active()),
            *((type(m), m.training, *(tuple(getattr(m, table)) for table in HOOKS)) for m in module.modules()),
            *(parameter.requires_grad for parameter in module.parameters()),
        )
        if self._probed[0] != configuration:
            try:
                self._probed = configuration, probe_module(module, forward, inputs)
            except CannotTile as reason:
                self._probed = configuration, copy(reason)  # Without its traceback, which holds the inputs.
        if isinstance(outcome := self._probed[1], CannotTile):
            raise copy(outcome)
        return outcome

    def _log_tiling(self, tokens: int, chunk_tokens: int, method: str) -> None:
        log.debug("Tiling %d tokens in chunks of %d, %s (%s).", tokens, chunk_tokens, method, self.noun)


def are_per_token(inputs: Sequence[Any]) -> bool:
    """Return whether the first input is hidden states, and every other has one vector for each of the same tokens."""
    if not inputs or not all(isinstance(each, Tensor) and each.dim() for each in inputs):
        return False
    return inputs[0].is_floating_point() and all(each.shape[:-1] == inputs[0].shape[:-1] for each in inputs)


def auto_tokens(x: Tensor, weight_elements: int, *, trained: bool = False) -> int:
    """Return the default chunk size for a module whose time goes into multiplying `x` by weights of this size."""
    dtype = autocast_dtype(x.device.type) or x.dtype
    return auto_mlp_tokens(weight_elements, dtype, dry_run.effective_device_type(x.device.type), trained=trained)


def kernel_dtypes(projections: Sequence[Projection], x: Tensor) -> tuple[Precision, torch.dtype] | None:
    """Return the precision in which a kernel runs these layers on `x`, and its output's dtype. None if it cannot."""
    first = projections[0]
    precision = Precision.choose(first.matmul_dtype(x), x.device.type)
    are_alike = len({(p.matmul_dtype(x), p.four_bit is None, p.weight.device) for p in projections}) == 1
    # A 4-bit layer accepts any input dtype and returns it. A plain one needs its own dtype, except under autocast.
    takes_dtype = first.four_bit or precision.autocast or x.dtype == precision.dtype
    if not (are_alike and takes_dtype and x.device == first.weight.device and x.shape[-1] == first.shape[1]):
        return None
    return precision, x.dtype if first.four_bit else precision.dtype

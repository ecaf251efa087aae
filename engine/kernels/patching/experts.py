"""The override for a layer's routed experts."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from weighbridge.engine.kernels.common import dry_run
from weighbridge.engine.kernels.common.chunks import auto_experts_tokens, split
from weighbridge.engine.kernels.introspection.tokenwise import CannotTile, MemoryProfile
from weighbridge.engine.kernels.ops import recompute
from weighbridge.engine.kernels.ops.recompute import Tile

from .bound_forward import BoundForward
from .generation import is_inference
from .tokenwise import TiledForward, are_per_token


class TiledExperts(TiledForward):
    """The override that tiles a layer's routed experts.

    Most are given the hidden states and what the router chose for them. Llama 4's are given stacked copies: one of all
    the tokens for each expert, already scaled by the router.
    """

    noun = "expert layer"

    def _tiled(self, module: nn.Module, forward: BoundForward, inputs: Sequence[Tensor]) -> Tensor | None:
        if len(forward.arguments) == 1 and are_per_token(inputs) and inputs[0].dim() == 2:
            experts = _count_experts(module)
            if experts and len(inputs[0]) % experts == 0:
                return self._tiled_stack(module, forward, inputs[0].unflatten(0, (experts, -1)))
        return super()._tiled(module, forward, inputs)

    def _check_inputs(self, module: nn.Module, inputs: Sequence[Any]) -> None:
        if not (len(inputs) == 3 and are_per_token(inputs) and not all(each.is_floating_point() for each in inputs)):
            raise CannotTile("the module is not given each token's hidden state, chosen experts and their weights")

    def _recomputed_tokens(self, module: Any, inputs: Sequence[Tensor], profile: MemoryProfile) -> int:
        x, chosen = inputs[0], next(each for each in inputs if not each.is_floating_point())
        return self._choose(x, _auto_tokens(x, _count_experts(module), chosen.shape[-1]), profile.working_bytes)

    def _tiled_stack(self, module: nn.Module, forward: BoundForward, stack: Tensor) -> Tensor | None:
        """Like `_tiled`, for stacked copies of shape [experts, tokens, hidden]."""
        experts, tokens, _ = stack.shape
        auto = _auto_tokens(stack, experts, experts)
        if tokens < 2 or torch.is_inference_mode_enabled() or (is_inference(module) and tokens <= auto):
            return None

        def on_stack(stack: Tensor) -> Tensor:
            return torch.unflatten(forward(stack.flatten(0, 1).contiguous()), 0, (experts, -1))

        def on_tokens(x: Tensor) -> Tensor:
            """Run the experts on [tokens, experts · hidden], a layout in which the probe can test them."""
            return on_stack(x.unflatten(1, (experts, -1)).transpose(0, 1)).transpose(0, 1).flatten(1)

        sample = stack[:, 0].reshape(1, -1)
        profile = self._profile(module, *BoundForward.split(on_tokens, (sample,), {}))
        chunk_tokens = self._choose(stack[0], auto, profile.working_bytes)
        self._log_tiling(tokens, chunk_tokens, "by recomputation")
        tiles = [Tile(rows) for rows in split(tokens, chunk_tokens)]
        return recompute.tiled(module, lambda _, chunk: on_stack(chunk), tiles, [stack]).flatten(0, 1)


def _count_experts(module: nn.Module) -> int:
    return max(getattr(each, "num_experts", 0) for each in module.modules())


def _auto_tokens(x: Tensor, experts: int, experts_per_token: int) -> int:
    return auto_experts_tokens(experts, experts_per_token, dry_run.effective_device_type(x.device.type))

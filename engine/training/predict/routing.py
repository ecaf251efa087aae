"""Traces a mixture of experts that loops over its experts, as transformers does where torch has no grouped product.

The loop asks `nonzero` which experts have tokens, and then which tokens each has. Fake tensors have no values to answer
with, so the tokens are shared evenly. What backward keeps is the same however they are shared.
Other routers count each expert's tokens and read the counts, and get the same answer.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from weighbridge.engine.util.integers import ceil_div


class EvenRouting:
    def __init__(self) -> None:
        self.experts = 0
        """How many the running module has, and 0 outside one."""
        self.choices = 0
        """How many times the running router chooses an expert, over all the tokens, and 0 outside one."""

    def watch(self, model: nn.Module) -> None:
        """Wrap the `forward` of each router and set of experts. Hooks would miss a tiled one's calls in backward."""
        for name, module in model.named_modules():
            is_router = name.endswith("router") and hasattr(module, "top_k")
            if (is_router or "experts" in name.split(".")) and hasattr(module, "num_experts"):
                module.forward = partial(self._run, module, module.forward)

    def nonzero(self, mask: Tensor) -> Tensor:
        """Stand in for `nonzero` on a fake routing mask, and return real indices as if tokens were routed evenly.

        A one-dimensional mask is over the experts, and selects them all. Any other selects one expert's share of
        tokens.
        """
        if mask.dim() == 1:
            return torch.arange(self.experts)[:, None]
        return torch.zeros(ceil_div(mask.numel(), self.experts), mask.dim(), dtype=torch.int64)

    def count(self, element: Tensor) -> int:
        """Return an expert's token count under even routing. `element` is its entry in the router's fake counts."""
        share, remainder = divmod(self.choices, self.experts)
        return share + (int(element.storage_offset()) < remainder)

    def _run(self, module: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.experts = module.num_experts
        self.choices = args[0].shape[:-1].numel() * getattr(module, "top_k", 0) if args else 0
        try:
            return forward(*args, **kwargs)
        finally:
            self.experts = self.choices = 0

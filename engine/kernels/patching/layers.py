"""Installs the overrides in a model's layers, and sets up each forward pass for them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn

from weighbridge.engine.kernels.common.chunks import ChunkPolicy
from weighbridge.engine.kernels.introspection.parts import Part, find_parts

from . import overrides
from .attention import TiledAttention, intercept_attention_functions, query_tokens
from .experts import TiledExperts
from .generation import is_inference, recognising_generation
from .layer_parts import TiledNorm, TiledProjection
from .masks import making_lazy_masks
from .mlp import TiledMlp
from .offload import Offloader
from .reporting import Reporter, Summary

_OVERRIDES: dict[Part, Callable[[ChunkPolicy, Reporter], overrides.Override]] = {
    "mlp": TiledMlp,
    "experts": TiledExperts,
    "norm": TiledNorm,
    "projection": TiledProjection,
    "attention": TiledAttention,
}
_in_forward: ContextVar[object] = ContextVar("patched_model_in_forward", default=None)


def is_training(module: nn.Module) -> bool:
    return module.training and torch.is_grad_enabled()


class LayerTiling:
    """The tiling of one model's layers, which its language model and its backbone both enter before they run."""

    def __init__(self, policy: ChunkPolicy, *, offload: bool) -> None:
        self.summary = Summary()
        self._policy = policy
        self._offloader = Offloader(self.summary) if offload else None
        self._structures: WeakKeyDictionary[nn.Module, list[tuple[type, int]]] = WeakKeyDictionary()
        """The modules that each model had in its last pass. A deep copy of the model shares this object."""
        self._can_tile_attention = intercept_attention_functions()
        if not self._can_tile_attention:
            self.summary.note("Attention is left alone: tiling it needs a later version of transformers.")

    def install(self, model: Any, *, replacing: bool) -> None:
        """Give each of the model's parts its override. Unless `replacing`, one that it already has is kept."""
        parts = dict(find_parts(model, excluded=[model.get_output_embeddings()]))
        for module in model.modules():
            existing = overrides.installed(module)
            if module in parts and (replacing or existing is None):
                override = _OVERRIDES[parts[module]](self._policy, self.summary)
                override.is_from_patch = True
                overrides.install(module, override)
            elif module not in parts and existing and existing.is_from_patch:  # It is now inside another part.
                overrides.remove(module)

    @contextmanager
    def forward_pass(self, model: Any, kwargs: dict[str, Any]) -> Iterator[None]:
        """Set up a forward pass of `model`, and log the summary if it trains. Only the outermost call does that."""
        if _in_forward.get() is self:
            yield
            return
        wants_weights = kwargs.get("output_attentions") or getattr(model.config, "output_attentions", False)
        with ExitStack() as stack:
            stack.callback(_in_forward.reset, _in_forward.set(self))
            stack.enter_context(recognising_generation(kwargs))
            if not is_inference(model):  # Generation is spared the time that this takes.
                self._follow_changes(model)
            if self._can_tile_attention and not wants_weights and not torch.is_inference_mode_enabled():
                min_tokens = query_tokens(self._policy, "cpu", holds_scores=True)
                stack.enter_context(making_lazy_masks(min_tokens, self.summary))
            if self._offloader and is_training(model):
                stack.enter_context(self._offloader.offloading(model))
            elif self._offloader and torch.is_grad_enabled():
                self.summary.note("Nothing is offloaded in evaluation mode.")
            yield
        if torch.is_grad_enabled():
            self.summary.log()

    def _follow_changes(self, model: nn.Module) -> None:
        """Install the overrides again if modules have been added or replaced since the last pass, as PEFT does."""
        for module in model.modules():
            overrides.reinstall_if_displaced(module)
        if (structure := [(type(each), id(each)) for each in model.modules()]) != self._structures.get(model):
            self._structures[model] = structure
            self.install(model, replacing=False)

"""`patch`: both kernels, in a whole model."""

import logging
from collections.abc import Iterator
from typing import Any, TypeVar

from torch import nn

from weighbridge.engine.kernels.common.chunks import ChunkPolicy, ChunkTokens
from weighbridge.engine.kernels.common.logs import say_once
from weighbridge.engine.kernels.ops.objective import Objective, Smoothing

from . import overrides
from .causal_lm import BackboneWatch, FusedForward
from .mlp import tile_mlp

_Module = TypeVar("_Module", bound=nn.Module)
_MLP_NAMES = ("mlp", "feed_forward", "ffn")


def patch(
    model: _Module,
    *,
    mlp_chunk_tokens: ChunkTokens = None,
    loss_chunk_tokens: ChunkTokens = None,
    label_smoothing: float = 0.0,
    smoothing: Smoothing = "torch",
) -> _Module:
    """Tile a causal LM's MLPs and fuse its loss, in place. Its parameters and `state_dict` stay as they are.

    It may come before or after PEFT wraps the model. In training with labels, the logits are computed only if someone
    reads them. What cannot be changed safely runs as before, and the reason is logged.

    Args:
        model: A transformers causal LM, or anything that wraps one.
        mlp_chunk_tokens: The MLPs' chunk, as for `tile_mlp`.
        loss_chunk_tokens: The loss's chunk.
        label_smoothing: Use this in place of Trainer's `label_smoothing_factor`, which needs all the logits.
        smoothing: As for `cross_entropy`. Trainer's convention is "torch".
    """
    objective = Objective(label_smoothing=label_smoothing, smoothing=smoothing)
    fused = FusedForward(objective, ChunkPolicy(loss_chunk_tokens))
    language_model = _language_model(model)
    mlps = [tile_mlp(mlp, mlp_chunk_tokens) for mlp in _mlps(language_model)]
    if not mlps:
        say_once(logging.WARNING, f"{type(language_model).__name__} has no dense MLP module, so none is tiled.")
    overrides.install(language_model, fused)
    if language_model.base_model is not language_model:
        overrides.install(language_model.base_model, BackboneWatch(objective))
    return model


def unpatch(model: _Module) -> _Module:
    """Undo `patch` and `tile_mlp`, in this module and all inside it."""
    for module in model.modules():
        overrides.remove(module)
    return model


def _language_model(model: nn.Module) -> Any:
    candidates: Iterator[Any] = model.modules()
    for module in candidates:
        if hasattr(type(module), "loss_function") and module.get_output_embeddings() is not None:
            return module
    raise TypeError(
        f"{type(model).__name__} holds no transformers model with a language-model head. "
        "For a model of your own, use tile_mlp and linear_cross_entropy."
    )


def _mlps(module: nn.Module) -> Iterator[nn.Module]:
    """The outermost MLPs. A mixture of experts is passed over, since its router's logits feed a loss of their own."""
    for name, child in module.named_children():
        if name == "experts":
            say_once(logging.WARNING, f"{type(module).__name__} is not tiled: it is a mixture of experts.")
        elif (name in _MLP_NAMES or type(child).__name__.endswith("MLP")) and not hasattr(child, "experts"):
            yield child
        else:
            yield from _mlps(child)

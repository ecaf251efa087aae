"""`patch` and `unpatch`, which install both kernels in a whole model and remove them."""

import logging
from collections.abc import Iterator
from typing import Any, TypeVar

from torch import nn

from weighbridge.engine.kernels.common.chunks import ChunkPolicy, ChunkTokens
from weighbridge.engine.kernels.common.logs import log_once
from weighbridge.engine.kernels.ops.objective import Objective, Smoothing

from . import overrides
from .causal_lm import BypassWarning, FusedForward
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

    Call it before or after PEFT wraps the model. In training with labels, the logits are computed only if they are
    read. A module that cannot be changed safely runs as before, and the reason is logged.

    Args:
        model: A transformers causal LM, or anything that wraps one.
        mlp_chunk_tokens: The chunk size for the MLPs, like `chunk_tokens` of `tile_mlp`.
        loss_chunk_tokens: The chunk size for the loss, in the same form.
        label_smoothing: Use this in place of Trainer's `label_smoothing_factor`, which needs all the logits.
        smoothing: As for `cross_entropy`. Trainer's convention is "torch".
    """
    objective = Objective(label_smoothing=label_smoothing, smoothing=smoothing)
    fused = FusedForward(objective, ChunkPolicy(loss_chunk_tokens))
    language_model = _language_model(model)
    mlps = [tile_mlp(mlp, mlp_chunk_tokens) for mlp in _mlps(language_model)]
    if not mlps:
        log_once(logging.WARNING, f"{type(language_model).__name__} has no dense MLP module to tile.")
    overrides.install(language_model, fused)
    if language_model.base_model is not language_model:
        overrides.install(language_model.base_model, BypassWarning(objective))
    return model


def unpatch(model: _Module) -> _Module:
    """Undo `patch` and `tile_mlp` in this module and all its submodules."""
    for module in model.modules():
        overrides.remove(module)
    return model


def _language_model(model: nn.Module) -> Any:
    """Return the transformers model with a language-model head: `model` itself, or the one that it wraps."""
    candidates: Iterator[Any] = model.modules()
    for module in candidates:
        if hasattr(type(module), "loss_function") and module.get_output_embeddings() is not None:
            return module
    raise TypeError(
        f"{type(model).__name__} holds no transformers model with a language-model head. "
        "For a model of your own, use tile_mlp and linear_cross_entropy."
    )


def _mlps(module: nn.Module) -> Iterator[nn.Module]:
    """Yield the outermost MLP modules. A mixture of experts is skipped, since its router's logits feed another loss."""
    for name, child in module.named_children():
        if name == "experts":
            log_once(logging.WARNING, f"{type(module).__name__} is not tiled: the module is a mixture of experts.")
        elif (name in _MLP_NAMES or type(child).__name__.endswith("MLP")) and not hasattr(child, "experts"):
            yield child
        else:
            yield from _mlps(child)

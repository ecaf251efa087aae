"""`patch` and `unpatch`, which install the kernels in a whole model and remove them."""

from collections.abc import Iterator
from typing import Any, TypeVar

from torch import nn

from weighbridge.engine.kernels.common.chunks import ChunkPolicy, ChunkTokens
from weighbridge.engine.kernels.ops.objective import Objective, Smoothing

from . import overrides
from .causal_lm import BackboneForward, FusedForward
from .layers import LayerTiling
from .mlp import time_matmuls

_Module = TypeVar("_Module", bound=nn.Module)


def patch(
    model: _Module,
    *,
    mlp_chunk_tokens: ChunkTokens = None,
    loss_chunk_tokens: ChunkTokens = None,
    label_smoothing: float = 0.0,
    smoothing: Smoothing = "torch",
    offload: bool = False,
) -> _Module:
    """Tile a causal LM's layers and fuse its loss, in place. Its parameters and `state_dict` stay as they are.

    Call it before or after PEFT wraps the model. In training with labels, the logits are computed only if they are
    read. A module that cannot be changed safely runs as before. After the first forward pass of training, one message
    says what was tiled, what was left alone, and why.

    Args:
        model: A transformers causal LM, or anything that wraps one.
        mlp_chunk_tokens: The chunk size for the MLPs, experts, norms and LoRA projections, like `chunk_tokens` of
            `tile_mlp`. A number also limits the queries in a tile of attention.
        loss_chunk_tokens: The chunk size for the loss, in the same form.
        label_smoothing: Use this in place of Trainer's `label_smoothing_factor`, which needs all the logits.
        smoothing: As for `cross_entropy`. Trainer's convention is "torch".
        offload: Keep the inputs of checkpointed layers in pinned host memory. A forward pass raises `MemoryError` if
            the host has too little.
    """
    objective = Objective(label_smoothing=label_smoothing, smoothing=smoothing)
    layer_policy, loss_policy = ChunkPolicy(mlp_chunk_tokens), ChunkPolicy(loss_chunk_tokens)
    language_model = _language_model(model)
    layers = LayerTiling(layer_policy, offload=offload)
    layers.install(language_model, replacing=True)
    overrides.install(language_model, FusedForward(objective, layers, loss_policy))
    if language_model.base_model is not language_model:
        overrides.install(language_model.base_model, BackboneForward(objective, layers))
    time_matmuls(language_model)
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

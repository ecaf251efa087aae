"""Reads a model's main sizes from its config, where each architecture has its own names for them."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from weighbridge.engine.api.results.checkpoints import Hyperparameters
from weighbridge.engine.api.results.sweep import Activation
from weighbridge.engine.util.units import DTYPES, parse_dtype

from .checkpoint import Checkpoint

_GATE_WEIGHT = re.compile(r"gate|\.wi_0\.|\.w3\.")
_ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}


def positive_number(fields: dict[str, Any], key: str) -> Any:
    """Return `fields[key]` if it is a positive number that fits in 64 bits, and None otherwise."""
    value = fields.get(key)
    return value if isinstance(value, int | float) and value is not True and 0 < value < 2**63 else None


def context_tokens(config: dict[str, Any]) -> int | None:
    """Return the longest sequence that the config allows, if it states one."""
    nested = config.get("text_config")
    fields = nested if isinstance(nested, dict) else config
    return (
        int(positive_number(fields, "max_position_embeddings") or positive_number(fields, "n_positions") or 0) or None
    )


def from_config(config: dict[str, Any]) -> Hyperparameters:
    """Read the hyperparameters from a config. A multimodal model's `text_config` takes precedence."""
    nested = config.get("text_config")
    fields = config | nested if isinstance(nested, dict) else config

    def size(*keys: str) -> int | None:
        return next((fields[key] for key in keys if type(fields.get(key)) is int and 0 < fields[key] < 2**31), None)

    def text(*keys: str) -> str:
        return next((fields[key] for key in keys if isinstance(fields.get(key), str)), "")

    architectures = config.get("architectures")
    architecture = str(architectures[0]) if isinstance(architectures, list) and architectures else text("model_type")
    dtype = None
    with suppress(ValueError):
        dtype = parse_dtype(text("dtype", "torch_dtype"))
    implied_intermediate = 4 * (size("n_embd") or 0) or None  # GPT-2 and similar models leave n_inner null.
    return Hyperparameters(
        architecture=architecture or None,
        layers=size("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
        hidden=size("hidden_size", "n_embd", "d_model", "dim"),
        intermediate=size("intermediate_size", "n_inner", "d_ff", "ffn_dim", "ffn_hidden_size", "hidden_dim")
        or implied_intermediate,
        heads=size("num_attention_heads", "n_head", "n_heads", "num_heads"),
        vocabulary=size("vocab_size"),
        activation=_ACTIVATIONS.get(text("hidden_activation", "hidden_act", "activation_function", "dense_act_fn")),
        dtype=dtype,
    )


def from_checkpoint(checkpoint: Checkpoint) -> Hyperparameters:
    """Read the hyperparameters from the checkpoint's config, and infer the missing ones from its tensors."""
    if checkpoint.kind != "model":
        return Hyperparameters()
    found = from_config(checkpoint.config)
    tensors = checkpoint.tensors
    # A quantised weight's stored shape and type are not the layer's.
    matrices = [tensor for tensor in tensors if len(tensor.shape) == 2 and tensor.dtype.name in DTYPES]
    if not matrices:
        return found
    found = replace(
        found,
        gated=any(_GATE_WEIGHT.search(tensor.name) for tensor in tensors),
        dtype=found.dtype or max(matrices, key=lambda tensor: tensor.elements).dtype.name,
    )
    for weight in matrices:
        if weight.name.endswith(("embed_tokens.weight", "wte.weight")):
            found = replace(
                found, vocabulary=found.vocabulary or weight.shape[0], hidden=found.hidden or weight.shape[1]
            )
    for weight in matrices:
        if weight.name.endswith(("gate_proj.weight", "mlp.c_fc.weight")):
            intermediate, hidden = weight.shape[::-1] if "c_fc" in weight.name else weight.shape  # Conv1D is [in, out].
            return replace(found, hidden=found.hidden or hidden, intermediate=found.intermediate or intermediate)
    return found

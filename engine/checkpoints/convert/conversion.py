"""Converts a checkpoint to transformers' conventions: its tensor names, its order of rotary rows, and its config."""

import copy
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from weighbridge.engine.api.errors import BadRequest, Unsupported
from weighbridge.engine.checkpoints import llama
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor
from weighbridge.engine.checkpoints.values import read_values
from weighbridge.engine.util.units import abbreviated_list, parse_count

_ROPE_FACTORS = "rope_freqs.weight"
_OPTIONAL_KEYS = ("rope_scaling", "sliding_window")
_HEAD_COUNT_KEYS = {"q_proj": "num_attention_heads", "k_proj": "num_key_value_heads"}


def with_transformers_names(checkpoint: Checkpoint) -> Checkpoint:
    """Return a Meta, ggml or GGUF checkpoint with transformers' tensor names and order of rotary rows.

    Tensors that a Llama does not have keep their names, except for the derived `rope.freqs`, which is dropped.
    """
    if checkpoint.naming not in ("meta", "gguf"):
        return checkpoint
    is_permuted = checkpoint.config.get("model_type") in ("llama", "mistral")
    tensors = []
    for tensor in checkpoint.tensors:
        if name := llama.transformers_name(tensor.name, checkpoint.naming):
            heads = checkpoint.config.get(_HEAD_COUNT_KEYS.get(name.split(".")[-2], "")) if is_permuted else None
            tensors.append(replace(tensor, name=name, rotary_heads=heads if _has_whole_heads(heads, tensor) else None))
        elif not tensor.name.endswith("rope.freqs"):
            tensors.append(tensor)
    return replace(checkpoint, tensors=tuple(tensors), naming="transformers")


def _has_whole_heads(heads: object, tensor: JoinedTensor) -> bool:
    """Return whether the tensor's rows divide into `heads` heads of an even size, as reordering them requires."""
    has_rows = len(tensor.shape) == 2 or (len(tensor.shape) == 1 and tensor.dtype.block == 1)
    return type(heads) is int and heads > 0 and has_rows and not tensor.shape[0] % (2 * heads)


def to_transformers(checkpoint: Checkpoint, overrides: Sequence[str]) -> Checkpoint:
    """Return the checkpoint with transformers' tensor names and row order, and with `overrides` applied to its config.

    Each override is a `key=value` string. Raises `Unsupported` for a model that transformers would not load correctly.
    """
    if checkpoint.naming in ("meta", "gguf"):
        checkpoint = _require_llama(checkpoint)
    config, changed = copy.deepcopy(checkpoint.config), [text.partition("=")[0].strip() for text in overrides]
    for text in overrides:
        _apply_override(config, text)
    if (
        checkpoint.naming in ("meta", "gguf")
        and "num_attention_heads" in changed
        and _is_positive_int(heads := config["num_attention_heads"])
    ):
        implied = llama.infer_config(checkpoint.tensors, checkpoint.naming, heads)
        config |= {key: implied[key] for key in ("head_dim", "num_key_value_heads") if key not in changed}
    return with_transformers_names(
        replace(checkpoint, config=config, assumed=tuple(key for key in checkpoint.assumed if key not in changed))
    )


def _is_positive_int(value: object) -> bool:
    return type(value) is int and value > 0


def _require_llama(checkpoint: Checkpoint) -> Checkpoint:
    """Raise unless this is a standard Llama. Return it with any tensor of RoPE factors moved into the config."""
    file, architecture = checkpoint.shards[0].name, checkpoint.config.get("model_type")
    remedy = "Get the model's safetensors from its publisher."
    if architecture not in ("llama", "mistral"):
        kind = f"is a {architecture} model" if architecture else "does not state its architecture"
        message = f"{file} {kind}. Of GGUF's architectures, only llama can be consolidated."
        raise Unsupported(message, file=file, remedy=remedy)
    unknown_names = [
        name
        for name in checkpoint.by_name
        if not (llama.transformers_name(name, checkpoint.naming) or name.endswith(("rope.freqs", _ROPE_FACTORS)))
    ]
    if unknown_names or not _is_positive_int(checkpoint.config["num_attention_heads"]):
        reason = (
            f"it has {abbreviated_list(unknown_names)}" if unknown_names else "it does not say how many heads it has"
        )
        raise Unsupported(f"{file} is not a standard Llama: {reason}.", file=file, remedy=remedy)
    if factors := checkpoint.by_name.get(_ROPE_FACTORS):
        config = checkpoint.config | {"rope_scaling": _rope_scaling(factors, checkpoint.config["rope_theta"])}
        return replace(
            checkpoint, config=config, tensors=tuple(each for each in checkpoint.tensors if each is not factors)
        )
    return checkpoint


def _rope_scaling(tensor: JoinedTensor, theta: float) -> dict[str, Any]:
    """Recover the config's `rope_scaling` from the GGUF tensor that holds each rotary frequency's divisor."""
    factors = read_values(tensor).reshape(-1)
    scaling = llama.llama3_scaling(float(f"{factors.max(initial=1):.5g}"))
    rotations = (
        scaling["original_max_position_embeddings"] * theta ** -(np.arange(factors.size) / factors.size) / (2 * np.pi)
    )
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    unscaled_share = np.clip((rotations - low) / (high - low), 0, 1)
    if not np.allclose(factors, 1 / ((1 - unscaled_share) / scaling["factor"] + unscaled_share), rtol=1e-3):
        message = f"{tensor.name} does not match Llama 3's RoPE scaling, so a config cannot express it."
        raise Unsupported(
            message, file=tensor.file, tensor=tensor.name, remedy="Get the model's safetensors from its publisher."
        )
    return scaling


def get_config_value(config: dict[str, Any], dotted_key: str) -> Any:
    """Return the config's value for a key such as `rope_theta` or `rope_scaling.factor`."""
    outer, _, inner = dotted_key.partition(".")
    return config[outer][inner] if inner else config[outer]


def _apply_override(config: dict[str, Any], text: str) -> None:
    """Apply one `key=value` to the config in place. A numeric setting only accepts a number."""
    dotted, equals, raw_value = (word.strip() for word in text.partition("="))
    *outer, key = dotted.split(".")
    table: Any = config
    for step in outer:
        table = table.get(step) if isinstance(table, dict) else None
    if not (equals and isinstance(table, dict) and (key in table or dotted in _OPTIONAL_KEYS)):
        raise BadRequest(
            f"{text!r} does not set a key of this model's config.",
            remedy=f"Write key=value, with one of: {abbreviated_list(list(config), 60)}.",
        )
    try:
        value = json.loads(raw_value.lower() if raw_value in ("True", "False") else raw_value)
    except (ValueError, RecursionError):
        value = raw_value
    old = table.get(key)
    if type(old) is int and isinstance(value, str):
        with suppress(ValueError):
            value = parse_count(value)
    if type(old) in (int, float):
        if (
            type(value) not in (int, float)
            or not 0 <= value < 2**63
            or (old and not value and not key.endswith(("_id", "dropout")))
        ):
            raise BadRequest(
                f"{dotted} must be a positive number, such as {old}, not {raw_value!r}.",
                remedy="Use a decimal point, and no commas.",
            )
        value = float(value) if type(old) is float else int(value) if value == int(value) else value
    table[key] = value


def output_config(config: dict[str, Any], dtype: str | None) -> dict[str, Any]:
    """Return the config for an output in `dtype`, without `transformers_weights`, which names the input's file."""
    result = {key: value for key, value in config.items() if key != "transformers_weights"}
    if not (dtype and result):
        return result
    if isinstance(inner := result.get("text_config"), dict):
        result["text_config"] = output_config(inner, dtype)
    return result | dict.fromkeys({"dtype", "torch_dtype"} & result.keys() or ["dtype"], dtype)

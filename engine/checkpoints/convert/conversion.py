"""A checkpoint as transformers would have it: its names, its order of rotary rows, and its config."""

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
from weighbridge.engine.checkpoints.values import numbers
from weighbridge.engine.util.units import parse_count, some_of

_ROPE_FACTORS = "rope_freqs.weight"
_OPTIONAL = ("rope_scaling", "sliding_window")
_HEADS = {"q_proj": "num_attention_heads", "k_proj": "num_key_value_heads"}


def renamed(checkpoint: Checkpoint) -> Checkpoint:
    """Tensors that a Llama does not have keep their names, but for the derived `rope.freqs`, which go."""
    if checkpoint.naming not in ("meta", "gguf"):
        return checkpoint
    is_permuted = checkpoint.config.get("model_type") in ("llama", "mistral")
    tensors = []
    for tensor in checkpoint.tensors:
        if name := llama.transformers_name(tensor.name, checkpoint.naming):
            heads = checkpoint.config.get(_HEADS.get(name.split(".")[-2], "")) if is_permuted else None
            tensors.append(replace(tensor, name=name, rotary_heads=heads if _divides(heads, tensor) else None))
        elif not tensor.name.endswith("rope.freqs"):
            tensors.append(tensor)
    return replace(checkpoint, tensors=tuple(tensors), naming="transformers")


def _divides(heads: object, tensor: JoinedTensor) -> bool:
    has_rows = len(tensor.shape) == 2 or (len(tensor.shape) == 1 and tensor.dtype.block == 1)
    return type(heads) is int and heads > 0 and has_rows and not tensor.shape[0] % (2 * heads)


def converted(checkpoint: Checkpoint, overrides: Sequence[str]) -> Checkpoint:
    """Like `renamed`, but refuses what would not come out right. Each override is `key=value`."""
    if checkpoint.naming in ("meta", "gguf"):
        checkpoint = _as_llama(checkpoint)
    config, changed = copy.deepcopy(checkpoint.config), [text.partition("=")[0].strip() for text in overrides]
    for text in overrides:
        _override(config, text)
    if (
        checkpoint.naming in ("meta", "gguf")
        and "num_attention_heads" in changed
        and _is_count(heads := config["num_attention_heads"])
    ):
        implied = llama.describe(checkpoint.tensors, checkpoint.naming, heads)
        config |= {key: implied[key] for key in ("head_dim", "num_key_value_heads") if key not in changed}
    return renamed(
        replace(checkpoint, config=config, assumed=tuple(key for key in checkpoint.assumed if key not in changed))
    )


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


def _as_llama(checkpoint: Checkpoint) -> Checkpoint:
    file, architecture = checkpoint.parts[0].name, checkpoint.config.get("model_type")
    remedy = "Get the model's safetensors from its publisher."
    if architecture not in ("llama", "mistral"):
        message = (
            f"{file} is a {architecture or 'nameless'} model. Of GGUF's architectures, only llama can be consolidated."
        )
        raise Unsupported(message, file=file, remedy=remedy)
    strangers = [
        name
        for name in checkpoint.by_name
        if not (llama.transformers_name(name, checkpoint.naming) or name.endswith(("rope.freqs", _ROPE_FACTORS)))
    ]
    if strangers or not _is_count(checkpoint.config["num_attention_heads"]):
        what = f"it has {some_of(strangers)}" if strangers else "it does not say how many heads it has"
        raise Unsupported(f"{file} is not a plain Llama: {what}.", file=file, remedy=remedy)
    if factors := checkpoint.by_name.get(_ROPE_FACTORS):
        config = checkpoint.config | {"rope_scaling": _rope_scaling(factors, checkpoint.config["rope_theta"])}
        return replace(
            checkpoint, config=config, tensors=tuple(each for each in checkpoint.tensors if each is not factors)
        )
    return checkpoint


def _rope_scaling(tensor: JoinedTensor, theta: float) -> dict[str, Any]:
    """GGUF stores what each rotary frequency is divided by, and transformers the rule that gives those."""
    factors = numbers(tensor).reshape(-1)
    scaling = llama.llama3_scaling(float(f"{factors.max(initial=1):.5g}"))
    turns = (
        scaling["original_max_position_embeddings"] * theta ** -(np.arange(factors.size) / factors.size) / (2 * np.pi)
    )
    low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
    kept = np.clip((turns - low) / (high - low), 0, 1)
    if not np.allclose(factors, 1 / ((1 - kept) / scaling["factor"] + kept), rtol=1e-3):
        message = f"{tensor.name} does not follow Llama 3's rule, which is all that a config could say."
        raise Unsupported(
            message, file=tensor.file, tensor=tensor.name, remedy="Get the model's safetensors from its publisher."
        )
    return scaling


def config_value(config: dict[str, Any], dotted_key: str) -> Any:
    outer, _, inner = dotted_key.partition(".")
    return config[outer][inner] if inner else config[outer]


def _override(config: dict[str, Any], text: str) -> None:
    dotted, equals, typed = (word.strip() for word in text.partition("="))
    *outer, key = dotted.split(".")
    table: Any = config
    for step in outer:
        table = table.get(step) if isinstance(table, dict) else None
    if not (equals and isinstance(table, dict) and (key in table or dotted in _OPTIONAL)):
        raise BadRequest(
            f"{text!r} does not set a key of this model's config.",
            remedy=f"Write key=value, with one of: {some_of(list(config), 60)}.",
        )
    try:
        value = json.loads(typed.lower() if typed in ("True", "False") else typed)
    except (ValueError, RecursionError):
        value = typed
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
                f"{dotted} must be a positive number, such as {old}, not {typed!r}.",
                remedy="Write it with a point, and no commas.",
            )
        value = float(value) if type(old) is float else int(value) if value == int(value) else value
    table[key] = value


def in_dtype(config: dict[str, Any], dtype: str | None) -> dict[str, Any]:
    """The config of an output in this type. It no longer names a weights file of its own."""
    kept = {key: value for key, value in config.items() if key != "transformers_weights"}
    if not (dtype and kept):
        return kept
    if isinstance(inner := kept.get("text_config"), dict):
        kept["text_config"] = in_dtype(inner, dtype)
    return kept | dict.fromkeys({"dtype", "torch_dtype"} & kept.keys() or ["dtype"], dtype)

"""Finds the transformers class for a config, and a model's decoder layers. No code from a checkpoint is ever run."""

import threading
from typing import Any

import transformers
from torch import nn

from weighbridge.engine.api.errors import BadRequest, Unsupported
from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.checkpoints.checks import against_config
from weighbridge.engine.runtime.helper_processes import short_message

_MAX_LAYERS = 1000
ONE_AT_A_TIME = threading.Lock()
"""Hold this while building or tracing a model.

A cancelled trace keeps running in its thread, and both building and tracing change torch's global settings.
"""


def parsed_config(config: dict[str, Any]) -> tuple[Any, Any]:
    """Return transformers' config object for a config.json, and the auto class that builds a causal LM from it."""
    kind, remedy = config.get("model_type"), "Give a causal language model; if it is a new one, update transformers."
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        message = f"transformers {transformers.__version__} does not know the model type {kind}."
        raise Unsupported(message if kind else "There is no config that names an architecture.", remedy=remedy)
    if (hyperparameters.from_config(config).layers or 0) > _MAX_LAYERS:
        raise Unsupported(f"The config is past the limit of {_MAX_LAYERS:,} layers.", remedy=remedy)
    try:
        parsed = transformers.CONFIG_MAPPING[kind].from_dict(against_config.buildable_config(config))
    except Exception as error:
        raise BadRequest(
            f"transformers refuses the config: {short_message(error)}.", remedy="Correct config.json."
        ) from error
    for mapping, auto in (
        (transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.AutoModelForCausalLM),
        (transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, transformers.AutoModelForImageTextToText),
    ):
        if type(parsed) in mapping and not parsed.is_encoder_decoder:
            return parsed, auto
    raise Unsupported(f"A {kind} model is not a causal language model.", remedy=remedy)


def max_positions(config: dict[str, Any]) -> int | None:
    """Return the size of the model's table of learned positions. Rotary positions have no such limit, and give None."""
    is_rotary = getattr(parsed_config(config)[0].get_text_config(), "rope_parameters", None)
    return None if is_rotary else hyperparameters.context_tokens(config)


def refuse_past_positions(tokens: int, config: dict[str, Any]) -> None:
    if (positions := max_positions(config)) and tokens > positions:
        message = f"The model has {positions:,} positions, so it cannot run a sequence of {tokens:,} tokens."
        raise BadRequest(message, remedy="Choose a shorter sequence.")


def decoder_layers(model: Any) -> list[Any]:
    """Return the decoder's layers, which are its `ModuleList` with the most parameters."""
    lists = (each for each in model.get_decoder().modules() if isinstance(each, nn.ModuleList))
    return list(max(lists, key=lambda each: sum(p.numel() for p in each.parameters()), default=()))


def without_peft(model: Any) -> Any:
    """Return the transformers model inside a PEFT model, or the model itself."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model

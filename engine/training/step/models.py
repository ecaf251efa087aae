"""Finds the transformers class for a config, and a model's decoder layers. No code from a checkpoint is ever run."""

import inspect
import re
import sys
import threading
from typing import Any

import torch
import transformers
from torch import nn

from weighbridge.engine.api.errors import BadRequest, Unsupported
from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.checkpoints.checks import against_config
from weighbridge.engine.runtime.helper_processes import short_message

_NEEDS_TOKEN_TYPES = re.compile(r"`(\w*token_type_ids)` is required as a model input when training")
_NEVER_QUANTISED = {
    **dict.fromkeys(("llama4", "llama4_text", "phimoe"), ("router",)),
    "mamba": ("dt_proj",),
    **dict.fromkeys(("gemma3n", "gemma3n_text"), ("prediction_coefs", "correction_coefs")),
}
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
    try:
        parsed = transformers.CONFIG_MAPPING[kind].from_dict(against_config.buildable_config(config))
    except Exception as error:
        raise BadRequest(
            f"transformers refuses the config: {short_message(error)}.", remedy="Correct config.json."
        ) from error
    if parsed.is_encoder_decoder:
        message = f"This {kind} model is an encoder-decoder, not a causal language model."
        raise Unsupported(message, remedy="Give a decoder-only model.")
    for mapping, auto in (
        (transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.AutoModelForCausalLM),
        (transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, transformers.AutoModelForImageTextToText),
    ):
        if type(parsed) in mapping:
            return parsed, auto
    raise Unsupported(f"To transformers' auto classes, {kind} is not a causal language model.", remedy=remedy)


def four_bit_exclusions(config: dict[str, Any]) -> tuple[str, ...]:
    """Return the `llm_int8_skip_modules` that the model needs in 4 bits, or nothing if the default will do.

    A few models read a linear layer's weight without calling the layer, which fails once the weight is packed.
    Others have a router that is a subclass of `nn.Linear`, which transformers 5.0 replaces with a plain 4-bit layer.
    """
    names = _NEVER_QUANTISED.get(config["model_type"], ())
    return ("lm_head", *names) if names else ()


def max_positions(config: dict[str, Any]) -> int | None:
    """Return the size of the model's table of learned positions. Rotary positions have no such limit, and give None."""
    text = parsed_config(config)[0].get_text_config()
    return None if getattr(text, "rope_parameters", None) else hyperparameters.context_tokens(text.to_dict())


def refuse_past_positions(tokens: int, config: dict[str, Any]) -> None:
    if (positions := max_positions(config)) and tokens > positions:
        message = f"The model has {positions:,} positions, so it cannot run a sequence of {tokens:,} tokens."
        raise BadRequest(message, remedy="Choose a shorter sequence.")


def decoder_layers(model: Any) -> list[Any]:
    """Return the decoder's layers, which are its `ModuleList` with the most parameters. A repeated one comes once."""
    for owner in (model.get_decoder(), model):  # Some models call their output layer the decoder.
        if lists := [each for each in owner.modules() if isinstance(each, nn.ModuleList)]:
            return list(max(lists, key=lambda each: sum(p.numel() for p in each.parameters())).children())
    return []


def backbone_of(model: Any) -> Any:
    """Return the module that turns token ids into the last hidden states. For most models that is `base_model`."""
    parts = (each for each in model.get_decoder().modules() if isinstance(each, transformers.PreTrainedModel))
    headless = (each for each in (model.base_model, *parts) if each.get_output_embeddings() is None)
    return next(headless, model.base_model)


def supply_token_types(model: Any) -> None:
    """Mark every token as text, for a vision-language model that refuses to train without its processor's marks."""
    if not model.config.sub_configs:
        return
    if not (needed := _NEEDS_TOKEN_TYPES.search(inspect.getsource(sys.modules[type(model).__module__]))):
        return

    def supply(module: Any, _args: Any, kwargs: dict[str, Any]) -> None:
        if module.training and kwargs.get(needed[1]) is None and kwargs.get("input_ids") is not None:
            kwargs[needed[1]] = torch.zeros_like(kwargs["input_ids"])

    model.base_model.register_forward_pre_hook(supply, with_kwargs=True)


def without_peft(model: Any) -> Any:
    """Return the transformers model inside a PEFT model, or the model itself."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model

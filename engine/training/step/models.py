"""Finds the model that a step is about, and its decoder layers. Only transformers' own classes are ever used."""

import threading
from dataclasses import replace
from typing import Any, TypeVar

import transformers
from torch import nn

from weighbridge.engine.api.errors import BadRequest, Unsupported
from weighbridge.engine.api.requests import Step
from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.checkpoints.checks import against_config
from weighbridge.engine.runtime.helper_processes import gist

_Step = TypeVar("_Step", bound=Step)
MOST_TOKENS, _MOST_IN_A_BATCH, _MOST_LAYERS, _MOST_RANK = 1 << 20, 1 << 22, 1000, 1 << 14
ONE_AT_A_TIME = threading.Lock()
"""A cancelled trace runs out in its thread. It has hooks on its model, and building one sets torch's default dtype."""


def parsed_config(config: dict[str, Any]) -> tuple[Any, Any]:
    """The config, and the class that makes a causal LM of it."""
    kind, remedy = config.get("model_type"), "Give a causal language model; if it is a new one, update transformers."
    if not isinstance(kind, str) or kind not in transformers.CONFIG_MAPPING:
        message = f"transformers {transformers.__version__} does not know the model type {kind}."
        raise Unsupported(message if kind else "There is no config that names an architecture.", remedy=remedy)
    if (hyperparameters.from_config(config).layers or 0) > _MOST_LAYERS:
        raise Unsupported(f"The config is past the limit of {_MOST_LAYERS:,} layers.", remedy=remedy)
    try:
        parsed = transformers.CONFIG_MAPPING[kind].from_dict(against_config.untuned(config))
    except Exception as error:
        raise BadRequest(f"transformers refuses the config: {gist(error)}.", remedy="Correct config.json.") from error
    for mapping, auto in (
        (transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.AutoModelForCausalLM),
        (transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, transformers.AutoModelForImageTextToText),
    ):
        if type(parsed) in mapping and not parsed.is_encoder_decoder:
            return parsed, auto
    raise Unsupported(f"A {kind} model is not a causal language model.", remedy=remedy)


def is_four_bit(config: dict[str, Any]) -> bool:
    settings = config.get("quantization_config")
    return isinstance(settings, dict) and bool(settings.get("load_in_4bit") or settings.get("_load_in_4bit"))


def completed(step: _Step, config: dict[str, Any]) -> _Step:
    """With what the config decides filled in."""
    dtype = step.dtype or hyperparameters.from_config(config).dtype or "float32"
    step = replace(step, dtype=dtype, four_bit=step.four_bit or is_four_bit(config))
    if not step.lora_rank and (step.four_bit or step.lora_targets or step.lora_dropout):
        what = "A 4-bit base cannot be trained itself" if step.four_bit else "LoRA's settings were given"
        raise BadRequest(f"{what}, and there is no LoRA rank.", remedy="Give one, such as 16.")
    if not (2 <= step.tokens <= MOST_TOKENS and step.tokens * step.batch <= _MOST_IN_A_BATCH):
        message = f"A sequence has 2 to {MOST_TOKENS:,} tokens, and a batch {_MOST_IN_A_BATCH:,} at most."
        raise BadRequest(message, remedy="Choose another length or batch.")
    if (step.lora_rank or 0) > _MOST_RANK or not 0 <= step.lora_dropout < 1:
        raise BadRequest(f"A LoRA's rank is {_MOST_RANK:,} at most, and its dropout below 1.", remedy="Choose others.")
    return step


def refuse_past_positions(step: Step, config: dict[str, Any]) -> None:
    """Rotary positions go on past the context. A table of learned ones ends there."""
    context, text = hyperparameters.context_tokens(config), parsed_config(config)[0].get_text_config()
    if context and step.tokens > context and not getattr(text, "rope_parameters", None):
        raise BadRequest(
            f"The model has {context:,} positions, so it cannot run {step.tokens:,}.", remedy="Shorten it."
        )


def longest_possible(step: Step) -> int:
    return min(MOST_TOKENS, _MOST_IN_A_BATCH // step.batch)


def decoder_layers(model: Any) -> list[Any]:
    """The list of modules that has the most weights."""
    lists = (each for each in model.get_decoder().modules() if isinstance(each, nn.ModuleList))
    return list(max(lists, key=lambda each: sum(p.numel() for p in each.parameters()), default=()))

"""Makes the config that a layer sweep builds: a few decoder layers, with a vocabulary too small to count."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
import transformers
from torch import nn

from weighbridge.engine.api.errors import BadRequest
from weighbridge.engine.api.results.sweep import SweepSetup
from weighbridge.engine.training.predict.building import build_on_meta
from weighbridge.engine.training.predict.skipping import representatives
from weighbridge.engine.training.step.models import ONE_AT_A_TIME, decoder_layers, parsed_config

VOCABULARY = 32
_SPECIAL_TOKENS = ("pad_token_id", "bos_token_id", "eos_token_id")
_LLAMA_HEAD_SIZE, _LLAMA_QUERIES_PER_KEY = 128, 4

Config = dict[str, Any]


def llama_config(setup: SweepSetup) -> Config:
    """Return the config of a Llama of the sweep's widths. Its heads are Llama 3's, as far as the hidden size allows."""
    head_size = math.gcd(setup.hidden, _LLAMA_HEAD_SIZE)
    heads = setup.hidden // head_size
    return {
        "model_type": "llama",
        "num_hidden_layers": 2,
        "hidden_size": setup.hidden,
        "intermediate_size": setup.intermediate,
        "hidden_act": "gelu_pytorch_tanh" if setup.activation == "gelu_tanh" else setup.activation,
        "num_attention_heads": heads,
        "num_key_value_heads": heads // math.gcd(heads, _LLAMA_QUERIES_PER_KEY),
        "head_dim": max(head_size, 2),  # Rotary positions turn pairs of channels.
    }


def shortened(config: Config) -> tuple[Config, int]:
    """Return the config with its first layer and the next one of each kind, and the number of those layers.

    Where a layer's kind follows from its index, the layers between them are kept too. All the layers are kept if
    nothing shorter builds the same kinds.
    """
    with ONE_AT_A_TIME:
        config = _language_model(config)
        layers, layer_types = _layers_of(config)
        chosen = sorted(set(representatives(layers, layer_types, ())))
        for kept in (chosen, range(max(chosen, default=0) + 1)):
            with suppress(BadRequest, IndexError):
                short = _with_layers(config, kept, len(layers))
                if _are_alike(_layers_of(short)[0], [layers[number] for number in kept]):
                    return short, len(kept)
        return _with_layers(config, range(len(layers)), len(layers)), len(layers)


def _language_model(config: Config) -> Config:
    """Return the config with its defaults filled in, and without a vision tower if the text model runs by itself."""
    parsed = parsed_config(config)[0]
    text = parsed.get_text_config()
    complete: Config = (text if type(text) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING else parsed).to_dict()
    return complete


def _layers_of(config: Config) -> tuple[list[Any], Sequence[str]]:
    """Build the model without weights, and return its decoder layers and the types that the config gives them."""
    parsed, auto = parsed_config(config)
    layers = decoder_layers(build_on_meta(parsed, auto, torch.float32))
    return layers, getattr(parsed.get_text_config(), "layer_types", None) or ()


def _with_layers(config: Config, kept: Sequence[int], layers: int) -> Config:
    """Return the config with the tiny vocabulary, and with only the `kept` ones of its `layers` layers."""
    if isinstance(text := config.get("text_config"), dict):
        return config | {"text_config": _with_layers(text, kept, layers)}
    aliases = getattr(transformers.CONFIG_MAPPING.get(config.get("model_type")), "attribute_map", {})
    short = dict(config)
    for key, value in config.items():
        if key in ("num_hidden_layers", aliases.get("num_hidden_layers"), "n_layer", "n_layers", "num_layers"):
            short[key] = len(kept)
        elif key.startswith("vocab_size") and value:
            short[key] = VOCABULARY
        elif key in _SPECIAL_TOKENS and value is not None:
            short[key] = 0
        elif key == "per_layer_config" and isinstance(value, dict):
            by_number = {int(number): settings for number, settings in value.items()}
            short[key] = {str(new): by_number[old] for new, old in enumerate(kept) if old in by_number}
        elif key != "architectures" and isinstance(value, list) and len(value) == layers:
            short[key] = [value[number] for number in kept]
    return short


def _are_alike(built: list[Any], wanted: list[Any]) -> bool:
    """Return whether each layer is built like the wanted one in its place."""
    kinds = representatives([nn.Identity(), *wanted, *built], (), ())[1:]  # The first always has a kind of its own.
    return kinds[: len(wanted)] == kinds[len(wanted) :]

"""Builds a small model of any type in transformers, whatever its task. It can be saved and loaded, but may not run."""

import re
from contextlib import suppress

import torch
import transformers
from transformers.models.auto import modeling_auto

from .architectures import config_of
from .shrinking import parsed_config, tiny_settings

MAX_PARAMETERS = 30_000_000
_USUAL_TASKS = ("IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "CAUSAL_LM")
_CLASS_NAMES = [
    *(getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES") for task in _USUAL_TASKS),
    *(names for key, names in vars(modeling_auto).items() if re.fullmatch(r"MODEL_FOR_(?!BACKBONE).*_NAMES", key)),
    modeling_auto.MODEL_MAPPING_NAMES,
]
"""Maps from model type to class name. A type is built with the first class that it has, so with a head if possible."""
_BACKBONE_STAGES = ("out_features", "out_indices", "stage_names")
"""Settings that name layers, and that transformers derives again if they are absent."""


class CannotBuild(Exception):
    """transformers cannot build this type at a small size, or not without a package that is absent."""


def all_model_types():
    return sorted({kind for names in _CLASS_NAMES for kind in names if kind in transformers.CONFIG_MAPPING})


def small_outline(kind):
    """Return a small model of this type on the meta device. Raise `CannotBuild` if there is none."""
    try:
        default, tiny = (_without_stages(settings) for settings in (config_of(kind), tiny_settings(kind)))
        try:
            model = _outline(kind, tiny)
        except Exception:
            model = _shrunk_where_possible(kind, default, tiny)
    except Exception as error:
        raise CannotBuild(f"{type(error).__name__}: {' '.join(str(error).split())[:200]}") from error
    if (count := sum(each.numel() for each in (*model.parameters(), *model.buffers()))) > MAX_PARAMETERS:
        raise CannotBuild(f"the shrunk config still has {count:,} parameters")
    return model


def small_model(kind):
    """Return a small model of this type as transformers initialises it, with zeros where a new model has them."""
    outline = small_outline(kind)
    torch.manual_seed(0)
    return type(outline)._from_config(outline.config, dtype=torch.float32)


def _model_class(kind):
    """Return the type's first class of its own. Some types have none, and borrow another type's."""
    entries = (names[kind] for names in _CLASS_NAMES if kind in names)
    classes = [getattr(transformers, entry if isinstance(entry, str) else entry[0]) for entry in entries]
    return next((each for each in classes if each.config_class is transformers.CONFIG_MAPPING[kind]), classes[0])


def _outline(kind, settings):
    with torch.device("meta"):
        return _model_class(kind)._from_config(parsed_config(kind, settings))


def _without_stages(settings):
    kept = {name: value for name, value in settings.items() if name not in _BACKBONE_STAGES}
    return {name: _without_stages(value) if isinstance(value, dict) else value for name, value in kept.items()}


def _shrunk_where_possible(kind, settings, tiny):
    """Start from the default `settings`, and take each tiny one with which the model can still be built."""
    model = _outline(kind, settings)
    for name in sorted(tiny, key=lambda name: "layer" not in name):  # Fewer layers make the later attempts faster.
        if tiny[name] != settings.get(name):
            with suppress(Exception):
                model = _outline(kind, settings | {name: tiny[name]})
                settings = settings | {name: tiny[name]}
    return model

"""Summarises an adapter for listings: its settings, and the layer and module that each tensor adapts."""

import re
from collections.abc import Iterable

from weighbridge.engine.adapters import formats
from weighbridge.engine.adapters.keys import PEFT_PREFIX, without_wrappers
from weighbridge.engine.api.results.checkpoints import AdapterSettings
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.names import layers_and_modules

_TENSOR_SUFFIX = re.compile(r"(\.base_layer|\.weight)*([._]lora[._].*|\.token_adapter.*|\.(weight|bias|alpha|m))?$")
_NUMBER_BETWEEN_UNDERSCORES = re.compile(r"_([0-9]+)_")


def summarise_settings(checkpoint: Checkpoint) -> AdapterSettings:
    """Return an adapter's method, rank, alpha and base model, as far as its format records them."""
    adapter = formats.read(checkpoint)
    settings = adapter.settings
    base_name = settings.get("base_model_name_or_path") or None
    if adapter.format == "peft":
        return AdapterSettings(settings.get("peft_type"), settings.get("r"), settings.get("lora_alpha"), base_name)
    rank = max((module.stored_rank for module in adapter.valid_modules), default=None)
    return AdapterSettings(adapter.format, rank, None, base_name)


def adapted_layers_and_modules(names: Iterable[str]) -> dict[str, tuple[int | None, str]]:
    """Map each of an adapter's tensor names to the layer index and module name that it adapts in the base model."""
    return layers_and_modules({name: _module_path(name) for name in names})


def _module_path(name: str) -> str:
    path = _TENSOR_SUFFIX.sub("", without_wrappers(name).replace(PEFT_PREFIX, ""), count=1)
    return path if "." in path else _NUMBER_BETWEEN_UNDERSCORES.sub(r".\1.", path, count=1)

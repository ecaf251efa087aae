"""What an adapter's headers alone tell: that it is one, its settings, and where each tensor sits in the base."""

import re
from collections.abc import Iterable
from dataclasses import replace

from weighbridge.engine.adapters import formats
from weighbridge.engine.adapters.keys import ROOT, without_wrappers
from weighbridge.engine.api.results.checkpoints import AdapterSettings
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.names import places as module_places

_LORA_KEY = re.compile(r"[._]lora(_(embedding_)?[AB]|_(a|b|down|up)|(_linear_layer)?\.(down|up))\b|^lora_(unet|te\d?)_")
_SUFFIX = re.compile(r"(\.base_layer|\.weight)*([._]lora[._].*|\.token_adapter.*|\.(weight|bias|alpha|m))?$")
_FLATTENED_NUMBER = re.compile(r"_([0-9]+)_")


def recognise(checkpoint: Checkpoint) -> Checkpoint:
    """Tell an adapter by its tensors, since people rename the file and lose the config."""
    names = checkpoint.by_name
    if checkpoint.kind == "adapter" or not (factors := sum(bool(_LORA_KEY.search(name)) for name in names)):
        return checkpoint
    is_adapter = factors == len(names) or (not checkpoint.config and 2 * factors >= len(names))
    return replace(checkpoint, kind="adapter", config={}) if is_adapter else checkpoint


def summary(checkpoint: Checkpoint) -> AdapterSettings:
    adapter = formats.read(checkpoint)
    get, ranks = adapter.settings.get, {module.stored_rank for module in adapter.pairs}
    if adapter.format == "peft":
        return AdapterSettings(get("peft_type"), get("r"), get("lora_alpha"), get("base_model_name_or_path") or None)
    return AdapterSettings(adapter.format, max(ranks, default=None), None, get("base_model_name_or_path") or None)


def places(names: Iterable[str]) -> dict[str, tuple[int | None, str]]:
    """Each tensor's layer and module."""
    return module_places({name: _path(name) for name in names})


def _path(name: str) -> str:
    path = _SUFFIX.sub("", without_wrappers(name).replace(ROOT, ""), count=1)
    return path if "." in path else _FLATTENED_NUMBER.sub(r".\1.", path, count=1)

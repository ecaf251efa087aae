"""Interprets `base_model_name_or_path`, the base model that an adapter's config records."""

import os
from pathlib import Path, PurePosixPath

from weighbridge.engine.adapters.adapter import Adapter
from weighbridge.engine.checkpoints.file_names import MODEL_CONFIG
from weighbridge.engine.util.hub_cache import main_snapshot

from .base_model import BaseModel


def is_recorded_base(adapter: Adapter, base: BaseModel) -> bool | None:
    """Return whether the base has the name that the adapter records, or None if it records none.

    A local folder counts as the Hub repository that it is named after.
    """
    recorded = adapter.settings.get("base_model_name_or_path", "").replace("\\", "/").rstrip("/")
    if not recorded or "\0" in recorded:
        return None
    if os.path.normpath(recorded) == str(base.checkpoint.folder):
        return True
    if "/" in base.source.name:
        return base.source.name.lower() in recorded.lower().replace("--", "/") or (
            recorded.count("/") != 1 and PurePosixPath(recorded).name == base.source.name.partition("/")[2]
        )
    return PurePosixPath(recorded).name.lower() == base.checkpoint.folder.name.lower()


def recorded_base_paths(adapter: Adapter) -> list[Path]:
    """List the existing local paths that the base model's name in the adapter's config may refer to.

    Callers protect these paths, so that no output overwrites the base model.
    """
    if not (name := _name_safe_to_look_up(adapter)):
        return []
    name = os.path.expanduser(name)  # noqa: PTH111 - Path's version raises on an unknown user.
    return [path.absolute() for path in (Path(name), adapter.file.parent / name) if os.path.lexists(path)]


def find_recorded_base(adapter: Adapter) -> str | None:
    """Return the folder of the recorded base, if it is a local folder or in the Hub cache, and has its weights."""
    if not (name := _name_safe_to_look_up(adapter)):
        return None
    from huggingface_hub.constants import HF_HUB_CACHE  # The library's own cache functions are slow to import.

    try:
        folder = Path(name) if os.path.isdir(name) else main_snapshot(Path(HF_HUB_CACHE), name)  # noqa: PTH112
        has_weights = any(path.suffix in (".safetensors", ".bin") for path in folder.iterdir())
        return str(folder.absolute()) if has_weights and (folder / MODEL_CONFIG).is_file() else None
    except (OSError, ValueError):
        return None


def _name_safe_to_look_up(adapter: Adapter) -> str | None:
    """Return the recorded name, unless it is unprintable or a network share, whose lookup would open a connection."""
    name: str = adapter.settings.get("base_model_name_or_path", "")
    return name if name.isprintable() and not name.startswith(("//", "\\\\")) else None

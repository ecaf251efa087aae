"""Loads a run's training_args.bin without running any of it, with what the files beside it say about the model."""

import io
import zipfile
import zlib
from itertools import islice
from pathlib import Path
from typing import Any

from weighbridge.engine.api.errors import BadHeader, LfsPointer
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG, MODEL_CONFIG
from weighbridge.engine.checkpoints.formats.pickles import SafeUnpickler
from weighbridge.engine.checkpoints.json_files import LFS_POINTER_START, read_json_object

from .config_file import ConfigFile

_MAX_PICKLE_BYTES = 1 << 20
_MAX_NESTED_ITEMS = 32
_MAX_ARGUMENTS = 1000
_MAX_DEPTH = 2
_OPTIMIZERS_BY_MEMBER = {
    "adamw_bnb": "adamw_bnb_8bit",
    "lion": "lion_32bit",
    "paged_adamw": "paged_adamw_32bit",
    "paged_ademamix": "paged_ademamix_32bit",
    "paged_lion": "paged_lion_32bit",
    "rmsprop_8bit": "rmsprop_bnb_8bit",
}
"""Some releases of Python pickle an enum by its name. These are the optimizers whose names are not their values."""


class _Record:
    """Stands for any object in the pickle, and keeps the arguments and the attributes that it was given."""

    arguments: tuple[object, ...] = ()
    state: object = None

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state

    def _ignore(self, *_: object) -> None:
        pass

    __call__ = __setitem__ = append = extend = add = _ignore


class _RecordingUnpickler(SafeUnpickler):
    def find_class(self, module: str, name: str) -> object:
        if module == "torch" and "float" in name:
            return name
        return type("Record", (_Record,), {})


def load_saved_arguments(path: Path, raw: bytes) -> ConfigFile:
    """Return the arguments, and the adapter's and the model's configs under `adapter_config` and `config`."""
    if raw.startswith(LFS_POINTER_START):
        raise LfsPointer(
            f"{path.name} is a Git LFS placeholder.", file=path, remedy="Run `git lfs pull` in its folder."
        )
    values = _plain_mapping(_attributes(path, raw), _MAX_ARGUMENTS, _MAX_DEPTH)
    values["optim"] = _OPTIMIZERS_BY_MEMBER.get(str(values.get("optim")).lower(), values.get("optim"))
    if values.get("gradient_checkpointing") is not None:  # Trainer has made its two names agree.
        values.pop("activation_checkpointing", None)
    for beside in (path.with_name(ADAPTER_CONFIG), path.with_name(MODEL_CONFIG)):
        values[beside.stem] = read_json_object(beside, []) if beside.exists() else None
    return ConfigFile(path, "python", values)


def _attributes(path: Path, raw: bytes) -> dict[Any, Any]:
    refusal = BadHeader(
        f"{path.name} is damaged, or is not the arguments that Trainer saves.",
        file=path,
        remedy="Copy training_args.bin again from the run's folder, or from one of its checkpoints.",
    )
    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            (member,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(member) as pickled:
                value = _RecordingUnpickler(path, pickled.read(_MAX_PICKLE_BYTES)).value
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError, BadHeader) as error:
        raise refusal from error
    attributes = value.state if isinstance(value, _Record) else value
    if not (isinstance(attributes, dict) and "per_device_train_batch_size" in attributes):
        raise refusal
    return attributes


def _plain_mapping(values: dict[Any, Any], max_items: int, depth: int) -> dict[str, Any]:
    return {key: _plain(value, depth) for key, value in islice(values.items(), max_items) if isinstance(key, str)}


def _plain(value: object, depth: int) -> Any:
    """Return a value as JSON would hold it: an enum is its value, and another object is its attributes.

    The limits keep a pickle whose parts refer to each other from growing without end.
    """
    if isinstance(value, _Record):
        is_enum = isinstance(value.arguments, tuple) and value.arguments and isinstance(value.arguments[-1], str)
        value = value.arguments[-1] if is_enum else value.state
    if isinstance(value, dict) and depth:
        return _plain_mapping(value, _MAX_NESTED_ITEMS, depth - 1)
    if isinstance(value, list | tuple) and depth:
        return [_plain(each, depth - 1) for each in value[:_MAX_NESTED_ITEMS]]
    return value if isinstance(value, str | int | float) else None

"""Knows where trainers keep a checkpoint's shards, and where they keep its config and tokenizer."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.checkpoints.file_names import STANDARD_NAMES
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.layouts.grouping import group_files, stands_for_its_folder

ACCELERATE_FOLDER = "pytorch_model_fsdp_0"
_TRAINERS_FOLDERS = (ACCELERATE_FOLDER, "actor")
"""The model is in these even if other pickles lie beside them, such as data.pt, the state of verl's data loader."""
_SHARD_FOLDERS = (*_TRAINERS_FOLDERS, "model", "dist_ckpt")
_INSIDE_A_CHECKPOINT = re.compile(r"pytorch_model(_fsdp_[0-9]+)?|model|dist_ckpt|global_step[0-9]+")
_TRAINER_STEP = re.compile(r"checkpoint-[0-9]+")
_CONFIG_FOLDERS = ("huggingface", "lora_adapter")  # verl's.


def means_folder(entry: str | None) -> bool:
    """Return whether the user chose the folder itself, or a file that stands for it, such as its config."""
    return entry is None or stands_for_its_folder(entry)


def shard_folder(folder: Folder, holds_shards: Callable[[Folder], bool]) -> Folder | None:
    """Return the folder itself, or the subfolder where a trainer keeps the model, if it holds shards.

    Return None if the folder also has weights that a loader would take, since those come first.
    """
    if not folder.names.isdisjoint(STANDARD_NAMES):
        return None
    if holds_shards(folder):
        return folder
    for name in _SHARD_FOLDERS:
        if name in folder.names and (name in _TRAINERS_FOLDERS or not group_files(folder.names)):
            with suppress(WeighbridgeError):
                if holds_shards(inner := folder.subfolder(name)):
                    return inner
    return None


def companion_folder(opened: Path, shards: Path, config_name: str) -> Path:
    """Return the nearest folder that has the config of the shards in `shards`, or else the one that should have it.

    With sharded saves, Trainer writes a config only into the run's folder, if at all.
    """
    is_inside = shards != opened or _INSIDE_A_CHECKPOINT.fullmatch(shards.name)
    holders = [shards, shards.parent] if is_inside else [shards]
    inner = [holder / name for holder in holders for name in _CONFIG_FOLDERS]
    run = [holders[-1].parent] if _TRAINER_STEP.fullmatch(holders[-1].name) else []
    with_config = (each for each in (*inner, *holders, *run) if os.path.lexists(each / config_name))
    return next(with_config, next(filter(os.path.isdir, inner), holders[-1]))

"""Recognises Megatron-LM's own layout, which has a folder for each model-parallel rank, in order to refuse it."""

import re

from weighbridge.engine.api.errors import Unsupported
from weighbridge.engine.api.events import Job
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.layouts.grouping import group_files
from weighbridge.engine.checkpoints.layouts.layout import FolderLayout

from .assembly import MEGATRON

_SIGN = re.compile(r"mp_rank_[0-9]{2}(_[0-9]{3})*|latest_checkpointed_iteration\.txt")
_VERL_STEP = re.compile(r"global_step_[0-9]+")  # verl names its last step in a file of the same name.


def matches(folder: Folder, entry: str | None) -> bool:
    is_megatron = any(map(_SIGN.fullmatch, folder.names)) and not any(map(_VERL_STEP.fullmatch, folder.names))
    return entry is None and is_megatron and not group_files(folder.names)


def open_folder(folder: Folder) -> Job[Checkpoint]:
    raise Unsupported(
        f"{folder.path} is a Megatron-LM checkpoint, whose tensor and pipeline parallelism Weighbridge cannot undo.",
        file=folder.path,
        remedy=MEGATRON.remedy,
    )


LAYOUT = FolderLayout(matches, open_folder)

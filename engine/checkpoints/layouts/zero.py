"""The layout of a DeepSpeed ZeRO checkpoint. Each rank's flattened slices can be scanned, but are not joined."""

import re
from contextlib import suppress
from dataclasses import replace

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import ShardMissing, WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, unsplit_tensors
from weighbridge.engine.checkpoints.json_files import decode_text
from weighbridge.engine.checkpoints.names import natural_key

from .folder import Folder
from .grouping import group_files
from .layout import FolderLayout

_LATEST = "latest"
_STATES_FILE = re.compile(r"[^.].*_(model|optim)_states\.pt")
_RANK_FILE = re.compile(r"(?P<before>(bf16_)?zero_pp_rank_)(?P<rank>[0-9]{1,4})(?P<after>_mp_rank_.*)")
_NOTE = Finding(
    "note",
    Code.TRAINING_CHECKPOINT,
    None,
    "This is a DeepSpeed ZeRO checkpoint, in which each rank holds flattened slices. "
    "It must be consolidated before transformers can load it.",
    "If you trust it, call get_fp32_state_dict_from_zero_checkpoint(folder) from deepspeed.utils.zero_to_fp32. That "
    "can run code from the checkpoint. Never run the zero_to_fp32.py that comes with a checkpoint.",
)


def matches(folder: Folder, entry: str | None) -> bool:
    """Return whether to open the folder, or its file `entry`, as a DeepSpeed ZeRO checkpoint.

    DeepSpeed's `latest` file marks a folder as ZeRO only if the folder has no ordinary weights files, which Trainer may
    have saved there too.
    """
    if entry is not None:
        return entry == _LATEST or bool(_STATES_FILE.fullmatch(entry))
    return any(map(_STATES_FILE.fullmatch, folder.names)) or (_LATEST in folder.names and not group_files(folder.names))


def _latest_step_folder(folder: Folder) -> Folder:
    """Return the subfolder that the file `latest` names, or the folder itself if there is no such file."""
    if _LATEST not in folder.names:
        return folder
    with folder.open(_LATEST) as file:
        tag = decode_text(file.read(1024))[0].strip()
    with suppress(WeighbridgeError):
        if tag in folder.names and any(map(_STATES_FILE.fullmatch, (step := folder.subfolder(tag)).names)):
            return step
    remedy = "Copy that folder too, or edit `latest` to name a step folder that exists."
    raise ShardMissing(
        f"The file {_LATEST} names the step {tag!r}, which is missing or empty.", file=_LATEST, remedy=remedy
    )


def open_folder(folder: Folder) -> Job[Checkpoint]:
    step = _latest_step_folder(folder)
    names = set(filter(_STATES_FILE.fullmatch, step.names))
    ranked = list(filter(None, map(_RANK_FILE.fullmatch, names)))
    count = max((int(match["rank"]) + 1 for match in ranked), default=0)
    patterns = {(match["before"], match["after"]) for match in ranked}
    limits.require_at_most(step.path, count * len(patterns), limits.MAX_SHARDS, "shards")
    names |= {f"{before}{rank}{after}" for before, after in patterns for rank in range(count)}
    shards = yield from step.read_shards(sorted(names, key=natural_key))
    # Every rank uses the same tensor names, so they get the file's name as a prefix.
    shards = tuple(
        replace(shard, tensors=tuple(replace(t, name=f"{shard.path.stem}.{t.name}") for t in shard.tensors))
        for shard in shards
    )
    step.findings.clear()  # Every shard pickles DeepSpeed's own classes, and `_NOTE` already warns of that.
    findings, export_error = step.all_findings(shards, _NOTE), replace(_NOTE, severity="error")
    return Checkpoint(
        folder.path, "deepspeed-zero", shards, unsplit_tensors(shards), findings, export_error=export_error
    )


LAYOUT = FolderLayout(matches, open_folder)

"""A DeepSpeed ZeRO checkpoint. Its tensors are each rank's flat slices, which can be scanned but not put together."""

import re
from contextlib import suppress
from dataclasses import replace

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import PartMissing, WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, whole_tensors
from weighbridge.engine.checkpoints.json_files import decode
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.weight_sets import find_sets

from .folder import Folder

_LATEST = "latest"
_STATES = re.compile(r"[^.].*_(model|optim)_states\.pt")
_RANK = re.compile(r"(?P<before>(bf16_)?zero_pp_rank_)(?P<rank>[0-9]{1,4})(?P<after>_mp_rank_.*)")
_NOTE = Finding(
    "note",
    Code.TRAINING_CHECKPOINT,
    None,
    "This is a DeepSpeed ZeRO checkpoint, in which each rank holds flat slices. Loaders need it consolidated.",
    "If you trust it, call get_fp32_state_dict_from_zero_checkpoint(folder) from deepspeed.utils.zero_to_fp32. That "
    "can run code from the checkpoint. Never run the zero_to_fp32.py that lies inside one.",
)


def claims(folder: Folder, entry: str | None) -> bool:
    """Trainer saves whole weights beside these, and then those are what the folder means."""
    if entry is not None:
        return entry == _LATEST or bool(_STATES.fullmatch(entry))
    return any(map(_STATES.fullmatch, folder.names)) or (_LATEST in folder.names and not find_sets(folder.names))


def _step(folder: Folder) -> Folder:
    if _LATEST not in folder.names:
        return folder
    with folder.open(_LATEST) as file:
        tag = decode(file.read(1024))[0].strip()
    with suppress(WeighbridgeError):
        if tag in folder.names and any(map(_STATES.fullmatch, (step := folder.inner(tag)).names)):
            return step
    remedy = "Copy that folder too, or write the name of a step that is there into the file."
    raise PartMissing(f"{_LATEST} names the step {tag!r}, which is missing or empty.", file=_LATEST, remedy=remedy)


def open_folder(folder: Folder) -> Job[Checkpoint]:
    step = _step(folder)
    names = set(filter(_STATES.fullmatch, step.names))
    ranked = list(filter(None, map(_RANK.fullmatch, names)))
    count = max((int(match["rank"]) + 1 for match in ranked), default=0)
    patterns = {(match["before"], match["after"]) for match in ranked}
    limits.require(step.path, count * len(patterns), limits.PARTS, "parts")
    names |= {f"{before}{rank}{after}" for before, after in patterns for rank in range(count)}
    parts = yield from step.read_parts(sorted(names, key=natural_key))
    # Every rank uses the same names, and pickles DeepSpeed's own classes, of which the note warns.
    parts = tuple(
        replace(part, tensors=tuple(replace(t, name=f"{part.path.stem}.{t.name}") for t in part.tensors))
        for part in parts
    )
    step.findings.clear()
    findings, refusal = step.all_findings(parts, _NOTE), replace(_NOTE, severity="error")
    return Checkpoint(folder.path, "deepspeed-zero", parts, whole_tensors(parts), findings, cannot_export=refusal)

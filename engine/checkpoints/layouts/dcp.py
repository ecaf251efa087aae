"""A torch.distributed.checkpoint folder. Its parts are listed, and its tensors are not."""

import re
from dataclasses import replace

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import PartTruncated, WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.stored import Part
from weighbridge.engine.checkpoints.weight_sets import STANDARD_NAMES
from weighbridge.engine.runtime.progress import PartProgress

from .folder import Folder

_METADATA = ".metadata"
_PART = re.compile(r"__[0-9]{1,6}_[0-9]{1,6}\.distcp")
_ZIP_START, _ZIP_END, _ZIP_END_BYTES = b"PK\x03\x04", b"PK\x05\x06", 22
_NOTE = Finding(
    "note",
    Code.TRAINING_CHECKPOINT,
    _METADATA,
    "This is a torch.distributed.checkpoint. Loaders need it consolidated, and its values were not checked.",
    "If you trust it, call dcp_to_torch_save(folder, 'model.pt') from torch.distributed.checkpoint.format_utils. "
    "That can run code from the checkpoint.",
)


def claims(folder: Folder, entry: str | None) -> bool:
    if entry is None:
        return any(map(_PART.fullmatch, folder.names)) and folder.names.isdisjoint(STANDARD_NAMES)
    return entry == _METADATA or bool(_PART.fullmatch(entry))


def open_folder(folder: Folder) -> Job[Checkpoint]:
    names = set(filter(_PART.fullmatch, folder.names))
    try:
        with folder.open(_METADATA) as file:  # The parts' names stand in the pickle as plain text.
            names |= set(
                _PART.findall(file.read(min(folder.size_bytes(_METADATA), limits.HEADER_BYTES)).decode("latin-1"))
            )
    except WeighbridgeError as error:
        remedy = "It is a hidden file, which a copy can skip, and the last that a save writes. Copy or save it again."
        folder.findings.append(replace(error.finding, remedy=remedy))
    limits.require(folder.path, len(names), limits.PARTS, "parts")
    progress = PartProgress(
        "Reading headers", [(name, folder.size_bytes(name)) for name in sorted(names, key=natural_key)]
    )
    yield progress.plan
    parts = []
    for planned in progress.plan.parts:
        yield progress.start()
        parts.append(_part(folder, planned.file))
        yield from progress.finish(ok=not parts[-1].fault)
    findings = folder.all_findings(parts, _NOTE)
    refusal = replace(_NOTE, severity="error")
    return Checkpoint(folder.path, "torch.distributed.checkpoint", tuple(parts), (), findings, cannot_export=refusal)


def _part(folder: Folder, name: str) -> Part:
    """A part is a run of what `torch.save` writes, so it ends as a zip does. An idle rank leaves it empty."""
    part = Part(name, folder.path / name, folder.size_bytes(name), "distcp")
    try:
        with folder.open(name) as file:
            is_zips = file.read(4) == _ZIP_START
            file.seek(max(part.size_bytes - _ZIP_END_BYTES, 0))
            if is_zips and file.read(4) != _ZIP_END:
                raise PartTruncated(f"{name} is cut short: it ends inside a tensor.", file=name)
    except WeighbridgeError as error:
        return part.spoilt_by(error)
    return part

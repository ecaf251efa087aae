"""The layout of torch.distributed.checkpoint (DCP). Its shards are listed and checked, but its tensors are not."""

import re
from dataclasses import replace

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import ShardTruncated, WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.file_names import STANDARD_NAMES
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.stored import Shard
from weighbridge.engine.runtime.progress import ShardProgress

from .folder import Folder
from .layout import FolderLayout

_METADATA = ".metadata"
_SHARD_NAME = re.compile(r"__[0-9]{1,6}_[0-9]{1,6}\.distcp")
_ZIP_START, _ZIP_END, _ZIP_END_BYTES = b"PK\x03\x04", b"PK\x05\x06", 22
_NOTE = Finding(
    "note",
    Code.TRAINING_CHECKPOINT,
    _METADATA,
    "This is a torch.distributed.checkpoint, which must be consolidated before transformers can load it. "
    "Its values were not checked.",
    "If you trust it, call dcp_to_torch_save(folder, 'model.pt') from torch.distributed.checkpoint.format_utils. "
    "That can run code from the checkpoint.",
)


def matches(folder: Folder, entry: str | None) -> bool:
    if entry is None:
        return any(map(_SHARD_NAME.fullmatch, folder.names)) and folder.names.isdisjoint(STANDARD_NAMES)
    return entry == _METADATA or bool(_SHARD_NAME.fullmatch(entry))


def open_folder(folder: Folder) -> Job[Checkpoint]:
    names = set(filter(_SHARD_NAME.fullmatch, folder.names))
    try:
        with folder.open(_METADATA) as file:  # The pickle holds the shards' names as plain text.
            names |= set(
                _SHARD_NAME.findall(
                    file.read(min(folder.size_bytes(_METADATA), limits.MAX_HEADER_BYTES)).decode("latin-1")
                )
            )
    except WeighbridgeError as error:
        remedy = (
            f"Copy or save the checkpoint again. {_METADATA} is a hidden file, which copying can skip, "
            "and it is the last file that a save writes."
        )
        folder.findings.append(replace(error.finding, remedy=remedy))
    limits.require_at_most(folder.path, len(names), limits.MAX_SHARDS, "shards")
    progress = ShardProgress(
        "Reading headers", [(name, folder.size_bytes(name)) for name in sorted(names, key=natural_key)]
    )
    yield progress.plan
    shards = []
    for planned in progress.plan.shards:
        yield progress.start()
        shards.append(_check_shard(folder, planned.file))
        yield from progress.finish(ok=not shards[-1].fault)
    findings = folder.all_findings(shards, _NOTE)
    export_error = replace(_NOTE, severity="error")
    return Checkpoint(
        folder.path, "torch.distributed.checkpoint", tuple(shards), (), findings, export_error=export_error
    )


def _check_shard(folder: Folder, name: str) -> Shard:
    """Return the shard, with a fault if it is missing or truncated.

    A shard is a series of `torch.save` archives, so it must end as a zip does. A rank with nothing to save leaves its
    shard empty.
    """
    shard = Shard(name, folder.path / name, folder.size_bytes(name), "distcp")
    try:
        with folder.open(name) as file:
            starts_as_zip = file.read(4) == _ZIP_START
            file.seek(max(shard.size_bytes - _ZIP_END_BYTES, 0))
            if starts_as_zip and file.read(4) != _ZIP_END:
                raise ShardTruncated(f"{name} is cut short: it ends inside a tensor.", file=name)
    except WeighbridgeError as error:
        return shard.with_fault(error)
    return shard


LAYOUT = FolderLayout(matches, open_folder)

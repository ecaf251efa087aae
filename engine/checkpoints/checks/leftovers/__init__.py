"""Finds files of an earlier save that a loader would pick up."""

from fnmatch import fnmatchcase

from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.file_names import ADAPTER_NAMES
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.layouts.grouping import FileGroup, group_files

from .adapter import adapter_beside_model
from .leftover import MODEL_ENTRIES, Leftover
from .older_saves import differing_pickles, rival_save, stale_shards


def check_leftovers(checkpoint: Checkpoint) -> Job[list[Finding]]:
    """Return a warning for each kind of leftover beside a Hugging Face model or adapter."""
    return [each.finding for each in (yield from _find_leftovers(checkpoint)) if each.finding]


def leftover_files(checkpoint: Checkpoint) -> Job[list[str]]:
    """Return the names of the files in a model's folder that belong to an adapter or to another save."""
    leftovers = (yield from _find_leftovers(checkpoint)) if checkpoint.kind == "model" else []
    return sorted({name for each in leftovers for name in each.files})


def _find_leftovers(checkpoint: Checkpoint) -> Job[list[Leftover]]:
    try:
        folder = Folder(checkpoint.folder)
    except WeighbridgeError:  # A file may be readable in a folder that cannot be listed.
        return []
    groups, own = group_files(folder.names), {shard.name for shard in checkpoint.shards}
    opened = next((group for group in groups if _is_the_open_model(group, checkpoint, own)), None)
    found = [adapter_beside_model(folder.names)] if opened or not own.isdisjoint(ADAPTER_NAMES) else []
    if opened and "transformers_weights" not in checkpoint.config:
        found.append(rival := rival_save(folder, opened, groups))
        found.append((yield from stale_shards(checkpoint, folder, own.union(rival.files if rival else ()))))
        found.append((yield from differing_pickles(checkpoint, folder, opened, groups)))
    return [each for each in found if each]


def _is_the_open_model(group: FileGroup, checkpoint: Checkpoint, own: set[str]) -> bool:
    """Return whether `group` is the checkpoint's files, under names that loaders take without being asked."""
    if group.index:
        return group.index in MODEL_ENTRIES and bool(checkpoint.indexed_names) and not own.isdisjoint(group.files)
    return own == set(group.files) and (group.entry in MODEL_ENTRIES or fnmatchcase(group.entry, "model-*-of-*"))

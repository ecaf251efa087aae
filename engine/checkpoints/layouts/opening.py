"""Opens a checkpoint of any layout, given its folder or any one of its files."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import CannotOpen, ShardMissing, WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG, ADAPTER_NAMES, MODEL_CONFIG, STANDARD_NAMES
from weighbridge.engine.checkpoints.formats.registry import FORMATS
from weighbridge.engine.checkpoints.json_files import read_json_object
from weighbridge.engine.checkpoints.runs import ANY_STEP_FOLDER, adapter_checkpoints, step_folders
from weighbridge.engine.util import hub_cache
from weighbridge.engine.util.units import abbreviated_list

from . import huggingface
from .folder import Folder
from .grouping import FileGroup, default_group, stands_for_its_folder, weight_map
from .registry import FILE_LAYOUTS, FOLDER_LAYOUTS, find_groups

_MAX_FILES_PROBED = 64
_UNFINISHED_SUFFIXES = (".tmp", ".incomplete", ".part")


def open_checkpoint(path: Path, folder: Folder | None = None) -> Job[Checkpoint]:
    """Read the headers of the checkpoint at `path`. Pass `folder` to read from somewhere else, such as the Hub."""
    folder = folder or Folder(path if path.is_dir() else path.parent)
    entry = None if path == folder.path else path.name
    for layout in FOLDER_LAYOUTS:
        if layout.matches(folder, entry):
            return (yield from layout.open(folder))

    groups = find_groups(folder.names)
    if entry is not None and not (stands_for_its_folder(entry) and not folder.format_of(entry)):
        return replace((yield from _open_group(folder, _group_containing(folder, entry, groups))), path=path)
    if not groups and (latest := (yield from _open_run(folder.path))):
        return latest
    groups = groups or _groups_by_content(folder)
    named = huggingface.weights_named_in_config(folder)
    models = [group for group in groups if not group.entry.startswith("adapter_model")]
    model = _group_containing(folder, named, groups) if named else default_group(models or groups)
    # In a folder that holds both a model and an adapter, loaders go by whether the adapter has its config.
    is_adapter_ignored = MODEL_CONFIG in folder.names and ADAPTER_CONFIG not in folder.names
    default = model if len(models) == len(groups) or is_adapter_ignored else groups[0]
    chosen = model if entry == MODEL_CONFIG else default
    checkpoint = yield from _open_group(folder, chosen)
    is_empty = any(each.code is Code.NO_TENSORS for each in checkpoint.findings)
    if is_empty and chosen.entry not in STANDARD_NAMES and (latest := (yield from _open_run(folder.path))):
        return latest  # A training script has pickled something else beside its checkpoints.
    findings = (*checkpoint.findings, *_other_weights_note(checkpoint, chosen, groups))
    return replace(checkpoint, path=folder.path if chosen == default else path, findings=findings)


def _open_run(run: Path) -> Job[Checkpoint | None]:
    """Open the latest checkpoint of the training run in this folder, if there is one."""
    steps = adapter_checkpoints(run, ADAPTER_NAMES)
    return (yield from _open_adapter_run(run, steps[-1][1]) if steps else _open_model_run(run))


def _open_adapter_run(path: Path, latest: Path) -> Job[Checkpoint]:
    """Open the latest adapter of the training run at `path`, with a note that says which one it is."""
    checkpoint = yield from open_checkpoint(latest)
    relative = latest.relative_to(path).as_posix()
    message = f"This is a training run. The results are for its latest adapter, in {relative}."
    note = Finding("note", Code.TRAINING_RUN, relative, message, "To examine another checkpoint, open its folder.")
    return replace(checkpoint, path=path, findings=(*checkpoint.findings, note))


def _open_model_run(run: Path) -> Job[Checkpoint | None]:
    """Open the latest checkpoint that has weights, if this is the folder of a run that trains a whole model."""
    for _, path in reversed(step_folders(run, ANY_STEP_FOLDER)):
        if step_folders(path, ANY_STEP_FOLDER):  # It is a run itself, or a link back to this one.
            continue
        with suppress(CannotOpen, ShardMissing):
            checkpoint = yield from open_checkpoint(path)
            message = f"This is a training run. The results are for its latest weights, in {path.name}."
            note = Finding("note", Code.TRAINING_RUN, None, message, "To examine another checkpoint, open its folder.")
            message = f"{run} is a training run, with a model in each of its checkpoints."
            refusal = Finding(
                "error", Code.UNSUPPORTED, None, message, f"Give one checkpoint's folder, such as {path}."
            )
            return replace(checkpoint, findings=(*checkpoint.findings, note), export_error=refusal)
    return None


def _open_group(folder: Folder, chosen: FileGroup) -> Job[Checkpoint]:
    return next(layout for layout in FILE_LAYOUTS if layout.matches(folder, chosen)).open(folder, chosen)


def _group_containing(folder: Folder, name: str, groups: list[FileGroup]) -> FileGroup:
    """Return the group that the file `name` belongs to, or else a group of that file alone."""
    for group in groups:
        if name == group.index or (name in group.files and (group.index or group.numbered)):
            return group
    for group in groups:  # An index may list files of any name.
        if group.index:
            with suppress(WeighbridgeError):
                if name in weight_map(group.index, read_json_object(folder.path / group.index, [])).values():
                    return group
    return FileGroup((name,))


def _groups_by_content(folder: Folder) -> list[FileGroup]:
    """Find weights by their content, in a folder where no file is named like weights. Raises if there are none."""
    candidates = sorted(name for name in folder.names if not name.startswith(".") and not stands_for_its_folder(name))
    # With a pickle's suffix, a file that was not grouped as weights is training state.
    skipped = (*_UNFINISHED_SUFFIXES, *(s for each in FORMATS if not each.holds_only_weights for s in each.suffixes))
    for name in candidates[:_MAX_FILES_PROBED]:
        if not name.endswith(skipped) and (found := folder.format_of(name)) and found.holds_only_weights:
            return [FileGroup((name,))]
    if folder.has_unfinished_download():
        message = f"{folder.path} has no weights: the download did not finish."
        raise ShardMissing(message, file=folder.path, remedy="Resume the download: the data downloaded so far is kept.")
    if folder.names & {MODEL_CONFIG, ADAPTER_CONFIG}:
        remedy = "Download or copy the weights into this folder."
        raise ShardMissing(f"{folder.path} has a config, but no weights.", file=folder.path, remedy=remedy)
    subfolders = sorted(
        {
            str(config.parent.relative_to(folder.path))
            for pattern in ("*/*config.json", f"{hub_cache.SNAPSHOT_GLOB}/*config.json")
            for config in folder.path.glob(pattern)
        }
    )
    remedy = (
        f"Open a folder inside it: {abbreviated_list(subfolders)}."
        if subfolders
        else "Open the folder that holds the weights."
    )
    raise CannotOpen(f"{folder.path} holds no weights.", file=folder.path, remedy=remedy)


def _other_weights_note(checkpoint: Checkpoint, chosen: FileGroup, groups: list[FileGroup]) -> Iterator[Finding]:
    """Yield a note if the folder holds other checkpoints than the one that was opened."""
    seen = {chosen.entry, *(shard.name for shard in checkpoint.shards), *(each.file for each in checkpoint.findings)}
    bare_index = FileGroup((), f"{chosen.entry}.index.json")  # It is MLX's for this file, or a leftover.
    if others := [group.entry for group in groups if group.entry not in seen and group != bare_index]:
        message = (
            f"The results are for {chosen.entry}. The folder also holds {abbreviated_list(others)}, "
            "which was not examined."
        )
        yield Finding("note", Code.OTHER_WEIGHTS, others[0], message, "To examine it, open that file itself.")

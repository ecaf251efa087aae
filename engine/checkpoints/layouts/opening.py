"""Opens a checkpoint of any kind, from its folder or from any one of its files."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import CannotOpen, PartMissing, WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.json_files import read_object
from weighbridge.engine.checkpoints.runs import adapter_checkpoints
from weighbridge.engine.checkpoints.weight_sets import (
    ADAPTER_CONFIG,
    ADAPTER_NAMES,
    MODEL_CONFIG,
    WeightSet,
    default_set,
    find_sets,
    is_companion,
    weight_map,
)
from weighbridge.engine.util.units import some_of

from . import dcp, diffusers, ggml, gguf, huggingface, meta, zero
from .folder import Folder

# Each has `claims` and `open_folder`, or `claims` and `open_set`. The first to claim wins.
_FOLDER_KINDS = (diffusers, dcp, zero)
_SET_KINDS = (gguf, ggml, meta, huggingface)
_MOST_SNIFFED = 64


def open_checkpoint(path: Path, folder: Folder | None = None) -> Job[Checkpoint]:
    """Read every header. `folder` stands in for the one on disk that `path` is, or is in."""
    folder = folder or Folder(path if path.is_dir() else path.parent)
    entry = None if path == folder.path else path.name
    for folder_kind in _FOLDER_KINDS:
        if folder_kind.claims(folder, entry):
            checkpoint: Checkpoint = yield from folder_kind.open_folder(folder)
            return checkpoint

    sets = find_sets(folder.names)
    if entry is not None and not (is_companion(entry) and not folder.format_of(entry)):
        return replace((yield from _open_set(folder, _set_holding(folder, entry, sets))), path=path)
    if not sets and (steps := adapter_checkpoints(folder.path, ADAPTER_NAMES)):
        return (yield from _open_run(folder.path, steps[-1][1]))
    sets = sets or _sets_by_content(folder)
    named = huggingface.named_by_config(folder)
    models = [found for found in sets if not found.entry.startswith("adapter_model")]
    model = _set_holding(folder, named, sets) if named else default_set(models or sets)
    usual = model if len(models) == len(sets) else sets[0]  # A folder can hold both a model and an adapter.
    chosen = model if entry == MODEL_CONFIG else usual
    checkpoint = yield from _open_set(folder, chosen)
    findings = (*checkpoint.findings, *_other_sets(checkpoint, chosen, sets))
    return replace(checkpoint, path=folder.path if chosen == usual else path, findings=findings)


def _open_run(path: Path, latest: Path) -> Job[Checkpoint]:
    checkpoint = yield from open_checkpoint(latest)
    inside = latest.relative_to(path).as_posix()
    message = f"This is a training run. What follows is about its latest adapter, in {inside}."
    note = Finding("note", Code.TRAINING_RUN, inside, message, "To examine another, open its folder.")
    return replace(checkpoint, path=path, findings=(*checkpoint.findings, note))


def _open_set(folder: Folder, chosen: WeightSet) -> Job[Checkpoint]:
    kind = next(kind for kind in _SET_KINDS if kind.claims(folder, chosen))
    checkpoint: Checkpoint = yield from kind.open_set(folder, chosen)
    return checkpoint


def _set_holding(folder: Folder, name: str, sets: list[WeightSet]) -> WeightSet:
    for found in sets:
        if name == found.index or (name in found.files and (found.index or found.numbered)):
            return found
    for found in sets:  # An index may list files of any name.
        if found.index:
            with suppress(WeighbridgeError):
                if name in weight_map(found.index, read_object(folder.path / found.index, [])).values():
                    return found
    return WeightSet((name,))


def _sets_by_content(folder: Folder) -> list[WeightSet]:
    """Where no name looks like weights."""
    candidates = sorted(name for name in folder.names if not name.startswith(".") and not is_companion(name))
    unfinished = (".tmp", ".incomplete", ".part", ".pt", ".pth", ".bin")
    for name in candidates[:_MOST_SNIFFED]:
        if not name.endswith(unfinished) and folder.format_of(name) in ("gguf", "ggml", "safetensors"):
            return [WeightSet((name,))]
    if folder.has_unfinished_download():
        message = f"{folder.path} has no weights: the download did not finish."
        raise PartMissing(message, file=folder.path, remedy="Resume the download: what has arrived is kept.")
    if folder.names & {MODEL_CONFIG, ADAPTER_CONFIG}:
        remedy = "Download or copy the weights into this folder."
        raise PartMissing(f"{folder.path} has a config, but no weights.", file=folder.path, remedy=remedy)
    inner = sorted(
        {
            str(config.parent.relative_to(folder.path))
            for pattern in ("*/*config.json", "snapshots/*/*config.json")
            for config in folder.path.glob(pattern)
        }
    )
    remedy = f"Open a folder inside it: {some_of(inner)}." if inner else "Open the folder that holds the weights."
    raise CannotOpen(f"{folder.path} holds no weights.", file=folder.path, remedy=remedy)


def _other_sets(checkpoint: Checkpoint, chosen: WeightSet, sets: list[WeightSet]) -> Iterator[Finding]:
    seen = {chosen.entry, *(part.name for part in checkpoint.parts), *(each.file for each in checkpoint.findings)}
    if others := [found.entry for found in sets if found.entry not in seen]:
        message = f"This is about {chosen.entry}. The folder also holds {some_of(others)}, which was not examined."
        yield Finding("note", Code.OTHER_WEIGHTS, others[0], message, "To examine it, open that file itself.")

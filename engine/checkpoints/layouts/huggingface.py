"""The layout of a Hugging Face model or PEFT adapter: files of whole tensors, with or without a config and index."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.events import HyperparametersRead, Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.api.results.checkpoints import Kind
from weighbridge.engine.checkpoints import hyperparameters
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor, Piece, unsplit_tensors
from weighbridge.engine.checkpoints.file_names import ADAPTER_CONFIG, META_PARAMS, MODEL_CONFIG
from weighbridge.engine.checkpoints.json_files import read_json_object
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.stored import Shard
from weighbridge.engine.util.units import abbreviated_list, plural

from . import meta
from .folder import Folder
from .grouping import FileGroup, weight_map
from .layout import FileLayout
from .loader_findings import loader_findings


def matches(folder: Folder, group: FileGroup) -> bool:
    """Return True for any group of files: the Hugging Face layout is used when no other layout matches."""
    return True


def weights_named_in_config(folder: Folder) -> str | None:
    """Return the file that the config's `transformers_weights` names, which transformers prefers to any other."""
    with suppress(WeighbridgeError):
        name = read_json_object(folder.path / MODEL_CONFIG, []).get("transformers_weights")
        return name if isinstance(name, str) and name.isprintable() and PurePath(name).name == name else None
    return None


def open_files(folder: Folder, group: FileGroup) -> Job[Checkpoint]:
    only_adapter = ADAPTER_CONFIG in folder.names and MODEL_CONFIG not in folder.names
    kind: Kind = "adapter" if only_adapter or group.entry.startswith("adapter_model") else "model"
    config = folder.read_config(ADAPTER_CONFIG if kind == "adapter" else MODEL_CONFIG)
    config_is_healthy = not folder.findings
    if kind == "model":
        yield HyperparametersRead(hyperparameters.from_config(config))

    file_by_tensor = _read_index(folder, group)
    shards = yield from folder.read_shards(sorted(set(file_by_tensor.values()), key=natural_key) or group.files)
    findings = [*_index_findings(group, file_by_tensor, shards)]
    if config_is_healthy:
        findings += loader_findings(group, kind, config, folder.names)
    tensors, copies = (
        _deduplicate(unsplit_tensors(shards), file_by_tensor) if group.is_one_model else (unsplit_tensors(shards), ())
    )
    checkpoint = Checkpoint(
        path=folder.path,
        format=next((shard.format for shard in shards if shard.format), "unknown"),
        shards=shards,
        tensors=tensors,
        findings=folder.all_findings(shards, *findings),
        kind=kind,
        naming="transformers",
        config=config,
        copies=copies,
        indexed_names=frozenset(file_by_tensor),
    )
    # Mistral publishes safetensors files that have Meta's tensor names and params.json.
    if "tok_embeddings.weight" in checkpoint.by_name and (META_PARAMS in folder.names or not config):
        return meta.with_config(replace(checkpoint, config={}), folder.read_config(META_PARAMS))
    return checkpoint


def _read_index(folder: Folder, group: FileGroup) -> dict[str, str]:
    """Return the index's map from tensors to files. If it is unusable but shards exist, record that and return {}."""
    if not group.index:
        return {}
    try:
        index = read_json_object(folder.path / group.index, folder.findings)
        file_by_tensor = weight_map(group.index, index)
    except WeighbridgeError as error:
        if not group.files:
            raise
        folder.findings.append(error.finding)
        return {}
    if not isinstance(index.get("metadata"), dict):
        message = 'The index has no "metadata" object, so transformers fails to load it.'
        remedy = 'Add "metadata": {} to it.'
        folder.findings.append(Finding("error", Code.BAD_JSON, group.index, message, remedy))
    return file_by_tensor


def _deduplicate(
    tensors: tuple[JoinedTensor, ...], file_by_tensor: dict[str, str]
) -> tuple[tuple[JoinedTensor, ...], tuple[tuple[Piece, Piece], ...]]:
    """Return the tensors with one copy of each name, preferring the copy in the shard that the index gives for it.

    Also return a (kept, dropped) pair of pieces for each copy that was left out.
    """
    kept: dict[str, JoinedTensor] = {}
    for tensor in tensors:
        if tensor.name not in kept or file_by_tensor.get(tensor.name) == tensor.file:
            kept[tensor.name] = tensor
    copies = tuple((kept[each.name].pieces[0], each.pieces[0]) for each in tensors if kept[each.name] is not each)
    return tuple(kept.values()), copies


def _index_findings(group: FileGroup, file_by_tensor: dict[str, str], shards: tuple[Shard, ...]) -> Iterator[Finding]:
    """Yield findings for a checkpoint with no tensors, and for an index that does not match the shards."""
    names_by_file = {shard.name: {tensor.name for tensor in shard.tensors} for shard in shards if not shard.fault}
    stored = set().union(*names_by_file.values())
    if not stored and len(names_by_file) == len(shards) and not file_by_tensor:
        message = f"{group.entry} holds no tensors."
        yield Finding("error", Code.NO_TENSORS, group.entry, message, "Export it again from the training checkpoint.")
    misplaced = [
        name for name, file in file_by_tensor.items() if file in names_by_file and name not in names_by_file[file]
    ]
    lost, moved = [name for name in misplaced if name not in stored], [name for name in misplaced if name in stored]
    unlisted = sorted(stored - file_by_tensor.keys(), key=natural_key) if file_by_tensor else []
    kinds = (
        ("that no shard holds", lost),
        ("in a different shard than listed", moved),
        ("that the index does not list", unlisted),
    )
    if differences := [
        f"{plural(len(names), 'tensor')} {what} ({abbreviated_list(names)})" for what, names in kinds if names
    ]:
        yield Finding(
            "error" if misplaced else "warning",
            Code.STALE_INDEX,
            group.index,
            f"The index does not match the files: {'; '.join(differences)}.",
            "The index and the shards come from different saves. Download or save the model again, in an empty folder."
            if lost
            else "The tensors are all there, so `weighbridge consolidate` can write a copy with a correct index.",
            (lost or moved or unlisted)[0],
        )


LAYOUT = FileLayout(matches, open_files)

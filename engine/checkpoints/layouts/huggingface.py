"""A Hugging Face model or a PEFT adapter: safetensors or PyTorch files of whole tensors, with a config or bare."""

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
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, JoinedTensor, Piece, whole_tensors
from weighbridge.engine.checkpoints.json_files import read_object
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.stored import Part
from weighbridge.engine.checkpoints.weight_sets import ADAPTER_CONFIG, MODEL_CONFIG, WeightSet, weight_map
from weighbridge.engine.util.units import plural, some_of

from . import meta
from .folder import Folder
from .loader_findings import loader_findings


def claims(folder: Folder, chosen: WeightSet) -> bool:
    return True


def named_by_config(folder: Folder) -> str | None:
    """The weights that transformers takes before any others."""
    with suppress(WeighbridgeError):
        name = read_object(folder.path / MODEL_CONFIG, []).get("transformers_weights")
        return name if isinstance(name, str) and name.isprintable() and PurePath(name).name == name else None
    return None


def open_set(folder: Folder, chosen: WeightSet) -> Job[Checkpoint]:
    only_adapter = ADAPTER_CONFIG in folder.names and MODEL_CONFIG not in folder.names
    kind: Kind = "adapter" if only_adapter or chosen.entry.startswith("adapter_model") else "model"
    config = folder.read_config(ADAPTER_CONFIG if kind == "adapter" else MODEL_CONFIG)
    config_is_sound = not folder.findings
    if kind == "model":
        yield HyperparametersRead(hyperparameters.from_config(config))

    mapping = _read_index(folder, chosen)
    parts = yield from folder.read_parts(sorted(set(mapping.values()), key=natural_key) or chosen.files)
    findings = [*_index_findings(chosen, mapping, parts)]
    if config_is_sound:
        findings += loader_findings(chosen, kind, config, folder.names)
    tensors, copies = (
        _without_repeats(whole_tensors(parts), mapping) if chosen.is_one_model else (whole_tensors(parts), ())
    )
    checkpoint = Checkpoint(
        path=folder.path,
        format=next((part.format for part in parts if part.format), "unknown"),
        parts=parts,
        tensors=tensors,
        findings=folder.all_findings(parts, *findings),
        kind=kind,
        naming="transformers",
        config=config,
        copies=copies,
        indexed=frozenset(mapping),
    )
    if "tok_embeddings.weight" in checkpoint.by_name and (meta.PARAMS in folder.names or not config):  # As Mistral's.
        return meta.described(replace(checkpoint, config={}), folder.read_config(meta.PARAMS))
    return checkpoint


def _read_index(folder: Folder, chosen: WeightSet) -> dict[str, str]:
    if not chosen.index:
        return {}
    try:
        index = read_object(folder.path / chosen.index, folder.findings)
        mapping = weight_map(chosen.index, index)
    except WeighbridgeError as error:
        if not chosen.files:
            raise
        folder.findings.append(error.finding)
        return {}
    if not isinstance(index.get("metadata"), dict):
        message, remedy = "The index has no metadata, without which transformers stops.", 'Add "metadata": {} to it.'
        folder.findings.append(Finding("error", Code.BAD_JSON, chosen.index, message, remedy))
    return mapping


def _without_repeats(
    tensors: tuple[JoinedTensor, ...], mapping: dict[str, str]
) -> tuple[tuple[JoinedTensor, ...], tuple[tuple[Piece, Piece], ...]]:
    """Of a tensor that is in two parts, the one that the index names is kept."""
    kept: dict[str, JoinedTensor] = {}
    for tensor in tensors:
        if tensor.name not in kept or mapping.get(tensor.name) == tensor.file:
            kept[tensor.name] = tensor
    copies = tuple((kept[each.name].pieces[0], each.pieces[0]) for each in tensors if kept[each.name] is not each)
    return tuple(kept.values()), copies


def _index_findings(chosen: WeightSet, mapping: dict[str, str], parts: tuple[Part, ...]) -> Iterator[Finding]:
    held = {part.name: {tensor.name for tensor in part.tensors} for part in parts if not part.fault}
    stored = set().union(*held.values())
    if not stored and len(held) == len(parts) and not mapping:
        message = f"{chosen.entry} holds no tensors."
        yield Finding("error", Code.NO_TENSORS, chosen.entry, message, "Export it again from the training checkpoint.")
    wrong = [name for name, file in mapping.items() if file in held and name not in held[file]]
    lost, moved = [name for name in wrong if name not in stored], [name for name in wrong if name in stored]
    unlisted = sorted(stored - mapping.keys(), key=natural_key) if mapping else []
    kinds = (("that no part holds", lost), ("in another part than it says", moved), ("that it does not list", unlisted))
    if differences := [f"{plural(len(names), 'tensor')} {what} ({some_of(names)})" for what, names in kinds if names]:
        yield Finding(
            "error" if wrong else "warning",
            Code.STALE_INDEX,
            chosen.index,
            f"The index does not match the files: {'; '.join(differences)}.",
            "The index and the parts come from different saves. Download or save the model again, in an empty folder."
            if lost
            else "The tensors are all there, so `weighbridge consolidate` can rebuild the set with a true index.",
            (lost or moved or unlisted)[0],
        )

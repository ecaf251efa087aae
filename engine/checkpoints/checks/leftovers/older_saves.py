"""Finds the weights of another save of a model, and says which loaders would read them."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from weighbridge.engine.api.codes import Code
from weighbridge.engine.api.errors import WeighbridgeError
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.findings import Finding
from weighbridge.engine.checkpoints.checkpoint import Checkpoint, Piece
from weighbridge.engine.checkpoints.file_names import ADAPTER_NAMES
from weighbridge.engine.checkpoints.json_files import read_json_object
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.layouts.grouping import FileGroup, is_variant, weight_map
from weighbridge.engine.checkpoints.stored import open_value_reader
from weighbridge.engine.util.units import abbreviated_list

from .leftover import INDEX, PICKLE_ENTRIES, SINGLE, Leftover

_SHARD = re.compile(r"(pytorch_)?model(\.safetensors)?-[0-9]+-of-[0-9]+\.(safetensors|bin)")
_VARIANT_SHARD = "*-of-*.*.safetensors"
_SAMPLE_BYTES = 256
_REPAIR = "or run `weighbridge repair` for a clean copy."


class _Loader(NamedTuple):
    """A loader that reads every file that matches `pattern`, unless it `follows_index` and there is one."""

    name: str
    pattern: str
    follows_index: bool = False


_LOADERS = (
    _Loader("vLLM", "*.safetensors", follows_index=True),
    _Loader("vLLM", "*.bin"),
    _Loader("llama.cpp's converter", "model*.safetensors", follows_index=True),
    _Loader("mlx-lm", "model*.safetensors"),
    _Loader("Ollama", "model-*-of-*.safetensors"),
    _Loader("Ollama", "pytorch_model-*-of-*.bin"),
)


def rival_save(folder: Folder, opened: FileGroup, groups: Sequence[FileGroup]) -> Leftover | None:
    """Return the single file beside the open shards, or the index and any shards beside the open single file."""
    if opened.index:
        single = opened.index.removesuffix(".index.json")
        return Leftover([single]) if single in folder.names else None
    indexed = next((group for group in groups if group.index == f"{opened.entry}.index.json"), None)
    if indexed is None:
        return None
    if indexed.files:
        return Leftover([indexed.entry, *indexed.files])
    with suppress(WeighbridgeError):  # MLX writes an index even for a single file.
        if opened.entry in weight_map(indexed.entry, read_json_object(folder.path / indexed.entry, [])).values():
            return None
    if indexed.entry != INDEX:
        return Leftover([indexed.entry])
    message = (
        f"{INDEX} is left from an earlier save, and does not list {SINGLE}. transformers ignores it, but vLLM and "
        "llama.cpp's converter follow it, and do not find the weights."
    )
    return Leftover([INDEX], Finding("warning", Code.STALE_SHARDS, INDEX, message, f"Delete it, {_REPAIR}"))


def stale_shards(checkpoint: Checkpoint, folder: Folder, known: Collection[str]) -> Job[Leftover | None]:
    """Return the files, other than those `known`, that some loader would read along with the model's own."""
    suffix = checkpoint.shards[0].path.suffix
    stale, loaders = [], []
    for name in sorted(name for name in folder.names if name.endswith(suffix) and name not in known):
        readers = [
            loader.name
            for loader in _LOADERS
            if fnmatchcase(name, loader.pattern) and not (loader.follows_index and INDEX in folder.names)
        ]
        if readers and (_SHARD.fullmatch(name) or (yield from _repeats_tensors(checkpoint, folder, name))):
            stale.append(name)
            loaders += readers
    if not stale:
        return None
    message = (
        f"Files of another save lie beside the model's own: {abbreviated_list(stale)}. These loaders choose files by "
        f"their names, and would read the wrong weights: {', '.join(dict.fromkeys(loaders))}."
    )
    remedy = f"Delete the files that are left over, {_REPAIR}"
    return Leftover(stale, Finding("warning", Code.STALE_SHARDS, stale[0], message, remedy))


def _repeats_tensors(checkpoint: Checkpoint, folder: Folder, name: str) -> Job[bool]:
    """Return whether a safetensors file, other than a variant such as fp16, holds some of the model's tensors."""
    is_deliberate = is_variant(name) or fnmatchcase(name, _VARIANT_SHARD) or name in ADAPTER_NAMES
    if is_deliberate or name.startswith(".") or not name.endswith(".safetensors"):
        return False
    shard, _ = yield from folder.read_shard(name)
    return any(tensor.name in checkpoint.by_name for tensor in shard.tensors)


def differing_pickles(
    checkpoint: Checkpoint, folder: Folder, opened: FileGroup, groups: Sequence[FileGroup]
) -> Job[Leftover | None]:
    """Return the `.bin` weights beside a safetensors model, if samples show that the two are different saves."""
    pickles = next((group for group in groups if group.entry in PICKLE_ENTRIES and group.files), None)
    if pickles is None or opened.entry in PICKLE_ENTRIES:
        return None
    shard, _ = yield from folder.read_shard(pickles.files[0])
    for stored in shard.tensors:
        yield None
        if (own := checkpoint.by_name.get(stored.name)) and _samples_differ(own.pieces[0], Piece(shard, stored)):
            message = (
                f"{pickles.entry} and {opened.entry} are different saves: they differ in {stored.name}. transformers "
                f"and vLLM load {opened.entry}, even if it is the older one."
            )
            remedy = "Delete whichever is left from an earlier save."
            finding = Finding("warning", Code.STALE_SHARDS, pickles.entry, message, remedy, stored.name)
            return Leftover(list(dict.fromkeys((pickles.entry, *pickles.files))), finding)
    return None


def _samples_differ(first: Piece, second: Piece) -> bool:
    """Compare a few bytes from the middle of two tensors. Those stored in different ways count as the same."""
    if len({(each.dtype.name, each.shape, each.strides) for each in (first.stored, second.stored)}) > 1:
        return False
    size_bytes = min(first.stored.size_bytes, _SAMPLE_BYTES)
    start = (first.stored.size_bytes - size_bytes) // 2
    samples = bytearray(size_bytes), bytearray(size_bytes)
    try:
        for piece, sample in zip((first, second), samples, strict=True):
            with open_value_reader(piece.shard.path) as reader:
                reader.fill(memoryview(sample), piece.stored.offset_bytes + start)
    except WeighbridgeError:  # The file is being replaced.
        return False
    return samples[0] != samples[1]

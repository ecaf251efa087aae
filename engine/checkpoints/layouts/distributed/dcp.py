"""The layout of torch.distributed.checkpoint (DCP): .metadata, and shards that are series of `torch.save` archives."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO, cast

from weighbridge.engine.api.errors import BadHeader, Unsupported, WeighbridgeError
from weighbridge.engine.api.events import Job, Status
from weighbridge.engine.checkpoints.checkpoint import Checkpoint
from weighbridge.engine.checkpoints.formats import registry, safetensors, torch_zip
from weighbridge.engine.checkpoints.formats.pickled_values import KeyPath, View
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.layouts.layout import FolderLayout
from weighbridge.engine.checkpoints.names import natural_key
from weighbridge.engine.checkpoints.stored import Shard, StoredTensor, truncation_error
from weighbridge.engine.runtime.progress import in_thread

from .assembly import NO_WEIGHTS, Source, assemble, unjoined
from .dcp_metadata import CONVERT_WITH_TORCH, Chunk, read_chunks
from .places import ACCELERATE_FOLDER, means_folder, shard_folder
from .reading import read_files
from .slices import Slice
from .state_dicts import select_weights

_METADATA = ".metadata"
_RANK_METADATA = re.compile(r"__[0-9]{1,6}\.metadata")  # Saved with use_collectives=False.
_SHARD_NAME = re.compile(r"__[0-9]{1,6}_[0-9]{1,6}\.distcp")
_METADATA_REMEDY = (
    f"Copy or save the checkpoint again. {_METADATA} is a hidden file, which copying can skip, "
    "and it is the last file that a save writes."
)


def matches(folder: Folder, entry: str | None) -> bool:
    if means_folder(entry):
        return shard_folder(folder, _holds_shards) is not None
    return entry == _METADATA or bool(_SHARD_NAME.fullmatch(entry or ""))


def _holds_shards(folder: Folder) -> bool:
    if folder.path.name == ACCELERATE_FOLDER or any(map(_SHARD_NAME.fullmatch, folder.names)):
        return True
    return folder.names == {_METADATA}


def open_folder(opened: Folder) -> Job[Checkpoint]:
    folder = shard_folder(opened, _holds_shards) or opened
    source = Source(opened, folder, "torch.distributed.checkpoint", "a torch.distributed.checkpoint (DCP)")
    try:
        chunks = yield from _read_metadata(folder)
    except WeighbridgeError as error:
        finding = error.finding if isinstance(error, Unsupported) else replace(error.finding, remedy=_METADATA_REMEDY)
        names = sorted(filter(_SHARD_NAME.fullmatch, folder.names), key=natural_key)
        listed = tuple(Shard(name, folder.path / name, folder.size_bytes(name), "distcp") for name in names)
        note = source.note("Its values were not checked.", f"They cannot be found without a usable {_METADATA}.")
        return Checkpoint(opened.path, source.format, listed, (), (finding, note), export_error=finding)

    weights = select_weights(dict.fromkeys(chunk.keys for chunk in chunks if chunk.whole_shape is not None))
    by_file: dict[str, list[Chunk]] = {}
    for chunk in chunks:
        by_file.setdefault(chunk.file, []).append(chunk)
    read = partial(_read_shard, by_file, weights.names)
    shards, slices = yield from read_files(folder, sorted(by_file, key=natural_key), "distcp", read)
    if not weights.names:
        return unjoined(source, shards, (), NO_WEIGHTS)
    return (yield from assemble(source, shards, slices, weights.others))


def _read_metadata(folder: Folder) -> Job[list[Chunk]]:
    by_rank = [] if _METADATA in folder.names else sorted(filter(_RANK_METADATA.fullmatch, folder.names))
    return in_thread(
        lambda: [chunk for name in by_rank or [_METADATA] for chunk in read_chunks(folder, name)],
        lambda: Status(f"Reading {_METADATA}"),
    )


def _read_shard(
    by_file: dict[str, list[Chunk]], names: dict[KeyPath, str], shard: Shard, file: BinaryIO
) -> Iterator[Slice]:
    """Yield the shard's slices of the model's weights. For its other chunks, only the file's length is checked."""
    if registry.identify(file) is safetensors.FORMAT:
        message = f"{shard.name} was saved in DCP's safetensors format, which Weighbridge does not read."
        raise Unsupported(message, file=shard.name, remedy="Save the checkpoint again, in DCP's default format.")
    if (missing_bytes := max(chunk.span.stop for chunk in by_file[shard.name]) - shard.size_bytes) > 0:
        raise truncation_error(shard.path, missing_bytes)
    for chunk in by_file[shard.name]:
        if chunk.whole_shape is not None and chunk.keys in names:
            yield Slice(shard.name, _locate(shard, file, chunk, names[chunk.keys]), chunk.origin, chunk.whole_shape)


def _locate(shard: Shard, file: BinaryIO, chunk: Chunk, name: str) -> StoredTensor:
    """Find the values of the tensor `name` inside its chunk's archive."""
    try:
        archive = torch_zip.load(shard.path, cast(BinaryIO, _Window(file, chunk.span)), len(chunk.span))
    except WeighbridgeError as error:
        message = f"{shard.name} is damaged, or is from another save: {name} is not where {_METADATA} says."
        raise BadHeader(message, file=shard.name, tensor=name) from error
    if not isinstance(view := archive.pickle.value, View):
        message = f"In {shard.name}, {name} is not a plain tensor. It may be quantised."
        raise Unsupported(message, file=shard.name, tensor=name, remedy=CONVERT_WITH_TORCH)
    stored = archive.locate(name, view)
    return replace(stored, offset_bytes=chunk.span.start + stored.offset_bytes)


class _Window(io.RawIOBase):
    """A range of a file's bytes, as a file of its own."""

    def __init__(self, file: BinaryIO, span: range) -> None:
        self._file, self._span, self._position = file, span, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, len(self._span))[whence], 0)
        return self._position

    def read(self, size: Any = -1) -> bytes:
        rest = self._span[self._position :]
        self._file.seek(rest.start)
        data = self._file.read(len(rest if size < 0 else rest[:size]))
        self._position += len(data)
        return data


LAYOUT = FolderLayout(matches, open_folder)

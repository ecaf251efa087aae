"""Reads the .metadata of torch.distributed.checkpoint, a pickle that says where each chunk of each tensor is."""

from pathlib import PurePath
from typing import NamedTuple

from weighbridge.engine.api.errors import BadHeader, ShardTruncated, Unsupported
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.formats.pickled_values import KeyPath, attributes
from weighbridge.engine.checkpoints.formats.pickles import SafeUnpickler
from weighbridge.engine.checkpoints.layouts.folder import Folder

from .reading import as_size, as_sizes, reporting_malformed

CONVERT_WITH_TORCH = (
    "If you trust it, call dcp_to_torch_save(folder, 'model.pt') from torch.distributed.checkpoint.format_utils. "
    "That can run code from the checkpoint."
)


class Chunk(NamedTuple):
    """One saved item: a `torch.save` archive that occupies `span` in `file`.

    For a slice of a tensor, `origin` is its first index in the tensor. Any other object has no `whole_shape`.
    """

    keys: KeyPath
    file: str
    span: range
    origin: tuple[int, ...]
    whole_shape: tuple[int, ...] | None


def read_chunks(folder: Folder, name: str) -> list[Chunk]:
    """Return the chunks that the metadata file `name` lists."""
    path, size_bytes = folder.path / name, folder.size_bytes(name)
    limits.require_at_most(path, size_bytes, limits.MAX_HEADER_BYTES, "bytes of header")
    with folder.open(name) as file:
        if not (data := file.read(size_bytes)):
            raise ShardTruncated(f"{name} is empty: the copy or the save failed.", file=name)
    with reporting_malformed(name):
        metadata = attributes(SafeUnpickler(path, data).value)
        key_paths = metadata.get("planner_data") or {}  # The keys of nested dicts, before they were joined by dots.
        entries = {
            key: (tuple(map(str, key_paths.get(key, [key]))), attributes(entry).get("size"))
            for key, entry in metadata["state_dict_metadata"].items()
        }
        chunks = []
        for pickled_index, pickled_place in metadata["storage_data"].items():
            index, place = attributes(pickled_index), attributes(pickled_place)
            if place.get("transform_descriptors"):
                message = f"{name} says that the shards were compressed or encrypted as they were saved."
                raise Unsupported(message, file=name, remedy=CONVERT_WITH_TORCH)
            file_name, start = place["relative_path"], as_size(place["offset"])
            if PurePath(file_name).name != file_name or not file_name.isprintable():
                raise BadHeader(f"{name} names {file_name!r}, which is not a file inside its folder.", file=name)
            keys, shape = entries[index["fqn"]]
            span, origin = range(start, start + as_size(place["length"])), as_sizes(index.get("offset") or ())
            chunks.append(Chunk(keys, file_name, span, origin, None if shape is None else as_sizes(shape)))
    return chunks

"""safetensors: a length, a JSON header, and the tensors end to end.

The library is not used for reading because it gives one error for every wrong file size, and names no tensor.
"""

import json
from pathlib import Path
from typing import Any, BinaryIO

from weighbridge.engine.api.errors import BadHeader, Unsupported, WrongTensorSize
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.dtypes import BY_SAFETENSORS_NAME
from weighbridge.engine.checkpoints.stored import Contents, StoredTensor, are_sizes, cut_short
from weighbridge.engine.util.units import format_shape

NAME = "safetensors"


def matches(head: bytes) -> bool:
    return 2 <= int.from_bytes(head[:8], "little") <= limits.HEADER_BYTES and head[8:].lstrip().startswith(b"{")


def read(path: Path, file: BinaryIO, size_bytes: int) -> Contents:
    data_start = 8 + int.from_bytes(file.read(8), "little")
    if data_start > size_bytes:
        raise cut_short(path, data_start - size_bytes, at_least=True)
    try:
        header = json.loads(file.read(data_start - 8).decode())
    except (ValueError, RecursionError) as error:
        raise BadHeader(f"The header of {path.name} is not valid JSON: {error}.", file=path) from error

    metadata = header.pop("__metadata__", None)
    if metadata is not None and not (isinstance(metadata, dict) and all(isinstance(v, str) for v in metadata.values())):
        raise BadHeader(f"The metadata of {path.name} holds something other than strings.", file=path)

    limits.require(path, len(header), limits.TENSORS, "tensors")
    tensors = [_tensor(path, name, entry, data_start) for name, entry in header.items()]
    tensors.sort(key=lambda tensor: (tensor.offset_bytes, tensor.size_bytes))
    end = data_start
    for tensor in tensors:
        if tensor.offset_bytes != end:
            relation = "overlaps" if tensor.offset_bytes < end else "leaves a gap after"
            raise BadHeader(
                f"In {path.name}, {tensor.name} {relation} the data before it.", file=path, tensor=tensor.name
            )
        end += tensor.size_bytes
    if end > size_bytes:
        raise cut_short(path, end - size_bytes)
    if end < size_bytes:
        raise BadHeader(
            f"{path.name} is {size_bytes - end:,} bytes longer than its header says, so safetensors refuses it.",
            file=path,
        )
    return Contents(tuple(tensors), metadata=metadata or {})


def _tensor(path: Path, name: str, entry: Any, data_start: int) -> StoredTensor:
    match entry:
        case {"dtype": str(code), "shape": shape, "data_offsets": [begin, end]} if are_sizes(shape) and are_sizes(
            (begin, end)
        ):
            pass
        case _:
            raise BadHeader(f"In {path.name}, the entry for {name} is malformed.", file=path, tensor=name)
    if code not in BY_SAFETENSORS_NAME:
        raise Unsupported(
            f"In {path.name}, {name} has the unknown type {code}.",
            file=path,
            tensor=name,
            remedy="Download the file again. If the type is a new one, update Weighbridge.",
        )
    tensor = StoredTensor(name, BY_SAFETENSORS_NAME[code], tuple(shape), data_start + begin)
    if tensor.elements * tensor.dtype.bits != 8 * (end - begin):
        raise WrongTensorSize(
            f"In {path.name}, {name} is {tensor.dtype.name} {format_shape(shape)}, which takes "
            f"{tensor.size_bytes:,} bytes, but it is given {end - begin:,}.",
            file=path,
            tensor=name,
        )
    return tensor

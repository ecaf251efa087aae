"""Reads one safetensors file: the header's length, a JSON header, and then the tensors end to end.

The safetensors library is not used, because it gives the same error for every wrong file size and names no tensor.
"""

import json
from pathlib import Path
from typing import Any, BinaryIO

from weighbridge.engine.api.errors import BadHeader, Unsupported, WrongTensorSize
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.dtypes import BY_NAME
from weighbridge.engine.checkpoints.stored import FileContents, StoredTensor, are_valid_sizes, truncation_error
from weighbridge.engine.util.units import format_shape

from .format import Format

DTYPES_BY_CODE = {
    code: BY_NAME[name]
    for code, name in {
        "BOOL": "bool",
        **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
        **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
        **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
        "BF16": "bfloat16",
        "C64": "complex64",
        "F8_E5M2": "float8_e5m2",
        "F8_E4M3": "float8_e4m3fn",
        "F8_E8M0": "float8_e8m0fnu",
        "F8_E4M3FNUZ": "float8_e4m3fnuz",
        "F8_E5M2FNUZ": "float8_e5m2fnuz",
        "F6_E2M3": "float6_e2m3",
        "F6_E3M2": "float6_e3m2",
        "F4": "float4_e2m1",
    }.items()
}


def matches(head: bytes) -> bool:
    return 2 <= int.from_bytes(head[:8], "little") <= limits.MAX_HEADER_BYTES and head[8:].lstrip().startswith(b"{")


def read(path: Path, file: BinaryIO, size_bytes: int) -> FileContents:
    data_start = 8 + int.from_bytes(file.read(8), "little")
    if data_start > size_bytes:
        raise truncation_error(path, data_start - size_bytes, at_least=True)
    try:
        header = json.loads(file.read(data_start - 8).decode())
    except (ValueError, RecursionError) as error:
        raise BadHeader(f"The header of {path.name} is not valid JSON: {error}.", file=path) from error

    metadata = header.pop("__metadata__", None)
    if metadata is not None and not (isinstance(metadata, dict) and all(isinstance(v, str) for v in metadata.values())):
        raise BadHeader(f"The metadata of {path.name} holds something other than strings.", file=path)

    limits.require_at_most(path, len(header), limits.MAX_TENSORS, "tensors")
    tensors = [_parse_entry(path, name, entry, data_start) for name, entry in header.items()]
    tensors.sort(key=lambda tensor: (tensor.offset_bytes, tensor.size_bytes))
    end = data_start
    for tensor in tensors:
        if tensor.offset_bytes != end:
            relation = "overlaps" if tensor.offset_bytes < end else "leaves a gap after"
            raise BadHeader(
                f"The header of {path.name} is invalid: the tensor {tensor.name} {relation} the data before it.",
                file=path,
                tensor=tensor.name,
            )
        end += tensor.size_bytes
    if end > size_bytes:
        raise truncation_error(path, end - size_bytes)
    if end < size_bytes:
        raise BadHeader(
            f"{path.name} is {size_bytes - end:,} bytes longer than its header says, so safetensors refuses it.",
            file=path,
        )
    return FileContents(tuple(tensors), metadata=metadata or {})


def _parse_entry(path: Path, name: str, entry: Any, data_start: int) -> StoredTensor:
    match entry:
        case {"dtype": str(code), "shape": shape, "data_offsets": [begin, end]} if are_valid_sizes(
            shape
        ) and are_valid_sizes((begin, end)):
            pass
        case _:
            raise BadHeader(f"In {path.name}, the entry for {name} is malformed.", file=path, tensor=name)
    if code not in DTYPES_BY_CODE:
        raise Unsupported(
            f"In {path.name}, {name} has the unknown dtype {code}.",
            file=path,
            tensor=name,
            remedy="Download the file again. If the dtype is a new one, update Weighbridge.",
        )
    tensor = StoredTensor(name, DTYPES_BY_CODE[code], tuple(shape), data_start + begin)
    if tensor.elements * tensor.dtype.bits != 8 * (end - begin):
        raise WrongTensorSize(
            f"In {path.name}, {name} is {tensor.dtype.name} {format_shape(shape)}, which takes "
            f"{tensor.size_bytes:,} bytes, but the header gives it {end - begin:,}.",
            file=path,
            tensor=name,
        )
    return tensor


FORMAT = Format("safetensors", "safetensors", (".safetensors",), matches, read, suffix_is_binding=True)

"""Reads llama.cpp's formats from before GGUF: ggml, ggmf and ggjt. Only LLaMA models are supported."""

import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.api.errors import BadHeader, NotLlama, ShardTruncated, Unsupported, WrongTensorSize
from weighbridge.engine.checkpoints import limits, llama
from weighbridge.engine.checkpoints.dtypes import DType
from weighbridge.engine.checkpoints.stored import FileContents, StoredTensor
from weighbridge.engine.util.integers import rounded_up
from weighbridge.engine.util.units import format_shape

from .cursor import Cursor
from .format import Format
from .ggml_types import legacy_types

_VERSIONS = {b"lmgg": (0,), b"fmgg": (1,), b"tjgg": (1, 2, 3)}
_FIELDS = ("n_vocab", "n_embd", "n_mult", "n_head", "n_layer", "n_rot", "ftype")
_LAST_FTYPE = 18
_TENSORS_PER_LAYER = 9
_MAX_NAME_BYTES = 256
_RECORD = struct.Struct("<III")  # The number of dimensions, the name's length, and the type.
_CONVERT_AGAIN = "Convert the model again from its original weights."


class RawVocabulary(NamedTuple):
    """The undecoded vocabulary in the header: length-prefixed tokens, each followed by `score_bytes` of score."""

    data: bytes
    score_bytes: int


def matches(head: bytes) -> bool:
    return head[:4] in _VERSIONS


def read(path: Path, file: BinaryIO, size_bytes: int) -> FileContents:
    cursor = Cursor(path, file, size_bytes)
    magic = cursor.read_bytes(4)
    version = 0 if magic == b"lmgg" else cursor.unpack("I")[0]
    variant = magic[::-1].decode() + (f" v{version}" if version else "")
    if version not in _VERSIONS[magic]:
        raise Unsupported(
            f"{path.name} declares the format {variant}, a version that llama.cpp never wrote.", file=path
        )
    header = dict(zip(_FIELDS, cursor.unpack("7i"), strict=True))
    sizes_are_valid = all(header[name] > 0 for name in ("n_vocab", "n_embd", "n_head", "n_layer"))
    if not sizes_are_valid or header["n_embd"] % header["n_head"] or not 0 <= header["ftype"] % 1000 <= _LAST_FTYPE:
        raise _not_llama_error(path, "its header is that of another program, such as whisper.cpp")
    limits.require_at_most(path, _TENSORS_PER_LAYER * header["n_layer"], limits.MAX_TENSORS, "tensors")

    score_bytes = 4 if version else 0
    vocabulary = cursor.read_strings(header["n_vocab"] - 1, "I", score_bytes)
    if not _tensors_start_at(file, cursor.position):  # Early GPT4All files hold one token fewer than declared.
        vocabulary += cursor.read_strings(1, "I", score_bytes)

    is_ggjt = magic == b"tjgg"
    types, offset = legacy_types(version if is_ggjt else 0), cursor.position
    tensors: list[StoredTensor] = []
    while offset < size_bytes:
        tensors.append(_read_record(path, file, offset, types, 32 if is_ggjt else 1, is_first=not tensors))
        limits.require_at_most(path, len(tensors), limits.MAX_TENSORS, "tensors")
        if (offset := tensors[-1].offset_bytes + tensors[-1].size_bytes) > size_bytes:
            message = f"{path.name} is cut short: it ends inside the tensor {tensors[-1].name}."
            raise ShardTruncated(message, file=path, tensor=tensors[-1].name)
    if len(tensors) < (needed := 3 + _TENSORS_PER_LAYER * header["n_layer"]):
        raise ShardTruncated(
            f"{path.name} is cut short: it ends after {len(tensors)} of {needed:,} tensors.", file=path
        )
    if not version:
        _refuse_planar_rows(path, file, tensors)
    return FileContents(
        tuple(tensors), metadata=header | {"variant": variant, "vocabulary": RawVocabulary(vocabulary, score_bytes)}
    )


def _not_llama_error(path: Path, reason: str) -> NotLlama:
    return NotLlama(f"{path.name} is a ggml file, but not a LLaMA checkpoint: {reason}.", file=path)


def _tensors_start_at(file: BinaryIO, offset: int) -> bool:
    """Return whether the record of the first tensor, the token embedding, begins at `offset`."""
    file.seek(offset)
    name, head = b"tok_embeddings.weight", file.read(64)
    return head.startswith(struct.pack("<II", 2, len(name))) and head[20:].startswith(name)


def _read_record(
    path: Path, file: BinaryIO, offset: int, types: dict[int, DType], alignment: int, *, is_first: bool
) -> StoredTensor:
    """Read the name, type and shape that precede one tensor's data, at `offset`."""

    def read_exactly(count: int) -> bytes:
        if len(data := file.read(count)) < count:
            raise ShardTruncated(f"{path.name} is cut short: it ends inside the record of a tensor.", file=path)
        return data

    file.seek(offset)
    dimensions, name_bytes, type_id = _RECORD.unpack(read_exactly(_RECORD.size))
    if dimensions not in (1, 2) or name_bytes > _MAX_NAME_BYTES:
        damaged = BadHeader(f"In {path.name}, the record at byte {offset:,} is damaged.", file=path)
        raise _not_llama_error(path, "no tensor follows its vocabulary") if is_first else damaged
    shape = struct.unpack(f"<{dimensions}I", read_exactly(4 * dimensions))[::-1]
    name = read_exactly(name_bytes).decode(errors="replace")
    if is_first and not llama.is_meta_name(name):
        raise _not_llama_error(path, f"its first tensor is {name}")
    if (dtype := types.get(type_id)) is None:
        message = f"In {path.name}, {name} has the obsolete or unknown ggml type {type_id}."
        raise Unsupported(message, file=path, tensor=name, remedy=_CONVERT_AGAIN)
    if shape[-1] % dtype.block or not all(shape):
        message = (
            f"In {path.name}, the tensor {name} cannot be decoded: its shape is {format_shape(shape)}, but "
            f"{dtype.name} needs a row length that is a positive multiple of {dtype.block}, its block size."
        )
        raise WrongTensorSize(message, file=path, tensor=name)
    return StoredTensor(name, dtype, shape, rounded_up(file.tell(), alignment))


def _refuse_planar_rows(path: Path, file: BinaryIO, tensors: list[StoredTensor]) -> None:
    """Raise if the file uses the earliest quantised layout, which had all of a row's scales before its values.

    The header does not name the layout, so the scales of a few rows are read according to both the old layout and the
    new. The wrong layout takes packed 4-bit values for scales, which gives implausibly large or small numbers.
    """

    def are_plausible_scales(raw: NDArray[np.uint8]) -> bool:
        sizes = np.abs(raw.view("<f4"))
        return bool(((sizes == 0) | ((sizes > 1e-12) & (sizes < 1e3))).all())

    looks_planar = []
    for tensor in [tensor for tensor in tensors if tensor.dtype.block > 1 and tensor.dtype.scale_type == "float32"][:8]:
        file.seek(tensor.offset_bytes)
        row = np.frombuffer(file.read(tensor.dtype.size_bytes(min(tensor.shape[-1], 1 << 16))), np.uint8)
        interleaved = tensor.dtype.scale_bytes(row)
        looks_planar.append(are_plausible_scales(row[: interleaved.size]) and not are_plausible_scales(interleaved))
    if 2 * sum(looks_planar) > len(looks_planar):
        message = f"{path.name} was quantised before 17 March 2023, in a row layout that llama.cpp no longer reads."
        raise Unsupported(message, file=path, remedy=_CONVERT_AGAIN)


FORMAT = Format("ggml", "ggml", (".bin", ".ggml"), matches, read)

"""One of llama.cpp's files from before GGUF: ggml, ggmf or ggjt."""

import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.api.errors import BadHeader, NotLlama, PartTruncated, Unsupported, WrongTensorSize
from weighbridge.engine.checkpoints import limits, llama, quants
from weighbridge.engine.checkpoints.dtypes import DType
from weighbridge.engine.checkpoints.stored import Contents, StoredTensor
from weighbridge.engine.util.integers import rounded_up
from weighbridge.engine.util.units import format_shape

from .cursor import Cursor

NAME = "ggml"
_VERSIONS = {b"lmgg": (0,), b"fmgg": (1,), b"tjgg": (1, 2, 3)}
_FIELDS = ("n_vocab", "n_embd", "n_mult", "n_head", "n_layer", "n_rot", "ftype")
_LAST_FTYPE = 18
_MOST_NAME_BYTES = 256
_RECORD = struct.Struct("<III")  # The number of dimensions, the name's length, and the type.
_CONVERT_AGAIN = "Convert the model again from its original weights."


def matches(head: bytes) -> bool:
    return head[:4] in _VERSIONS


def read(path: Path, file: BinaryIO, size_bytes: int) -> Contents:
    cursor = Cursor(path, file, size_bytes)
    magic = cursor.take(4)
    version = 0 if magic == b"lmgg" else cursor.unpack("I")[0]
    variant = magic[::-1].decode() + (f" v{version}" if version else "")
    if version not in _VERSIONS[magic]:
        raise Unsupported(f"{path.name} is {variant}, which llama.cpp never wrote.", file=path)
    header = dict(zip(_FIELDS, cursor.unpack("7i"), strict=True))
    sizes_are_sound = all(header[name] > 0 for name in ("n_vocab", "n_embd", "n_head", "n_layer"))
    if not sizes_are_sound or header["n_embd"] % header["n_head"] or not 0 <= header["ftype"] % 1000 <= _LAST_FTYPE:
        raise _not_llama(path, "its header is another model's, such as whisper.cpp's")
    limits.require(path, 9 * header["n_layer"], limits.TENSORS, "tensors")

    score_bytes = 4 if version else 0
    vocabulary = cursor.strings(header["n_vocab"] - 1, "I", score_bytes)
    if not _is_first_record(file, cursor.position):  # Early GPT4All files hold one token fewer than they say.
        vocabulary += cursor.strings(1, "I", score_bytes)

    is_ggjt = magic == b"tjgg"
    types, at = quants.legacy_types(version if is_ggjt else 0), cursor.position
    tensors: list[StoredTensor] = []
    while at < size_bytes:
        tensors.append(_record(path, file, at, types, 32 if is_ggjt else 1, is_first=not tensors))
        limits.require(path, len(tensors), limits.TENSORS, "tensors")
        if (at := tensors[-1].offset_bytes + tensors[-1].size_bytes) > size_bytes:
            message = f"{path.name} is cut short: it ends inside the tensor {tensors[-1].name}."
            raise PartTruncated(message, file=path, tensor=tensors[-1].name)
    if len(tensors) < (needed := 3 + 9 * header["n_layer"]):
        raise PartTruncated(f"{path.name} is cut short: it ends after {len(tensors)} of {needed:,} tensors.", file=path)
    if not version:
        _refuse_planar_rows(path, file, tensors)
    return Contents(tuple(tensors), metadata=header | {"variant": variant, "vocabulary": (vocabulary, score_bytes)})


def _not_llama(path: Path, why: str) -> NotLlama:
    return NotLlama(f"{path.name} is a ggml file, but not a LLaMA checkpoint: {why}.", file=path)


def _is_first_record(file: BinaryIO, at: int) -> bool:
    file.seek(at)
    name, head = b"tok_embeddings.weight", file.read(64)
    return head.startswith(struct.pack("<II", 2, len(name))) and head[20:].startswith(name)


def _record(
    path: Path, file: BinaryIO, at: int, types: dict[int, DType], alignment: int, *, is_first: bool
) -> StoredTensor:
    def take(count: int) -> bytes:
        if len(data := file.read(count)) < count:
            raise PartTruncated(f"{path.name} is cut short: it ends inside the record of a tensor.", file=path)
        return data

    file.seek(at)
    dimensions, name_bytes, type_id = _RECORD.unpack(take(_RECORD.size))
    if dimensions not in (1, 2) or name_bytes > _MOST_NAME_BYTES:
        damaged = BadHeader(f"In {path.name}, the record at byte {at:,} is damaged.", file=path)
        raise _not_llama(path, "no tensor follows its vocabulary") if is_first else damaged
    shape = struct.unpack(f"<{dimensions}I", take(4 * dimensions))[::-1]
    name = take(name_bytes).decode(errors="replace")
    if is_first and not llama.is_meta_name(name):
        raise _not_llama(path, f"its first tensor is {name}")
    if (dtype := types.get(type_id)) is None:
        message = f"In {path.name}, {name} has the withdrawn or unknown type {type_id}."
        raise Unsupported(message, file=path, tensor=name, remedy=_CONVERT_AGAIN)
    if shape[-1] % dtype.block or not all(shape):
        message = f"In {path.name}, the rows of {name} {format_shape(shape)} are not whole blocks of {dtype.name}."
        raise WrongTensorSize(message, file=path, tensor=name)
    return StoredTensor(name, dtype, shape, rounded_up(file.tell(), alignment))


def _refuse_planar_rows(path: Path, file: BinaryIO, tensors: list[StoredTensor]) -> None:
    """For a few days a quantised row had all its scales first. Only the values tell: nibbles make absurd floats."""

    def plausible(raw: NDArray[np.uint8]) -> bool:
        sizes = np.abs(raw.view("<f4"))
        return bool(((sizes == 0) | ((sizes > 1e-12) & (sizes < 1e3))).all())

    verdicts = []
    for tensor in [tensor for tensor in tensors if tensor.dtype.block > 1 and tensor.dtype.scale_type == "float32"][:8]:
        file.seek(tensor.offset_bytes)
        row = np.frombuffer(file.read(tensor.dtype.size_bytes(min(tensor.shape[-1], 1 << 16))), np.uint8)
        interleaved = quants.scales(row, tensor.dtype)
        verdicts.append(plausible(row[: interleaved.size]) and not plausible(interleaved))
    if 2 * sum(verdicts) > len(verdicts):
        message = f"{path.name} was quantised before 17 March 2023, in a layout of rows that no later program reads."
        raise Unsupported(message, file=path, remedy=_CONVERT_AGAIN)

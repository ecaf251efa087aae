"""Reads what `torch.save` wrote before PyTorch 1.6: five pickles, then each storage after its element count."""

from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from weighbridge.engine.api.errors import BadHeader
from weighbridge.engine.checkpoints.stored import FileContents, truncation_error

from . import torch_zip
from .pickles import SafeUnpickler, TorchFile, read_next_pickle

_MAGIC = bytes.fromhex("8a0a6cfc9c46f9206aa85019")


def matches(head: bytes) -> bool:
    return head.startswith(b"\x80") and _MAGIC in head[:32]  # From protocol 4, a frame header comes between.


def read(path: Path, file: BinaryIO, size_bytes: int) -> FileContents:
    return load(path, file, size_bytes).contents()


def load(path: Path, file: BinaryIO, size_bytes: int) -> TorchFile:
    _magic, _version, _system, saved, keys = (
        SafeUnpickler(path, read_next_pickle(path, file, size_bytes)) for _ in range(5)
    )
    if not (isinstance(keys.value, list) and all(str(key) in saved.storage_dtypes for key in keys.value)):
        raise BadHeader(
            f"{path.name} is damaged: its list of data buffers (torch storages) does not match its tensors.", file=path
        )
    extents = {}
    for key in map(str, keys.value):
        start = file.tell() + 8
        end = start + int.from_bytes(file.read(8), "little") * saved.storage_dtypes[key].bits // 8
        if end > size_bytes:
            raise truncation_error(path, end - size_bytes, at_least=True)
        extents[key] = range(start, end)
        file.seek(end)
    return TorchFile(path, saved, extents)


FORMAT = replace(torch_zip.FORMAT, matches=matches, read=read)

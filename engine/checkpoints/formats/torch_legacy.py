"""What `torch.save` wrote before 1.6: five pickles, then each storage behind its element count."""

from pathlib import Path
from typing import BinaryIO

from weighbridge.engine.api.errors import BadHeader
from weighbridge.engine.checkpoints.stored import Contents, cut_short

from .pickles import Pickle, next_pickle

NAME = "pytorch"
_MAGIC = bytes.fromhex("8a0a6cfc9c46f9206aa85019")


def matches(head: bytes) -> bool:
    return head.startswith(b"\x80") and _MAGIC in head[:32]  # From protocol 4, a frame header comes between.


def read(path: Path, file: BinaryIO, size_bytes: int) -> Contents:
    _magic, _version, _system, saved, keys = (Pickle(path, next_pickle(path, file, size_bytes)) for _ in range(5))
    if not (isinstance(keys.value, list) and all(str(key) in saved.storage_dtypes for key in keys.value)):
        raise BadHeader(f"The list of storages in {path.name} does not match its tensors.", file=path)
    extents = {}
    for key in map(str, keys.value):
        start = file.tell() + 8
        end = start + int.from_bytes(file.read(8), "little") * saved.storage_dtypes[key].bits // 8
        if end > size_bytes:
            raise cut_short(path, end - size_bytes, at_least=True)
        extents[key] = range(start, end)
        file.seek(end)
    return saved.contents(extents)

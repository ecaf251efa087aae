"""Reads what `torch.save` writes: a zip archive with a pickle, and one uncompressed member for each storage."""

import struct
import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO

from weighbridge.engine.api.errors import BadHeader, ShardTruncated, Unsupported, WrongMagic
from weighbridge.engine.checkpoints import limits
from weighbridge.engine.checkpoints.stored import FileContents, truncation_error

from .format import Format
from .pickles import SafeUnpickler, TorchFile

_MAGIC = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # The magic, then the lengths of the name and of the padding.
_SAVE_AGAIN = "Load it with PyTorch and save it again as safetensors."


def matches(head: bytes) -> bool:
    return head.startswith(_MAGIC)


def read(path: Path, file: BinaryIO, size_bytes: int) -> FileContents:
    return load(path, file, size_bytes).contents()


def load(path: Path, file: BinaryIO, size_bytes: int) -> TorchFile:
    try:
        with zipfile.ZipFile(file) as archive:
            members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise ShardTruncated(
            f"{path.name} is cut short: the zip directory at its end is missing.", file=path
        ) from error
    if "data.pkl" not in members:
        raise WrongMagic(
            f"{path.name} is a zip archive, but not one that torch.save wrote.",
            file=path,
            remedy="Unpack it, and open the folder.",
        )

    def extent(member: zipfile.ZipInfo) -> range:
        """Return the range of bytes that a member's data occupies in the file."""
        if member.compress_type != zipfile.ZIP_STORED:
            raise Unsupported(f"{path.name} was compressed after it was saved.", file=path, remedy=_SAVE_AGAIN)
        file.seek(min(max(member.header_offset, 0), size_bytes))
        magic, name_bytes, padding_bytes = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size).ljust(_LOCAL_HEADER.size))
        if magic != _MAGIC:
            raise BadHeader(
                f"{path.name} is a damaged zip archive: its member {member.filename} is not where the zip directory "
                "says.",
                file=path,
            )
        start = file.tell() + name_bytes + padding_bytes
        if start + member.file_size > size_bytes:
            raise truncation_error(path, start + member.file_size - size_bytes, at_least=True)
        return range(start, start + member.file_size)

    def read_member(member: zipfile.ZipInfo) -> bytes:
        span = extent(member)
        limits.require_at_most(path, len(span), limits.MAX_HEADER_BYTES, "bytes of header")
        file.seek(span.start)
        data = file.read(len(span))
        if member.CRC and zlib.crc32(data) != member.CRC:  # torch writes zero when checksums are switched off.
            raise BadHeader(f"In {path.name}, {member.filename} fails its checksum.", file=path)
        return data

    if "byteorder" in members and read_member(members["byteorder"]) != b"little":
        raise Unsupported(f"{path.name} was saved on a big-endian machine.", file=path, remedy=_SAVE_AGAIN)
    pickle = SafeUnpickler(path, read_member(members["data.pkl"]))
    stored = (key for key in pickle.storage_dtypes if f"data/{key}" in members)
    return TorchFile(path, pickle, {key: extent(members[f"data/{key}"]) for key in stored})


FORMAT = Format("pytorch", "PyTorch", (".bin", ".pt", ".pth", ".ckpt"), matches, read, holds_only_weights=False)

"""Streams tensors into safetensors files, and reads them back. The library would need a whole shard in memory."""

import json
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from weighbridge.engine.api.errors import Overflow, Unsupported, VerifyFailed
from weighbridge.engine.api.events import Job
from weighbridge.engine.api.results.checkpoints import PartInfo
from weighbridge.engine.checkpoints.checkpoint import JoinedTensor, whole_tensors
from weighbridge.engine.checkpoints.dtypes import BY_NAME, BY_SAFETENSORS_NAME, DType
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.values import number_blocks, numpy_type, raw_blocks
from weighbridge.engine.runtime.progress import PartProgress

_CODES = {dtype.name: code for code, dtype in BY_SAFETENSORS_NAME.items()}
_CASTABLE = ("float16", "bfloat16", "float32", "float64")


@dataclass(frozen=True, slots=True)
class Outgoing:
    """`blocks` gives the values in row-major order, already in `dtype`."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    blocks: Callable[[], Iterator[NDArray[Any]]]

    @property
    def size_bytes(self) -> int:
        return self.dtype.size_bytes(int(np.prod(self.shape, dtype=np.int64)))


def cast(values: NDArray[Any], dtype: DType, name: str) -> NDArray[Any]:
    try:
        with np.errstate(all="ignore", over="raise"):
            return values.astype(numpy_type(dtype.name), copy=False)
    except FloatingPointError as error:
        largest = np.abs(values[np.isfinite(values)]).max()
        raise Overflow(f"{name} holds {largest:.4g}, which is too large for {dtype.name}.", tensor=name) from error


def copied(tensor: JoinedTensor, dtype_name: str | None = None) -> Outgoing:
    """Byte for byte, unless it is quantised, or is a wide float and another is asked for."""
    dtype = tensor.dtype
    if dtype.block > 1 or (dtype.name in _CASTABLE and dtype_name not in (None, dtype.name)):
        dtype = BY_NAME[dtype_name or "float16"]
        return Outgoing(
            tensor.name,
            dtype,
            tensor.shape,
            lambda: (cast(block, dtype, tensor.name) for block in number_blocks(tensor)),
        )
    if dtype.name not in _CODES:
        message = f"{tensor.name} is of {dtype.name}, which safetensors cannot hold."
        raise Unsupported(
            message, file=tensor.file, tensor=tensor.name, remedy="Use a copy of the model in another type."
        )
    return Outgoing(tensor.name, dtype, tensor.shape, partial(raw_blocks, tensor))


def into_shards(tensors: Sequence[Outgoing], shard_bytes: int) -> dict[str, list[Outgoing]]:
    """In order. A tensor that is larger than a shard gets one to itself."""
    shards: list[list[Outgoing]] = [[]]
    used_bytes = 0
    for tensor in tensors:
        if shards[-1] and used_bytes + tensor.size_bytes > shard_bytes:
            shards.append([])
            used_bytes = 0
        shards[-1].append(tensor)
        used_bytes += tensor.size_bytes
    return dict(zip(shard_names(len(shards)), shards, strict=True))


def shard_names(count: int) -> list[str]:
    numbered = [f"model-{number:05}-of-{count:05}.safetensors" for number in range(1, count + 1)]
    return ["model.safetensors"] if count == 1 else numbered


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def write_shards(
    folder: Path, shards: Mapping[str, Sequence[Outgoing]], metadata: Mapping[str, str] | None = None
) -> Job[tuple[PartInfo, ...]]:
    """With an index, if there are several. Raises `VerifyFailed` unless every byte reads back as it was written."""
    sizes = [(file, sum(tensor.size_bytes for tensor in tensors)) for file, tensors in shards.items()]
    progress = PartProgress("Writing", sizes)
    checksums: dict[str, int] = {}
    yield progress.plan
    for file, tensors in shards.items():
        yield progress.start()
        checksums |= yield from _write(folder / file, tensors, metadata or {}, progress)
        yield from progress.finish()
    if len(shards) > 1:
        weight_map = {tensor.name: file for file, tensors in shards.items() for tensor in tensors}
        index = {"metadata": {"total_size": sum(size for _, size in sizes)}, "weight_map": weight_map}
        write_json(folder / "model.safetensors.index.json", index)

    progress, written, parts = PartProgress("Verifying", sizes), Folder(folder), []
    yield progress.plan
    for file, tensors in shards.items():
        yield progress.start()
        part, _ = yield from written.read_part(file)
        found = {tensor.name: tensor for tensor in whole_tensors([part])}
        for tensor in tensors:
            yield from _verify(tensor, found.get(tensor.name), checksums[tensor.name], progress)
        parts.append(PartInfo(file, part.size_bytes, len(tensors)))
        yield from progress.finish()
    return tuple(parts)


def _write(
    path: Path, tensors: Sequence[Outgoing], metadata: Mapping[str, str], progress: PartProgress
) -> Job[dict[str, int]]:
    tensors = sorted(tensors, key=lambda tensor: -tensor.dtype.bits)  # The widest first, so that each is aligned.
    header: dict[str, Any] = {"__metadata__": {"format": "pt", **metadata}}
    end = 0
    for tensor in tensors:
        start, end = end, end + tensor.size_bytes
        header[tensor.name] = {"dtype": _CODES[tensor.dtype.name], "shape": tensor.shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    checksums = dict.fromkeys((tensor.name for tensor in tensors), 0)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for tensor in tensors:
            for block in tensor.blocks():
                raw = block.reshape(-1).view(np.uint8).data
                file.write(raw)
                checksums[tensor.name] = zlib.crc32(raw, checksums[tensor.name])
                yield progress.advance(raw.nbytes)
    return checksums


def _verify(wanted: Outgoing, found: JoinedTensor | None, checksum: int, progress: PartProgress) -> Job[None]:
    read_back = 0
    for block in raw_blocks(found) if found else ():
        read_back = zlib.crc32(block.data, read_back)
        yield progress.advance(block.nbytes)
    if not found or (found.dtype, found.shape, read_back) != (wanted.dtype, wanted.shape, checksum):
        raise VerifyFailed(
            f"{wanted.name} did not read back as it was written.",
            file=found.file if found else None,
            tensor=wanted.name,
        )

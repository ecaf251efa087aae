"""Streams tensors into safetensors files, and verifies them. The library would need a whole shard in memory."""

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
from weighbridge.engine.api.results.checkpoints import ShardInfo
from weighbridge.engine.checkpoints.checkpoint import JoinedTensor, unsplit_tensors
from weighbridge.engine.checkpoints.dtypes import BY_NAME, DType
from weighbridge.engine.checkpoints.formats.safetensors import DTYPES_BY_CODE
from weighbridge.engine.checkpoints.layouts.folder import Folder
from weighbridge.engine.checkpoints.values import numpy_type, raw_blocks, value_blocks
from weighbridge.engine.runtime.progress import ShardProgress

_CODE_BY_DTYPE = {dtype.name: code for code, dtype in DTYPES_BY_CODE.items()}
_CASTABLE = ("float16", "bfloat16", "float32", "float64")


@dataclass(frozen=True, slots=True)
class OutputTensor:
    """A tensor that is to be written. Calling `blocks` yields its values in row-major order, already in `dtype`."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    blocks: Callable[[], Iterator[NDArray[Any]]]

    @property
    def size_bytes(self) -> int:
        return self.dtype.size_bytes(int(np.prod(self.shape, dtype=np.int64)))


def cast(values: NDArray[Any], dtype: DType, name: str) -> NDArray[Any]:
    """Convert values to `dtype`. Raises `Overflow`, naming the tensor `name`, if a finite value is too large for it."""
    try:
        with np.errstate(all="ignore", over="raise"):
            return values.astype(numpy_type(dtype.name), copy=False)
    except FloatingPointError as error:
        largest = np.abs(values[np.isfinite(values)]).max()
        raise Overflow(f"{name} holds {largest:.4g}, which is too large for {dtype.name}.", tensor=name) from error


def to_output_tensor(tensor: JoinedTensor, dtype_name: str | None = None) -> OutputTensor:
    """Prepare a stored tensor for writing. Floats of 16 bits or more are cast to `dtype_name`, if one is given.

    A quantised tensor is dequantised, to float16 by default. Any other tensor is copied byte for byte.
    """
    dtype = tensor.dtype
    if dtype.block > 1 or (dtype.name in _CASTABLE and dtype_name not in (None, dtype.name)):
        dtype = BY_NAME[dtype_name or "float16"]
        return OutputTensor(
            tensor.name,
            dtype,
            tensor.shape,
            lambda: (cast(block, dtype, tensor.name) for block in value_blocks(tensor)),
        )
    if dtype.name not in _CODE_BY_DTYPE:
        message = f"{tensor.name} has the dtype {dtype.name}, which safetensors cannot hold."
        raise Unsupported(
            message, file=tensor.file, tensor=tensor.name, remedy="Use a copy of the model in another dtype."
        )
    return OutputTensor(tensor.name, dtype, tensor.shape, partial(raw_blocks, tensor))


def split_into_shards(tensors: Sequence[OutputTensor], shard_bytes: int) -> dict[str, list[OutputTensor]]:
    """Assign the tensors, in order, to files of at most `shard_bytes`. A larger tensor gets a file to itself."""
    shards: list[list[OutputTensor]] = [[]]
    used_bytes = 0
    for tensor in tensors:
        if shards[-1] and used_bytes + tensor.size_bytes > shard_bytes:
            shards.append([])
            used_bytes = 0
        shards[-1].append(tensor)
        used_bytes += tensor.size_bytes
    return dict(zip(shard_names(len(shards)), shards, strict=True))


def shard_names(count: int) -> list[str]:
    """Return the file names that transformers gives to a model with `count` shards."""
    numbered = [f"model-{number:05}-of-{count:05}.safetensors" for number in range(1, count + 1)]
    return ["model.safetensors"] if count == 1 else numbered


def write_json(path: Path, value: Mapping[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8")


def write_shards(
    folder: Path, shards: Mapping[str, Sequence[OutputTensor]], metadata: Mapping[str, str] | None = None
) -> Job[tuple[ShardInfo, ...]]:
    """Write each file's tensors into `folder`, with an index if there are several files.

    Raises `VerifyFailed` unless every tensor reads back as it was written.
    """
    sizes = [(file, sum(tensor.size_bytes for tensor in tensors)) for file, tensors in shards.items()]
    progress = ShardProgress("Writing", sizes)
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

    progress, written, summaries = ShardProgress("Verifying", sizes), Folder(folder), []
    yield progress.plan
    for file, tensors in shards.items():
        yield progress.start()
        shard, _ = yield from written.read_shard(file)
        found = {tensor.name: tensor for tensor in unsplit_tensors([shard])}
        for tensor in tensors:
            yield from _verify(tensor, found.get(tensor.name), checksums[tensor.name], progress)
        summaries.append(ShardInfo(file, shard.size_bytes, len(tensors)))
        yield from progress.finish()
    return tuple(summaries)


def _write(
    path: Path, tensors: Sequence[OutputTensor], metadata: Mapping[str, str], progress: ShardProgress
) -> Job[dict[str, int]]:
    """Write one safetensors file, and return the CRC-32 of each tensor."""
    tensors = sorted(tensors, key=lambda tensor: -tensor.dtype.bits)  # The widest first, so that each is aligned.
    header: dict[str, Any] = {"__metadata__": {"format": "pt", **metadata}}
    end = 0
    for tensor in tensors:
        start, end = end, end + tensor.size_bytes
        header[tensor.name] = {
            "dtype": _CODE_BY_DTYPE[tensor.dtype.name],
            "shape": tensor.shape,
            "data_offsets": (start, end),
        }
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


def _verify(expected: OutputTensor, found: JoinedTensor | None, checksum: int, progress: ShardProgress) -> Job[None]:
    read_back = 0
    for block in raw_blocks(found) if found else ():
        read_back = zlib.crc32(block.data, read_back)
        yield progress.advance(block.nbytes)
    if not found or (found.dtype, found.shape, read_back) != (expected.dtype, expected.shape, checksum):
        raise VerifyFailed(
            f"{expected.name} did not read back as it was written.",
            file=found.file if found else None,
            tensor=expected.name,
        )
